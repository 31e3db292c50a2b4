//! MQTT 3.1.1 and 5.

use std::num::NonZeroU16;

use anyhow::{Context, Result, bail, ensure};
use bytes::{Bytes, BytesMut};
use rmqtt_codec::types::{Publish, QoS};
use rmqtt_codec::{MqttCodec, MqttPacket, v3, v5};
use shardmq::amqp::client::Endpoint;
use tokio_util::codec::{Decoder, Encoder};

use super::{Number, Role, Sink, State, Step, Wrapper};
use crate::check::same;
use crate::link::Refusal;
use crate::{MqttVersion, Workload};

/// The first bytes of the packets that hold only an identifier, in both versions.
const PUBACK: u8 = 0x40;
const PUBREC: u8 = 0x50;
const PUBREL: u8 = 0x62;
const PUBCOMP: u8 = 0x70;
const PINGREQ: [u8; 2] = [0xC0, 0];
const DISCONNECT: [u8; 2] = [0xE0, 0];

const PACKET_IDS: u64 = u16::MAX as u64;
/// A session that a killed run leaves behind goes after this long.
const SESSION_EXPIRY_SECONDS: u32 = 3600;

pub struct Mqtt {
    version: MqttVersion,
    qos: QoS,
    size: usize,
    unconfirmed: u32,
    topic: Option<String>,
    shared: bool,
    /// All before the body of the last sound delivery, and where its topic ends.
    head: Vec<u8>,
    topic_end: usize,
}

/// What a packet of either version comes to.
enum Event {
    Connected { receive_max: u16 },
    Subscribed { qos: u8 },
    Refused(String),
    Publish(Box<Publish>),
    Numbered { kind: u8, id: NonZeroU16, accepted: bool },
    Pong,
}

/// Sequence numbers take the identifiers from 1 in turn.
#[inline]
pub fn packet_id(sequence: u64) -> u16 {
    (sequence % PACKET_IDS) as u16 + 1
}

/// The last of `sent` publishes to have this identifier, or one that is yet to be sent.
#[inline]
fn sequence_of(id: u16, sent: u64) -> u64 {
    let first = u64::from(id.wrapping_sub(1));
    first + sent.saturating_sub(first + 1) / PACKET_IDS * PACKET_IDS
}

fn codec(version: MqttVersion) -> MqttCodec {
    match version {
        MqttVersion::V3 => MqttCodec::V3(v3::Codec::default()),
        MqttVersion::V5 => MqttCodec::V5(v5::Codec::default()),
    }
}

fn encode(version: MqttVersion, old: v3::Packet, new: v5::Packet) -> Result<BytesMut> {
    let packet = match version {
        MqttVersion::V3 => MqttPacket::V3(old),
        MqttVersion::V5 => MqttPacket::V5(new),
    };
    let mut bytes = BytesMut::new();
    codec(version).encode(packet, &mut bytes)?;
    Ok(bytes)
}

fn qos(workload: &Workload) -> QoS {
    [QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce][usize::from(workload.qos)]
}

/// The lengths of the fixed header and of the whole packet, once the first is there.
fn lengths(bytes: &[u8]) -> Result<Option<(usize, usize)>> {
    let Some(last) = bytes.iter().skip(1).take(4).position(|byte| byte & 0x80 == 0) else {
        ensure!(bytes.len() < 5, "the broker sent a malformed packet length");
        return Ok(None);
    };
    let digits = bytes[1..last + 2].iter().rev();
    let remaining = digits.fold(0, |len, byte| len << 7 | usize::from(byte & 0x7F));
    Ok(Some((last + 2, last + 2 + remaining)))
}

pub fn wrapper(workload: &Workload, topic: &str) -> Wrapper {
    let (version, size) = (workload.mqtt_version, workload.size);
    let publish = Box::new(Publish {
        dup: false,
        retain: false,
        qos: qos(workload),
        topic: topic.into(),
        packet_id: (workload.qos > 0).then_some(NonZeroU16::MIN),
        payload: vec![0; size].into(),
        properties: (version == MqttVersion::V5).then(Default::default),
    });
    let packet =
        encode(version, v3::Packet::Publish(publish.clone()), v5::Packet::Publish(publish));
    let packet = packet.expect("the size and the topic are within MQTT's limits");
    let head = packet[..packet.len() - size].to_vec();
    // In version 5, the length of the properties follows the identifier.
    let id_at = head.len() - 2 - usize::from(version == MqttVersion::V5);
    let number = if workload.qos > 0 { Number::PacketId(id_at) } else { Number::None };
    Wrapper { head, number, tail: b"" }
}

/// A DISCONNECT has no answer, so it waits for that of a ping.
pub fn close(output: &mut Vec<u8>) {
    output.extend_from_slice(&PINGREQ);
}

