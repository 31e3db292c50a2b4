//! The methods that occur once per message, decoded without the dispatch of [`Method::decode`].
//!
//! Each `decode` takes a method frame's payload and gives `None` for another method or a malformed
//! one. The caller then turns to [`Method::decode`], which tells the two apart.

use super::Method;
use super::method::only;
use super::wire::{Reader, Writer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publish<'a> {
    /// The exchange, then the routing key, each with its length byte.
    pub address: &'a [u8],
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    pub mandatory: bool,
    pub immediate: bool,
}

impl<'a> Publish<'a> {
    #[inline(always)]
    pub fn decode(payload: &'a [u8]) -> Option<Self> {
        let Method::BasicPublish { exchange, routing_key, mandatory, immediate } =
            only::BasicPublish(payload)?
        else {
            return None;
        };
        // The id and a reserved short come before the address, and the octet of flags after it.
        let address = payload.get(6..payload.len() - 1)?;
        Some(Self { address, exchange, routing_key, mandatory, immediate })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack {
    pub delivery_tag: u64,
    pub multiple: bool,
}

impl Ack {
    #[inline(always)]
    pub fn decode(payload: &[u8]) -> Option<Self> {
        let Method::BasicAck { delivery_tag, multiple } = only::BasicAck(payload)? else {
            return None;
        };
        Some(Self { delivery_tag, multiple })
    }

    /// The whole frame.
    #[inline]
    pub fn encode(&self, channel: u16) -> [u8; 21] {
        let mut frame = *b"\x01\0\0\0\0\0\x0d\0\x3c\0\x50\0\0\0\0\0\0\0\0\0\xce";
        frame[1..3].copy_from_slice(&channel.to_be_bytes());
        frame[11..19].copy_from_slice(&self.delivery_tag.to_be_bytes());
        frame[19] = self.multiple.into();
        frame
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deliver<'a> {
    pub consumer_tag: &'a [u8],
    pub delivery_tag: u64,
    pub redelivered: bool,
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
}

impl<'a> Deliver<'a> {
    #[inline(always)]
    pub fn decode(payload: &'a [u8]) -> Option<Self> {
        let Method::BasicDeliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key } =
            only::BasicDeliver(payload)?
        else {
            return None;
        };
        Some(Self { consumer_tag, delivery_tag, redelivered, exchange, routing_key })
    }
}

/// The exchange and the routing key of an address. A part that is cut short comes back empty.
#[inline]
pub fn split_address(address: &[u8]) -> (&[u8], &[u8]) {
    let mut reader = Reader::new(address);
    let Ok(exchange) = reader.shortstr() else {
        return (&[], &[]);
    };
    (exchange, reader.shortstr().unwrap_or_default())
}

/// Appends an address. Both parts are cut to 255 bytes.
pub fn write_address(exchange: &[u8], routing_key: &[u8], out: &mut Vec<u8>) {
    let mut writer = Writer::new(out);
    writer.shortstr(exchange);
    writer.shortstr(routing_key);
}

pub fn join_address(exchange: &[u8], routing_key: &[u8]) -> Vec<u8> {
    let mut address = Vec::new();
    write_address(exchange, routing_key, &mut address);
    address
}
