//! The one message type that every protocol and the store share.
//!
//! A message is never decoded into an object: it is a few ranges in the buffers that it arrived
//! in, and it travels in a [`Batch`] with the others that arrived with it.

mod batch;
mod builder;
mod kept;
mod notes;
mod stamper;
#[cfg(test)]
mod tests;

use bytes::Bytes;

pub use batch::{Batch, Span};
pub use builder::BatchBuilder;
pub use kept::Kept;
pub use notes::Notes;
pub use stamper::Stamper;

/// What a message costs beyond its own bytes: its entry here, and its framing on the wire.
pub const OVERHEAD_BYTES: usize = 64;

/// `==` for parts that are often empty. An empty slice may point at no memory, and glibc's AVX-512
/// `memcmp` then takes over 100 ns to load nothing from it.
#[inline]
pub fn are_same(one: &[u8], other: &[u8]) -> bool {
    one.len() == other.len() && (one.is_empty() || one == other)
}

/// A view of one message.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    /// The exchange, then the routing key, each as a length byte and its text.
    pub address: &'a [u8],
    /// The property flags and values of an AMQP content header, already validated.
    pub properties: &'a [u8],
    /// Encoded [`Notes`], which no client is sent. Empty for nearly all messages.
    pub notes: &'a [u8],
    pub body: Body<'a>,
    pub persistent: bool,
    /// Milliseconds since the Unix epoch at which the broker took it.
    pub published_ms: u64,
}

impl Message<'_> {
    /// The size that flow control and paging charge for it.
    #[inline]
    pub fn weight(&self) -> usize {
        let head = self.address.len() + self.properties.len() + self.notes.len();
        OVERHEAD_BYTES + head + self.body.len()
    }

    /// Whether it has the `expiration` property, whose flag is the last bit of the first byte.
    #[inline]
    pub fn may_expire(&self) -> bool {
        self.properties.first().is_some_and(|flags| flags & 1 != 0)
    }
}

/// A body, which stays in the pieces that it arrived in.
#[derive(Clone, Copy, Debug)]
pub enum Body<'a> {
    Whole(&'a [u8]),
    Pieces { pieces: &'a [Bytes], len: usize },
}

impl<'a> Body<'a> {
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Body::Whole(bytes) => bytes.len(),
            Body::Pieces { len, .. } => *len,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn slices(self) -> impl Iterator<Item = &'a [u8]> {
        let (whole, pieces) = match self {
            Body::Whole(bytes) => (Some(bytes), &[][..]),
            Body::Pieces { pieces, .. } => (None, pieces),
        };
        whole.into_iter().chain(pieces.iter().map(|piece| &piece[..]))
    }

    pub fn to_vec(self) -> Vec<u8> {
        self.slices().collect::<Vec<_>>().concat()
    }
}
