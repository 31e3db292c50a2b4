//! The life of one link: connect, run, wait and connect again, until it is told to end.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::end::Dialer;
use super::leftover::Leftover;
use super::memo::{self, Memo};
use super::mirror::Mirror;
use super::pump::Pump;
use super::{Plan, Report, Result, State, Status, exchange, queue, shovel, tap};
use crate::catalog::Change;
use crate::server::Handle;

const LEAST_DELAY: Duration = Duration::from_millis(50);
/// The wait doubles this many times, and not past the ceiling unless it began above it.
const MOST_DOUBLINGS: u32 = 3;
const DELAY_CEILING: Duration = Duration::from_secs(30);
/// A connection that lasts this long, or moves a message, starts the back-off afresh.
const STEADY: Duration = Duration::from_secs(10);
const SAVE_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Restart,
    /// It will be back, so what waits for it upstream stays.
    Stop,
    Remove,
}

pub struct Link {
    pub broker: Handle,
    pub plan: Arc<Plan>,
    /// Empty but for a shovel.
    pub memo: watch::Sender<Memo>,
    status: Mutex<Status>,
    orders: watch::Sender<Order>,
    /// Where changes to its exchange's bindings go, while it is connected.
    bindings: Mutex<Option<mpsc::UnboundedSender<Change>>>,
}

/// What a kind of link does beside the pump.
pub enum Steering {
    Plain,
    Tap(tap::Rebinder),
    Exchange(Box<Mirror>),
    Queue(queue::Demand),
}

enum Ending {
    Ordered,
    /// A shovel has moved all that it was to.
    Complete,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("nothing panics while it holds the lock")
}

impl Link {
    pub fn new(broker: Handle, plan: Plan) -> Self {
        let (status, orders) = (Status::new(&plan).into(), watch::Sender::new(Order::Restart));
        let (memo, bindings) = Default::default();
        Self { broker, plan: plan.into(), memo, status, orders, bindings }
    }

