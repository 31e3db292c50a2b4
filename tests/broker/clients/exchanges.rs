//! Exchanges and bindings.

use lapin::types::AMQPValue;

use super::*;

fn table(fields: &[(&str, AMQPValue)]) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in fields {
        table.insert((*name).into(), value.clone());
    }
    table
}

async fn link(app: &App, source: &str, destination: &str) {
    let (options, none) = (ExchangeBindOptions::default(), FieldTable::default());
    app.exchange_bind(destination.into(), source.into(), "".into(), options, none).await.unwrap();
}

async fn a_direct_exchange_matches_whole_keys_until_they_are_unbound(broker: &Broker) {
    let app = App::connect(broker).await;
    for (queue, key) in [("a", "red"), ("a", "blue"), ("b", "red")] {
        app.bound(queue, "amq.direct", key).await;
    }
    for key in ["red", "blue", "re", "red.x"] {
        app.publish("amq.direct", key, key).await;
    }
    app.queue_unbind("a".into(), "amq.direct".into(), "red".into(), table(&[])).await.unwrap();
    app.publish("amq.direct", "red", "later").await;
    assert_eq!(app.drain("a").await, ["red", "blue"]);
    assert_eq!(app.drain("b").await, ["red", "later"]);
}

async fn a_fanout_exchange_gives_each_queue_one_copy(broker: &Broker) {
    let app = App::connect(broker).await;
    let queues = ["a", "b", "c", "d", "e"];
    for queue in queues {
        app.bound(queue, "amq.fanout", "one").await;
        app.bound(queue, "amq.fanout", "two").await;
    }
    app.publish("amq.fanout", "other", "x").await;
    for queue in queues {
        assert_eq!(app.drain(queue).await, ["x"]);
    }
}

async fn a_topic_exchange_matches_words_and_no_pattern_blows_up(broker: &Broker) {
    let app = App::connect(broker).await;
    let (explosive, long) = ("#.a.".repeat(30) + "b", "a.".repeat(120) + "c");
    let expected: [(&str, &[&str]); 5] = [
        ("#", &["", "a", "a.b", "a.x.b", &long]),
        ("*", &["a"]),
        ("a.*", &["a.b"]),
        ("a.#.b", &["a.b", "a.x.b"]),
        (&explosive, &[]),
    ];
    for (pattern, _) in expected {
        app.bound(pattern, "amq.topic", pattern).await;
    }
    for key in expected[0].1 {
        app.publish("amq.topic", key, key).await;
    }
    for (pattern, keys) in expected {
        assert_eq!(app.drain(pattern).await, keys, "{pattern}");
    }
}

async fn a_headers_exchange_matches_all_or_any(broker: &Broker) {
    let app = App::connect(broker).await;
    let (size, sweet) = (("size", AMQPValue::LongInt(3)), ("sweet", AMQPValue::Boolean(true)));
    for mode in ["all", "any"] {
        let terms = [("x-match", AMQPValue::LongString(mode.into())), size.clone(), sweet.clone()];
        app.bound_with(mode, "amq.headers", "", table(&terms)).await;
    }
    for (body, headers) in [
        ("both", table(&[("size", AMQPValue::LongLongInt(3)), sweet])),
        ("one", table(&[size])),
        ("none", table(&[("size", AMQPValue::LongInt(4))])),
    ] {
        let properties = BasicProperties::default().with_headers(headers);
        app.publish_with("amq.headers", "", body.as_bytes(), properties).await;
    }
    assert_eq!(app.drain("all").await, ["both"]);
    assert_eq!(app.drain("any").await, ["both", "one"]);
}

async fn a_cycle_of_exchanges_delivers_once(broker: &Broker) {
    let app = App::connect(broker).await;
    for name in ["a", "b", "c"] {
        app.exchange(name, ExchangeKind::Fanout, Default::default()).await.unwrap();
    }
    for (source, destination) in [("a", "b"), ("b", "c"), ("c", "a"), ("b", "b")] {
        link(&app, source, destination).await;
    }
    app.bound("q", "b", "").await;
    app.bound("q", "c", "").await;
    app.publish("a", "", "linked").await;
    let options = ExchangeUnbindOptions::default();
    app.exchange_unbind("b".into(), "a".into(), "".into(), options, table(&[])).await.unwrap();
    app.publish("a", "", "cut off").await;
    assert_eq!(app.drain("q").await, ["linked"]);
}

async fn an_internal_exchange_takes_messages_only_from_other_exchanges(broker: &Broker) {
    let mut app = App::connect(broker).await;
    let internal = ExchangeDeclareOptions { internal: true, ..Default::default() };
    app.exchange("inner", ExchangeKind::Fanout, internal).await.unwrap();
    link(&app, "amq.fanout", "inner").await;
    app.bound("q", "inner", "").await;
    app.confirm_select(Default::default()).await.unwrap();
    app.publish("amq.fanout", "", "passed on").await.await.unwrap();
    app.refused(403, app.publish("inner", "", "direct").await.await).await;
    assert_eq!(app.drain("q").await, ["passed on"]);
}

async fn an_auto_delete_exchange_goes_with_its_last_binding(broker: &Broker) {
    let app = App::connect(broker).await;
    let auto_delete = ExchangeDeclareOptions { auto_delete: true, ..Default::default() };
    let passive = ExchangeDeclareOptions { passive: true, ..Default::default() };
    app.exchange("x", ExchangeKind::Direct, auto_delete).await.unwrap();
    app.bound("a", "x", "").await;
    app.bound("b", "x", "").await;
    app.queue_unbind("a".into(), "x".into(), "".into(), table(&[])).await.unwrap();
    app.exchange("x", ExchangeKind::Direct, passive).await.unwrap();
    app.queue_delete("b".into(), Default::default()).await.unwrap();
    assert_eq!(reply_code(app.exchange("x", ExchangeKind::Direct, passive).await), 404);
}

async fn an_exchange_is_redeclared_alike_and_deleted_with_its_bindings(broker: &Broker) {
    let mut app = App::connect(broker).await;
    let plain = ExchangeDeclareOptions::default();
    app.exchange("x", ExchangeKind::Fanout, plain).await.unwrap();
    app.exchange("x", ExchangeKind::Fanout, plain).await.unwrap();
    app.refused(406, app.exchange("x", ExchangeKind::Topic, plain).await).await;
    app.refused(403, app.exchange("amq.own", ExchangeKind::Topic, plain).await).await;
    app.refused(403, app.exchange_delete("amq.match".into(), Default::default()).await).await;
    app.bound("q", "x", "").await;
    let if_unused = ExchangeDeleteOptions { if_unused: true, nowait: false };
    app.refused(406, app.exchange_delete("x".into(), if_unused).await).await;
    app.exchange_delete("x".into(), Default::default()).await.unwrap();
    app.exchange("x", ExchangeKind::Fanout, plain).await.unwrap();
    app.publish("x", "", "unbound").await;
    assert_eq!(app.depth("q").await, 0);
}

on_one_and_four_shards! {
    crate::clients::run;
    a_direct_exchange_matches_whole_keys_until_they_are_unbound,
    a_fanout_exchange_gives_each_queue_one_copy,
    a_topic_exchange_matches_words_and_no_pattern_blows_up,
    a_headers_exchange_matches_all_or_any,
    a_cycle_of_exchanges_delivers_once,
    an_internal_exchange_takes_messages_only_from_other_exchanges,
    an_auto_delete_exchange_goes_with_its_last_binding,
    an_exchange_is_redeclared_alike_and_deleted_with_its_bindings,
}
