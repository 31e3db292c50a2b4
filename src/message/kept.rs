//! A message that is kept by itself, outside any queue.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::{Batch, BatchBuilder, Body, Message};

/// The time of publication, whether it is persistent, and the lengths of three parts.
const HEAD_BYTES: usize = 8 + 1 + 3 * 4;

/// A copy of a message in one piece, which is also how it is stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Kept(Bytes);

impl Kept {
    pub fn new(message: &Message<'_>) -> Self {
        let parts = [message.address, message.properties, message.notes];
        let len = parts.iter().map(|part| part.len()).sum::<usize>() + message.body.len();
        let mut bytes = Vec::with_capacity(HEAD_BYTES + len);
        bytes.put_u64(message.published_ms);
        bytes.put_u8(message.persistent.into());
        parts.iter().for_each(|part| bytes.put_u32(part.len() as u32));
        parts.into_iter().chain(message.body.slices()).for_each(|part| bytes.put_slice(part));
        Self(bytes.into())
    }

    /// Takes back what [`as_bytes`](Self::as_bytes) gave, unless it has been cut short.
    pub fn from_bytes(bytes: Vec<u8>) -> Option<Self> {
        view(&bytes).is_some().then(|| Self(bytes.into()))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn message(&self) -> Message<'_> {
        view(&self.0).expect("it was checked when it was made")
    }

    /// A batch of this one message, which shares its bytes.
    pub fn to_batch(&self) -> Batch {
        let mut builder = BatchBuilder::default();
        builder.push_shared(&self.0, self.message());
        builder.finish_compact()
    }
}

fn view(bytes: &[u8]) -> Option<Message<'_>> {
    let (mut head, mut rest) = bytes.split_at_checked(HEAD_BYTES)?;
    let (published_ms, persistent) = (head.get_u64(), head.get_u8() != 0);
    let mut part = || rest.split_off(..head.get_u32() as usize);
    let (address, properties, notes) = (part()?, part()?, part()?);
    Some(Message { address, properties, notes, body: Body::Whole(rest), persistent, published_ms })
}

impl From<Kept> for String {
    fn from(kept: Kept) -> Self {
        STANDARD.encode(kept.0)
    }
}

impl TryFrom<String> for Kept {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        STANDARD.decode(text).ok().and_then(Self::from_bytes).ok_or("not a stored message")
    }
}
