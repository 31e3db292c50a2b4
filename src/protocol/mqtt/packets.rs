//! The packets that the codec reads and writes, in the form of version 5 whatever the client speaks,
//! and the rules of the specifications that the codec does not enforce.

use bytes::BytesMut;
use rmqtt_codec::error::DecodeError;
use rmqtt_codec::{v3, v5};
use tokio_util::codec::{Decoder, Encoder};

use super::problem::{Problem, Reason};
use super::wire::{self, check_text};

const CLEAN_START: u8 = 0b0000_0010;
const WILL: u8 = 0b0000_0100;
const WILL_QOS_AND_RETAIN: u8 = 0b0011_1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V31,
    V311,
    V5,
}

impl Version {
    /// From the start of a CONNECT's content. Returns where its flags are too.
    pub fn of(content: &[u8]) -> Result<(Option<Self>, usize), Problem> {
        match content {
            [0, 4, b'M', b'Q', b'T', b'T', 4, ..] => Ok((Some(Self::V311), 7)),
            [0, 4, b'M', b'Q', b'T', b'T', 5, ..] => Ok((Some(Self::V5), 7)),
            [0, 6, b'M', b'Q', b'I', b's', b'd', b'p', 3, ..] => Ok((Some(Self::V31), 9)),
            [0, 4, b'M', b'Q', b'T', b'T', _, ..]
            | [0, 6, b'M', b'Q', b'I', b's', b'd', b'p', _, ..] => Ok((None, 0)),
            _ => Err(Problem::malformed("the protocol's name is not MQTT")),
        }
    }

    /// As RabbitMQ has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::V31 => "MQTT 3-1-0",
            Self::V311 => "MQTT 3-1-1",
            Self::V5 => "MQTT 5-0",
        }
    }
}

fn decode(first: u8, content: &[u8], v5: bool) -> Result<v5::Packet, DecodeError> {
    let mut bytes = BytesMut::zeroed(1 + wire::varint_len(content.len()));
    bytes[0] = first;
    wire::put_varint(content.len(), &mut bytes[1..]);
    bytes.extend_from_slice(content);
    if v5 {
        return Ok(v5::Codec::default().decode(&mut bytes)?.ok_or(DecodeError::InvalidLength)?.0);
    }
    match v3::Codec::new(0).decode(&mut bytes)?.ok_or(DecodeError::InvalidLength)?.0 {
        v3::Packet::Connect(connect) => Ok(modernize(*connect).into()),
        v3::Packet::Subscribe { packet_id, topic_filters } => {
            // Each filter has a length before it, and after it a byte that is all QoS.
            let mut end = 2;
            let topic_filters = topic_filters.into_iter().map(|(filter, qos)| {
                end += 2 + filter.len() + 1;
                let options = v5::SubscriptionOptions { qos, ..Default::default() };
                (content[end - 1] == qos.value()).then_some((filter, options))
            });
            let topic_filters = topic_filters.collect::<Option<_>>();
            let topic_filters = topic_filters.ok_or(DecodeError::MalformedPacket)?;
            Ok(v5::Subscribe { packet_id, id: None, user_properties: vec![], topic_filters }.into())
        }
        v3::Packet::Unsubscribe { packet_id, topic_filters } => {
            Ok(v5::Unsubscribe { packet_id, user_properties: vec![], topic_filters }.into())
        }
        v3::Packet::Disconnect if content.is_empty() => Ok(v5::Disconnect::default().into()),
        _ => Err(DecodeError::MalformedPacket),
    }
}

fn modernize(connect: v3::Connect) -> v5::Connect {
    let v3::Connect { clean_session, keep_alive, last_will, client_id, username, password, .. } =
        connect;
    let last_will = last_will.map(|v3::LastWill { qos, retain, topic, message }| v5::LastWill {
        qos,
        retain,
        topic,
        message,
        will_delay_interval_sec: None,
        correlation_data: None,
        message_expiry_interval: None,
        content_type: None,
        user_properties: Vec::new(),
        is_utf8_payload: None,
        response_topic: None,
    });
    v5::Connect {
        clean_start: clean_session,
        session_expiry_interval_secs: if clean_session { 0 } else { u32::MAX },
        keep_alive,
        last_will,
        client_id,
        username,
        password,
        ..Default::default()
    }
}

