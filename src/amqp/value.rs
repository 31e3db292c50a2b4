//! The values in tables and arrays, with RabbitMQ's type letters.

use super::wire::{Decoded, Malformed, Reader, Writer};
use super::{Array, Table};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Bool(bool),
    I8(i8),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    F32(f32),
    F64(f64),
    Decimal { scale: u8, value: u32 },
    LongStr(&'a [u8]),
    Binary(&'a [u8]),
    Array(Array<'a>),
    Timestamp(u64),
    Table(Table<'a>),
    Void,
}

impl<'a> Value<'a> {
    /// Reads one value. What a table or an array holds is for the caller to validate.
    #[inline(always)]
    pub(super) fn read(reader: &mut Reader<'a>) -> Decoded<Self> {
        Ok(match reader.octet()? {
            b'S' => Self::LongStr(reader.longstr()?),
            b't' => Self::Bool(reader.octet()? != 0),
            b'b' => Self::I8(reader.octet()? as i8),
            b'B' => Self::U8(reader.octet()?),
            b's' => Self::I16(reader.short()? as i16),
            b'u' => Self::U16(reader.short()?),
            b'I' => Self::I32(reader.long()? as i32),
            b'i' => Self::U32(reader.long()?),
            b'l' | b'L' => Self::I64(reader.longlong()? as i64),
            b'f' => Self::F32(f32::from_bits(reader.long()?)),
            b'd' => Self::F64(f64::from_bits(reader.longlong()?)),
            b'D' => Self::Decimal { scale: reader.octet()?, value: reader.long()? },
            b'x' => Self::Binary(reader.longstr()?),
            b'A' => Self::Array(Array(reader.longstr()?)),
            b'T' => Self::Timestamp(reader.longlong()?),
            b'F' => Self::Table(Table(reader.longstr()?)),
            b'V' => Self::Void,
            other => return Err(Malformed::UnknownType(other)),
        })
    }

    /// Appends the type letter and the value.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.push(self.kind().0);
        let mut writer = Writer::new(out);
        match *self {
            Self::Bool(value) => writer.octet(value.into()),
            Self::I8(value) => writer.octet(value as u8),
            Self::U8(value) => writer.octet(value),
            Self::I16(value) => writer.short(value as u16),
            Self::U16(value) => writer.short(value),
            Self::I32(value) => writer.long(value as u32),
            Self::U32(value) => writer.long(value),
            Self::I64(value) => writer.longlong(value as u64),
            Self::F32(value) => writer.long(value.to_bits()),
            Self::F64(value) => writer.longlong(value.to_bits()),
            Self::Decimal { scale, value } => {
                writer.octet(scale);
                writer.long(value);
            }
            Self::LongStr(bytes) | Self::Binary(bytes) => writer.longstr(bytes),
            Self::Array(array) => writer.longstr(array.as_bytes()),
            Self::Timestamp(value) => writer.longlong(value),
            Self::Table(table) => writer.table(table),
            Self::Void => {}
        }
    }

    fn kind(&self) -> (u8, &'static str) {
        match self {
            Self::Bool(_) => (b't', "bool"),
            Self::I8(_) => (b'b', "byte"),
            Self::U8(_) => (b'B', "unsignedbyte"),
            Self::I16(_) => (b's', "short"),
            Self::U16(_) => (b'u', "unsignedshort"),
            Self::I32(_) => (b'I', "signedint"),
            Self::U32(_) => (b'i', "unsignedint"),
            Self::I64(_) => (b'l', "long"),
            Self::F32(_) => (b'f', "float"),
            Self::F64(_) => (b'd', "double"),
            Self::Decimal { .. } => (b'D', "decimal"),
            Self::LongStr(_) => (b'S', "longstr"),
            Self::Binary(_) => (b'x', "binary"),
            Self::Array(_) => (b'A', "array"),
            Self::Timestamp(_) => (b'T', "timestamp"),
            Self::Table(_) => (b'F', "table"),
            Self::Void => (b'V', "void"),
        }
    }

    /// The type's name in RabbitMQ's error texts.
    pub fn type_name(&self) -> &'static str {
        self.kind().1
    }

    /// An integer of any width.
    #[inline]
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Self::I8(value) => Some(value.into()),
            Self::U8(value) => Some(value.into()),
            Self::I16(value) => Some(value.into()),
            Self::U16(value) => Some(value.into()),
            Self::I32(value) => Some(value.into()),
            Self::U32(value) => Some(value.into()),
            Self::I64(value) => Some(value),
            _ => None,
        }
    }

    /// A float of either width.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::F32(value) => Some(value.into()),
            Self::F64(value) => Some(value),
            _ => None,
        }
    }

    /// A long string.
    #[inline]
    pub fn as_bytes(&self) -> Option<&'a [u8]> {
        if let Self::LongStr(bytes) = *self { Some(bytes) } else { None }
    }

    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(value) = *self { Some(value) } else { None }
    }

    pub fn as_table(&self) -> Option<Table<'a>> {
        if let Self::Table(table) = *self { Some(table) } else { None }
    }

    pub fn as_array(&self) -> Option<Array<'a>> {
        if let Self::Array(array) = *self { Some(array) } else { None }
    }

    /// Equality that ignores the width of numbers, at any depth. Entries compare in their order.
    pub fn equivalent(&self, other: &Value<'_>) -> bool {
        if let Some(integer) = self.as_i64() {
            return other.as_i64() == Some(integer);
        }
        if let (Some(ours), Some(theirs)) = (self.as_f64(), other.as_f64()) {
            return ours == theirs || (ours.is_nan() && theirs.is_nan());
        }
        match (self, other) {
            (Self::Array(ours), Value::Array(theirs)) => {
                pairwise(ours.iter(), theirs.iter(), |a, b| a.equivalent(&b))
            }
            (Self::Table(ours), Value::Table(theirs)) => {
                pairwise(ours.iter(), theirs.iter(), |a, b| a.0 == b.0 && a.1.equivalent(&b.1))
            }
            _ => self == other,
        }
    }
}

fn pairwise<A, B>(
    mut ours: impl Iterator<Item = A>,
    mut theirs: impl Iterator<Item = B>,
    same: impl Fn(A, B) -> bool,
) -> bool {
    ours.all(|a| theirs.next().is_some_and(|b| same(a, b))) && theirs.next().is_none()
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::LongStr(text.as_bytes())
    }
}
