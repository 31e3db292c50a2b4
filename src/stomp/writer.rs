//! Encoding frames.

use super::escape::escape;
use super::{Spelling, Version};

pub const HEART_BEAT: &[u8] = b"\n";

/// RabbitMQ adds the line feed too, for clients that read by lines.
pub const FRAME_END: &[u8] = b"\0\n";

/// Appends one header line. No name or value can end it early.
pub fn write_header(name: &[u8], value: &[u8], spelling: Spelling, out: &mut Vec<u8>) {
    escape(name, true, spelling, out);
    out.push(b':');
    escape(value, false, spelling, out);
    out.push(b'\n');
}

#[must_use = "a frame is whole only once it is finished"]
pub struct FrameWriter<'a> {
    out: &'a mut Vec<u8>,
    spelling: Spelling,
}

impl<'a> FrameWriter<'a> {
    pub fn new(command: &str, version: Version, out: &'a mut Vec<u8>) -> Self {
        out.extend_from_slice(command.as_bytes());
        out.push(b'\n');
        Self { out, spelling: version.spelling(command.as_bytes()) }
    }

    pub fn header(self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        write_header(name.as_ref(), value.as_ref(), self.spelling, self.out);
        self
    }

    pub fn header_if(self, name: &str, value: Option<impl AsRef<[u8]>>) -> Self {
        match value {
            Some(value) => self.header(name, value),
            None => self,
        }
    }

    /// Adds the body, with its `content-length` unless it is empty.
    pub fn finish(self, body: &[u8]) {
        let mut digits = itoa::Buffer::new();
        let length = (!body.is_empty()).then_some(digits.format(body.len()));
        let out = self.header_if("content-length", length).out;
        out.push(b'\n');
        out.extend_from_slice(body);
        out.extend_from_slice(FRAME_END);
    }
}
