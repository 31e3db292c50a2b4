//! An MQTT client of any version.

use bytes::BytesMut;
use rmqtt_codec::{v3, v5};
use tokio_util::codec::Decoder;

use super::choices::Choices;
use super::stage::Speaker;
use crate::protocol::mqtt::wire::{self, put_field};

pub const TOPICS: &[&str] = &["a", "a/b", "b", "c", "$a", "a.b/%2E/*", "/"];
pub const FILTERS: &[&str] = &["#", "a", "a/#", "+/b", "+", "$share/g/#", "$share/g/a", "$a"];

#[derive(Clone, Copy)]
enum Field {
    Flag,
    Short,
    Long,
    Varint,
    Text(&'static [&'static str]),
    Pair,
}
use Field::{Flag, Long, Pair, Short, Text, Varint};

const SESSION_EXPIRY: (u8, Field) = (0x11, Long);
const USER: (u8, Field) = (wire::USER_PROPERTY, Pair);
const REASON_STRING: (u8, Field) = (0x1F, Text(&["why"]));
const MOST_PACKET_BYTES: u8 = 0x27;
/// Then Receive Maximum, Topic Alias Maximum, and the two requests for information.
const OF_CONNECT: &[(u8, Field)] = &[
    SESSION_EXPIRY,
    USER,
    (MOST_PACKET_BYTES, Long),
    (0x21, Short),
    (0x22, Short),
    (0x17, Flag),
    (0x19, Flag),
];
/// The first is only for a PUBLISH, and the last, the delay, only for a will.
const OF_MESSAGE: &[(u8, Field)] = &[
    (wire::TOPIC_ALIAS, Short),
    (wire::PAYLOAD_FORMAT, Flag),
    (wire::MESSAGE_EXPIRY, Long),
    (wire::CONTENT_TYPE, Text(&["text/plain"])),
    (wire::RESPONSE_TOPIC, Text(TOPICS)),
    (wire::CORRELATION_DATA, Text(&["1"])),
    USER,
    (0x18, Long),
];

pub struct Mqtt {
    pub v5: bool,
    input: BytesMut,
    /// The packet ids of deliveries that it may answer.
    ids: Vec<u16>,
}

fn put_varint(value: usize, out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + wire::varint_len(value), 0);
    wire::put_varint(value, &mut out[start..]);
}

pub fn put_packet(first: u8, content: &[u8], out: &mut Vec<u8>) {
    out.push(first);
    put_varint(content.len(), out);
    out.extend(content);
}

impl Mqtt {
    pub fn new(choices: &mut Choices, out: &mut Vec<u8>) -> Self {
        let (name, level) = choices.pick(&[("MQTT", 5), ("MQTT", 4), ("MQTT", 5), ("MQIsdp", 3)]);
        let client = Self { v5: level == 5, input: BytesMut::new(), ids: Vec::new() };
        let [clean, will, login] = [2, 3, 8].map(|times| choices.one_in(times));
        let mut flags = u8::from(clean) << 1 | if login { 0xC0 } else { 0 };
        if will {
            flags |= 0x04 | choices.pick(&[0, 1, 2]) << 3 | u8::from(choices.flag()) << 5;
        }
        let mut content = Vec::new();
        put_field(name.as_bytes(), &mut content);
        content.extend([level, flags, 0, choices.pick(&[0, 0, 0, 1])]);
        client.properties(choices, OF_CONNECT, &mut content);
        put_field(&choices.word(&["a", "b", "c", ""]), &mut content);
        if will {
            client.properties(choices, &OF_MESSAGE[1..], &mut content);
            put_field(&choices.word(TOPICS), &mut content);
            put_field(choices.bytes(), &mut content);
        }
        if login {
            put_field(&choices.word(&["guest", "/:guest"]), &mut content);
            put_field(&choices.word(&["guest"]), &mut content);
        }
        put_packet(wire::CONNECT, &content, out);
        client
    }

    fn properties(&self, choices: &mut Choices, usual: &[(u8, Field)], out: &mut Vec<u8>) {
        if !self.v5 {
            return;
        }
        let (mut all, present) = (Vec::new(), choices.byte());
        for (_, &(id, field)) in usual.iter().enumerate().filter(|it| present >> it.0 & 1 == 1) {
            all.push(id);
            match field {
                Flag => all.push(choices.flag().into()),
                Short => all.extend((choices.number() as u16).max(1).to_be_bytes()),
                Long if id == MOST_PACKET_BYTES => {
                    all.extend((choices.number() as u32).wrapping_mul(30).to_be_bytes());
                }
                Long => all.extend((choices.number() as u32).to_be_bytes()),
                Varint => put_varint(choices.number() as usize, &mut all),
                Text(words) => put_field(&choices.word(words), &mut all),
                Pair => (0..2).for_each(|_| {
                    put_field(&choices.word(&["h", "CC", "x-delay", "x-death", "1"]), &mut all);
                }),
            }
        }
        put_varint(all.len(), out);
        out.extend(all);
    }

