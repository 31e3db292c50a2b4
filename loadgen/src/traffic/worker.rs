//! One thread's event loop.
//!
//! Events are edge-triggered, and a read that does not fill the buffer has emptied its socket, so a
//! ready socket costs one system call.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use anyhow::Result;
use hdrhistogram::Histogram;
use mio::{Events, Interest, Poll, Token};

use super::consumer::Stopwatch;
use super::gate::Gate;
use super::publisher::{Publisher, Wish};
use super::template::Templates;
use super::{Connection, Phase, Shared};
use crate::check::Findings;
use crate::plan::Plan;

/// One buffer serves all of a thread's sockets, and stays in the second-level cache.
const READ_BYTES: usize = 256 << 10;
/// How much a connection publishes in one write.
const WRITE_BYTES: usize = 256 << 10;
/// Sockets read between two refills of the window.
const READS_PER_TURN: usize = 16;
/// `epoll_wait` counts in milliseconds and may oversleep, so this close to a paced publish the
/// worker polls without sleeping.
const SPIN_NS: u64 = 2_000_000;
const HEARTBEAT_SWEEP: Duration = Duration::from_millis(250);
/// Held acks wait for totals that other threads change without waking this one.
const GATE_POLL: Duration = Duration::from_millis(1);

/// What a turn's reads have found.
pub(super) struct Turn {
    pub findings: Findings,
    pub stopwatch: Stopwatch,
    pub delivered: u64,
    pub delivered_to_stalled: u64,
    pub confirmed: u64,
    pub refused: u64,
    pub failure: Option<anyhow::Error>,
}

impl Turn {
    pub fn fail(&mut self, failure: Option<anyhow::Error>) {
        self.failure = self.failure.take().or(failure);
    }
}

pub struct Worker<'a> {
    index: usize,
    plan: &'a Plan,
    shared: &'a Shared,
    poll: Poll,
    connections: Vec<Connection>,
    /// The connection and channel of each publisher, starting with the one whose turn it is.
    publishers: VecDeque<(usize, u16)>,
    templates: Templates<'a>,
    readable: VecDeque<usize>,
    turn: Turn,
    phase: Phase,
    settled: bool,
    open: usize,
}

impl<'a> Worker<'a> {
    pub const WAKE: Token = Token(usize::MAX);

    pub fn new(
        index: usize,
        plan: &'a Plan,
        shared: &'a Shared,
        poll: Poll,
        connections: Vec<Connection>,
    ) -> Self {
        let publishers = connections.iter().enumerate().flat_map(|(token, connection)| {
            (1..=connection.publishers.len() as u16).map(move |channel| (token, channel))
        });
        let turn = Turn {
            findings: Findings::default(),
            stopwatch: Stopwatch::new(shared.warmup_ns),
            delivered: 0,
            delivered_to_stalled: 0,
            confirmed: 0,
            refused: 0,
            failure: None,
        };
        Self {
            index,
            plan,
            shared,
            poll,
            publishers: publishers.collect(),
            templates: Templates::new(plan),
            readable: VecDeque::new(),
            turn,
            phase: Phase::Running,
            settled: false,
            open: connections.len(),
            connections,
        }
    }

    /// Runs until the connections are closed or the run is aborted, and returns the latencies.
    pub fn run(mut self, heartbeats: bool) -> Histogram<u64> {
        if let Err(error) = self.drive(heartbeats) {
            self.shared.abort(error);
        }
        self.share_turn();
        let mut ledger = self.shared.ledger();
        for connection in &mut self.connections {
            for publisher in &connection.publishers {
                ledger.published[usize::from(publisher.id)] = publisher.sent;
            }
            for consumer in &mut connection.consumers {
                consumer.finish(self.plan, &mut self.turn.findings);
            }
        }
        self.turn.stopwatch.report_early(&mut self.turn.findings.faults);
        ledger.absorb(self.plan, &mut self.turn.findings);
        self.turn.stopwatch.histogram
    }

