//! Consumers, prefetch and settling.

use super::*;

async fn consumers_take_turns(broker: &Broker) {
    let publisher = App::connect(broker).await;
    publisher.queue("q").await;
    let mut workers = Vec::new();
    for _ in 0..3 {
        let app = App::connect(broker).await;
        workers.push((app.consume("q").await, app));
    }
    for number in 0..30 {
        publisher.publish("", "q", &number.to_string()).await;
    }
    for (first, (consumer, _)) in (0..).zip(&mut workers) {
        assert!(consumer.tag().as_str().starts_with("amq.ctag-"));
        assert_eq!(numbers(&take(consumer, 10).await), Vec::from_iter((first..30).step_by(3)));
    }
}

async fn prefetch_limits_each_consumer(broker: &Broker) {
    let app = App::connect(broker).await;
    app.filled("q", 10).await;
    app.basic_qos(2, Default::default()).await.unwrap();
    let (mut first, mut second) = (app.consume("q").await, app.consume("q").await);
    assert_eq!(numbers(&take(&mut first, 2).await), [0, 1]);
    assert_eq!(numbers(&take(&mut second, 2).await), [2, 3]);
    assert_eq!(app.depth("q").await, 6);
    app.ack(4, false).await;
    assert_eq!(numbers(&take(&mut second, 1).await), [4]);
    assert_eq!(app.depth("q").await, 5);
}

async fn global_prefetch_limits_a_channel_across_its_queues(broker: &Broker) {
    let app = App::connect(broker).await;
    app.basic_qos(3, BasicQosOptions { global: true }).await.unwrap();
    app.filled("a", 2).await;
    app.filled("b", 9).await;
    let (mut first, mut second) = (app.consume("a").await, app.consume("b").await);
    take(&mut first, 2).await;
    take(&mut second, 1).await;
    assert_eq!(app.depth("b").await, 8);
    app.ack(2, true).await;
    assert_eq!(numbers(&take(&mut second, 2).await), [1, 2]);
    assert_eq!(app.depth("b").await, 6);
    app.basic_qos(4, BasicQosOptions { global: true }).await.unwrap();
    assert_eq!(numbers(&take(&mut second, 1).await), [3]);
    assert_eq!(app.depth("b").await, 5);
}

async fn an_auto_ack_consumer_has_no_limit_and_gives_nothing_back(broker: &Broker) {
    let (app, other) = (App::connect(broker).await, App::connect(broker).await);
    app.filled("q", 5).await;
    app.basic_qos(1, Default::default()).await.unwrap();
    let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
    let mut consumer = app.try_consume("q", no_ack).await.unwrap();
    assert_eq!(numbers(&take(&mut consumer, 5).await), [0, 1, 2, 3, 4]);
    app.close().await;
    assert_eq!(other.depth("q").await, 0);
}

async fn a_nack_or_a_reject_requeues_in_place_or_drops(broker: &Broker) {
    let app = App::connect(broker).await;
    app.filled("q", 7).await;
    for _ in 0..6 {
        assert!(!app.get("q", false).await.unwrap().redelivered);
    }
    app.basic_reject(6, BasicRejectOptions { requeue: true }).await.unwrap();
    app.basic_reject(5, BasicRejectOptions { requeue: false }).await.unwrap();
    app.basic_nack(2, BasicNackOptions { multiple: true, requeue: false }).await.unwrap();
    app.basic_nack(4, BasicNackOptions { multiple: true, requeue: true }).await.unwrap();
    let deliveries = take(&mut app.consume("q").await, 4).await;
    assert_eq!(numbers(&deliveries), [2, 3, 5, 6]);
    let flags: Vec<_> = deliveries.iter().map(|delivery| delivery.redelivered).collect();
    assert_eq!(flags, [true, true, true, false]);
}

async fn a_recover_delivers_the_unacknowledged_again(broker: &Broker) {
    let app = App::connect(broker).await;
    app.filled("q", 3).await;
    for _ in 0..3 {
        app.get("q", false).await.unwrap();
    }
    app.ack(2, false).await;
    app.basic_recover(BasicRecoverOptions { requeue: true }).await.unwrap();
    let again = take(&mut app.consume("q").await, 2).await;
    assert_eq!(numbers(&again), [0, 2]);
    assert!(again.iter().all(|delivery| delivery.redelivered && delivery.delivery_tag > 3));
}

async fn a_get_says_how_many_are_left(broker: &Broker) {
    let app = App::connect(broker).await;
    app.filled("q", 2).await;
    for left in [Some(1), Some(0), None] {
        let message = app.basic_get("q".into(), Default::default()).await.unwrap();
        assert_eq!(message.map(|message| message.message_count), left);
    }
}

async fn a_cancelled_consumer_gets_no_more_and_can_still_ack(broker: &Broker) {
    let (app, other) = (App::connect(broker).await, App::connect(broker).await);
    app.filled("q", 2).await;
    let mut consumer = app.consume("q").await;
    take(&mut consumer, 2).await;
    app.basic_cancel(consumer.tag(), Default::default()).await.unwrap();
    app.publish("", "q", "later").await;
    app.ack(1, false).await;
    assert_eq!(app.depth("q").await, 1);
    app.close().await;
    assert_eq!(other.drain("q").await, ["1", "later"]);
}

async fn a_consumer_is_told_when_its_queue_is_deleted(broker: &Broker) {
    let (app, other) = (App::connect(broker).await, App::connect(broker).await);
    app.queue("q").await;
    let mut consumer = app.consume("q").await;
    other.queue_delete("q".into(), Default::default()).await.unwrap();
    assert!(consumer.next().await.is_none());
    app.filled("q", 1).await;
}

async fn an_exclusive_consumer_is_alone(broker: &Broker) {
    let (app, mut other) = (App::connect(broker).await, App::connect(broker).await);
    let exclusive = BasicConsumeOptions { exclusive: true, ..Default::default() };
    app.queue("q").await;
    let consumer = app.try_consume("q", exclusive).await.unwrap();
    other.refused(403, other.try_consume("q", Default::default()).await).await;
    app.basic_cancel(consumer.tag(), Default::default()).await.unwrap();
    let _shared = other.consume("q").await;
    assert_eq!(reply_code(app.try_consume("q", exclusive).await), 403);
}

on_one_and_four_shards! {
    crate::clients::run;
    consumers_take_turns,
    prefetch_limits_each_consumer,
    global_prefetch_limits_a_channel_across_its_queues,
    an_auto_ack_consumer_has_no_limit_and_gives_nothing_back,
    a_nack_or_a_reject_requeues_in_place_or_drops,
    a_recover_delivers_the_unacknowledged_again,
    a_get_says_how_many_are_left,
    a_cancelled_consumer_gets_no_more_and_can_still_ack,
    a_consumer_is_told_when_its_queue_is_deleted,
    an_exclusive_consumer_is_alone,
}
