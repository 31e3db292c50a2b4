//! Ending a connection. Its last frame goes out only when its channels have given everything back,
//! its exclusive queues are gone, and all earlier replies are written.

use super::channels::State;
use super::{Phase, Session};
use crate::amqp::{Fault, Frame, FrameKind, Method, MethodId, ReplyCode};
use crate::catalog::{Command, Request};
use crate::protocol::common::SHUTDOWN_REASON;
use crate::shard::{Asker, Shard};

/// Threads that close one connection at the same moment each wait for an answer.
const MOST_REPEATED_CLOSES: u8 = u8::MAX;

pub(super) struct Closing {
    farewell: Vec<u8>,
    /// Whether a `connection.close-ok` is to be expected after it.
    expects_answer: bool,
    /// Channels below this number are known to be quiet.
    quiet_below: u32,
    release: Release,
}

#[derive(PartialEq, Eq)]
enum Release {
    NotAsked,
    Asked,
    Done,
}

impl Session {
    /// Closes the connection for a fault. If the input can no longer be parsed, no answer is awaited.
    pub(super) fn fail(
        &mut self,
        fault: &Fault,
        method: MethodId,
        parsable: bool,
        shard: &mut Shard,
    ) {
        match &mut self.phase {
            Phase::Closing(closing) => return closing.expects_answer &= parsable,
            // Garbage after a wrong password must not bring the answer forward.
            Phase::Refusing(_) if !parsable => return,
            Phase::AwaitCloseOk | Phase::Over if parsable => return,
            Phase::AwaitCloseOk | Phase::Over | Phase::Greeting => return self.finish(shard),
            _ => {}
        }
        let (code, text) = (fault.code.code(), fault.reply_text());
        self.peer.log_closing(fault);
        let MethodId { class: class_id, method: method_id } = method;
        let close = Method::ConnectionClose {
            reply_code: code,
            reply_text: text.as_bytes(),
            class_id,
            method_id,
        };
        self.begin_closing(close, parsable, shard);
    }

    /// Closes the connection for a fault that keeps its outboxes from being written.
    pub(super) fn abort(&mut self, fault: &Fault, shard: &mut Shard) {
        self.fail(fault, MethodId::NONE, true, shard);
        self.channels.clear(shard);
        self.writable.clear();
        self.continue_closing(shard);
    }

    /// The client hangs up first, as with RabbitMQ. Some take an early end of input for a failure.
    pub(super) fn close_for_client(&mut self, shard: &mut Shard) {
        self.closes_left = Some(MOST_REPEATED_CLOSES);
        self.begin_closing(Method::ConnectionCloseOk {}, true, shard);
    }

    pub(super) fn close_for_shutdown(&mut self, shard: &mut Shard) {
        let awaits_answer = self.closes_left.is_none();
        let fault = Fault::new(ReplyCode::ConnectionForced, SHUTDOWN_REASON);
        self.fail(&fault, MethodId::NONE, awaits_answer, shard);
    }

    /// The socket is gone.
    pub(super) fn abandon(&mut self, shard: &mut Shard) {
        self.close_channels(shard);
        self.channels.clear(shard);
        self.release_queues(shard);
    }

    fn close_channels(&mut self, shard: &mut Shard) {
        for channel in self.channels.iter_mut() {
            channel.submit_commands(&self.peer, shard);
            channel.core.close(shard);
            (channel.state, channel.claim) = (State::AwaitCloseOk, None);
            channel.list_if_writable(&mut self.writable);
        }
        self.admission = Default::default();
        self.peer.leave();
    }

    /// Returns whether the catalog had to be asked.
    fn release_queues(&mut self, shard: &mut Shard) -> bool {
        let owned = std::mem::take(&mut self.peer.owns_queues);
        if owned {
            shard.ask_catalog(Request {
                vhost: self.peer.vhost.clone(),
                shard: shard.id(),
                connection: self.peer.connection,
                commands: vec![Command::ReleaseConnection],
                token: Asker::Channel(self.address),
            });
        }
        owned
    }

    fn begin_closing(&mut self, last: Method<'_>, expects_answer: bool, shard: &mut Shard) {
        let mut farewell = Vec::new();
        last.encode(0, &mut farewell);
        self.close_channels(shard);
        let closing =
            Closing { farewell, expects_answer, quiet_below: 0, release: Release::NotAsked };
        self.phase = Phase::Closing(closing.into());
        self.continue_closing(shard);
    }

    pub(super) fn released(&mut self, shard: &mut Shard) {
        if let Phase::Closing(closing) = &mut self.phase {
            closing.release = Release::Done;
            self.continue_closing(shard);
        }
    }

    pub(super) fn continue_closing(&mut self, shard: &mut Shard) {
        let Phase::Closing(closing) = &mut self.phase else { return };
        if closing.release == Release::NotAsked {
            if let Some(busy) = self.channels.first_busy_from(closing.quiet_below) {
                return closing.quiet_below = busy;
            }
            let release = if self.release_queues(shard) { Release::Asked } else { Release::Done };
            if let Phase::Closing(closing) = &mut self.phase {
                closing.release = release;
            }
        }
        let Phase::Closing(closing) = &mut self.phase else { return };
        if closing.release != Release::Done {
            return;
        }
        self.pulse.await_close(shard.clock().now);
        if self.writable.is_empty()
            && self.channels.iter_mut().all(|channel| channel.core.is_drained())
        {
            self.control.append(&mut closing.farewell);
            let expects_answer = closing.expects_answer;
            self.channels.clear(shard);
            self.phase = Phase::AwaitCloseOk;
            if !expects_answer {
                self.finish(shard);
            } else if self.closes_left.is_some() {
                self.pulse.await_hang_up(shard.clock().now);
            }
        }
    }

    pub(super) fn frame_while_closing(&mut self, frame: Frame<'_>, shard: &mut Shard) {
        if (frame.kind, frame.channel) != (FrameKind::Method, 0) {
            return;
        }
        match (&mut self.phase, Method::decode(frame.payload)) {
            (phase, Ok(Method::ConnectionClose { .. })) if self.closes_left > Some(0) => {
                self.closes_left = self.closes_left.map(|left| left - 1);
                let out = match phase {
                    Phase::Closing(closing) => &mut closing.farewell,
                    _ => &mut self.control,
                };
                Method::ConnectionCloseOk {}.encode(0, out);
            }
            (Phase::AwaitCloseOk, Ok(Method::ConnectionCloseOk {})) => self.finish(shard),
            // The two closes crossed.
            (Phase::AwaitCloseOk, Ok(Method::ConnectionClose { .. })) => {
                self.say(Method::ConnectionCloseOk {});
                self.finish(shard);
            }
            (Phase::Closing(closing), Ok(Method::ConnectionClose { .. }))
                if closing.expects_answer =>
            {
                Method::ConnectionCloseOk {}.encode(0, &mut closing.farewell);
                closing.expects_answer = false;
            }
            _ => {}
        }
    }

    pub(super) fn discards_input(&self) -> bool {
        match &self.phase {
            Phase::Closing(closing) => !closing.expects_answer,
            phase => matches!(phase, Phase::Over | Phase::Refusing(_)),
        }
    }

    /// Says no more than what is already in `control`.
    pub(super) fn finish(&mut self, shard: &Shard) {
        self.phase = Phase::Over;
        self.pulse.await_hang_up(shard.clock().now);
    }
}