    fn drive(&mut self, heartbeats: bool) -> Result<()> {
        let mut buffer = vec![0; READ_BYTES];
        let mut events = Events::with_capacity(256);
        let mut next_sweep = Duration::ZERO;
        let mut gate = self.plan.workload.features.holds_acks().then(Gate::default);
        self.register(false)?;
        while self.follow_phase()? {
            let began_ns = self.shared.now_ns();
            let wake_ns = self.publish(began_ns)?;
            self.note_if_settled();
            let mut timeout =
                wake_ns.map(|ns| Duration::from_nanos(ns.saturating_sub(began_ns + SPIN_NS)));
            if heartbeats {
                self.sweep(Duration::from_nanos(began_ns), &mut next_sweep)?;
                timeout = Some(timeout.map_or(HEARTBEAT_SWEEP, |it| it.min(HEARTBEAT_SWEEP)));
            }
            if let Some(gate) = &mut gate
                && gate.tend(&self.plan.workload, self.shared, &mut self.connections)?
            {
                timeout = Some(timeout.map_or(GATE_POLL, |it| it.min(GATE_POLL)));
            }
            if !self.readable.is_empty() {
                timeout = Some(Duration::ZERO);
            }
            if self.readable.len() < READS_PER_TURN {
                self.wait(&mut events, timeout)?;
            }
            if !self.readable.is_empty() {
                self.read(&mut buffer)?;
            } else if timeout == Some(Duration::ZERO) && wake_ns > Some(began_ns) {
                self.shared.spun_ns.fetch_add(self.shared.now_ns() - began_ns, Relaxed);
            }
        }
        Ok(())
    }

    fn register(&mut self, stalled: bool) -> Result<()> {
        for (token, connection) in self.connections.iter_mut().enumerate() {
            if connection.stalled == stalled {
                let interest = Interest::READABLE | Interest::WRITABLE;
                self.poll.registry().register(
                    &mut connection.stream.socket,
                    Token(token),
                    interest,
                )?;
            }
        }
        Ok(())
    }

    /// Catches up with the run's phase. Returns whether there is more to do.
    fn follow_phase(&mut self) -> Result<bool> {
        let phase = self.shared.phase();
        if phase == Phase::Aborted {
            return Ok(false);
        }
        let previous = std::mem::replace(&mut self.phase, phase);
        if previous < Phase::Draining && phase >= Phase::Draining {
            let publishers = self.connections.iter_mut().flat_map(|it| &mut it.publishers);
            publishers.for_each(|publisher| publisher.stop());
            self.register(true)?;
        }
        if previous < Phase::Closing && phase == Phase::Closing {
            for connection in &mut self.connections {
                connection.close(self.plan)?;
            }
        }
        Ok(phase < Phase::Closing || self.open > 0)
    }

    fn note_if_settled(&mut self) {
        let workload = &self.plan.workload;
        let settled = |&(token, channel): &(usize, u16)| {
            let connection = &self.connections[token];
            connection.publishers[usize::from(channel) - 1].is_settled(workload)
                && connection.outbox.len() == 0
        };
        if !self.settled && self.publishers.iter().all(settled) {
            self.settled = true;
            self.shared.settled_workers.fetch_add(1, SeqCst);
        }
    }

    fn sweep(&mut self, now: Duration, next_sweep: &mut Duration) -> Result<()> {
        if now >= *next_sweep {
            *next_sweep = now + HEARTBEAT_SWEEP;
            for connection in self.connections.iter_mut().filter(|it| it.client.is_open()) {
                connection.client.tick(now, &mut connection.outbox.bytes)?;
                connection.flush()?;
            }
        }
        Ok(())
    }

