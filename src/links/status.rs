//! What a link reports of itself.

use std::sync::Arc;
use std::time::SystemTime;

use super::Plan;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Starting,
    Running,
    /// Its destination has an alarm.
    Blocked,
    /// It has failed, and has not run since.
    Down,
}

#[derive(Clone, Debug)]
pub struct Status {
    pub state: State,
    pub since: SystemTime,
    /// Why it was last down, which stays when it runs again.
    pub last_error: Option<String>,
    pub failures: u64,
    /// The URIs in use, or last used, without their secrets.
    pub source: String,
    pub destination: String,
    /// Messages that the destination has taken.
    pub forwarded: u64,
    /// Messages that it has not answered for yet, or has refused.
    pub pending: u64,
    /// How many a shovel will still move before it deletes itself.
    pub remaining: Option<u64>,
}

pub struct Report {
    pub plan: Arc<Plan>,
    pub status: Status,
}

impl Status {
    pub(super) fn new(plan: &Plan) -> Self {
        let destination = match plan {
            Plan::Shovel { shovel, .. } => shovel.to.uris[0].shown.clone(),
            _ => String::new(),
        };
        Self {
            state: State::Starting,
            since: SystemTime::now(),
            last_error: None,
            failures: 0,
            source: plan.source_uris()[0].shown.clone(),
            destination,
            forwarded: 0,
            pending: 0,
            remaining: None,
        }
    }

    /// Returns whether that is a change.
    pub(super) fn enter(&mut self, state: State) -> bool {
        let is_new = std::mem::replace(&mut self.state, state) != state;
        if is_new {
            self.since = SystemTime::now();
        }
        is_new
    }
}

impl Report {
    /// The state in RabbitMQ's word, which depends on the kind of link.
    pub fn state_name(&self) -> &'static str {
        match (self.status.state, self.plan.upstream().is_none()) {
            (State::Starting, _) => "starting",
            (State::Blocked, true) => "blocked",
            (State::Running | State::Blocked, _) => "running",
            (State::Down, true) => "terminated",
            (State::Down, false) => "error",
        }
    }
}