    /// Appends the content of a PUBLISH, and returns its first byte.
    pub fn publish(&self, choices: &mut Choices, out: &mut Vec<u8>) -> u8 {
        let (qos, retain) = (choices.pick(&[0, 1, 2]), choices.one_in(3));
        put_field(&if choices.one_in(16) { Vec::new() } else { choices.word(TOPICS) }, out);
        if qos > 0 {
            out.extend([0, choices.pick(&[1, 2, 3, 4])]);
        }
        self.properties(choices, &OF_MESSAGE[..OF_MESSAGE.len() - 1], out);
        out.extend(choices.body());
        let dup = if qos > 0 && choices.one_in(4) { wire::DUP } else { 0 };
        wire::PUBLISH | dup | qos << wire::QOS_SHIFT | u8::from(retain)
    }

    fn subscribe(&self, choices: &mut Choices, subscribes: bool, out: &mut Vec<u8>) -> u8 {
        out.extend([0, choices.pick(&[9, 1])]);
        let usual = [USER, (wire::SUBSCRIPTION_ID, Varint)];
        self.properties(choices, &usual[..1 + usize::from(subscribes)], out);
        for _ in 0..choices.pick(&[1, 1, 2, 4]) {
            put_field(&choices.word(FILTERS), out);
            let options = if self.v5 { choices.pick(&[0, 0x04, 0x08, 0x10, 0x20]) } else { 0 };
            out.extend(subscribes.then(|| options | choices.pick(&[1, 0, 2])));
        }
        if subscribes { wire::SUBSCRIBE } else { wire::UNSUBSCRIBE }
    }

    fn acknowledge(&mut self, choices: &mut Choices, out: &mut Vec<u8>) -> u8 {
        let first = choices.pick(&[wire::PUBACK, wire::PUBREC, wire::PUBCOMP, wire::PUBREL]);
        let index = choices.below(4);
        let id = match self.ids.get(index) {
            Some(&id) if first == wire::PUBREC => id,
            Some(_) if first != wire::PUBREL => self.ids.remove(index),
            _ => index as u16 + 1,
        };
        out.extend(id.to_be_bytes());
        if self.v5 && choices.one_in(4) {
            out.push(choices.pick(&[0, 0x10, 0x80, 0x92]));
            self.properties(choices, &[REASON_STRING, USER], out);
        }
        first
    }
}

impl Speaker for Mqtt {
    fn speak(&mut self, choices: &mut Choices, out: &mut Vec<u8>) {
        let mut content = Vec::new();
        let first = match choices.below(20) {
            0..8 => self.publish(choices, &mut content),
            kind @ 8..13 => self.subscribe(choices, kind < 12, &mut content),
            13..18 => self.acknowledge(choices, &mut content),
            18 => wire::PINGREQ,
            _ => {
                content.extend(self.v5.then(|| choices.pick(&[0, 0x04, 0x80])));
                self.properties(choices, &[SESSION_EXPIRY, REASON_STRING, USER], &mut content);
                wire::DISCONNECT
            }
        };
        if choices.one_in(32) {
            choices.edit(&mut content);
        }
        put_packet(first, &content, out);
    }

    fn hear(&mut self, bytes: &[u8], _: &mut Vec<u8>) {
        self.input.extend_from_slice(bytes);
        while let [first, rest @ ..] = &self.input[..]
            && let Some((len, len_bytes)) = wire::varint(rest).expect("a packet's length")
            && let Some(content) = rest[len_bytes..].get(..len)
        {
            if first & 0xF0 == wire::PUBLISH {
                let publish = wire::Publish::parse(*first, content, self.v5);
                self.ids.extend(Some(publish.expect("a delivery").id).filter(|id| *id > 0));
            }
            let mut packet = self.input.split_to(1 + len_bytes + len);
            let shown = packet.clone();
            let decoded = match self.v5 {
                true => v5::Codec::default().decode(&mut packet).map(|it| it.is_some()),
                false => v3::Codec::new(0).decode(&mut packet).map(|it| it.is_some()),
            };
            // The codec refuses a Message Expiry Interval of 0, which the specification allows.
            let is_spent =
                memchr::memmem::find(&shown, &[wire::MESSAGE_EXPIRY, 0, 0, 0, 0]).is_some();
            assert!(matches!(decoded, Ok(true)) || is_spent, "{decoded:?} for {shown:?}");
        }
    }

    fn leave(&mut self, out: &mut Vec<u8>) {
        put_packet(wire::DISCONNECT, &[], out);
    }
}
