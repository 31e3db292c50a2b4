//! Publishing: properties, returns, confirms and transactions.

use lapin::Confirmation;
use lapin::types::{AMQPValue, DecimalValue};

use super::*;
use crate::support::noise;

async fn both_login_mechanisms_work(broker: &Broker) {
    for mechanism in ["plain", "amqplain"] {
        let app = App::connect_to(&format!("{}?auth_mechanism={mechanism}", broker.url())).await;
        app.filled(mechanism, 1).await;
        app.close().await;
    }
}

async fn every_property_arrives_as_it_was_sent(broker: &Broker) {
    let mut headers = FieldTable::default();
    headers.insert("decimal".into(), AMQPValue::DecimalValue(DecimalValue { scale: 2, value: 5 }));
    headers.insert("table".into(), AMQPValue::FieldTable(headers.clone()));
    let array = vec![AMQPValue::Void, AMQPValue::Double(0.5), AMQPValue::Timestamp(9)];
    headers.insert("array".into(), AMQPValue::FieldArray(array.into()));
    let properties = BasicProperties::default()
        .with_content_type("text/plain".into())
        .with_content_encoding("identity".into())
        .with_headers(headers)
        .with_delivery_mode(2)
        .with_priority(200)
        .with_correlation_id("correlation".into())
        .with_reply_to("replies".into())
        .with_expiration("600000".into())
        .with_message_id("message".into())
        .with_timestamp(1_700_000_000)
        .with_type("type".into())
        .with_user_id("guest".into())
        .with_app_id("app".into())
        .with_cluster_id("cluster".into());
    let app = App::connect(broker).await;
    app.bound("q", "amq.topic", "#").await;
    app.publish_with("amq.topic", "a.b", b"", properties.clone()).await;
    let delivery = take(&mut app.consume("q").await, 1).await.remove(0);
    assert_eq!((delivery.exchange.as_str(), delivery.routing_key.as_str()), ("amq.topic", "a.b"));
    assert_eq!((delivery.properties, delivery.data), (properties, vec![]));
}

async fn a_body_of_the_largest_size_arrives_whole(broker: &Broker) {
    let publisher = App::connect(broker).await;
    let consumer = App::connect_to(&format!("{}?frame_max=8192", broker.url())).await;
    let body = noise(1, 16 << 20);
    publisher.queue("q").await;
    publisher.publish_with("", "q", &body, Default::default()).await;
    assert!(take(&mut consumer.consume("q").await, 1).await[0].data == body);
}

async fn a_user_id_must_be_the_publishers_own(broker: &Broker) {
    let mut app = App::connect(broker).await;
    app.queue("q").await;
    app.confirm_select(Default::default()).await.unwrap();
    let forged = BasicProperties::default().with_user_id("someone".into());
    app.refused(406, app.publish_with("", "q", b"", forged).await.await).await;
    assert_eq!(app.depth("q").await, 0);
}

async fn an_unroutable_message_returns_before_its_confirm_if_mandatory(broker: &Broker) {
    let app = App::connect(broker).await;
    app.confirm_select(Default::default()).await.unwrap();
    assert_eq!(app.publish("", "nowhere", "x").await.await.unwrap(), Confirmation::Ack(None));
    let mandatory = BasicPublishOptions { mandatory: true, immediate: false };
    let publish =
        app.basic_publish("".into(), "nowhere".into(), mandatory, b"y", Default::default());
    let Confirmation::Ack(Some(returned)) = publish.await.unwrap().await.unwrap() else {
        panic!("it was not returned")
    };
    assert_eq!((returned.reply_code, returned.reply_text.as_str()), (312, "NO_ROUTE"));
    assert_eq!(returned.delivery.data, b"y");
}

async fn a_confirm_means_that_every_queue_has_the_message(broker: &Broker) {
    let (app, other) = (App::connect(broker).await, App::connect(broker).await);
    let queues = ["a", "b", "c", "d"];
    for queue in queues {
        app.bound(queue, "amq.fanout", "").await;
    }
    app.confirm_select(Default::default()).await.unwrap();
    let mut confirms = Vec::new();
    for _ in 0..300 {
        confirms.push(app.publish("amq.fanout", "", "x").await);
    }
    for confirm in confirms {
        assert_eq!(confirm.await.unwrap(), Confirmation::Ack(None));
    }
    for queue in queues {
        assert_eq!(other.depth(queue).await, 300);
    }
}

async fn a_transaction_publishes_only_at_its_commit(broker: &Broker) {
    let (app, other) = (App::connect(broker).await, App::connect(broker).await);
    app.queue("q").await;
    app.tx_select().await.unwrap();
    app.publish("", "q", "dropped").await;
    app.tx_rollback().await.unwrap();
    app.publish("", "q", "kept").await;
    assert_eq!(app.depth("q").await, 0);
    app.tx_commit().await.unwrap();
    app.publish("", "q", "abandoned").await;
    app.close().await;
    assert_eq!(other.drain("q").await, ["kept"]);
}

async fn a_transaction_settles_only_at_its_commit(broker: &Broker) {
    let (app, other) = (App::connect(broker).await, App::connect(broker).await);
    app.filled("q", 3).await;
    let mut consumer = app.consume("q").await;
    take(&mut consumer, 3).await;
    app.tx_select().await.unwrap();
    app.ack(3, true).await;
    app.tx_rollback().await.unwrap();
    app.ack(2, false).await;
    app.tx_commit().await.unwrap();
    app.ack(3, false).await;
    app.close().await;
    assert_eq!(other.drain("q").await, ["0", "2"]);
}

async fn confirms_and_transactions_exclude_each_other(broker: &Broker) {
    let mut app = App::connect(broker).await;
    app.refused(406, app.tx_commit().await).await;
    app.tx_select().await.unwrap();
    app.refused(406, app.confirm_select(Default::default()).await).await;
    app.confirm_select(Default::default()).await.unwrap();
    app.refused(406, app.tx_select().await).await;
}

on_one_and_four_shards! {
    crate::clients::run;
    both_login_mechanisms_work,
    every_property_arrives_as_it_was_sent,
    a_body_of_the_largest_size_arrives_whole,
    a_user_id_must_be_the_publishers_own,
    an_unroutable_message_returns_before_its_confirm_if_mandatory,
    a_confirm_means_that_every_queue_has_the_message,
    a_transaction_publishes_only_at_its_commit,
    a_transaction_settles_only_at_its_commit,
    confirms_and_transactions_exclude_each_other,
}
