//! Moving a connection to the shard that owns the first queue that it consumes from, so that its
//! deliveries and acknowledgements need not cross between cores.
//!
//! Only a connection with nothing in flight can go: it has no envelope that could be overtaken or
//! arrive at the old address. That is the usual state just before a first `basic.consume`.

use std::mem::{replace, take};
use std::sync::Arc;

use super::channels::{AmqpChannel, State};
use super::framing::{Input, Stop};
use super::{Pause, Peer, Phase, Session};
use crate::catalog::Claim;
use crate::config::Config;
use crate::protocol::Context;
use crate::shard::Shard;
use crate::shard::channel::Modes;

/// A session between shards.
pub struct Traveller {
    peer: Peer,
    /// It begins with the `basic.consume`.
    input: Input,
    channels: Vec<PackedChannel>,
}

struct PackedChannel {
    number: u16,
    last_queue: Option<Arc<str>>,
    prefetch: u16,
    modes: Modes,
    claim: Option<Claim>,
}

impl Session {
    /// Pauses before a connection's first `basic.consume`, if it would be better off elsewhere.
    pub(super) fn consider_moving(
        &mut self,
        number: u16,
        queue: &[u8],
        cx: &Context<'_>,
    ) -> Result<(), Stop> {
        if self.settled {
            return Ok(());
        }
        if self.channels.get_mut(number).is_some_and(|channel| channel.is_busy()) {
            return Err(Stop::Pause(Pause::Channel));
        }
        let owner = cx.vhost.and_then(|vhost| vhost.queue(queue)).map(|queue| queue.shard);
        match owner.filter(|owner| *owner != cx.shard.id() && self.is_movable()) {
            // Replies that were pipelined ahead of it go out from here first.
            Some(_) if self.has_frames() => Err(Stop::Pause(Pause::Channel)),
            Some(owner) => Err(Stop::Pause(Pause::Move(owner))),
            None => {
                self.settled = true;
                Ok(())
            }
        }
    }

    /// Its exclusive queues are on this shard, and it is likely to consume from those too.
    fn is_movable(&mut self) -> bool {
        let idle = |channel: &mut AmqpChannel| {
            matches!(channel.state, State::Ready) && channel.core.modes().is_some()
        };
        matches!(self.phase, Phase::Open)
            && !self.peer.owns_queues
            && !self.told_blocked
            && self.channels.iter_mut().all(idle)
    }

    /// Whether a move that it asked for can still be made.
    fn can_depart(&mut self) -> bool {
        matches!(self.pause, Some(Pause::Move(_)))
            && !self.has_frames()
            && self.is_movable()
            && self.channels.iter_mut().all(|channel| channel.core.is_drained())
    }

    /// Leaves an empty session behind, if it goes.
    pub(super) fn pack(&mut self, welcome: bool, shard: &mut Shard) -> Option<Traveller> {
        self.settled = true;
        if !welcome || !self.can_depart() {
            return None;
        }
        let channels = self.channels.iter_mut().map(|channel| PackedChannel {
            number: channel.number(),
            last_queue: channel.last_queue.take(),
            prefetch: channel.prefetch,
            claim: channel.claim.take(),
            modes: channel.core.modes().expect("the session is movable"),
        });
        let channels = channels.collect();
        self.channels.leave_shard(shard);
        let nobody = Peer::new(self.peer.address, shard);
        let (peer, input) = (replace(&mut self.peer, nobody), take(&mut self.input));
        Some(Traveller { peer, input, channels })
    }

    /// The session is paused, and goes on when it is next told to parse.
    pub fn arrive(slot: u32, traveller: Traveller, shard: &mut Shard, config: &Config) -> Self {
        let Traveller { peer, input, channels } = traveller;
        let (phase, pause, frame_max) = (Phase::Open, Some(Pause::Yield), peer.frame_max);
        let mut session =
            Self { input, phase, pause, settled: true, ..Self::new(slot, peer, shard, config) };
        (session.peer.frame_max, session.pulse.deadline) = (frame_max, None);
        for PackedChannel { number, last_queue, prefetch, claim, modes } in channels {
            let channel = session.channels.open(slot, number, shard);
            (channel.last_queue, channel.prefetch, channel.claim) = (last_queue, prefetch, claim);
            channel.core.resume(modes, shard);
        }
        session
    }
}
