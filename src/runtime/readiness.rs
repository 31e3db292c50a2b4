//! The ring that says which sockets are ready, and on which an idle shard sleeps.
//!
//! It is apart from glommio's rings, which do the file I/O. glommio asks for readiness anew after
//! every read and makes eleven system calls to sleep and wake, which was over half of the cost of a
//! request and its reply. Here a socket has one standing request, and a sleep is one call.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

use futures_lite::AsyncRead;
use glommio::net::TcpStream;
use io_uring::types::{Fd, Timespec};
use io_uring::{IoUring, cqueue, opcode, squeue};
use rustix::event::{EventfdFlags, PollFlags, eventfd};
use rustix::io::Errno;

const SUBMISSION_ENTRIES: u32 = 256;
/// The kernel keeps any that do not fit, but ends the standing request that made them.
const COMPLETION_ENTRIES: u32 = 4096;

/// The low bits of a request's token say what it is for.
const READ: u64 = 0;
const WRITE: u64 = 1;
const DOORBELL: u64 = 2;
const TIMER: u64 = 3;
const IGNORED: u64 = 4;

/// A deadline that is worked out anew each turn wavers by about this much.
const TIMER_SLACK: Duration = Duration::from_micros(100);

/// A socket's slot, and a number that tells it from earlier sockets in that slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Token {
    pub slot: u32,
    pub generation: u16,
}

impl Token {
    fn encode(self, purpose: u64) -> u64 {
        u64::from(self.slot) << 32 | u64::from(self.generation) << 16 | purpose
    }

    fn decode(bits: u64) -> (Self, u64) {
        (Self { slot: (bits >> 32) as u32, generation: (bits >> 16) as u16 }, bits & 7)
    }
}

pub enum Ready {
    /// Something arrived. This is not said again until something more does.
    ToRead {
        /// The input has an end, or an error, which will not be announced separately.
        ending: bool,
        /// The standing request has lapsed: call [`Readiness::watch_input`] again.
        lapsed: bool,
    },
    ToWrite,
}

struct Doorbell(OwnedFd);

impl Wake for Doorbell {
    fn wake(self: Arc<Self>) {
        // Each write is an event, so the count is never read. It would take centuries to fill.
        _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}

pub struct Readiness {
    ring: IoUring,
    doorbell: Arc<Doorbell>,
    waker: Waker,
    /// Completions that were taken early, to make room for submissions.
    early: Vec<cqueue::Entry>,
    /// When each standing timer is due, soonest last, and where the kernel reads the newest from.
    timers: Vec<Instant>,
    timeout: Box<Timespec>,
    /// This ring as one of glommio's streams.
    bridge: Option<TcpStream>,
}

impl Readiness {
    pub fn new() -> io::Result<Self> {
        // Without cooperative task running, every packet would interrupt a busy shard.
        let ring = (IoUring::builder().setup_coop_taskrun().setup_cqsize(COMPLETION_ENTRIES))
            .build(SUBMISSION_ENTRIES)?;
        let doorbell =
            Arc::new(Doorbell(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?));
        let waker = doorbell.clone().into();
        let mut readiness = Self {
            ring,
            doorbell,
            waker,
            early: Vec::new(),
            timers: Vec::new(),
            timeout: Box::default(),
            bridge: None,
        };
        readiness.watch_doorbell();
        Ok(readiness)
    }

    /// Ends a [`sleep`](Self::sleep). Unlike a glommio task's waker, it is safe on any thread.
    pub fn waker(&self) -> &Waker {
        &self.waker
    }

    fn watch_doorbell(&mut self) {
        self.poll(self.doorbell.0.as_raw_fd(), PollFlags::IN, true, DOORBELL);
    }

    pub fn watch_input(&mut self, socket: &impl AsRawFd, token: Token) {
        self.poll(socket.as_raw_fd(), PollFlags::IN | PollFlags::RDHUP, true, token.encode(READ));
    }

    /// Asks to be told, once, when the socket can take more.
    pub fn watch_output(&mut self, socket: &impl AsRawFd, token: Token) {
        self.poll(socket.as_raw_fd(), PollFlags::OUT, false, token.encode(WRITE));
    }

