//! Tests of the catalog through its public face, and the means to drive it.

mod commits;
mod model;
mod policies;
mod records;
mod routes;
mod settings;
pub mod simulation;
mod texts;
mod walks;

use std::collections::BTreeMap;

use super::*;
use crate::amqp::{Table, TableBuf};
use crate::ids::{ConnectionId, QueueId, ShardId};

const SHARDS: usize = 3;

fn new_folder() -> Stored {
    Stored::new("/", User { name: "guest".into(), ..User::default() })
}

/// Flags are letters: durable, exclusive, auto-delete.
pub fn queue(name: &str, flags: &str) -> Command {
    queue_with(name, flags, TableBuf::new())
}

fn queue_with(name: &str, flags: &str, arguments: TableBuf) -> Command {
    let [durable, exclusive, auto_delete] = ['d', 'e', 'a'].map(|flag| flags.contains(flag));
    let spec =
        QueueSpec::new(name.as_bytes(), durable, exclusive, auto_delete, arguments.as_table());
    Command::DeclareQueue(spec.unwrap())
}

/// Flags are letters: durable, auto-delete, internal.
pub fn exchange(name: &str, kind: &str, flags: &str) -> Command {
    exchange_with(name, kind, flags, TableBuf::new())
}

pub fn delayed(name: &str, kind: &str, flags: &str) -> Command {
    let arguments = TableBuf::new().with("x-delayed-type", kind.into());
    exchange_with(name, "x-delayed-message", flags, arguments)
}

fn exchange_with(name: &str, kind: &str, flags: &str, arguments: TableBuf) -> Command {
    let [durable, auto_delete, internal] = ['d', 'a', 'i'].map(|flag| flags.contains(flag));
    let (name, kind) = (name.as_bytes(), kind.as_bytes());
    let spec = ExchangeSpec::new(name, kind, durable, auto_delete, internal, arguments.as_table());
    Command::DeclareExchange(spec.unwrap())
}

pub fn to_queue(source: &str, queue: &str, key: &str) -> BindingSpec {
    BindingSpec::to_queue(source.as_bytes(), queue.as_bytes(), key.as_bytes(), Table::EMPTY)
        .unwrap()
}

fn to_exchange(source: &str, exchange: &str, key: &str) -> BindingSpec {
    BindingSpec::to_exchange(source.as_bytes(), exchange.as_bytes(), key.as_bytes(), Table::EMPTY)
        .unwrap()
}

fn delete(name: &str, if_unused: bool) -> Command {
    Command::DeleteExchange { name: name.into(), if_unused }
}

pub fn put_vhost(name: &str) -> Command {
    Command::PutVhost(VhostSpec { name: name.into(), ..VhostSpec::default() })
}

pub fn delete_vhost(name: &str) -> Command {
    Command::Delete(RecordKey::Vhost(name.into()))
}

fn put_user(name: &str) -> Command {
    Command::PutUser(UserSpec { name: name.into(), ..UserSpec::default() })
}

fn limit_queues(most: Option<i64>) -> Command {
    Command::SetVhostLimits { vhost: "/".into(), changes: vec![(Limit::MaxQueues, most)] }
}

/// `component` is `policy` or `operator_policy`.
fn policy(component: &str, name: &str, value: serde_json::Value) -> Command {
    let (vhost, component, name) = ("/".into(), component.into(), name.into());
    Parameter { vhost, component, name, value }.put().unwrap()
}

pub fn request<T>(connection: u64, commands: Vec<Command>, token: T) -> Request<T> {
    let shard = ShardId((connection % SHARDS as u64) as u16);
    Request { vhost: "/".into(), shard, connection: ConnectionId(connection), commands, token }
}

/// The names of the queues that a message reaches, sorted.
pub fn reached(snapshot: &Snapshot, exchange: &str, key: &str) -> Vec<String> {
    let (vhost, mut router) = (snapshot.vhost("/").unwrap(), Router::default());
    let exchange = vhost.exchange(exchange.as_bytes()).unwrap();
    names(snapshot, vhost.route(exchange, key.as_bytes(), Content::EMPTY, &mut router))
}

fn names(snapshot: &Snapshot, route: Route<'_>) -> Vec<String> {
    let queues = route.queues.iter().map(|queue| snapshot.queue(queue.id()).unwrap());
    let mut names: Vec<_> = queues.map(|queue| queue.name.to_string()).collect();
    names.sort();
    names
}

/// A writer whose commits complete when the test says so.
struct Rig {
    writer: Writer<usize>,
    reader: Reader,
    submitted: usize,
    replies: BTreeMap<usize, Reply>,
    notices: Vec<(ShardId, Vec<QueueId>)>,
    woken: Vec<ShardId>,
    commit: Option<Vec<Change>>,
}

impl Rig {
    fn new() -> Self {
        Self::from(new_folder())
    }

    fn from(stored: Stored) -> Self {
        let (writer, reader) = Writer::new(SHARDS, stored);
        Self {
            writer,
            reader,
            submitted: 0,
            replies: BTreeMap::new(),
            notices: Vec::new(),
            woken: Vec::new(),
            commit: None,
        }
    }

    fn submit(&mut self, connection: u64, commands: Vec<Command>) -> usize {
        self.submitted += 1;
        self.writer.submit(request(connection, commands, self.submitted));
        self.submitted
    }

    fn step(&mut self) -> bool {
        let more = self.writer.step();
        while let Some(output) = self.writer.poll_output() {
            match output {
                Output::Reply { token, reply, .. } => {
                    assert!(self.replies.insert(token, reply).is_none())
                }
                Output::QueuesDropped { shard, queues } => {
                    assert!(queues.iter().all(|&id| self.reader.enter().queue(id).is_none()));
                    self.notices.push((shard, queues));
                }
                Output::Reconfigured { shard } => self.woken.push(shard),
                Output::Commit(changes) => assert!(self.commit.replace(changes).is_none()),
            }
        }
        more
    }

    /// Submits, and does all that can be done without finishing a commit.
    fn send(&mut self, connection: u64, commands: Vec<Command>) -> usize {
        let token = self.submit(connection, commands);
        while self.step() {}
        token
    }

    /// Ends the commit in progress, and returns how many changes it had.
    fn finish_commit(&mut self, result: Result<(), &str>) -> usize {
        let changes = self.commit.take().expect("no commit is in progress");
        self.writer.committed(result.map_err(String::from));
        while self.step() {}
        changes.len()
    }

    fn call(&mut self, connection: u64, commands: Vec<Command>) -> Reply {
        let token = self.send(connection, commands);
        while self.commit.is_some() {
            self.finish_commit(Ok(()));
        }
        self.replies.remove(&token).expect("no reply")
    }

    fn queue(&self, name: &str) -> Option<std::sync::Arc<QueueDef>> {
        self.reader.enter().vhost("/")?.queue(name.as_bytes()).cloned()
    }

    fn has_exchange(&self, name: &str) -> bool {
        self.reader.enter().vhost("/").unwrap().exchange(name.as_bytes()).is_some()
    }

    fn reached(&self, exchange: &str, key: &str) -> Vec<String> {
        reached(&self.reader.enter(), exchange, key)
    }
}