    /// Gives each publisher a turn. Returns when to do so again if no event comes first.
    fn publish(&mut self, now_ns: u64) -> Result<Option<u64>> {
        let workload = &self.plan.workload;
        let whole = workload.tx > 0;
        let fair_share = match u64::from(workload.window) {
            0 => u64::MAX,
            window => window.div_ceil(workload.publishers.into()),
        };
        let most = fair_share.min(WRITE_BYTES.div_ceil(self.templates.wire_len()) as u64);
        let send = match self.plan.hold {
            _ if !workload.is_amqp() => Publisher::send_wrapped,
            Some(_) => Publisher::send::<true>,
            None => Publisher::send::<false>,
        };
        let (mut wake_ns, mut served, mut sent) = (u64::MAX, 0, false);
        for &(token, channel) in &self.publishers {
            let connection = &mut self.connections[token];
            let publisher = &mut connection.publishers[usize::from(channel) - 1];
            match publisher.wish(workload, now_ns) {
                Wish::Send(wanted) if connection.writable => {
                    let asked = if whole { wanted } else { wanted.min(most) };
                    let count = self.shared.claim(self.index, asked, whole);
                    if count == 0 {
                        break;
                    }
                    let framing = (channel, connection.client.frame_max());
                    send(
                        publisher,
                        count,
                        now_ns,
                        &self.templates,
                        framing,
                        &mut connection.outbox,
                    );
                    if whole {
                        publisher.commit(count, channel, &mut connection.outbox);
                    }
                    if count < wanted || workload.rate > 0 {
                        wake_ns = now_ns;
                    }
                    if connection.outbox.len() >= WRITE_BYTES {
                        connection.flush()?;
                    }
                    sent = true;
                }
                Wish::WaitUntil { due_ns } => wake_ns = wake_ns.min(due_ns),
                Wish::Send(_) | Wish::Nothing => {}
            }
            served += 1;
        }
        if sent {
            for &(token, _) in self.publishers.range(..served) {
                self.connections[token].flush()?;
            }
            self.shared.last_traffic_ns.fetch_max(now_ns, Relaxed);
        }
        self.publishers.rotate_left(served);
        Ok((wake_ns != u64::MAX).then_some(wake_ns))
    }

    fn wait(&mut self, events: &mut Events, timeout: Option<Duration>) -> Result<()> {
        match self.poll.poll(events, timeout) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            result => result?,
        }
        for event in events.iter().filter(|event| event.token() != Self::WAKE) {
            let connection = &mut self.connections[event.token().0];
            if connection.client.is_closed() {
                continue;
            }
            connection.hung_up |= event.is_read_closed() || event.is_error();
            if (event.is_readable() || connection.hung_up) && !connection.readable {
                connection.readable = true;
                self.readable.push_back(event.token().0);
            }
            // After a hang-up, what there is to read explains more than a failed write would.
            if event.is_writable() && !connection.hung_up {
                connection.writable = true;
                connection.flush()?;
            }
        }
        Ok(())
    }

    fn read(&mut self, buffer: &mut Vec<u8>) -> Result<()> {
        for _ in 0..self.readable.len().min(READS_PER_TURN) {
            let Some(token) = self.readable.pop_front() else { break };
            let connection = &mut self.connections[token];
            connection.readable =
                connection.read(buffer, self.plan, self.shared, &mut self.turn)?;
            if connection.readable {
                self.readable.push_back(token);
            } else if connection.client.is_closed() {
                self.open -= 1;
                self.shared.closed_connections.fetch_add(1, SeqCst);
            }
        }
        self.share_turn();
        Ok(())
    }

    fn share_turn(&mut self) {
        let (turn, shared) = (&mut self.turn, self.shared);
        if !turn.findings.is_empty() {
            shared.ledger().absorb(self.plan, &mut turn.findings);
        }
        let [delivered, stalled, confirmed, refused] = [
            &mut turn.delivered,
            &mut turn.delivered_to_stalled,
            &mut turn.confirmed,
            &mut turn.refused,
        ]
        .map(std::mem::take);
        if refused > 0 {
            shared.refused.fetch_add(refused, SeqCst);
        }
        if delivered + confirmed + refused > 0 {
            shared.last_traffic_ns.fetch_max(shared.now_ns(), Relaxed);
            shared.confirmed.fetch_add(confirmed, SeqCst);
            shared.release(self.index, delivered);
        }
        if stalled > 0 {
            shared.delivered_to_stalled.fetch_add(stalled, SeqCst);
        }
    }
}
