//! Shovels and federation links, on one thread that starts with the first of them.
//!
//! The `supervisor` turns the catalog into `plan`s, and keeps a `task` running for each. A link has
//! two `end`s, which are ordinary client connections even to this broker, and a `pump` between
//! them. `shovel`, `exchange` and `queue` prepare the ends and steer the pump. A shovel's `memo`
//! holds its `tap` on an exchange, or its `bookmark` in a stream. An exchange's `mirror` copies its
//! bindings. The queue that a link leaves at its source is a `leftover`.

mod bookmark;
mod end;
mod exchange;
mod ledger;
mod leftover;
mod memo;
mod mirror;
mod plan;
mod pump;
mod queue;
mod relay;
mod rewrite;
mod shovel;
mod status;
mod supervisor;
mod tap;
mod task;
mod trail;
mod wire;

use std::io;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use tokio::sync::{mpsc, oneshot};

pub use plan::Plan;
pub use status::{Report, State, Status};

use crate::server::Handle;
use supervisor::{Message, Supervisor};

/// The text says why a link is down. It never has a password.
type Result<T = ()> = std::result::Result<T, String>;

#[derive(Clone)]
pub struct Links(Arc<Mutex<Thread>>);

enum Thread {
    Unneeded,
    Running(mpsc::UnboundedSender<Message>, JoinHandle<()>),
    Stopped,
}

impl Links {
    fn thread(&self) -> std::sync::MutexGuard<'_, Thread> {
        self.0.lock().expect("nothing panics while it holds the lock")
    }

    fn send(&self, message: Message) {
        if let Thread::Running(sender, _) = &*self.thread() {
            _ = sender.send(message);
        }
    }

    /// In order of vhost and name, after every change to the catalog that has been answered.
    pub async fn reports(&self) -> Vec<Report> {
        let (to, reports) = oneshot::channel();
        self.send(Message::Report(to));
        reports.await.unwrap_or_default()
    }

    /// Has a link close its connections and open them again at once.
    pub fn restart(&self, plan: Arc<Plan>) {
        self.send(Message::Restart(plan));
    }
}

/// Dropping it waits for each link to settle what it has in flight.
pub struct RunningLinks(Links);

impl RunningLinks {
    pub fn start(broker: &Handle) -> Self {
        let links = Links(Arc::new(Mutex::new(Thread::Unneeded)));
        let (own, handle) = (links.clone(), broker.clone());
        broker.watch_catalog(Box::new(move |changes| {
            if let thread @ Thread::Unneeded = &mut *own.thread() {
                match spawn(handle.clone()) {
                    Ok(running) => *thread = running,
                    Err(error) => tracing::error!(%error, "cannot start the thread for links"),
                }
            }
            own.send(Message::Changes(changes));
        }));
        Self(links)
    }

    pub fn handle(&self) -> &Links {
        &self.0
    }
}

impl Drop for RunningLinks {
    fn drop(&mut self) {
        let thread = std::mem::replace(&mut *self.0.thread(), Thread::Stopped);
        if let Thread::Running(sender, thread) = thread {
            drop(sender);
            _ = thread.join();
        }
    }
}

fn spawn(broker: Handle) -> io::Result<Thread> {
    let runtime = crate::server::side_runtime("links-worker")?;
    let (sender, messages) = mpsc::unbounded_channel();
    let thread = thread::Builder::new().name("links".into()).spawn(move || {
        runtime.block_on(Supervisor::new(broker).run(messages));
        // A name lookup cannot be interrupted, and must not hold up the exit.
        runtime.shutdown_background();
    })?;
    Ok(Thread::Running(sender, thread))
}
