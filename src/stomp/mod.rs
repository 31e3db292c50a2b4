//! The STOMP 1.0 to 1.2 wire format, in both directions.
//!
//! A [`Framer`] cuts the input into [`Frame`]s, which are views of the bytes that they arrived in.
//! A [`FrameWriter`] appends one to a `Vec<u8>`.

mod escape;
mod frame;
mod framer;
#[cfg(test)]
mod tests;
mod writer;

pub use escape::{Spelling, Version, escaped_value};
pub use frame::{Frame, parse_number};
pub use framer::{Cut, Framer, MAX_HEAD_BYTES, MAX_HEADERS, Malformed};
pub use writer::{FRAME_END, FrameWriter, HEART_BEAT, write_header};
