//! Publishes, encoded once for each route and patched for each message.

use shardmq::amqp::{
    BASIC_CLASS, ContentHeader, FRAME_END, FRAME_OVERHEAD, FrameHeader, FrameKind, Method,
    body_frame_capacity,
};

use super::outbox::Outbox;
use crate::body::{KEY_WORD_BYTES, STAMP_TEXT_BYTES, Stamp};
use crate::plan::{Plan, Route};
use crate::session::Wrapper;

/// The method and header frames of one route.
struct Template {
    frames: Vec<u8>,
    header_at: usize,
    stamp_at: usize,
    delay_at: Option<usize>,
}

pub struct Templates<'a> {
    plan: &'a Plan,
    routes: Vec<Template>,
    /// In place of the routes, for MQTT and STOMP.
    wrappers: Vec<Wrapper>,
}

impl Template {
    fn new(plan: &Plan, route: &Route) -> Self {
        let mut frames = Vec::new();
        let (exchange, routing_key) = (plan.published_to.as_bytes(), &route.key[..]);
        Method::BasicPublish { exchange, routing_key, mandatory: false, immediate: false }
            .encode(1, &mut frames);
        let header_at = frames.len();
        let (body_size, properties) = (plan.workload.size as u64, &route.sent.properties[..]);
        ContentHeader { class: BASIC_CLASS, body_size, properties }.encode(1, &mut frames);
        let properties_at = frames.len() - 1 - properties.len();
        let stamp_at = properties_at + route.sent.stamp.start;
        Self { frames, header_at, stamp_at, delay_at: route.delay_at.map(|at| properties_at + at) }
    }

    /// Writes any delay into a copy of the frames, and returns when the message is due.
    #[inline(never)]
    fn hold(&self, plan: &Plan, stamp: Stamp, frames: &mut [u8]) -> u64 {
        let hold_ms = plan.hold_ms(stamp);
        if let Some(at) = self.delay_at {
            frames[at..][..8].copy_from_slice(&hold_ms.to_be_bytes());
        }
        stamp.sent_ns.wrapping_add(hold_ms.wrapping_mul(1_000_000))
    }
}

impl<'a> Templates<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let routes = plan.routes.iter().map(|route| Template::new(plan, route)).collect();
        let wrapped = if plan.workload.is_amqp() { 0 } else { plan.routes.len() as u32 };
        Self { plan, routes, wrappers: (0..wrapped).map(|it| Wrapper::new(plan, it)).collect() }
    }

    #[inline(always)]
    pub fn write_wrapped(&self, stamp: Stamp, outbox: &mut Outbox) {
        let wrapper = &self.wrappers[self.plan.route_index(stamp.sequence)];
        wrapper.write(stamp, self.plan.workload.size, outbox);
    }

    /// Roughly the bytes of one publish.
    pub fn wire_len(&self) -> usize {
        self.routes[0].frames.len() + FRAME_OVERHEAD + self.plan.workload.size
    }

    /// `HELD` is whether the plan has a hold. Without one, the loop around this has no trace of it.
    #[inline(always)]
    pub fn write<const HELD: bool>(
        &self,
        mut stamp: Stamp,
        channel: u16,
        frame_max: u32,
        outbox: &mut Outbox,
    ) {
        let Self { plan, routes, .. } = self;
        let template = &routes[plan.route_index(stamp.sequence)];
        let start = outbox.bytes.len();
        outbox.bytes.extend_from_slice(&template.frames);
        let frames = &mut outbox.bytes[start..];
        if channel != 1 {
            frames[1..3].copy_from_slice(&channel.to_be_bytes());
            frames[template.header_at + 1..][..2].copy_from_slice(&channel.to_be_bytes());
        }
        if HELD {
            stamp.sent_ns = template.hold(plan, stamp, frames);
        }
        if plan.workload.unique_keys {
            // The flags and the end of the frame follow the key.
            let at = template.header_at - 2 - KEY_WORD_BYTES;
            frames[at..][..KEY_WORD_BYTES].copy_from_slice(&stamp.key_word());
        }
        if plan.stamp_bytes() == 0 {
            let text = &mut frames[template.stamp_at..][..STAMP_TEXT_BYTES];
            text.copy_from_slice(stamp.to_text().as_flattened());
        }

        let (size, mut offset) = (plan.workload.size, 0);
        while offset < size {
            let end = size.min(offset + body_frame_capacity(frame_max));
            let header =
                FrameHeader { kind: FrameKind::Body, channel, size: (end - offset) as u32 };
            outbox.bytes.extend_from_slice(&header.encode());
            if offset < plan.stamp_bytes() {
                outbox.bytes.extend_from_slice(&stamp.to_bytes());
                offset = plan.stamp_bytes();
            }
            stamp.filler(offset, end - offset).for_each(|slice| outbox.push_static(slice));
            outbox.bytes.push(FRAME_END);
            offset = end;
        }
    }
}