fn undecodable(first: u8, error: &DecodeError) -> Problem {
    let reason = match error {
        DecodeError::InvalidClientId => Reason::CLIENT_ID_INVALID,
        DecodeError::InvalidTopicFilter => Reason::PROTOCOL_ERROR,
        _ => Reason::MALFORMED,
    };
    Problem::new(reason, format!("cannot read a packet that begins with {first:#04x}: {error}"))
}

/// The codec takes U+0000 in a string. A will's strings are checked with its properties.
fn check_texts(packet: &v5::Packet) -> Result<(), Problem> {
    use v5::Packet::*;
    let (properties, texts): (&[_], Vec<_>) = match packet {
        Connect(it) => (&it.user_properties, it.username.iter().chain([&it.client_id]).collect()),
        Subscribe(it) => (&it.user_properties, it.topic_filters.iter().map(|it| &it.0).collect()),
        Unsubscribe(it) => (&it.user_properties, it.topic_filters.iter().collect()),
        Disconnect(it) => (&it.user_properties, it.reason_string.iter().collect()),
        PublishAck(it) | PublishReceived(it) => (&it.properties, it.reason_string.iter().collect()),
        PublishRelease(it) | PublishComplete(it) => {
            (&it.properties, it.reason_string.iter().collect())
        }
        _ => return Ok(()),
    };
    let mut texts = properties.iter().flat_map(|(name, value)| [name, value]).chain(texts);
    texts.try_for_each(|text| check_text(text.as_bytes()).map(drop))
}

pub fn read(first: u8, content: &[u8], v5: bool) -> Result<v5::Packet, Problem> {
    let packet = decode(first, content, v5).map_err(|error| undecodable(first, &error))?;
    check_texts(&packet)?;
    Ok(packet)
}

pub fn read_connect(content: &[u8], v5: bool, flags_at: usize) -> Result<v5::Connect, Problem> {
    let mut content = content.to_vec();
    let flags = content.get(flags_at).copied().unwrap_or(0);
    if flags & WILL == 0 && flags & WILL_QOS_AND_RETAIN != 0 {
        return Err(Problem::malformed("a CONNECT without a will has a will's flags"));
    }
    // Version 5 lets a client without an id ask to resume, and the codec does not.
    content.iter_mut().skip(flags_at).take(v5.into()).for_each(|flags| *flags |= CLEAN_START);
    let v5::Packet::Connect(connect) = read(wire::CONNECT, &content, v5)? else {
        unreachable!("the first byte says what it is");
    };
    // The codec ignores what follows the last field. Only then is a shorter packet valid too.
    if decode(wire::CONNECT, &content[..content.len() - 1], v5).is_ok() {
        return Err(Problem::malformed("a CONNECT goes on after its last field"));
    }
    if !v5 && connect.password.is_some() && connect.username.is_none() {
        return Err(Problem::malformed("a CONNECT has a password but no user name"));
    }
    if connect.auth_data.is_some() && connect.auth_method.is_none() {
        return Err(Problem::protocol("a CONNECT has authentication data but no method"));
    }
    Ok(v5::Connect { clean_start: flags & CLEAN_START != 0, ..*connect })
}

/// Writes packets as one client can take them.
#[derive(Clone, Copy)]
pub struct Speaker {
    pub v5: bool,
    pub most_packet_bytes: u32,
}

