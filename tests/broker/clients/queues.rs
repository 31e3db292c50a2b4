//! The lives of queues.

use super::*;

async fn a_server_named_queue_has_a_fresh_name(broker: &Broker) {
    let app = App::connect(broker).await;
    let first = app.declare("", QueueDeclareOptions::exclusive()).await.unwrap();
    let second = app.declare("", QueueDeclareOptions::exclusive()).await.unwrap();
    assert!(first.name().as_str().starts_with("amq.gen-"));
    assert_ne!(first.name(), second.name());
    app.publish("", first.name().as_str(), "x").await;
    assert_eq!(app.drain(first.name().as_str()).await, ["x"]);
}

async fn a_redeclare_counts_and_must_be_equivalent(broker: &Broker) {
    let mut app = App::connect(broker).await;
    app.refused(404, app.inspect("q").await).await;
    app.filled("q", 3).await;
    assert_eq!(app.declare("q", Default::default()).await.unwrap().message_count(), 3);
    app.refused(406, app.declare("q", QueueDeclareOptions::durable()).await).await;
    app.refused(406, app.declare("q", QueueDeclareOptions::default().auto_delete()).await).await;
    app.refused(405, app.declare("q", QueueDeclareOptions::exclusive()).await).await;
    app.refused(403, app.declare("amq.own", Default::default()).await).await;
}

async fn an_exclusive_queue_belongs_to_its_connection_and_ends_with_it(broker: &Broker) {
    let (owner, mut other) = (App::connect(broker).await, App::connect(broker).await);
    owner.declare("q", QueueDeclareOptions::exclusive()).await.unwrap();
    other.refused(405, other.inspect("q").await).await;
    other.refused(405, other.try_consume("q", Default::default()).await).await;
    other.refused(405, other.queue_purge("q".into(), Default::default()).await).await;
    other.refused(405, other.queue_delete("q".into(), Default::default()).await).await;
    other.publish("", "q", "7").await;
    assert_eq!(numbers(&take(&mut owner.consume("q").await, 1).await), [7]);
    owner.close().await;
    assert_eq!(reply_code(other.inspect("q").await), 404);
}

async fn an_auto_delete_queue_goes_with_its_last_consumer(broker: &Broker) {
    let app = App::connect(broker).await;
    app.declare("q", QueueDeclareOptions::default().auto_delete()).await.unwrap();
    let consumers = [app.consume("q").await, app.consume("q").await];
    for (consumer, left) in consumers.iter().zip([2, 1]) {
        assert_eq!(app.inspect("q").await.unwrap().consumer_count(), left);
        app.basic_cancel(consumer.tag(), Default::default()).await.unwrap();
    }
    assert_eq!(reply_code(app.inspect("q").await), 404);
}

async fn a_purge_spares_unacknowledged_messages(broker: &Broker) {
    let app = App::connect(broker).await;
    app.filled("q", 5).await;
    app.get("q", false).await.unwrap();
    assert_eq!(app.queue_purge("q".into(), Default::default()).await.unwrap(), 4);
    app.basic_recover(BasicRecoverOptions { requeue: true }).await.unwrap();
    assert_eq!(app.drain("q").await, ["0"]);
}

async fn a_conditional_delete_spares_a_queue_in_use(broker: &Broker) {
    let (mut app, other) = (App::connect(broker).await, App::connect(broker).await);
    app.filled("full", 2).await;
    app.queue("used").await;
    let _consumer = other.consume("used").await;
    let if_empty = QueueDeleteOptions { if_empty: true, ..Default::default() };
    let if_unused = QueueDeleteOptions { if_unused: true, ..Default::default() };
    app.refused(406, app.queue_delete("full".into(), if_empty).await).await;
    app.refused(406, app.queue_delete("used".into(), if_unused).await).await;
    assert_eq!(app.queue_delete("full".into(), if_unused).await.unwrap(), 2);
    assert_eq!(app.queue_delete("used".into(), if_empty).await.unwrap(), 0);
    assert_eq!(app.queue_delete("never".into(), if_empty).await.unwrap(), 0);
    assert_eq!(reply_code(app.inspect("full").await), 404);
}

async fn durable_definitions_outlive_a_crash_and_others_do_not(broker: &mut Broker) {
    let app = App::connect(broker).await;
    app.declare("kept", QueueDeclareOptions::durable()).await.unwrap();
    let (options, none) = (QueueBindOptions::default(), FieldTable::default());
    app.queue_bind("kept".into(), "amq.topic".into(), "a.*".into(), options, none).await.unwrap();
    app.queue("lost").await;
    broker.kill();
    broker.restart(2, &[]);
    let app = App::connect(broker).await;
    app.publish("amq.topic", "a.b", "x").await;
    assert_eq!(app.drain("kept").await, ["x"]);
    assert_eq!(reply_code(app.inspect("lost").await), 404);
}

on_one_and_four_shards! {
    crate::clients::run;
    a_server_named_queue_has_a_fresh_name,
    a_redeclare_counts_and_must_be_equivalent,
    an_exclusive_queue_belongs_to_its_connection_and_ends_with_it,
    an_auto_delete_queue_goes_with_its_last_consumer,
    a_purge_spares_unacknowledged_messages,
    a_conditional_delete_spares_a_queue_in_use,
    durable_definitions_outlive_a_crash_and_others_do_not,
}
