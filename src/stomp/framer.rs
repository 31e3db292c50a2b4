//! Finding where frames end, wherever the reads happened to divide them.

use super::escape::find_undefined;
use super::frame::{parse_number, split_header, without_ending};
use super::{Frame, Spelling, Version};

/// The command and the headers together.
pub const MAX_HEAD_BYTES: usize = 64 << 10;
pub const MAX_HEADERS: usize = 1000;

/// Why the input is not STOMP. No later frame can be told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("a frame's command and headers may have {MAX_HEAD_BYTES} bytes")]
    HeadTooLarge,
    #[error("a frame may have {MAX_HEADERS} headers")]
    TooManyHeaders,
    #[error("a frame's body may have {0} bytes")]
    BodyTooLarge(usize),
    #[error("a frame ends before the blank line that follows its headers")]
    EndsInHead,
    #[error("a header has no colon")]
    NoColon,
    #[error("a header has the undefined escape '\\{}'", .0.escape_ascii())]
    UndefinedEscape(u8),
    #[error("the content-length header is not a number")]
    BadLength,
    #[error("no NUL follows the body at its content-length")]
    WrongLength,
}

/// What the input begins with.
pub enum Cut<'a> {
    /// A frame, and how many bytes it takes up.
    Frame(Frame<'a>, usize),
    /// This many bytes of heart-beats, or of padding between frames.
    Beats(usize),
    /// Part of a frame, whose length in all may be known already.
    Partial(Option<usize>),
}

/// Remembers how far it has looked, so that a frame costs the same however it arrives.
#[derive(Clone, Debug)]
pub struct Framer {
    pub version: Version,
    pub max_body_bytes: usize,
    progress: Progress,
}

/// Offsets from the start of the frame, which are zero until they are known.
#[derive(Clone, Copy, Debug, Default)]
struct Progress {
    scanned: usize,
    lines_start: u32,
    /// Where the line being scanned starts, and in the end the blank line.
    lines_end: u32,
    body_start: u32,
    headers: u32,
    content_length: Option<usize>,
}

impl Framer {
    pub fn new(version: Version, max_body_bytes: usize) -> Self {
        Self { version, max_body_bytes, progress: Progress::default() }
    }

    /// After [`Cut::Partial`], the next input must begin with this one.
    #[inline]
    pub fn cut<'a>(&mut self, input: &'a [u8]) -> Result<Cut<'a>, Malformed> {
        let beats = input.iter().take_while(|byte| matches!(byte, b'\n' | b'\r' | 0)).count();
        if beats > 0 {
            return Ok(Cut::Beats(beats));
        }
        if self.progress.body_start == 0 && !self.progress.scan_head(input)? {
            return Ok(Cut::Partial(None));
        }
        let Progress { scanned, content_length, body_start, .. } = self.progress;
        let body_start = body_start as usize;
        let found = || memchr::memchr(0, &input[scanned..]).map(|at| scanned + at - body_start);
        let body_len = content_length.or_else(found).unwrap_or(input.len() - body_start);
        if body_len > self.max_body_bytes {
            return Err(Malformed::BodyTooLarge(self.max_body_bytes));
        }
        let end = body_start.saturating_add(body_len);
        match input.get(end) {
            Some(0) => Ok(Cut::Frame(self.finish(&input[..end])?, end + 1)),
            Some(_) => Err(Malformed::WrongLength),
            None => {
                self.progress.scanned = input.len();
                Ok(Cut::Partial(content_length.map(|_| end.saturating_add(1))))
            }
        }
    }

    #[inline]
    fn finish<'a>(&mut self, bytes: &'a [u8]) -> Result<Frame<'a>, Malformed> {
        let Progress { lines_start, lines_end, body_start, .. } =
            std::mem::take(&mut self.progress);
        let command = without_ending(&bytes[..lines_start as usize]);
        let lines = &bytes[lines_start as usize..lines_end as usize];
        let has_escapes = self.version.spelling(command) == Spelling::Escaped
            && memchr::memchr(b'\\', lines).is_some();
        if has_escapes && let Some(code) = find_undefined(lines) {
            return Err(Malformed::UndefinedEscape(code));
        }
        let (body, padded) = (&bytes[body_start as usize..], self.version == Version::V1_0);
        Ok(Frame { command, lines, body, has_escapes, padded })
    }
}

impl Progress {
    /// Returns whether it has reached the body.
    #[inline]
    fn scan_head(&mut self, input: &[u8]) -> Result<bool, Malformed> {
        let head = &input[..input.len().min(MAX_HEAD_BYTES)];
        while let Some(at) = memchr::memchr2(b'\n', 0, &head[self.scanned..]) {
            self.scanned += at + 1;
            if head[self.scanned - 1] == 0 {
                return Err(Malformed::EndsInHead);
            }
            let line = without_ending(&head[self.lines_end as usize..self.scanned]);
            if self.lines_start == 0 {
                self.lines_start = self.scanned as u32;
            } else if line.is_empty() {
                self.body_start = self.scanned as u32;
                return Ok(true);
            } else {
                self.note_header(line)?;
            }
            self.lines_end = self.scanned as u32;
        }
        self.scanned = head.len();
        if head.len() < MAX_HEAD_BYTES { Ok(false) } else { Err(Malformed::HeadTooLarge) }
    }

    #[inline]
    fn note_header(&mut self, line: &[u8]) -> Result<(), Malformed> {
        self.headers += 1;
        if self.headers as usize > MAX_HEADERS {
            return Err(Malformed::TooManyHeaders);
        }
        let (name, value) = split_header(line).ok_or(Malformed::NoColon)?;
        if name == b"content-length" && self.content_length.is_none() {
            self.content_length = Some(parse_number(value).ok_or(Malformed::BadLength)?);
        }
        Ok(())
    }
}
