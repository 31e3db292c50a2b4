//! Cutting the input into packets, and passing each to the part that acts on it.

use bytes::Bytes;
use rmqtt_codec::v5::{Disconnect, Packet};

use super::connecting::capped_expiry;
use super::problem::{Problem, Reason};
use super::translation::Draft;
use super::wire::{self, CONNECT, DISCONNECT, PINGREQ, PINGRESP, PUBACK, PUBCOMP, PUBLISH};
use super::wire::{PUBREC, PUBREL, SUBSCRIBE, UNSUBSCRIBE};
use super::{Mqtt, Stage, packets};
use crate::protocol::common::{Conversation, Stop};
use crate::protocol::{Context, Pause};

/// The most for a packet that is no PUBLISH, and for what a PUBLISH has besides its payload.
const MOST_CONTROL_BYTES: usize = 256 << 10;

/// A client that leaves this much of replies unread is not read from either.
const CONGESTED_BYTES: usize = 256 << 10;

impl Mqtt {
    pub(super) fn parse_packets<'a>(
        &mut self,
        input: &mut &'a [u8],
        buffer: &'a Bytes,
        talk: &mut Conversation,
        cx: &mut Context<'_>,
    ) -> Result<Stop, Problem> {
        let mut draft = Draft::default();
        while !talk.is_ending() {
            if (self.job.is_some() && !self.work(talk, cx)?) || self.control.len() > CONGESTED_BYTES
            {
                return Ok(Pause::Channel.into());
            }
            let [first, ref rest @ ..] = **input else { break };
            // A CONNECT that waits for the directory has been through this.
            if talk.peer.inquiry.is_none() {
                self.check_first_byte(first)?;
            }
            let Some((len, len_bytes)) = wire::varint(rest)? else { break };
            let is_publish = first & 0xF0 == PUBLISH;
            let most_payload = if is_publish { cx.config.max_message_size as usize } else { 0 };
            if len > most_payload + MOST_CONTROL_BYTES {
                let text = format!("a packet of {len} bytes is too large");
                return Err(Problem::new(Reason::PACKET_TOO_LARGE, text));
            }
            if self.speaker.v5 {
                wire::check_shortest((len, len_bytes))?;
            }
            let Some((content, mut after)) = rest[len_bytes..].split_at_checked(len) else {
                return Ok(Stop::Needs(1 + len_bytes + len));
            };
            if is_publish {
                if let Some(pause) = self.publish(first, content, buffer, &mut draft, talk, cx)? {
                    return Ok(pause.into());
                }
            } else if let (PUBACK, &[high, low]) = (first, content) {
                let id = wire::check_id(u16::from_be_bytes([high, low]))?;
                let count = 1 + take_following_acks(id, &mut after);
                self.acknowledged(id, count, talk, cx.shard)?;
            } else if first == PUBREL && self.receipts.is_full() {
                return Ok(Pause::Channel.into());
            } else if first == CONNECT {
                if let Some(pause) = self.connect(content, talk, cx)? {
                    return Ok(pause.into());
                }
            } else {
                self.act(first, content, talk, cx)?;
            }
            *input = after;
        }
        Ok(Stop::Needs(0))
    }

    #[inline]
    fn check_first_byte(&self, first: u8) -> Result<(), Problem> {
        match (self.stage, first) {
            (Stage::Unknown, CONNECT) => Ok(()),
            (Stage::Unknown, _) => Err(Problem::protocol("the first packet is not a CONNECT")),
            (_, PUBLISH..=0x3F | PUBACK | PUBREC | PUBREL | PUBCOMP) => Ok(()),
            (_, SUBSCRIBE | UNSUBSCRIBE | PINGREQ | DISCONNECT) => Ok(()),
            // CONNECT, CONNACK, SUBACK, UNSUBACK, PINGRESP and AUTH.
            (_, CONNECT | 0x20 | 0x90 | 0xB0 | PINGRESP | 0xF0) => {
                Err(Problem::protocol(format!("a packet of type {} is out of place", first >> 4)))
            }
            _ => Err(Problem::malformed(format!("no packet begins with {first:#04x}"))),
        }
    }

    #[inline(never)]
    fn act(
        &mut self,
        first: u8,
        content: &[u8],
        talk: &mut Conversation,
        cx: &mut Context<'_>,
    ) -> Result<(), Problem> {
        let (id, reason) = match (first, content) {
            (PINGREQ, []) => {
                self.control.extend([PINGRESP, 0]);
                return Ok(());
            }
            (PUBREC | PUBREL | PUBCOMP, &[high, low]) => {
                (wire::check_id(u16::from_be_bytes([high, low]))?, 0)
            }
            _ => match packets::read(first, content, self.speaker.v5)? {
                Packet::PublishAck(it) | Packet::PublishReceived(it) => {
                    (it.packet_id.get(), it.reason_code.into())
                }
                Packet::PublishRelease(it) | Packet::PublishComplete(it) => (it.packet_id.get(), 0),
                Packet::Subscribe(it) => return self.subscribe(it, talk, cx),
                Packet::Unsubscribe(it) => return self.unsubscribe(it, talk, cx),
                Packet::Disconnect(it) => return self.disconnect(&it, talk, cx),
                _ => return Err(Problem::malformed("a PINGREQ has content")),
            },
        };
        match first {
            PUBACK => self.acknowledged(id, 1, talk, cx.shard)?,
            PUBREC => self.received(id, Reason(reason), talk, cx.shard)?,
            PUBREL => self.released(id),
            _ => self.completed(id),
        }
        Ok(())
    }

    fn disconnect(
        &mut self,
        packet: &Disconnect,
        talk: &mut Conversation,
        cx: &mut Context<'_>,
    ) -> Result<(), Problem> {
        if let Some(secs) = packet.session_expiry_interval_secs {
            if secs > 0 && !self.is_persistent() {
                return Err(Problem::protocol(
                    "a DISCONNECT cannot give a session its first expiry",
                ));
            }
            self.expiry_secs = capped_expiry(secs, cx.config);
        }
        let reason = Reason(packet.reason_code.into());
        self.publishes_will = reason == Reason::WITH_WILL || reason.is_failure();
        talk.close(Vec::new(), cx.shard);
        Ok(())
    }
}

/// Takes the plain PUBACKs at the start of `input` that count on from `id`, and returns how many.
#[inline]
fn take_following_acks(id: u16, input: &mut &[u8]) -> u32 {
    let first = u32::from_be_bytes([PUBACK, 2, 0, 0]) + u32::from(id) + 1;
    let packets = input.as_chunks().0.iter().take((u16::MAX - id).into());
    let count =
        packets.zip(first..).take_while(|(packet, next)| **packet == next.to_be_bytes()).count();
    *input = &input[4 * count..];
    count as u32
}
