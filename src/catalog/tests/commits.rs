//! What waits for the disk and what does not, and the slicing of large jobs.

use super::*;
use crate::amqp::ReplyCode;
use Command::{Bind, DropQueues, ReleaseConnection};

#[test]
fn a_durable_change_is_hidden_until_committed_and_transient_ones_overtake_it() {
    let mut rig = Rig::new();
    let durable = rig.send(1, vec![queue("d", "d"), Bind(to_queue("amq.topic", "d", "#"))]);
    let redeclare = rig.send(2, vec![queue("d", "d")]);
    let follower = rig.send(1, vec![queue("later", "")]);
    let unrelated = rig.send(3, vec![queue("t", "e"), Bind(to_queue("amq.topic", "t", "#"))]);
    assert_eq!(Vec::from_iter(rig.replies.keys()), [&unrelated]);
    assert_eq!(rig.reached("amq.topic", "k"), ["t"]);
    assert!(rig.queue("d").is_none() && rig.queue("later").is_none());

    assert_eq!(rig.finish_commit(Ok(())), 2);
    assert!([durable, redeclare, follower].iter().all(|token| rig.replies[token].is_ok()));
    assert_eq!(rig.reached("amq.topic", "k"), ["d", "t"]);
    assert!(rig.commit.is_none() && rig.writer.is_idle());
}

#[test]
fn one_commit_covers_all_that_arrived_during_the_previous_one() {
    let mut rig = Rig::new();
    for n in 0..50 {
        rig.send(n % 7, vec![queue(&format!("q{n}"), "d")]);
    }
    assert_eq!([rig.finish_commit(Ok(())), rig.finish_commit(Ok(()))], [1, 49]);
    assert_eq!(rig.replies.len(), 50);
}

#[test]
fn dropping_a_transient_queue_does_not_wait_for_the_senders_other_requests() {
    let mut rig = Rig::new();
    rig.call(1, vec![queue("d", "d"), queue("t", "")]).unwrap();
    rig.send(0, vec![DropQueues(vec![rig.queue("d").unwrap().id])]);
    let transient = rig.send(0, vec![DropQueues(vec![rig.queue("t").unwrap().id])]);
    assert_eq!(Vec::from_iter(rig.replies.keys()), [&transient]);
    assert!(rig.queue("d").is_some());
}

#[test]
fn a_failed_commit_refuses_a_request_at_its_first_durable_command() {
    let mut rig = Rig::new();
    let token = rig.send(1, vec![queue("before", ""), queue("d", "d"), queue("after", "")]);
    rig.finish_commit(Err("the disk is full"));
    let Refusal { index, fault } = rig.replies[&token].clone().unwrap_err();
    assert_eq!((index, fault.code), (1, ReplyCode::InternalError));
    assert!(fault.text.ends_with("the disk is full"));
    assert_eq!(
        ["before", "d", "after"].map(|name| rig.queue(name).is_some()),
        [true, false, false]
    );
    assert!(rig.call(1, vec![queue("d", "d")]).unwrap().unwrap().created);
}

#[test]
fn transient_queues_are_dropped_even_when_the_disk_fails() {
    let mut rig = Rig::new();
    rig.call(1, vec![queue("mine", "e"), queue("t", ""), queue("d", "d")]).unwrap();
    rig.call(1, vec![exchange("x", "fanout", "da"), Bind(to_queue("x", "mine", ""))]).unwrap();
    let release = rig.send(1, vec![ReleaseConnection]);
    let mixed =
        rig.send(2, vec![DropQueues(["d", "t"].map(|name| rig.queue(name).unwrap().id).into())]);
    rig.finish_commit(Err("the disk is full"));
    assert!(rig.replies[&release].is_ok() && rig.replies[&mixed].is_err());
    assert_eq!(["mine", "t", "d"].map(|name| rig.queue(name).is_some()), [false, false, true]);
    assert!(rig.has_exchange("x") && rig.commit.is_none());
    assert_eq!(rig.notices.iter().map(|notice| notice.1.len()).sum::<usize>(), 2);
}

#[test]
fn a_release_is_answered_only_when_a_held_drop_has_freed_the_name() {
    let mut rig = Rig::new();
    rig.call(1, vec![queue("mine", "e"), exchange("x", "fanout", "da")]).unwrap();
    rig.call(1, vec![Bind(to_queue("x", "mine", ""))]).unwrap();
    rig.send(2, vec![DropQueues(vec![rig.queue("mine").unwrap().id])]);
    let release = rig.send(1, vec![ReleaseConnection]);
    assert!(rig.replies.is_empty() && rig.queue("mine").is_some());
    rig.finish_commit(Ok(()));
    assert!(rig.replies[&release].is_ok() && rig.queue("mine").is_none());
}

#[test]
fn others_are_served_while_a_connection_with_many_queues_is_released() {
    let mut rig = Rig::new();
    let subscribe = |name: String| [queue(&name, "e"), Bind(to_queue("amq.topic", &name, &name))];
    rig.call(1, (0..5000).map(|n| format!("q.{n}")).flat_map(subscribe).collect()).unwrap();
    let release = rig.submit(1, vec![ReleaseConnection]);
    let other = rig.submit(2, vec![queue("other", "")]);
    assert!(rig.step() && rig.step());
    assert_eq!(Vec::from_iter(rig.replies.keys()), [&other]);
    assert!(rig.reader.enter().queues().len() > 4000);

    while rig.step() {}
    assert_eq!(rig.replies[&release], Ok(None));
    assert!(rig.notices.iter().all(|(shard, queues)| shard.0 == 1 && queues.len() <= 500));
    assert_eq!(rig.notices.iter().map(|notice| notice.1.len()).sum::<usize>(), 5000);
}

#[test]
fn deleting_many_durable_bindings_takes_bounded_commits_that_others_share() {
    let mut rig = Rig::new();
    rig.call(1, vec![exchange("x", "direct", "d"), queue("q", "d")]).unwrap();
    rig.call(1, (0..20_000).map(|n| Bind(to_queue("x", "q", &n.to_string()))).collect()).unwrap();
    let deletion = rig.send(1, vec![delete("x", false)]);
    let other = rig.send(2, vec![queue("other", "d")]);
    let mut sizes = vec![rig.finish_commit(Ok(())), rig.finish_commit(Ok(()))];
    assert_eq!(Vec::from_iter(rig.replies.keys()), [&other]);
    while rig.commit.is_some() {
        sizes.push(rig.finish_commit(Ok(())));
    }
    assert!(rig.replies[&deletion].is_ok() && !rig.has_exchange("x"));
    assert!(sizes.iter().all(|&size| size < 5200), "{sizes:?}");
    // The exchange is removed again by each batch that was staged before the first was stored.
    assert!((20_003..=20_004).contains(&sizes.iter().sum::<usize>()), "{sizes:?}");
}
