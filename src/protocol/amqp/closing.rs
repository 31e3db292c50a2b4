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

/// What is expected of the client after the broker's last frame.
#[derive(Clone, Copy)]
pub(super) enum Sequel {
    /// The broker is closing.
    CloseOk,
    /// The client is closing, and so many more of its requests to do so will be answered.
    HangUp { closes_left: u8 },
}

impl Sequel {
    /// Answers a close that repeats the client's or has crossed the broker's. Returns what is left.
    fn answer_close(self, out: &mut Vec<u8>) -> Option<Self> {
        Method::ConnectionCloseOk {}.encode(0, out);
        let Self::HangUp { closes_left } = self else { return None };
        Some(Self::HangUp { closes_left: closes_left.checked_sub(1)? })
    }
}

pub(super) struct Closing {
    farewell: Vec<u8>,
    /// `None` once the input no longer matters.
    sequel: Option<Sequel>,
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
            Phase::Closing(closing) => return closing.sequel = closing.sequel.filter(|_| parsable),
            // Garbage after a wrong password must not bring the answer forward.
            Phase::Refusing(_) if !parsable => return,
            Phase::Parting(_) | Phase::Over if parsable => return,
            Phase::Parting(_) | Phase::Over | Phase::Greeting => return self.finish(shard),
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
        self.begin_closing(close, parsable.then_some(Sequel::CloseOk), shard);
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
        let sequel = Sequel::HangUp { closes_left: MOST_REPEATED_CLOSES };
        self.begin_closing(Method::ConnectionCloseOk {}, Some(sequel), shard);
    }

    pub(super) fn close_for_shutdown(&mut self, shard: &mut Shard) {
        let sequel = match &self.phase {
            Phase::Closing(closing) => closing.sequel,
            Phase::Parting(sequel) => Some(*sequel),
            _ => None,
        };
        let awaits_answer = !matches!(sequel, Some(Sequel::HangUp { .. }));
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

    fn begin_closing(&mut self, last: Method<'_>, sequel: Option<Sequel>, shard: &mut Shard) {
        let mut farewell = Vec::new();
        last.encode(0, &mut farewell);
        self.close_channels(shard);
        let closing = Closing { farewell, sequel, quiet_below: 0, release: Release::NotAsked };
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
            let sequel = closing.sequel;
            self.channels.clear(shard);
            let Some(sequel) = sequel else { return self.finish(shard) };
            self.phase = Phase::Parting(sequel);
            if matches!(sequel, Sequel::HangUp { .. }) {
                self.pulse.await_hang_up(shard.clock().now);
            }
        }
    }

    pub(super) fn frame_while_closing(&mut self, frame: Frame<'_>, shard: &mut Shard) {
        if (frame.kind, frame.channel) != (FrameKind::Method, 0) {
            return;
        }
        match (&mut self.phase, Method::decode(frame.payload)) {
            (Phase::Parting(_), Ok(Method::ConnectionCloseOk {})) => self.finish(shard),
            (Phase::Parting(sequel), Ok(Method::ConnectionClose { .. })) => {
                match sequel.answer_close(&mut self.control) {
                    Some(next) => *sequel = next,
                    None => self.finish(shard),
                }
            }
            (Phase::Closing(closing), Ok(Method::ConnectionClose { .. })) => {
                closing.sequel =
                    closing.sequel.and_then(|it| it.answer_close(&mut closing.farewell));
            }
            _ => {}
        }
    }

    pub(super) fn discards_input(&self) -> bool {
        match &self.phase {
            Phase::Closing(closing) => closing.sequel.is_none(),
            phase => matches!(phase, Phase::Over | Phase::Refusing(_)),
        }
    }

    /// Says no more than what is already in `control`.
    pub(super) fn finish(&mut self, shard: &Shard) {
        self.phase = Phase::Over;
        self.pulse.await_hang_up(shard.clock().now);
    }
}
