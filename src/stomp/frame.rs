//! A whole frame, read in place.

use std::borrow::Cow;
use std::str::FromStr;

use super::escape::unescape;

#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub command: &'a [u8],
    /// The header lines as they came, each with its ending.
    pub lines: &'a [u8],
    pub body: &'a [u8],
    pub(super) has_escapes: bool,
    /// Whether spaces may follow a header's colon, as they do in the examples of version 1.0.
    pub padded: bool,
}

impl<'a> Frame<'a> {
    /// Each name and value in order. Of several with one name, only the first counts.
    #[inline]
    pub fn headers(&self) -> impl Iterator<Item = (Cow<'a, [u8]>, Cow<'a, [u8]>)> + use<'a> {
        let Self { mut lines, has_escapes, padded, .. } = *self;
        let read = move |text| if has_escapes { unescape(text) } else { Cow::Borrowed(text) };
        std::iter::from_fn(move || {
            let (line, rest) = lines.split_at(memchr::memchr(b'\n', lines)? + 1);
            lines = rest;
            let (name, value) = split_header(without_ending(line))?;
            Some((read(name), read(if padded { value.trim_ascii_start() } else { value })))
        })
    }

    #[inline]
    pub fn header(&self, name: &str) -> Option<Cow<'a, [u8]>> {
        self.headers().find(|header| *header.0 == *name.as_bytes()).map(|header| header.1)
    }

    /// A header that is true or false. Python's clients capitalise those.
    pub fn flag(&self, name: &str) -> Option<bool> {
        match &*self.header(name)? {
            b"true" | b"True" => Some(true),
            b"false" | b"False" => Some(false),
            _ => None,
        }
    }
}

/// A decimal number, with any spaces around it.
#[inline]
pub fn parse_number<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text.trim_ascii()).ok()?.parse().ok()
}

#[inline]
pub(super) fn without_ending(line: &[u8]) -> &[u8] {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}

/// Later colons belong to the value.
#[inline]
pub(super) fn split_header(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let colon = line.iter().position(|&byte| byte == b':')?;
    Some((&line[..colon], &line[colon + 1..]))
}
