//! From an exchange to its queues.

use super::*;
use crate::amqp::Value;
use Command::{Bind, Unbind};

#[test]
fn the_default_exchange_reaches_the_queue_that_the_key_names() {
    let mut rig = Rig::new();
    rig.call(1, vec![queue("q", "")]).unwrap();
    assert_eq!(rig.reached("", "q"), ["q"]);
    assert!(rig.reached("", "other").is_empty());
}

#[test]
fn each_queue_is_reached_once_through_a_long_cycle_of_exchanges() {
    let mut rig = Rig::new();
    let (names, queues) = (Vec::from_iter((0..3000).map(|n| format!("x{n}"))), 40);
    rig.call(1, names.iter().map(|name| exchange(name, "topic", "a")).collect()).unwrap();
    rig.call(1, (0..queues).map(|n| queue(&format!("q{n}"), "e")).collect()).unwrap();
    let onward = |n: usize| Bind(to_exchange(&names[n], &names[(n + 1) % names.len()], "#"));
    let aside = |n: usize| Bind(to_queue(&names[n], &format!("q{}", n % queues), "*"));
    rig.call(1, (0..names.len()).flat_map(|n| [onward(n), aside(n)]).collect()).unwrap();
    assert_eq!(rig.reached("x7", "k").len(), queues);

    rig.call(1, vec![Command::ReleaseConnection, Unbind(to_exchange("x7", "x8", "#"))]).unwrap();
    assert!(!names.iter().any(|name| rig.has_exchange(name)), "auto-deletion cascades");
}

#[test]
fn a_route_says_what_it_depended_on() {
    let mut rig = Rig::new();
    let uses = |rig: &Rig| {
        let (snapshot, mut router) = (rig.reader.enter(), Router::default());
        let vhost = snapshot.vhost("/").unwrap();
        let route =
            vhost.route(vhost.exchange(b"amq.fanout").unwrap(), b"k", Content::EMPTY, &mut router);
        (route.uses_key, route.uses_headers)
    };
    rig.call(1, vec![queue("q", ""), Bind(to_queue("amq.fanout", "q", "ignored"))]).unwrap();
    assert_eq!(uses(&rig), (false, false));

    let arguments = TableBuf::new().with("a", Value::Void);
    let by_headers = Bind(BindingSpec { arguments, ..to_queue("amq.match", "q", "") });
    rig.call(1, vec![Bind(to_exchange("amq.fanout", "amq.match", "")), by_headers]).unwrap();
    assert_eq!(uses(&rig), (false, true));

    let by_key = Bind(to_exchange("amq.direct", "amq.topic", "other"));
    rig.call(1, vec![Bind(to_exchange("amq.fanout", "amq.direct", "")), by_key]).unwrap();
    assert_eq!(uses(&rig), (true, true));
}

#[test]
fn arguments_tell_bindings_apart_but_their_order_does_not() {
    let mut rig = Rig::new();
    let with = |names: &[&str]| BindingSpec {
        arguments: names.iter().map(|name| (name, Value::Void)).collect(),
        ..to_queue("amq.direct", "q", "k")
    };
    rig.call(1, vec![queue("q", ""), Bind(with(&["a", "b"])), Bind(with(&[])), Unbind(with(&[]))])
        .unwrap();
    assert_eq!(rig.reached("amq.direct", "k"), ["q"]);
    rig.call(1, vec![Unbind(with(&["b", "a"]))]).unwrap();
    assert!(rig.reached("amq.direct", "k").is_empty());
}

#[test]
fn private_queues_live_with_their_declarer_and_shared_ones_are_spread() {
    let mut rig = Rig::new();
    let mut place =
        |name: &str, flags| rig.call(1, vec![queue(name, flags)]).unwrap().unwrap().queue.shard.0;
    assert_eq!([place("a", "e"), place("b", "a"), place("c", "ed")], [1, 1, 1]);
    assert_eq!([place("d", ""), place("e", "d"), place("f", ""), place("g", "")], [1, 0, 2, 1]);
    rig.call(1, vec![Command::DropQueues(vec![rig.queue("f").unwrap().id]), queue("h", "")])
        .unwrap();
    assert_eq!(rig.queue("h").unwrap().shard, ShardId(2));
}

#[test]
fn a_reader_outlives_the_writer() {
    let mut rig = Rig::new();
    rig.call(1, vec![queue("q", "")]).unwrap();
    drop(rig.writer);
    assert_eq!(rig.reader.enter().queues().len(), 1);
}

#[test]
fn several_keys_reach_each_queue_once_for_work_that_is_their_sum() {
    let mut rig = Rig::new();
    let queues = Vec::from_iter((0..1000).map(|n| format!("q{n}")));
    let bound = |name: &String| [queue(name, ""), Bind(to_queue("amq.topic", name, "*"))];
    rig.call(1, queues.iter().flat_map(bound).collect()).unwrap();
    let (snapshot, mut router) = (rig.reader.enter(), Router::default());
    let vhost = snapshot.vhost("/").unwrap();
    for name in ["", "amq.topic"] {
        let keys = queues.iter().chain(&queues).map(String::as_bytes).chain([&b"none"[..]]);
        let exchange = vhost.exchange(name.as_bytes()).unwrap();
        let route = vhost.route_keys(exchange, keys, Content::EMPTY, &mut router);
        assert_eq!(route.queues.len(), queues.len());
        assert!(router.take_steps() < 20_000);
    }
}

#[test]
fn a_delay_queue_comes_and_goes_with_its_exchange_and_nothing_else_reaches_it() {
    let mut rig = Rig::new();
    rig.send(1, vec![delayed("x", "direct", "d")]);
    assert_eq!(rig.finish_commit(Ok(())), 2);
    let hidden = rig.reader.enter().queues().next().unwrap().clone();
    assert_eq!(hidden.settings().kind, QueueKind::Delay { exchange: "x".into() });

    assert!(rig.queue(&hidden.name).is_none() && rig.reached("", &hidden.name).is_empty());
    let code = |reply: Reply| reply.unwrap_err().fault.code.code();
    assert_eq!(code(rig.call(1, vec![Bind(to_queue("amq.direct", &hidden.name, ""))])), 404);
    let spec = QueueSpec::new(b"q", true, false, false, Table::EMPTY).unwrap();
    let namesake = Command::DeclareQueue(QueueSpec { name: hidden.name.clone(), ..spec });
    assert_eq!(code(rig.call(1, vec![namesake])), 403);
    rig.call(1, vec![Command::DropQueues(vec![hidden.id])]).unwrap();
    assert!(rig.notices.is_empty());

    rig.call(1, vec![delete("x", true)]).unwrap();
    assert_eq!(rig.notices, [(hidden.shard, vec![hidden.id])]);
}
