//! Writing what the queues deliver, in runs of messages that share one QoS.
//!
//! A run of small messages under plain terms is a template, which the next subscriber of a fan-out
//! keeps as it is but for the packet identifiers.

use smallvec::SmallVec;

use super::acknowledging::mark;
use super::flights::{Awaits, Flight, Flights};
use super::packets::Speaker;
use super::records::Exchange;
use super::subscriptions::{Options, Terms};
use super::topics::is_reserved;
use super::translation::{self, Rendition};
use super::wire::{self, DUP, PUBLISH, QOS_SHIFT, put_varint, varint_len};
use super::{Mqtt, OWN_LABEL};
use crate::amqp::split_address;
use crate::message::Message;
use crate::protocol::Output;
use crate::protocol::common::{Conversation, Rendered, have_same_head};
use crate::protocol::output::{Likeness, SHARE_FROM_BYTES};
use crate::queue::{Hand, Outcome};
use crate::shard::Shard;
use crate::shard::channel::{Item, Kind};
use crate::store::Resident;

/// In the number of a rendition's format and in a template's shape, what no other protocol has.
const FORMAT: u32 = 0xFFFF_C000;

/// The most for a packet of a template. A client that takes less gets none.
const TEMPLATED_BYTES: usize = 2 * SHARE_FROM_BYTES;

/// Expiry is told in seconds, so a message has at least this long to get from its queue to a socket.
const LEAST_LIFE_MS: u64 = 1000;

pub fn awaited(qos: u8) -> Option<Awaits> {
    [None, Some(Awaits::Puback), Some(Awaits::Pubrec)][usize::from(qos)]
}

/// A PUBLISH for one client.
pub struct Packet<'a> {
    pub qos: u8,
    first: u8,
    topic: &'a [u8],
    /// In version 5: those of the rendition, and those that vary with the time and the client.
    properties: Option<(&'a [u8], SmallVec<[u8; 24]>)>,
    body_len: usize,
    remaining: usize,
}

impl<'a> Packet<'a> {
    /// `None` if the message has expired, or is more than the client takes.
    #[inline(always)]
    pub fn new(
        message: &Message<'_>,
        rendition: Rendition<'a>,
        terms: &Terms,
        is_repeat: bool,
        now_ms: u64,
        speaker: Speaker,
    ) -> Option<Self> {
        let qos = rendition.qos.min(terms.qos);
        let is_repeat = is_repeat && qos > 0;
        let mut varying = SmallVec::new();
        if let Some(ttl_ms) = rendition.ttl_ms {
            let waited_ms = now_ms.saturating_sub(message.published_ms);
            if waited_ms > ttl_ms.max(LEAST_LIFE_MS) && !is_repeat {
                return None;
            }
            // Some clients take zero for no expiry, and others for a malformed packet.
            let left_secs = (ttl_ms / 1000).saturating_sub(waited_ms / 1000).max(ttl_ms.min(1));
            varying.push(wire::MESSAGE_EXPIRY);
            varying.extend(left_secs.try_into().unwrap_or(u32::MAX).to_be_bytes());
        }
        for &id in &terms.ids {
            let start = varying.len() + 1;
            varying.resize(start + varint_len(id as usize), wire::SUBSCRIPTION_ID);
            put_varint(id as usize, &mut varying[start..]);
        }
        let (topic, body_len) = (rendition.topic, message.body.len());
        let mut remaining = topic.len() + 2 * usize::from(qos > 0) + body_len;
        if speaker.v5 {
            let len = rendition.properties.len() + varying.len();
            remaining += varint_len(len) + len;
        }
        let fits = remaining <= wire::MOST_REMAINING_BYTES
            && 1 + varint_len(remaining) + remaining <= speaker.most_packet_bytes as usize;
        let retain = rendition.retain && terms.retain_as_published;
        let first = PUBLISH | (u8::from(is_repeat) * DUP) | qos << QOS_SHIFT | u8::from(retain);
        let properties = speaker.v5.then_some((rendition.properties, varying));
        fits.then_some(Self { qos, first, topic, properties, body_len, remaining })
    }

    #[inline(always)]
    pub fn write(&self, id: u16, batch: &Resident, index: u32, out: &mut Output) {
        let len_bytes = varint_len(self.remaining);
        let mut rest = out.claim(1 + len_bytes + self.remaining - self.body_len);
        let mut take = |len: usize| rest.split_off_mut(..len).expect("its length was counted");
        take(1)[0] = self.first;
        put_varint(self.remaining, take(len_bytes));
        take(self.topic.len()).copy_from_slice(self.topic);
        if self.qos > 0 {
            take(2).copy_from_slice(&id.to_be_bytes());
        }
        if let Some((fixed, varying)) = &self.properties {
            let len = fixed.len() + varying.len();
            put_varint(len, take(varint_len(len)));
            if len > 0 {
                take(varying.len()).copy_from_slice(varying);
                take(fixed.len()).copy_from_slice(fixed);
            }
        }
        batch.body_spans(index).for_each(|span| out.body(batch, span));
    }

