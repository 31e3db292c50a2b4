//! Asking the shards for figures. They all work at once, and each on one slice in a turn.

use std::sync::Arc;

use crate::catalog::QueueDef;
use crate::ids::{QueueRef, ShardId};
use crate::management::reply::aside;
use crate::protocol::Hub;
use crate::protocol::survey::{ConsumerReport, Cursor, Errand, Findings, Link};
use crate::queue::Subscriber;
use crate::server::Handle;
use crate::shard::{QueueView, READING_SLICE, Shard};

/// The results in the order of the shards.
async fn for_each_shard<F>(
    broker: &Handle,
    mut task: impl FnMut(Handle, ShardId) -> F,
) -> Vec<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    let tasks = Vec::from_iter(broker.shards().map(|id| tokio::spawn(task(broker.clone(), id))));
    let mut results = Vec::new();
    for task in tasks {
        results.push(match task.await {
            Ok(result) => result,
            Err(_shutting_down) => std::future::pending().await,
        });
    }
    results
}

/// Puts one short question to every shard.
pub async fn ask_all<T: Send + 'static>(broker: &Handle, ask: fn(&mut Shard) -> T) -> Vec<T> {
    for_each_shard(broker, |broker, id| async move {
        broker.ask_shard(id, move |hub| ask(hub.shard())).await
    })
    .await
}

/// Has a shard go through its keys. `read` answers for as many as it sees fit, and at least one.
async fn in_slices<K: Send + Sync + 'static, T: Send + 'static>(
    broker: Handle,
    shard: ShardId,
    keys: Arc<[K]>,
    read: impl Fn(&mut Hub, &[K]) -> Vec<T> + Clone + Send + 'static,
) -> Vec<T> {
    let mut results = Vec::with_capacity(keys.len());
    while results.len() < keys.len() {
        let (keys, read, done) = (keys.clone(), read.clone(), results.len());
        let slice = done..keys.len().min(done + READING_SLICE);
        results.append(&mut broker.ask_shard(shard, move |hub| read(hub, &keys[slice])).await);
    }
    results
}

/// Asks about each key at the shard that goes with it. The results are in the order of the keys.
async fn ask_holders<K: Send + Sync + 'static, T: Send + 'static>(
    broker: &Handle,
    keys: Vec<(ShardId, K)>,
    read: impl Fn(&mut Hub, &[K]) -> Vec<T> + Clone + Send + 'static,
) -> Vec<T> {
    let mut shares = Vec::from_iter(broker.shards().map(|_| Vec::new()));
    let holders = Vec::from_iter(keys.into_iter().map(|(shard, key)| {
        shares[shard.index()].push(key);
        shard
    }));
    let answers = for_each_shard(broker, move |broker, shard| {
        in_slices(broker, shard, std::mem::take(&mut shares[shard.index()]).into(), read.clone())
    });
    let mut answers = Vec::from_iter(answers.await.into_iter().map(Vec::into_iter));
    holders.into_iter().filter_map(|shard| answers[shard.index()].next()).collect()
}

/// For things that every shard counts a part of.
pub async fn sum_over_shards<K, T>(broker: &Handle, keys: &[K], read: fn(&Shard, &K) -> T) -> Vec<T>
where
    K: Clone + Send + Sync + 'static,
    T: Default + std::ops::AddAssign + Send + 'static,
{
    let keys = Arc::<[K]>::from(keys);
    let read =
        move |hub: &mut Hub, keys: &[K]| keys.iter().map(|key| read(hub.shard(), key)).collect();
    let mut sums = Vec::from_iter(keys.iter().map(|_| T::default()));
    for parts in
        for_each_shard(broker, |broker, id| in_slices(broker, id, keys.clone(), read)).await
    {
        sums.iter_mut().zip(parts).for_each(|(sum, part)| *sum += part);
    }
    sums
}

/// The queues that operators see in these vhosts, in no order.
pub async fn queues_in(broker: &Handle, vhosts: Vec<Arc<str>>) -> Vec<Arc<QueueDef>> {
    let broker = broker.clone();
    aside(move || {
        let mut queues = Vec::new();
        for name in vhosts {
            broker.read(|catalog| {
                queues.extend(catalog.vhost(&name).into_iter().flat_map(|it| it.queues().cloned()));
            });
        }
        queues
    })
    .await
}

pub fn references(queues: &[Arc<QueueDef>]) -> Vec<QueueRef> {
    queues.iter().map(|queue| queue.reference()).collect()
}

pub async fn read_queues<T: Default + Send + 'static>(
    broker: &Handle,
    queues: Vec<QueueRef>,
    read: impl Fn(&QueueView<'_>) -> T + Copy + Send + 'static,
) -> Vec<T> {
    let keys = queues.into_iter().map(|queue| (queue.shard(), queue.id())).collect();
    ask_holders(broker, keys, move |hub, ids| hub.shard().read_queues(ids, read)).await
}

/// `None` for one that has gone since its queue named it.
pub async fn read_consumers(broker: &Handle, all: Vec<Subscriber>) -> Vec<Option<ConsumerReport>> {
    let keys = all.into_iter().map(|subscriber| (subscriber.channel.shard, subscriber)).collect();
    ask_holders(broker, keys, |hub, all| all.iter().map(|it| hub.report_consumer(*it)).collect())
        .await
}

/// Does an errand with every connection that is wanted.
pub async fn survey(
    broker: &Handle,
    errand: Errand,
    wanted: impl Fn(&Link) -> bool + Send + Sync + 'static,
) -> Findings {
    let plan = Arc::new((errand, wanted));
    let parts = for_each_shard(broker, |broker, shard| {
        let plan = plan.clone();
        async move {
            let (mut all, mut next) = (Findings::default(), Some(Cursor::default()));
            while let Some(at) = next {
                let plan = plan.clone();
                let slice = broker.ask_shard(shard, move |hub| hub.survey(&plan.0, &plan.1, at));
                let (found, cursor) = slice.await;
                all.append(found);
                next = cursor;
            }
            all
        }
    });
    let mut all = Findings::default();
    parts.await.into_iter().for_each(|found| all.append(found));
    all
}
