//! The part of the wire format that every message pays for, read in place: the fixed header and
//! PUBLISH. The codec, which copies, has the rest.

use super::problem::{Problem, Reason};

/// The first byte of each packet, which for a PUBLISH also has the three flags below.
pub const CONNECT: u8 = 0x10;
pub const PUBLISH: u8 = 0x30;
pub const PUBACK: u8 = 0x40;
pub const PUBREC: u8 = 0x50;
pub const PUBREL: u8 = 0x62;
pub const PUBCOMP: u8 = 0x70;
pub const SUBSCRIBE: u8 = 0x82;
pub const UNSUBSCRIBE: u8 = 0xA2;
pub const PINGREQ: u8 = 0xC0;
pub const PINGRESP: u8 = 0xD0;
pub const DISCONNECT: u8 = 0xE0;

pub const DUP: u8 = 0b1000;
pub const QOS_SHIFT: u8 = 1;
pub const RETAIN: u8 = 0b0001;

pub const PAYLOAD_FORMAT: u8 = 0x01;
pub const MESSAGE_EXPIRY: u8 = 0x02;
pub const CONTENT_TYPE: u8 = 0x03;
pub const RESPONSE_TOPIC: u8 = 0x08;
pub const CORRELATION_DATA: u8 = 0x09;
pub const SUBSCRIPTION_ID: u8 = 0x0B;
pub const TOPIC_ALIAS: u8 = 0x23;
pub const USER_PROPERTY: u8 = 0x26;

/// The most that a remaining length can say.
pub const MOST_REMAINING_BYTES: usize = (1 << 28) - 1;

/// A message's properties, as AMQP's, must fit in one frame of the usual size.
pub const MOST_PROPERTY_BYTES: usize = 96 << 10;

/// A variable byte integer and its length, unless the input ends first.
#[inline]
pub fn varint(input: &[u8]) -> Result<Option<(usize, usize)>, Problem> {
    let mut value = 0;
    for (index, &byte) in input.iter().take(4).enumerate() {
        value |= usize::from(byte & 0x7F) << (7 * index);
        if byte & 0x80 == 0 {
            return Ok(Some((value, index + 1)));
        }
    }
    if input.len() < 4 { Ok(None) } else { Err(Problem::malformed("a length has over 4 bytes")) }
}

#[inline]
pub fn varint_len(value: usize) -> usize {
    (usize::BITS - (value | 1).leading_zeros()).div_ceil(7) as usize
}

/// Fills `out`, which is [`varint_len`] long.
#[inline]
pub fn put_varint(value: usize, out: &mut [u8]) {
    let last = out.len() - 1;
    for (index, byte) in out.iter_mut().enumerate() {
        *byte = (value >> (7 * index)) as u8 & 0x7F | u8::from(index < last) << 7;
    }
}

/// Version 5 allows only the shortest form.
#[inline]
pub fn check_shortest((value, len): (usize, usize)) -> Result<(), Problem> {
    if len == varint_len(value) { Ok(()) } else { Err(Problem::malformed("a length is padded")) }
}

#[inline]
pub fn is_text(bytes: &[u8]) -> bool {
    !bytes.contains(&0) && str::from_utf8(bytes).is_ok()
}

#[inline]
pub fn check_text(bytes: &[u8]) -> Result<&[u8], Problem> {
    if is_text(bytes) {
        Ok(bytes)
    } else {
        Err(Problem::malformed("a string is not UTF-8, or has U+0000"))
    }
}

/// Appends a string or binary data, which must not be longer than 65,535 bytes.
pub fn put_field(field: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&(field.len() as u16).to_be_bytes());
    out.extend_from_slice(field);
}

/// Appends a property of one or two such fields, unless one is too long.
pub fn put_property(id: u8, fields: &[&[u8]], out: &mut Vec<u8>) {
    if fields.iter().all(|field| field.len() <= u16::MAX.into()) {
        out.push(id);
        fields.iter().for_each(|field| put_field(field, out));
    }
}

