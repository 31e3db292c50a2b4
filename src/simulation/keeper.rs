//! MQTT's keeper, with its database in memory and without its thread.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver};

use tokio::sync::oneshot::{self, error::TryRecvError};

use super::catalog::Catalog;
use crate::catalog::Reply;
use crate::ids::{ChannelRef, QueueId, ShardId};
use crate::protocol::Hub;
use crate::services::{Keeper, KeeperHandle, KeeperInbox, Surroundings};
use crate::shard::keeping::Ask;
use crate::shard::{Asker, Common};

type Errand = Box<dyn FnOnce(&mut Hub) + Send>;

/// What the keeper does to its surroundings, in order.
enum Effect {
    Post(ShardId, Errand),
    Drop(Vec<QueueId>),
}

pub struct Keeping {
    /// By shard.
    pub errands: Vec<VecDeque<Errand>>,
    /// Started by the first request, since most runs make none.
    started: Option<(Keeper, KeeperHandle, KeeperInbox, Receiver<Effect>)>,
    /// The real one blocks until the catalog replies, so its later effects wait for this.
    dropping: Option<oneshot::Receiver<Reply>>,
}

impl Keeping {
    pub fn new(shard_count: usize) -> Self {
        let errands = (0..shard_count).map(|_| VecDeque::new()).collect();
        Self { errands, started: None, dropping: None }
    }

    pub fn submit(&mut self, requests: Vec<(ChannelRef, Ask)>, catalog: &Catalog, common: &Common) {
        let (_, handle, ..) = self.started.get_or_insert_with(|| {
            let ((handle, inbox), (posts, effects)) = (KeeperHandle::new(), mpsc::channel());
            let drops = posts.clone();
            let surroundings = Surroundings {
                drop_queues: Box::new(move |queues| {
                    drops.send(Effect::Drop(queues)).map_err(|error| error.to_string())
                }),
                shard_count: common.shard_count,
                post: Box::new(move |to, errand| _ = posts.send(Effect::Post(to, errand))),
                stopping: common.stopping.clone(),
            };
            let keeper = Keeper::open(None, catalog.reader.clone(), surroundings, handle.clone());
            (keeper.unwrap(), handle, inbox, effects)
        });
        handle.submit(requests);
    }

    /// Returns whether it had anything to do.
    pub fn step(&mut self, now_ms: u64, catalog: &mut Catalog) -> bool {
        let Some((keeper, _, inbox, effects)) = &mut self.started else { return false };
        self.dropping.take_if(|reply| !matches!(reply.try_recv(), Err(TryRecvError::Empty)));
        if self.dropping.is_some() {
            return false;
        }
        match effects.try_recv() {
            Ok(Effect::Post(to, errand)) => self.errands[to.index()].push_back(errand),
            Ok(Effect::Drop(queues)) => {
                let (to, reply) = oneshot::channel();
                catalog.requests.push_back(Keeper::request_to_drop(queues, Asker::Outside(to)));
                self.dropping = Some(reply);
            }
            Err(_) => return keeper.poll(inbox, now_ms),
        }
        true
    }
}