    /// A request keeps its socket open, so this must go with closing one.
    pub fn forget(&mut self, token: Token, output_too: bool) {
        for purpose in [READ, WRITE].into_iter().take(1 + usize::from(output_too)) {
            self.push(opcode::AsyncCancel::new(token.encode(purpose)).build().user_data(IGNORED));
        }
    }

    fn poll(&mut self, fd: RawFd, events: PollFlags, standing: bool, token: u64) {
        let request = opcode::PollAdd::new(Fd(fd), events.bits().into()).multi(standing);
        self.push(request.build().user_data(token));
    }

    fn push(&mut self, entry: squeue::Entry) {
        // SAFETY: only a timeout refers to memory: `self.timeout`, which lives as long as the ring.
        while unsafe { self.ring.submission().push(&entry) }.is_err() {
            self.early.extend(self.ring.completion());
            self.refresh();
        }
    }

    /// Sleeps until there is an event, or `timeout` has passed, or perhaps an earlier one has.
    pub fn sleep(&mut self, timeout: Option<Duration>) {
        // Starting and stopping a kernel timer for each sleep costs as much as the rest of it, so
        // one that is due soon enough is left to stand.
        if let Some(timeout) = timeout {
            let due = Instant::now() + timeout;
            if self.timers.last().is_none_or(|soonest| due + TIMER_SLACK < *soonest) {
                self.timers.push(due);
                *self.timeout = timeout.into();
                self.push(opcode::Timeout::new(&*self.timeout).build().user_data(TIMER));
            }
        }
        self.enter(usize::from(self.early.is_empty()));
    }

    /// Submits requests, and collects the events that are due.
    pub fn refresh(&mut self) {
        self.enter(0);
    }

    fn enter(&mut self, wanted: usize) {
        let result = self.ring.submit_and_wait(wanted);
        match result.as_ref().map_err(Errno::from_io_error) {
            Ok(_) | Err(Some(Errno::INTR | Errno::BUSY | Errno::AGAIN | Errno::NOMEM)) => {}
            Err(_) => panic!("io_uring_enter failed: {result:?}"),
        }
    }

    pub fn has_requests(&mut self) -> bool {
        !self.ring.submission().is_empty()
    }

    pub fn has_events(&mut self) -> bool {
        !self.early.is_empty() || !self.ring.completion().is_empty()
    }

    /// Has the next event wake a glommio task, for a shard that must sleep there because it awaits
    /// the disk too. Returns false if it may not sleep after all.
    ///
    /// glommio cannot poll an arbitrary descriptor. But a new stream asks for readiness at once, and
    /// until that comes a read only registers its waker. After it, the read fails harmlessly.
    pub fn wake_on_event(&mut self, context: &mut Context<'_>) -> bool {
        let mut is_armed =
            |stream: &mut TcpStream| Pin::new(stream).poll_read(context, &mut []).is_pending();
        if !self.bridge.as_mut().is_some_and(&mut is_armed) {
            // SAFETY: `into_raw_fd` gives up ownership of an open descriptor.
            let stream = |fd: OwnedFd| unsafe { TcpStream::from_raw_fd(fd.into_raw_fd()) };
            // SAFETY: the ring keeps its descriptor open.
            let ring = unsafe { BorrowedFd::borrow_raw(self.ring.as_raw_fd()) };
            self.bridge = ring.try_clone_to_owned().ok().map(stream);
            return self.bridge.as_mut().is_some_and(is_armed);
        }
        true
    }

    #[inline]
    pub fn next_event(&mut self) -> Option<(Token, Ready)> {
        loop {
            let entry = self.early.pop().or_else(|| self.ring.completion().next())?;
            let lapsed = !cqueue::more(entry.flags());
            match Token::decode(entry.user_data()) {
                (token, READ) => {
                    let ends = PollFlags::RDHUP | PollFlags::HUP | PollFlags::ERR;
                    let ending = entry.result() < 0 || entry.result() as u16 & ends.bits() != 0;
                    return Some((token, Ready::ToRead { ending, lapsed }));
                }
                (token, WRITE) => return Some((token, Ready::ToWrite)),
                (_, TIMER) => _ = self.timers.pop(),
                (_, DOORBELL) if lapsed => self.watch_doorbell(),
                _ => {}
            }
        }
    }
}