/// Appends a PUBACK, PUBREC, PUBREL or PUBCOMP.
#[inline]
pub fn put_ack(kind: u8, id: u16, reason: Reason, v5: bool, out: &mut Vec<u8>) {
    let [high, low] = id.to_be_bytes();
    if v5 && reason != Reason::SUCCESS {
        out.extend_from_slice(&[kind, 3, high, low, reason.0]);
    } else {
        out.extend_from_slice(&[kind, 2, high, low]);
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    fn take(&mut self, len: usize) -> Result<&'a [u8], Problem> {
        self.0.split_off(..len).ok_or_else(|| Problem::malformed("a field runs past its packet"))
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Problem> {
        Ok(self.take(N)?.try_into().expect("it has that length"))
    }

    #[inline]
    fn short(&mut self) -> Result<u16, Problem> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    fn binary(&mut self) -> Result<&'a [u8], Problem> {
        let len = self.short()?;
        self.take(len.into())
    }

    #[inline]
    fn text(&mut self) -> Result<&'a [u8], Problem> {
        check_text(self.binary()?)
    }
}

pub struct Publish<'a> {
    pub qos: u8,
    pub retain: bool,
    /// Zero at QoS 0.
    pub id: u16,
    /// Empty if an alias stands for it.
    pub topic: &'a [u8],
    /// Still to be checked, by [`Property::all`].
    pub properties: &'a [u8],
    pub payload: &'a [u8],
}

impl<'a> Publish<'a> {
    #[inline]
    pub fn parse(first: u8, content: &'a [u8], v5: bool) -> Result<Self, Problem> {
        let (mut reader, qos) = (Reader(content), first >> QOS_SHIFT & 0b11);
        if qos == 3 || (qos == 0 && first & DUP != 0) {
            return Err(Problem::malformed("a PUBLISH has QoS 3, or DUP at QoS 0"));
        }
        let topic = reader.text()?;
        let id = if qos == 0 { 0 } else { check_id(reader.short()?)? };
        let mut properties = &[][..];
        if v5 {
            let missing = || Problem::malformed("a PUBLISH lacks the length of its properties");
            let (len, len_bytes) = varint(reader.0)?.ok_or_else(missing)?;
            check_shortest((len, len_bytes))?;
            properties = &reader.take(len_bytes + len)?[len_bytes..];
        }
        Ok(Self { qos, retain: first & RETAIN != 0, id, topic, properties, payload: reader.0 })
    }
}

#[inline]
pub fn check_id(id: u16) -> Result<u16, Problem> {
    if id == 0 { Err(Problem::malformed("a packet identifier is 0")) } else { Ok(id) }
}

/// A property of a PUBLISH from a client.
pub enum Property<'a> {
    PayloadFormat,
    ExpirySecs(u32),
    ContentType(&'a [u8]),
    ResponseTopic(&'a [u8]),
    CorrelationData(&'a [u8]),
    TopicAlias(u16),
    User(&'a [u8], &'a [u8]),
}

impl<'a> Property<'a> {
    /// Checks each property, and passes it on with its encoding.
    pub fn all(
        properties: &'a [u8],
        mut each: impl FnMut(Self, &'a [u8]) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        if properties.len() > MOST_PROPERTY_BYTES {
            let text = format!("a message's properties may have {MOST_PROPERTY_BYTES} bytes");
            return Err(Problem::new(Reason::PACKET_TOO_LARGE, text));
        }
        let (mut reader, mut seen) = (Reader(properties), 0_u64);
        while let before @ [id, rest @ ..] = reader.0 {
            reader.0 = rest;
            let property = match *id {
                PAYLOAD_FORMAT => match reader.array()? {
                    [0 | 1] => Self::PayloadFormat,
                    _ => return Err(Problem::protocol("a payload format is neither 0 nor 1")),
                },
                MESSAGE_EXPIRY => Self::ExpirySecs(u32::from_be_bytes(reader.array()?)),
                CONTENT_TYPE => Self::ContentType(reader.text()?),
                RESPONSE_TOPIC => Self::ResponseTopic(reader.text()?),
                CORRELATION_DATA => Self::CorrelationData(reader.binary()?),
                TOPIC_ALIAS => Self::TopicAlias(reader.short()?),
                USER_PROPERTY => Self::User(reader.text()?, reader.text()?),
                SUBSCRIPTION_ID => {
                    return Err(Problem::protocol("a PUBLISH has a subscription identifier"));
                }
                _ => return Err(Problem::malformed(format!("a message has property {id:#04x}"))),
            };
            if *id != USER_PROPERTY && seen & 1 << id != 0 {
                return Err(Problem::protocol(format!("a message has property {id:#04x} twice")));
            }
            seen |= 1 << id;
            each(property, &before[..before.len() - reader.0.len()])?;
        }
        Ok(())
    }
}
