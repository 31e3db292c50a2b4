//! Memory, loading, and when commits go out.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::ledger::batch;
use super::model::Broker;
use crate::ids::{QueueId, ShardId};
use crate::message::{BatchBuilder, Body, Message};
use crate::store::{Action, Event, Options, Page, Recovered, Run, Store, recover};

fn admit(broker: &mut Broker, durable: bool) -> Rc<Page> {
    let labels = broker.labels(4, 100, durable);
    broker.shards[0].store.admit(batch(&labels), durable)
}

#[test]
fn eviction_takes_the_oldest_pages_and_frees_them_only_once_written() {
    let mut broker = Broker::new(1, 1, 1);
    let pages = [false, true, false].map(|durable| admit(&mut broker, durable));
    let (store, weight) = (&mut broker.shards[0].store, pages[0].weight());
    store.evict(2 * weight);
    store.evict(2 * weight);
    assert_eq!((store.resident_weight(), store.unwritten_bytes() / weight), (3 * weight, 2));
    broker.settle();
    assert_eq!(pages.each_ref().map(|page| page.resident().is_some()), [false, false, true]);
    drop(pages);
    let store = &broker.shards[0].store;
    assert_eq!((store.resident_weight(), store.unwritten_bytes()), (0, 0));
}

#[test]
fn an_evicted_page_is_found_while_someone_holds_it_and_a_load_cancels_a_release() {
    let mut broker = Broker::new(1, 1, 1);
    let [held, wanted] = [(); 2].map(|()| admit(&mut broker, false));
    let messages = held.resident().unwrap();
    broker.evict_all();
    broker.shards[0].store.load(&wanted);
    broker.settle();
    assert!(held.is_on_disk() && held.resident().unwrap().same(&messages));
    drop(messages);
    assert!(held.resident().is_none() && wanted.resident().is_some());
}

#[test]
fn loads_of_one_page_share_a_read_and_few_reads_are_in_flight() {
    let mut broker = Broker::new(1, 1, 1);
    let pages: Vec<_> = (0..40).map(|_| admit(&mut broker, true)).collect();
    broker.evict_all();
    broker.settle();
    let shard = &mut broker.shards[0];
    pages.iter().chain(&pages).for_each(|page| _ = shard.store.load(page));
    let mut loaded = Vec::new();
    while loaded.len() < pages.len() {
        let ops: Vec<_> = std::iter::from_fn(|| shard.store.poll_op()).collect();
        assert!((1..=16).contains(&ops.len()));
        ops.into_iter().for_each(|op| shard.port.submit(op));
        shard.port.finish();
        std::iter::from_fn(|| shard.port.poll_done()).for_each(|done| shard.store.complete(done));
        while let Some(Event::Loaded(id)) = shard.store.poll_event() {
            loaded.push(id);
        }
    }
    loaded.sort();
    assert!(loaded.into_iter().eq(pages.iter().map(|page| page.id())));
}

#[test]
fn one_commit_covers_all_that_arrived_during_the_last_and_removals_wait_for_a_ride() {
    let mut broker = Broker::new(1, 1, 1);
    broker.publish_to(0, 1);
    broker.settle();
    let written = broker.disk.written_bytes();
    broker.remove(QueueId(0), 0..1, false);
    broker.settle();
    assert_eq!(broker.disk.written_bytes(), written);
    assert!(broker.shards[0].store.next_deadline() <= Some(Duration::from_millis(50)));
    for _ in 0..20 {
        let labels = broker.labels(1, 10, true);
        broker.publish(&labels, &[(QueueId(0), 0..1)]);
        broker.turn();
    }
    broker.settle();
    // The first goes alone, a second follows it once enough is waiting, and the third has the rest.
    assert_eq!((broker.disk.written_bytes() - written, broker.unanswered()), (3 * 4096, 0));
}

#[test]
fn a_barrier_with_nothing_before_it_is_answered_without_a_write() {
    let mut broker = Broker::new(1, 1, 1);
    let store = &mut broker.shards[0].store;
    let barrier = store.barrier();
    assert!(!matches!(store.poll_op().map(|op| op.action), Some(Action::Write { .. })));
    assert_eq!(store.next_deadline(), Some(Duration::ZERO));
    assert!(matches!(store.poll_event(), Some(Event::Synced(synced)) if synced == barrier));
}

#[test]
fn a_body_in_pieces_and_larger_than_a_segment_comes_back_whole() {
    let mut broker = Broker::new(1, 1, 1);
    let pieces: Vec<Bytes> = (0..5).map(|byte| vec![byte; 50_000].into()).collect();
    let body = Body::Pieces { pieces: &pieces, len: 250_000 };
    let mut builder = BatchBuilder::default();
    builder.push_assembled(Message {
        address: &[0, 0],
        properties: &[],
        notes: &[],
        body,
        persistent: true,
        published_ms: 7,
    });
    let page = broker.shards[0].store.admit(Arc::new(builder.finish()), true);
    broker.evict_all();
    broker.settle();
    assert!(page.resident().is_none());
    broker.shards[0].store.load(&page);
    broker.settle();
    assert!(page.resident().unwrap().message(0).body.to_vec() == pieces.concat());
}

#[test]
fn recovery_measures_partial_runs_and_leaves_transient_messages_out() {
    let mut broker = Broker::new(1, 1, 2);
    let mut labels = broker.labels(5, 100, true);
    labels[2].persistent = false;
    broker.publish(&labels, &[(QueueId(0), 0..5), (QueueId(1), 2..4)]);
    broker.remove(QueueId(0), 0..1, true);
    broker.settle();
    for _ in 0..2 {
        let recovered = recover(&broker.disk, 1, |_| Some(ShardId(0)), false, |_, _| {}).unwrap();
        let sent: Box<dyn Iterator<Item = Recovered> + Send> = Box::new(recovered.into_iter());
        let (_, queues) = Store::open(sent.last().unwrap(), Options::default());
        assert_eq!([queues[0].lanes[0].body_bytes, queues[1].lanes[0].body_bytes], [300, 100]);
        let [Run { page: first, .. }, Run { page: second, .. }] =
            [0, 1].map(|at| &queues[at].lanes[0].runs[0]);
        assert!(first == second && first.len() == 4);
    }
}