    #[inline]
    fn is_small(&self) -> bool {
        self.body_len < SHARE_FROM_BYTES && self.remaining + 3 <= TEMPLATED_BYTES
    }
}

/// Gives a template's packets, which are at QoS 1, the identifiers from `first_id` on.
#[inline]
fn patch_ids(buffer: &mut [u8], starts: &[u32], first_id: u16) {
    for (&start, id) in starts.iter().zip(u32::from(first_id)..) {
        let packet = &mut buffer[start as usize..];
        let topic_at = 2 + usize::from(packet[1] >> 7);
        let topic_len = u16::from_be_bytes([packet[topic_at], packet[topic_at + 1]]);
        let id_at = topic_at + 2 + usize::from(topic_len);
        packet[id_at..id_at + 2].copy_from_slice(&(id as u16).to_be_bytes());
    }
}

/// The messages at the front of the outbox.
struct Offer<'a> {
    hand: &'a Hand,
    batch: &'a Resident,
    /// Of a shared queue: its options, and whether reserved topics are meant for it.
    shared: Option<(Options, bool)>,
    /// What holds for every topic that is not reserved, if anything does.
    options: Option<Options>,
    is_repeat: bool,
    first_tag: u64,
    first_id: u16,
    /// How many may be sent that need an identifier.
    room: u32,
    /// If they may make a template.
    likeness: Option<Likeness>,
    now_ms: u64,
}

/// Messages that have been written, or passed over, which is as good as QoS 0.
#[derive(Default)]
struct Run {
    count: u32,
    qos: u8,
    is_template: bool,
    mark: u64,
}

impl Mqtt {
    #[inline]
    pub(super) fn may_deliver(&self, talk: &Conversation) -> bool {
        !self.stalled && self.job.is_none() && talk.is_open()
    }

    #[inline]
    pub(super) fn deliver(&mut self, talk: &mut Conversation, out: &mut Output, shard: &mut Shard) {
        if self.retained.is_some() && self.may_deliver(talk) {
            self.write_retained(talk, out, shard);
        }
        if self.retained.as_ref().is_some_and(|retained| retained.is_in_progress()) {
            return;
        }
        while out.has_room()
            && self.may_deliver(talk)
            && let Some(batch) = talk.channel.front_batch(shard)
        {
            let offer = self.offer(talk, &batch, shard.clock().unix_ms);
            let Run { count, qos, mark, .. } = self.write_run(&offer, out);
            if count == 0 {
                self.stalled = true;
                self.ask_standings(talk, shard);
                return self.fence_if_due(talk, shard);
            }
            let (id, tag, weight) =
                (offer.first_id, offer.first_tag, offer.hand.weight(count, &batch));
            talk.channel.wrote_messages(count, weight, shard);
            match awaited(qos) {
                Some(awaits) => {
                    self.launch(Flight { id, count: count as u16, awaits, tag: Some(tag), mark });
                }
                None => {
                    let tags = tag..tag + u64::from(count);
                    let settled = talk.channel.settle_each(tags, Outcome::Acknowledged, shard);
                    settled.expect("they have just been given those tags");
                }
            }
        }
    }

    #[inline]
    fn offer<'a>(&mut self, talk: &'a Conversation, batch: &'a Resident, now_ms: u64) -> Offer<'a> {
        let Some(Item::Messages(hand, Kind::Delivery { subscription, redelivered })) =
            talk.channel.front()
        else {
            unreachable!("the outbox holds only deliveries");
        };
        let is_own = *subscription.label == *OWN_LABEL.as_bytes();
        if is_own && !redelivered {
            self.conclude_earlier();
        }
        let shared = (!is_own).then(|| self.subscriptions.of_shared(&subscription.label));
        let options = shared.map(|it| it.0).or(self.subscriptions.uniform());
        let first_id =
            if is_own { Flights::own_id(hand.seqs.first) } else { self.flights.other_id() };
        let mut room = self.flights.room_from(first_id);
        if is_own && hand.seqs.step > 1 {
            room = room.min(1);
        }
        // A member of a shared subscription has not seen what another gave back.
        let is_repeat = is_own && *redelivered;
        let takes_templates =
            !is_repeat && self.speaker.most_packet_bytes as usize >= TEMPLATED_BYTES;
        let likeness = options.filter(|it| takes_templates && it.are_impersonal()).map(|options| {
            let shape = u32::from(options.qos) << 2 | u32::from(options.retain_as_published) << 1;
            let (page, start, step) = (hand.page.id(), hand.start, hand.seqs.step);
            Likeness { page, start, step, shape: FORMAT | shape | u32::from(self.speaker.v5) }
        });
        let first_tag = talk.channel.next_tag();
        Offer {
            hand,
            batch,
            shared,
            options,
            is_repeat,
            first_tag,
            first_id,
            room,
            likeness,
            now_ms,
        }
    }