    pub fn status(&self) -> MutexGuard<'_, Status> {
        locked(&self.status)
    }

    /// Each failure has it begin further down a list of URIs.
    pub fn dialer(&self) -> Dialer {
        Dialer { first: self.status().failures as usize, ..self.plan.dialer(&self.broker) }
    }

    pub fn report(&self) -> Report {
        Report { plan: self.plan.clone(), status: self.status().clone() }
    }

    pub fn order(&self, order: Order) {
        self.orders.send_replace(order);
    }

    pub fn follow_bindings(&self) -> mpsc::UnboundedReceiver<Change> {
        let (sender, changes) = mpsc::unbounded_channel();
        *locked(&self.bindings) = Some(sender);
        changes
    }

    pub fn pass_on(&self, binding: &Change) {
        locked(&self.bindings).take_if(|sender| sender.send(binding.clone()).is_err());
    }

    async fn open(&self) -> Result<(Pump, Steering)> {
        match &*self.plan {
            Plan::Shovel { shovel, .. } => shovel::open(self, shovel).await,
            Plan::Exchange { def, upstream, cluster_name } => {
                exchange::open(self, def, upstream, cluster_name).await
            }
            Plan::Queue { def, upstream } => queue::open(self, def, upstream).await,
        }
    }

    /// Uses one pair of connections for as long as they last.
    async fn attempt(&self, orders: &mut watch::Receiver<Order>) -> Result<Ending> {
        let (mut pump, mut steering) = tokio::select! {
            opened = self.open() => opened?,
            _ = orders.changed() => return Ok(Ending::Ordered),
        };
        let ending = loop {
            self.account(&mut pump);
            let state = if pump.is_blocked() { State::Blocked } else { State::Running };
            if pump.is_established() && self.status().enter(state) {
                tracing::info!(link = %self.plan, ?state, "a link is up");
            }
            if pump.is_complete() {
                break Ok(Ending::Complete);
            }
            tokio::select! {
                stepped = steering.step(&mut pump) => if let Err(error) = stepped { break Err(error) },
                _ = orders.changed() => break Ok(Ending::Ordered),
            }
        };
        drop(steering);
        let closed = pump.close(ending.is_ok()).await;
        self.account(&mut pump);
        self.status().pending = 0;
        match ending {
            Ok(Ending::Complete) => closed.map(|()| Ending::Complete),
            other => other,
        }
    }

    fn account(&self, pump: &mut Pump) {
        if let Some(place) = pump.next_place() {
            self.memo.send_if_modified(|memo| {
                (memo.bookmark.as_mut())
                    .is_some_and(|it| std::mem::replace(&mut it.place, place) != place)
            });
        }
        if let remaining @ Some(_) = pump.remaining() {
            self.memo.send_if_modified(|it| {
                std::mem::replace(&mut it.remaining, remaining) != remaining
            });
        }
        let mut status = self.status();
        status.forwarded += pump.take_forwarded();
        (status.pending, status.remaining) = (pump.pending(), pump.remaining());
    }

    /// The queues that it has made at its source.
    fn leftovers(&self) -> Vec<Leftover> {
        match (&*self.plan, &self.memo.borrow().tap) {
            (Plan::Exchange { upstream, .. }, _) => exchange::leftovers(&self.plan, upstream),
            (_, Some(tap)) => tap.leftovers(&self.plan),
            _ => Vec::new(),
        }
    }

    fn fail(&self, error: String) {
        let mut status = self.status();
        if status.enter(State::Down) || status.last_error.as_ref() != Some(&error) {
            tracing::warn!(link = %self.plan, ?error, "a link is down");
        }
        status.failures += 1;
        status.last_error = Some(error);
    }

    async fn persevere(&self, orders: &mut watch::Receiver<Order>) {
        let mut doublings = 0;
        while *orders.borrow_and_update() == Order::Restart {
            let (began, forwarded) = (Instant::now(), self.status().forwarded);
            let outcome = match self.attempt(orders).await {
                Ok(Ending::Ordered) => {
                    self.status().enter(State::Starting);
                    continue;
                }
                Ok(Ending::Complete) => shovel::delete(self).await,
                Err(error) => Err(error),
            };
            let was_up = self.status().state != State::Down;
            if self.status().forwarded > forwarded || (was_up && began.elapsed() >= STEADY) {
                doublings = 0;
            }
            let delay =
                outcome.map_err(|error| self.fail(error)).err().and(self.plan.reconnect_delay());
            let wait = delay.map(|delay| back_off(delay, doublings));
            doublings = MOST_DOUBLINGS.min(doublings + 1);
            tokio::select! {
                () = sleep(wait.unwrap_or_default()), if wait.is_some() => {}
                _ = orders.changed() => { self.status().enter(State::Starting); }
            }
        }
    }
}

impl Steering {
    /// May be dropped at any await.
    async fn step(&mut self, pump: &mut Pump) -> Result {
        match self {
            Self::Plain => pump.step().await,
            Self::Tap(rebinder) => rebinder.step(pump).await,
            Self::Exchange(mirror) => mirror.step(pump).await,
            Self::Queue(demand) => demand.step(pump).await,
        }
    }
}

/// The jitter keeps links that failed together from coming back together.
fn back_off(delay: Duration, doublings: u32) -> Duration {
    let delay = delay.max(LEAST_DELAY);
    (delay * (1 << doublings)).min(DELAY_CEILING).max(delay).mul_f64(1.0 + fastrand::f64() / 10.0)
}

/// `before` is the task of the link that this one replaces.
pub async fn run(link: Arc<Link>, before: Option<JoinHandle<()>>) {
    if let Some(before) = before {
        _ = before.await;
    }
    let mut orders = link.orders.subscribe();
    memo::load(&link);
    tokio::select! {
        () = link.persevere(&mut orders) => {}
        () = memo::keep_saved(&link) => {}
    }
    let (is_removed, leftovers) = (*orders.borrow() == Order::Remove, link.leftovers());
    if is_removed {
        link.memo.send_replace(Memo::default());
    } else if !link.plan.is_current(&link.broker) {
        link.memo.send_modify(|memo| memo.remaining = None);
    }
    _ = timeout(SAVE_TIME, memo::save(&link)).await;
    for leftover in leftovers {
        leftover.see_to(&link.broker, is_removed).await;
    }
}
