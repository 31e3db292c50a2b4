//! What lies between a socket and a protocol, as transformers of bytes that own no socket.

pub mod tls;
pub mod websocket;