impl Speaker {
    /// Leaves out a reason string that would make it too large, and is empty if it is even so.
    /// The codec's own limit is not used, since it overflows for a long SUBACK.
    fn encode(self, mut packet: v5::Packet) -> Vec<u8> {
        let mut bytes = BytesMut::new();
        let encoded = v5::Codec::default().encode(packet.clone(), &mut bytes);
        if encoded.is_ok() && bytes.len() <= self.most_packet_bytes as usize {
            return bytes.into();
        }
        let text = match &mut packet {
            v5::Packet::ConnectAck(it) => it.reason_string.take(),
            v5::Packet::Disconnect(it) => it.reason_string.take(),
            _ => None,
        };
        text.map_or(Vec::new(), |_| self.encode(packet))
    }

    fn encode_v3(packet: v3::Packet) -> Vec<u8> {
        let mut bytes = BytesMut::new();
        v3::Codec::new(0).encode(packet, &mut bytes).expect("no field of a reply can be too long");
        bytes.into()
    }

    pub fn connack(self, connack: v5::ConnectAck) -> Vec<u8> {
        use {v3::ConnectAckReason as Old, v5::ConnectAckReason as New};
        if self.v5 {
            return self.encode(connack.into());
        }
        let return_code = match connack.reason_code {
            New::Success => Old::ConnectionAccepted,
            New::UnsupportedProtocolVersion => Old::UnacceptableProtocolVersion,
            New::ClientIdentifierNotValid => Old::IdentifierRejected,
            New::BadUserNameOrPassword => Old::BadUserNameOrPassword,
            New::NotAuthorized | New::QuotaExceeded => Old::NotAuthorized,
            New::UnspecifiedError | New::ImplementationSpecificError | New::ServerUnavailable => {
                Old::ServiceUnavailable
            }
            // Version 3 has no answer to a CONNECT that breaks its rules.
            _ => return Vec::new(),
        };
        let session_present = connack.session_present;
        Self::encode_v3(v3::Packet::ConnectAck(v3::ConnectAck { return_code, session_present }))
    }

    pub fn refusal(self, reason: Reason, text: &str) -> Vec<u8> {
        let reason_code = reason.0.try_into().unwrap_or(v5::ConnectAckReason::UnspecifiedError);
        self.connack(v5::ConnectAck {
            reason_code,
            reason_string: said(text),
            ..Default::default()
        })
    }

    /// Version 3 closes without a word.
    pub fn disconnect(self, reason: Reason, text: &str) -> Vec<u8> {
        let code = reason.0.try_into().unwrap_or(v5::DisconnectReasonCode::UnspecifiedError);
        let packet = v5::Disconnect { reason_string: said(text), ..v5::Disconnect::new(code) };
        if self.v5 { self.encode(packet.into()) } else { Vec::new() }
    }

    /// A success is the granted QoS.
    pub fn suback(self, packet_id: std::num::NonZeroU16, reasons: &[Reason]) -> Vec<u8> {
        use v3::SubscribeReturnCode::{Failure, Success};
        if !self.v5 {
            let status = reasons.iter().map(|it| it.0.try_into().map_or(Failure, Success));
            return Self::encode_v3(v3::Packet::SubscribeAck {
                packet_id,
                status: status.collect(),
            });
        }
        let code =
            |it: &Reason| it.0.try_into().unwrap_or(v5::SubscribeAckReason::UnspecifiedError);
        let status = reasons.iter().map(code).collect();
        let packet =
            v5::SubscribeAck { packet_id, properties: vec![], reason_string: None, status };
        self.encode(packet.into())
    }

    pub fn unsuback(self, packet_id: std::num::NonZeroU16, reasons: &[Reason]) -> Vec<u8> {
        if !self.v5 {
            return Self::encode_v3(v3::Packet::UnsubscribeAck { packet_id });
        }
        let other = v5::UnsubscribeAckReason::UnspecifiedError;
        let status = reasons.iter().map(|it| it.0.try_into().unwrap_or(other)).collect();
        let packet =
            v5::UnsubscribeAck { packet_id, properties: vec![], reason_string: None, status };
        self.encode(packet.into())
    }
}

fn said(text: &str) -> Option<bytestring::ByteString> {
    wire::is_text(text.as_bytes()).then(|| text[..text.floor_char_boundary(1024)].into())
}
