//! Requests in progress, in the order that one connection sent them.

use std::collections::VecDeque;
use std::sync::Arc;

use super::edit::{Cursor, Origin, Progress};
use crate::amqp::Fault;
use crate::catalog::{Command, Output, Refusal, Reply, Request};

pub struct Job<T> {
    pub origin: Origin,
    pub commands: Vec<Command>,
    /// The command to run next.
    pub index: usize,
    pub cursor: Cursor,
    pub disk_failure: Option<Arc<str>>,
    /// Set when no command is left to run. It stands only once nothing of the job is held.
    reply: Option<Reply>,
    /// For each batch that holds some of the job, oldest first, where that part begins.
    holds: Vec<Hold>,
    token: T,
}

struct Hold {
    batch: u64,
    index: usize,
    /// Whether that command had begun a deletion in an earlier slice.
    begun: bool,
}

impl<T> Job<T> {
    fn new(request: Request<T>) -> Self {
        let Request { vhost, shard, connection, commands, token } = request;
        Self {
            origin: Origin { vhost, shard, connection },
            commands,
            index: 0,
            cursor: Cursor::default(),
            disk_failure: None,
            reply: None,
            holds: Vec::new(),
            token,
        }
    }
}

pub struct Lane<T> {
    jobs: VecDeque<Job<T>>,
    /// How many jobs, from the front, have run to their end.
    ran: usize,
    /// The last batch that holds anything of this lane, until it is settled. All that the lane
    /// does meanwhile is held too, because a failure takes it back to before that point.
    held_in: Option<u64>,
    /// Whether it is in the writer's list of lanes to run, or of those that wait for room.
    pub scheduled: bool,
}

impl<T> Default for Lane<T> {
    fn default() -> Self {
        Self { jobs: VecDeque::new(), ran: 0, held_in: None, scheduled: false }
    }
}

impl<T> Lane<T> {
    pub fn push(&mut self, request: Request<T>) {
        self.jobs.push_back(Job::new(request));
    }

    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    pub fn is_held(&self) -> bool {
        self.held_in.is_some()
    }

    pub fn current(&mut self) -> Option<&mut Job<T>> {
        self.jobs.get_mut(self.ran)
    }

    /// Notes that the slice just run is held in `batch`. Returns whether that is the lane's first.
    /// `begun` is as the cursor had it before the slice.
    pub fn hold(&mut self, batch: u64, begun: bool) -> bool {
        let job = &mut self.jobs[self.ran];
        if job.holds.last().is_none_or(|hold| hold.batch != batch) {
            job.holds.push(Hold { batch, index: job.index, begun });
        }
        self.held_in.replace(batch) != Some(batch)
    }

    /// Takes the outcome of the slice just run.
    pub fn advance(&mut self, outcome: Result<Progress, Fault>) {
        let job = &mut self.jobs[self.ran];
        job.reply = match outcome {
            Ok(Progress::Paused) => return,
            Ok(Progress::Done(declared)) => {
                (job.index + 1 >= job.commands.len()).then_some(Ok(declared))
            }
            Err(fault) => Some(Err(Refusal { index: job.index, fault })),
        };
        job.index += 1;
        job.cursor = Cursor::default();
        self.ran += usize::from(job.reply.is_some());
    }

    pub fn release(&mut self, batch: u64) {
        for job in self.jobs.iter_mut().take(self.ran + 1) {
            job.holds.retain(|hold| hold.batch != batch);
        }
        self.held_in.take_if(|last| *last == batch);
    }

    /// Goes back to the first command that was held, now that all held changes are undone. Run
    /// again, a job is refused at the first command that needs the disk, and only there.
    pub fn rewind(&mut self, cause: &Arc<str>) {
        let started = self.jobs.iter_mut().take(self.ran + 1).enumerate();
        for (position, job) in started.rev() {
            let Some(first) = job.holds.first() else { continue };
            job.index = first.index;
            job.cursor = Cursor::resuming(first.begun);
            job.disk_failure = Some(cause.clone());
            job.reply = None;
            job.holds.clear();
            self.ran = position;
        }
        self.held_in = None;
    }

    /// The next reply that nothing can take back.
    pub fn pop_reply(&mut self) -> Option<Output<T>> {
        let reply = self.jobs.front_mut().filter(|job| job.holds.is_empty())?.reply.take()?;
        let job = self.jobs.pop_front()?;
        self.ran -= 1;
        Some(Output::Reply { shard: job.origin.shard, token: job.token, reply })
    }
}