impl Mqtt {
    pub fn new(
        workload: &Workload,
        endpoint: &Endpoint,
        role: Role,
        output: &mut Vec<u8>,
    ) -> Result<Self> {
        let Endpoint { user, vhost, .. } = endpoint;
        let user = if vhost == "/" { user.clone() } else { format!("{vhost}:{user}") };
        // The longest keep-alive, because some brokers refuse to have none.
        let old = v3::Connect {
            clean_session: !role.durable,
            keep_alive: u16::MAX,
            client_id: role.name.into(),
            username: Some(user.into()),
            password: Some(Bytes::from(endpoint.password.clone())),
            ..v3::Connect::default()
        };
        let new = v5::Connect {
            clean_start: old.clean_session,
            keep_alive: old.keep_alive,
            client_id: old.client_id.clone(),
            username: old.username.clone(),
            password: old.password.clone(),
            session_expiry_interval_secs: if role.durable { SESSION_EXPIRY_SECONDS } else { 0 },
            receive_max: NonZeroU16::new(workload.prefetch),
            ..v5::Connect::default()
        };
        let (old, new) = (v3::Packet::Connect(old.into()), v5::Packet::Connect(new.into()));
        output.extend_from_slice(&encode(workload.mqtt_version, old, new)?);
        Ok(Self {
            version: workload.mqtt_version,
            qos: qos(workload),
            size: workload.size,
            unconfirmed: workload.confirms,
            topic: role.source,
            shared: workload.consumers > 1,
            head: Vec::new(),
            topic_end: 0,
        })
    }

    #[inline]
    pub(super) fn take(
        &mut self,
        bytes: &[u8],
        state: &mut State,
        sink: &mut impl Sink,
    ) -> Result<Step> {
        if let len @ 1.. = self.take_alike(bytes, sink) {
            return Ok(Step::Took(len));
        }
        if let [kind @ (PUBACK | PUBREC | PUBREL | PUBCOMP), 2, high, low, ..] = *bytes {
            self.take_numbered(kind, u16::from_be_bytes([high, low]), true, sink)?;
            return Ok(Step::Took(4));
        }
        let Some((header_len, len)) = lengths(bytes)? else { return Ok(Step::Lacks(1)) };
        let Some(packet) = bytes.get(..len) else { return Ok(Step::Lacks(len - bytes.len())) };
        match (self.decode(packet)?, *state) {
            (Event::Refused(why), _) => bail!(Refusal(format!("the broker {why}"))),
            (Event::Connected { receive_max }, State::Connecting) => {
                if self.unconfirmed > receive_max.into() {
                    let why = format!("the broker allows --confirms of only {receive_max}");
                    bail!(Refusal(why));
                }
                *state = self.subscribe(sink.output())?;
            }
            (Event::Subscribed { qos }, State::Subscribing) => {
                if qos != self.qos.value() {
                    bail!(Refusal(format!("the broker grants only QoS {qos}")));
                }
                *state = State::Open;
            }
            (Event::Publish(publish), _) => self.take_publish(&publish, packet, header_len, sink),
            (Event::Numbered { kind, id, accepted }, _) => {
                self.take_numbered(kind, id.get(), accepted, sink)?;
            }
            (Event::Pong, State::Closing) => {
                sink.output().extend_from_slice(&DISCONNECT);
                *state = State::Closed;
            }
            _ => bail!("the broker sent a packet of type {} out of turn", packet[0] >> 4),
        }
        Ok(Step::Took(len))
    }

    /// Takes the deliveries that differ from the last sound one only in their identifier and body.
    #[inline]
    fn take_alike(&self, bytes: &[u8], sink: &mut impl Sink) -> usize {
        if self.head.is_empty() {
            return 0;
        }
        let id_len = if self.qos == QoS::AtMostOnce { 0 } else { 2 };
        let (start, properties) = (&self.head[..self.topic_end], &self.head[self.topic_end..]);
        let properties = &properties[id_len..];
        let mut taken = 0;
        for packet in bytes.chunks_exact(self.head.len() + self.size) {
            let (head, body) = packet.split_at(self.head.len());
            let (id, rest) = head[start.len()..].split_at(id_len);
            if !same(&head[..start.len()], start) || !rest.iter().eq(properties) || id == [0, 0] {
                break;
            }
            sink.delivery(body, None);
            if let [high, low] = *id {
                acknowledge(self.qos, [high, low], sink.output());
            }
            taken += packet.len();
        }
        taken
    }

    fn take_publish(&mut self, it: &Publish, packet: &[u8], topic_at: usize, sink: &mut impl Sink) {
        let damage = if self.topic.as_deref() != Some(&it.topic) {
            Some("has the wrong topic")
        } else if it.payload.len() != self.size {
            Some("has another size than --size")
        } else if it.qos != self.qos || it.retain {
            Some("has another QoS, or is marked as retained")
        } else if it.dup {
            Some("is marked as redelivered")
        } else {
            self.head = packet[..packet.len() - self.size].to_vec();
            self.topic_end = topic_at + 2 + it.topic.len();
            None
        };
        sink.delivery(&it.payload, damage);
        if let Some(id) = it.packet_id {
            acknowledge(it.qos, id.get().to_be_bytes(), sink.output());
        }
    }