    #[inline]
    fn write_run(&mut self, offer: &Offer<'_>, out: &mut Output) -> Run {
        let needs_ids = offer.options.is_none_or(|options| options.qos > 0);
        let most = offer.hand.count().min(if needs_ids { offer.room } else { u32::MAX });
        if let Some((buffer, starts)) =
            offer.likeness.and_then(|likeness| out.reuse(likeness, most))
        {
            let qos = buffer[starts[0] as usize] >> QOS_SHIFT & 0b11;
            if qos > 0 {
                patch_ids(buffer, starts, offer.first_id);
            }
            return Run { count: starts.len() as u32, qos, ..Run::default() };
        }
        let format = FORMAT | u32::from(self.speaker.v5);
        out.with_rendered(offer.hand.page.id(), format, |out, rendered| {
            self.encode_run(offer, rendered, out)
        })
    }

    #[inline(never)]
    fn encode_run(&mut self, offer: &Offer<'_>, rendered: &mut Rendered, out: &mut Output) -> Run {
        let Offer { hand, batch, is_repeat, now_ms, .. } = *offer;
        let (usual, speaker) = (offer.options.map(Terms::from), self.speaker);
        let mut run = Run::default();
        out.begin_template();
        for index in hand.indexes(0..hand.count()) {
            let message = batch.message(index);
            let render = |it: &Message<'_>, bytes: &mut _| Rendition::render(it, speaker.v5, bytes);
            let rendition = Rendition::read(rendered.get((batch, index), have_same_head, render));
            let seq = hand.seqs.at(run.count);
            let (mark, own_id) = (mark(message.published_ms, seq), Flights::own_id(seq));
            let begun = if is_repeat { self.begun_as(own_id) } else { None };
            let is_usual =
                usual.is_some() && !is_reserved(&rendition.topic[2..]) && begun.is_none();
            let mut unusual = if is_usual { None } else { self.terms(offer, &message) };
            if begun == Some(mark) {
                // An exchange goes on as it began, whatever has become of its subscription.
                unusual.get_or_insert_default().qos = 2;
            } else if let Some(mark) = begun {
                self.release_removed(Exchange { mark, id: own_id });
                break;
            }
            let mut packet = (if is_usual { &usual } else { &unusual }.as_ref())
                .filter(|_| !(is_repeat && self.is_spent(mark)))
                .and_then(|terms| {
                    Packet::new(&message, rendition, terms, is_repeat, now_ms, speaker)
                });
            let counts = match &packet {
                Some(Packet { qos: 2, .. }) if self.is_persistent() => self.counts(&message),
                _ => Some(true),
            };
            if counts == Some(false) {
                packet = None;
            }

            let qos = packet.as_ref().map_or(0, |packet| packet.qos);
            let is_plain = is_usual && qos < 2 && rendition.ttl_ms.is_none();
            let is_template = is_plain
                && offer.likeness.is_some()
                && packet.as_ref().is_some_and(Packet::is_small);
            if run.count == 0 {
                run = Run { count: 0, qos, is_template, mark };
            } else if (qos, is_template) != (run.qos, run.is_template) || qos == 2 {
                break;
            }
            let must_be_synced = qos == 2 && self.is_persistent() && !is_repeat;
            if (qos > 0 && run.count == offer.room)
                || (must_be_synced && !self.is_synced(offer.first_tag))
                || counts.is_none()
            {
                break;
            }
            if is_template {
                out.begin_template_message();
            }
            if let Some(packet) = packet {
                packet.write(offer.first_id.wrapping_add(run.count as u16), batch, index, out);
            }
            run.count += 1;
            if !out.has_room() {
                break;
            }
        }
        offer.likeness.into_iter().for_each(|likeness| out.end_template(likeness));
        run
    }

    fn terms(&self, offer: &Offer<'_>, message: &Message<'_>) -> Option<Terms> {
        let key = split_address(message.address).1;
        match offer.shared {
            Some((options, takes_reserved)) => takes_reserved.then(|| options.into()),
            None => {
                self.subscriptions.terms(key, || translation::is_from(message, &self.client_id))
            }
        }
    }
}
