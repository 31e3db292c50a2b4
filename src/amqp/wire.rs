//! The primitive types that methods, tables and properties are made of.

use std::fmt::Display;

use super::{Fault, MAX_TABLE_DEPTH, ReplyCode, Table};

/// Why bytes do not decode. It stays two bytes wide until someone turns it into a [`Fault`].
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum Malformed {
    #[error("it ends in the middle of a field")]
    Truncated,
    #[error("bytes follow its last field")]
    Trailing,
    #[error("tables and arrays are nested too deeply")]
    TooDeep,
    #[error("unknown field type '{}'", .0.escape_ascii())]
    UnknownType(u8),
    #[error("it announces more properties than the class has")]
    UnknownProperty,
}

impl Malformed {
    #[cold]
    #[inline(never)]
    pub fn fault(self, subject: impl Display) -> Fault {
        Fault::new(ReplyCode::FrameError, format!("cannot decode {subject}: {self}"))
    }
}

pub(super) type Decoded<T> = Result<T, Malformed>;

#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    rest: &'a [u8],
    /// Consecutive bit fields share an octet. Both of these fold away once a decoder is inlined.
    bits: u8,
    bits_left: u8,
}

pub(super) struct Writer<'a> {
    out: &'a mut Vec<u8>,
    /// The mask of the next bit field in the last octet, or zero if it needs a new one.
    next_bit: u8,
}

macro_rules! integers {
    ($($name:ident: $type:ty),*) => {
        impl Reader<'_> {$(
            #[inline(always)]
            pub fn $name(&mut self) -> Decoded<$type> {
                self.array().map(<$type>::from_be_bytes)
            }
        )*}

        impl Writer<'_> {$(
            #[inline(always)]
            pub fn $name(&mut self, value: $type) {
                self.raw(&value.to_be_bytes());
            }
        )*}
    };
}

integers!(octet: u8, short: u16, long: u32, longlong: u64);

impl<'a> Reader<'a> {
    #[inline(always)]
    pub fn new(rest: &'a [u8]) -> Self {
        Self { rest, bits: 0, bits_left: 0 }
    }

    #[inline(always)]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline(always)]
    pub fn finish(self) -> Decoded<()> {
        if self.rest.is_empty() { Ok(()) } else { Err(Malformed::Trailing) }
    }

    #[inline(always)]
    pub fn array<const N: usize>(&mut self) -> Decoded<[u8; N]> {
        let (head, rest) = self.rest.split_first_chunk().ok_or(Malformed::Truncated)?;
        *self = Self::new(rest);
        Ok(*head)
    }

    #[inline(always)]
    fn take(&mut self, len: usize) -> Decoded<&'a [u8]> {
        let (head, rest) = self.rest.split_at_checked(len).ok_or(Malformed::Truncated)?;
        self.rest = rest;
        Ok(head)
    }

    #[inline(always)]
    pub fn bit(&mut self) -> Decoded<bool> {
        if self.bits_left == 0 {
            self.bits = self.octet()?;
            self.bits_left = 8;
        }
        let bit = self.bits & 1 != 0;
        self.bits >>= 1;
        self.bits_left -= 1;
        Ok(bit)
    }

    #[inline(always)]
    pub fn shortstr(&mut self) -> Decoded<&'a [u8]> {
        let len = self.octet()?;
        self.take(len.into())
    }

    #[inline(always)]
    pub fn longstr(&mut self) -> Decoded<&'a [u8]> {
        let len = self.long()?;
        self.take(len as usize)
    }

    #[inline]
    pub fn table(&mut self) -> Decoded<Table<'a>> {
        Table::validate(self.longstr()?, MAX_TABLE_DEPTH)
    }
}

impl<'a> Writer<'a> {
    #[inline(always)]
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, next_bit: 0 }
    }

    #[inline(always)]
    pub fn raw(&mut self, bytes: &[u8]) {
        self.next_bit = 0;
        self.out.extend_from_slice(bytes);
    }

    #[inline(always)]
    pub fn bit(&mut self, value: bool) {
        if self.next_bit == 0 {
            self.octet(0);
            self.next_bit = 1;
        }
        if let (true, Some(octet)) = (value, self.out.last_mut()) {
            *octet |= self.next_bit;
        }
        self.next_bit <<= 1;
    }

    /// Cuts text that is too long, because a wrong length byte would corrupt the whole stream.
    #[inline]
    pub fn shortstr(&mut self, text: &[u8]) {
        let text = &text[..text.len().min(255)];
        self.octet(text.len() as u8);
        self.raw(text);
    }

    #[inline]
    pub fn longstr(&mut self, text: &[u8]) {
        self.long(text.len() as u32);
        self.raw(text);
    }

    #[inline]
    pub fn table(&mut self, table: Table<'_>) {
        self.longstr(table.as_bytes());
    }
}

/// The Rust type of a wire type, which is named as its [`Reader`] and [`Writer`] methods are.
macro_rules! wire_type {
    ($life:lifetime, bit) => { bool };
    ($life:lifetime, octet) => { u8 };
    ($life:lifetime, short) => { u16 };
    ($life:lifetime, long) => { u32 };
    ($life:lifetime, longlong) => { u64 };
    ($life:lifetime, shortstr) => { &$life [u8] };
    ($life:lifetime, longstr) => { &$life [u8] };
    ($life:lifetime, table) => { $crate::amqp::Table<$life> };
}
pub(super) use wire_type;
