//! `SEND`.

use bytes::Bytes;

use super::destination::{self, Destination, Kind, TEMP_QUEUE};
use super::headers::Headers;
use super::replies::Halt;
use super::{Stomp, Task, declaring};
use crate::amqp::{Fault, TableBuf, write_address};
use crate::catalog::Command;
use crate::message::Body;
use crate::protocol::common::{Conversation, Outgoing};
use crate::protocol::{Context, Pause};
use crate::stomp::Frame;

/// A smaller body is not worth keeping its read buffer alive for.
const SHARE_FROM_BYTES: usize = 16 << 10;

/// Where the messages of one read are put together, one after another.
pub(super) struct Draft<'a> {
    buffer: &'a Bytes,
    /// The destination that `address` was made for.
    destination: Option<Vec<u8>>,
    /// The header lines that `address` and `properties` were made from, if those say all.
    lines: Option<&'a [u8]>,
    address: Vec<u8>,
    table: TableBuf,
    properties: Vec<u8>,
}

impl<'a> Draft<'a> {
    pub fn new(buffer: &'a Bytes) -> Self {
        let (address, table, properties) = Default::default();
        Self { buffer, destination: None, lines: None, address, table, properties }
    }

    #[inline]
    fn with_message<T>(&self, body: &[u8], act: impl FnOnce(Outgoing<'_>) -> T) -> T {
        let (address, properties) = (&self.address[..], &self.properties[..]);
        with_body(body, self.buffer, |body| {
            act(Outgoing { address, properties, body, mandatory: false })
        })
    }
}

/// The body at `part` of a buffer, which is shared if it is large and otherwise will be copied.
#[inline]
pub(super) fn with_body<T>(part: &[u8], buffer: &Bytes, act: impl FnOnce(Body<'_>) -> T) -> T {
    match part.len() {
        ..SHARE_FROM_BYTES => act(Body::Whole(part)),
        len => act(Body::Pieces { pieces: &[buffer.slice_ref(part)], len }),
    }
}

impl Stomp {
    #[inline]
    pub(super) fn send<'a>(
        &mut self,
        frame: Frame<'a>,
        draft: &mut Draft<'a>,
        talk: &mut Conversation,
        cx: &mut Context<'_>,
    ) -> Result<(), Halt> {
        self.replies.await_room()?;
        if draft.lines == Some(frame.lines) {
            talk.admit(false, cx)?;
            return Ok(draft.with_message(frame.body, |it| self.publish(Some(it), None, talk, cx))?);
        }
        draft.lines = None;
        let headers = Headers::of(frame);
        let (receipt, transaction) = (headers.get("receipt"), headers.get("transaction"));
        let refused = talk.admit(receipt.is_some() && transaction.is_none(), cx)?;
        let mut properties = headers.properties(&mut draft.table)?;
        let text = headers.get("destination").ok_or_else(|| destination::missing(frame))?;
        if draft.destination.as_deref() != Some(text) {
            let Destination { kind, exchange, key } = Destination::parse(text, cx.config)?;
            if kind == Kind::Queue && !self.known_queues.has(&key, cx) {
                self.declare_target(&key, frame, talk, cx)?;
            }
            draft.address.clear();
            write_address(&exchange, &key, &mut draft.address);
            text.clone_into(draft.destination.get_or_insert_default());
        }
        let reply_queue;
        if let Some(temporary) = properties.reply_to.filter(|it| it.starts_with(TEMP_QUEUE)) {
            reply_queue = self.reply_queue(temporary, talk, cx)?;
            properties.reply_to = Some(reply_queue.as_bytes());
        }
        draft.properties.clear();
        properties.encode(&mut draft.properties);
        self.declared_target = false;
        draft.lines = (receipt.is_none() && transaction.is_none()).then_some(frame.lines);
        draft.with_message(frame.body, |message| match transaction {
            Some(name) => self.transactions.hold_message(name, message, receipt, talk, cx),
            None => Ok(self.publish((!refused).then_some(message), receipt, talk, cx)?),
        })
    }

    /// Without a message, only answers that it was refused.
    #[inline]
    pub(super) fn publish(
        &mut self,
        message: Option<Outgoing<'_>>,
        receipt: Option<&[u8]>,
        talk: &mut Conversation,
        cx: &mut Context<'_>,
    ) -> Result<(), Fault> {
        self.replies.begin_publish(receipt.is_some(), &mut talk.channel, cx.shard)?;
        match message {
            Some(message) => talk.publish(message, cx)?,
            None => talk.channel.refuse_publish(cx.shard),
        }
        receipt.into_iter().for_each(|id| self.replies.await_confirm(id));
        Ok(())
    }

    /// Pauses the frame if the catalog has to make the queue, but only once, since it may expire.
    #[cold]
    fn declare_target(
        &mut self,
        name: &[u8],
        frame: Frame<'_>,
        talk: &mut Conversation,
        cx: &mut Context<'_>,
    ) -> Result<(), Halt> {
        let spec = declaring::queue_spec(name, Kind::Queue, frame, cx)?;
        if spec.name.as_bytes() != name {
            return Err(destination::invalid("A queue's name cannot have a line break"));
        }
        if self.declared_target || self.known_queues.check(&spec, &talk.peer, cx)? {
            return Ok(());
        }
        talk.ask_catalog(vec![Command::DeclareQueue(spec)], cx.shard);
        (self.task, self.declared_target) = (Some(Task::Declaring.into()), true);
        self.replies.blame(frame);
        Err(Pause::Channel.into())
    }
}