    /// A publish at QoS 2 is confirmed by its PUBCOMP, which frees its identifier.
    #[inline(always)]
    fn take_numbered(&self, kind: u8, id: u16, accepted: bool, sink: &mut impl Sink) -> Result<()> {
        let needs = if kind == PUBACK { QoS::AtLeastOnce } else { QoS::ExactlyOnce };
        ensure!(
            self.qos == needs && id != 0,
            "the broker sent a packet of type {} with the identifier {id} at QoS {}",
            kind >> 4,
            self.qos.value()
        );
        let [high, low] = id.to_be_bytes();
        match kind {
            PUBREC if accepted => sink.output().extend_from_slice(&[PUBREL, 2, high, low]),
            PUBREL => sink.output().extend_from_slice(&[PUBCOMP, 2, high, low]),
            _ => sink.answer(sequence_of(id, sink.sent()), accepted),
        }
        Ok(())
    }

    fn subscribe(&self, output: &mut Vec<u8>) -> Result<State> {
        let Some(topic) = &self.topic else { return Ok(State::Open) };
        let filter = if self.shared { format!("$share/loadgen/{topic}") } else { topic.clone() };
        let (packet_id, qos) = (NonZeroU16::MIN, self.qos);
        let old = vec![(filter.clone().into(), qos)];
        let new = v5::Subscribe {
            packet_id,
            id: None,
            user_properties: Vec::new(),
            topic_filters: vec![(filter.into(), v5::SubscriptionOptions { qos, ..<_>::default() })],
        };
        let old = v3::Packet::Subscribe { packet_id, topic_filters: old };
        output.extend_from_slice(&encode(self.version, old, v5::Packet::Subscribe(new))?);
        Ok(State::Subscribing)
    }

    fn decode(&self, packet: &[u8]) -> Result<Event> {
        let decoded = codec(self.version).decode(&mut packet.into());
        let event = match decoded.context("the broker broke the protocol")? {
            Some((MqttPacket::V3(packet), _)) => event_of_v3(packet),
            Some((MqttPacket::V5(packet), _)) => event_of_v5(packet),
            _ => None,
        };
        event.with_context(|| format!("the broker sent a packet of type {}", packet[0] >> 4))
    }
}

#[inline(always)]
fn acknowledge(qos: QoS, [high, low]: [u8; 2], output: &mut Vec<u8>) {
    let kind = if qos == QoS::AtLeastOnce { PUBACK } else { PUBREC };
    output.extend_from_slice(&[kind, 2, high, low]);
}

fn event_of_v3(packet: v3::Packet) -> Option<Event> {
    Some(match packet {
        v3::Packet::ConnectAck(ack) => match ack.return_code {
            v3::ConnectAckReason::ConnectionAccepted => Event::Connected { receive_max: u16::MAX },
            reason => Event::Refused(format!("refused the connection: {reason:?}")),
        },
        v3::Packet::SubscribeAck { status, .. } => match status.first()? {
            v3::SubscribeReturnCode::Success(qos) => Event::Subscribed { qos: qos.value() },
            v3::SubscribeReturnCode::Failure => Event::Refused("refused a subscription".into()),
        },
        v3::Packet::Publish(publish) => Event::Publish(publish),
        v3::Packet::PingResponse => Event::Pong,
        _ => return None,
    })
}

fn event_of_v5(packet: v5::Packet) -> Option<Event> {
    // Reason codes from 0x80 are failures.
    let numbered = |kind, id, code: u8| Event::Numbered { kind, id, accepted: code < 0x80 };
    Some(match packet {
        v5::Packet::ConnectAck(ack) => match ack.reason_code {
            v5::ConnectAckReason::Success => {
                Event::Connected { receive_max: ack.receive_max.get() }
            }
            reason => Event::Refused(format!("refused the connection: {reason:?}")),
        },
        v5::Packet::SubscribeAck(ack) => match *ack.status.first()? {
            granted if (granted as u8) < 0x80 => Event::Subscribed { qos: granted as u8 },
            reason => Event::Refused(format!("refused a subscription: {reason:?}")),
        },
        v5::Packet::Disconnect(it) => Event::Refused(format!("disconnected: {:?}", it.reason_code)),
        v5::Packet::Publish(publish) => Event::Publish(publish),
        v5::Packet::PublishAck(it) => numbered(PUBACK, it.packet_id, it.reason_code as u8),
        v5::Packet::PublishReceived(it) => numbered(PUBREC, it.packet_id, it.reason_code as u8),
        v5::Packet::PublishRelease(it) => numbered(PUBREL, it.packet_id, it.reason_code as u8),
        v5::Packet::PublishComplete(it) => numbered(PUBCOMP, it.packet_id, it.reason_code as u8),
        v5::Packet::PingResponse => Event::Pong,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_identifier_names_the_last_publish_that_had_it() {
        for sent in [1, 2, PACKET_IDS, PACKET_IDS + 1, 5 * PACKET_IDS + 9] {
            for sequence in [sent.saturating_sub(PACKET_IDS), sent - 1] {
                assert_eq!(sequence_of(packet_id(sequence), sent), sequence);
            }
        }
        assert_eq!(sequence_of(9, 3), 8);
    }
}
