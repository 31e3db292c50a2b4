//! The versions, and how each spells a header's name and value.

use std::borrow::Cow;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    V1_0,
    V1_1,
    V1_2,
}

impl Version {
    /// As a `version` header lists them.
    pub const ALL: &str = "1.0,1.1,1.2";

    pub fn name(self) -> &'static str {
        match self {
            Self::V1_0 => "1.0",
            Self::V1_1 => "1.1",
            Self::V1_2 => "1.2",
        }
    }

    /// The highest in an `accept-version` header.
    pub fn negotiate(accepted: &[u8]) -> Option<Self> {
        let is_accepted = |version: &Self| {
            let mut names = accepted.split(|&byte| byte == b',');
            names.any(|name| name.trim_ascii() == version.name().as_bytes())
        };
        [Self::V1_2, Self::V1_1, Self::V1_0].into_iter().find(is_accepted)
    }

    /// The two frames that settle the version are read the same in all of them.
    #[inline]
    pub fn spelling(self, command: &[u8]) -> Spelling {
        match (self, command) {
            (Self::V1_0, _) | (_, b"CONNECT" | b"CONNECTED") => Spelling::Literal,
            _ => Spelling::Escaped,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    /// A backslash is only a backslash. What would end a name or a line is still written as its
    /// escape, which the peer sees as two characters.
    Literal,
    Escaped,
}

/// No version can carry a NUL in a header, since many parsers end the frame there.
const FOR_NUL: &[u8] = "\u{fffd}".as_bytes();

/// Appends a name or a value, which then cannot end its line or its frame.
pub(super) fn escape(text: &[u8], is_name: bool, spelling: Spelling, out: &mut Vec<u8>) {
    let escaped = spelling == Spelling::Escaped;
    let mut copied = 0;
    for (at, byte) in text.iter().enumerate() {
        let substitute: &[u8] = match byte {
            0 => FOR_NUL,
            b'\n' => b"\\n",
            b'\r' => b"\\r",
            b':' if escaped || is_name => b"\\c",
            b'\\' if escaped => b"\\\\",
            _ => continue,
        };
        out.extend_from_slice(&text[copied..at]);
        out.extend_from_slice(substitute);
        copied = at + 1;
    }
    out.extend_from_slice(&text[copied..]);
}

/// A value as it is written, which for most is as it is.
#[inline]
pub fn escaped_value(text: &[u8], spelling: Spelling) -> Cow<'_, [u8]> {
    if !text.iter().any(|byte| matches!(byte, 0 | b'\n' | b'\r' | b':' | b'\\')) {
        return Cow::Borrowed(text);
    }
    let mut escaped = Vec::new();
    escape(text, false, spelling, &mut escaped);
    Cow::Owned(escaped)
}

fn meaning(code: u8) -> Option<u8> {
    match code {
        b'n' => Some(b'\n'),
        b'r' => Some(b'\r'),
        b'c' => Some(b':'),
        b'\\' => Some(b'\\'),
        _ => None,
    }
}

/// The first byte after a backslash that makes no escape. The lines end with a line feed.
pub(super) fn find_undefined(mut lines: &[u8]) -> Option<u8> {
    while let Some(at) = memchr::memchr(b'\\', lines) {
        let code = *lines.get(at + 1)?;
        if meaning(code).is_none() {
            return Some(code);
        }
        lines = &lines[at + 2..];
    }
    None
}

/// Resolves escapes that [`find_undefined`] has passed.
pub(super) fn unescape(text: &[u8]) -> Cow<'_, [u8]> {
    if !text.contains(&b'\\') {
        return Cow::Borrowed(text);
    }
    let mut bytes = text.iter().copied();
    let next = || match bytes.next()? {
        b'\\' => meaning(bytes.next()?),
        byte => Some(byte),
    };
    std::iter::from_fn(next).collect()
}
