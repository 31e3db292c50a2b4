//! The AMQP 0-9-1 wire format, in both directions.
//!
//! Decoding copies nothing: frames, methods, tables and properties are validated views of the
//! bytes that they arrived in. Encoding appends to a `Vec<u8>`.

pub mod client;
mod fault;
mod frame;
mod hot;
pub mod json;
mod method;
mod properties;
mod table;
#[cfg(test)]
mod tests;
mod value;
mod wire;

pub use fault::{Fault, ReplyCode};
pub use frame::{
    BASIC_CLASS, ContentHeader, FRAME_END, FRAME_HEADER_BYTES, FRAME_MIN, FRAME_OVERHEAD, Frame,
    FrameHeader, FrameKind, HEARTBEAT, PROTOCOL_HEADER, body_frame_capacity, write_content,
    write_frame,
};
pub use hot::{Ack, Deliver, Publish, join_address, split_address, write_address};
pub use method::{Method, MethodId};
pub use properties::Properties;
pub use table::{Array, ArrayBuf, MAX_TABLE_DEPTH, Table, TableBuf};
pub use value::Value;
