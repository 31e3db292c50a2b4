//! Dead-lettering: the history, loops, and targets that are missing or full.

use super::*;

fn to(key: &str) -> [(&str, Value<'_>); 2] {
    [TO_GRAVE[0], ("x-dead-letter-routing-key", key.into())]
}

fn reject_next(client: &mut Client, queue: &str) -> Received {
    eventually("there is a message to reject", || client.depth(queue) > 0);
    let message = client.get(queue, false).unwrap();
    client.send(1, reject(message.tag(), false));
    message
}

fn a_retry_loop_counts_its_rounds_and_ignores_a_forged_history(broker: &Broker) {
    let mut client = broker.client();
    queue(&mut client, "work", &to("wait"));
    queue(&mut client, "wait", &[&to("work")[..], &[("x-message-ttl", Value::I32(1))]].concat());
    let forged = table(&[("x-death", "never".into()), ("mine", Value::I8(7))]);
    send(
        &mut client,
        "work",
        Properties { headers: Some(forged.as_table()), ..Default::default() },
        "",
    );
    let last = (0..4).map(|_| reject_next(&mut client, "work")).last().unwrap();
    assert_eq!(deaths(&last), ["wait expired 3", "work rejected 3"]);
    let names = [&b"mine"[..], b"x-first-death-queue", b"x-last-death-queue"];
    let expected = [Value::I8(7), "work".into(), "wait".into()];
    assert_eq!(names.map(|name| headers(&last).get(name).unwrap()), expected);
}

fn a_loop_that_no_client_is_part_of_is_cut_and_counted(broker: &Broker) {
    let mut client = broker.client();
    for (name, next) in [("a", "b"), ("b", "c"), ("c", "a")] {
        queue(&mut client, name, &[&to(next)[..], &[("x-max-length", Value::I32(0))]].concat());
    }
    client.fill("a", 3000);
    await_count(broker, "dead_letter_loop_dropped", 3000);
    await_count(broker, "overflowed", 9000);
}

fn a_dead_letter_keeps_its_hidden_routing_keys(broker: &Broker) {
    let mut client = broker.client();
    client.declare("copy", PLAIN);
    client.call(1, bind("copy", "amq.direct", "secret", PLAIN));
    queue(&mut client, "q", &[("x-dead-letter-exchange", "amq.direct".into())]);
    let keys: shardmq::amqp::ArrayBuf = [Value::from("secret")].into_iter().collect();
    let bcc = table(&[("BCC", Value::Array(keys.as_array()))]);
    send(&mut client, "q", Properties { headers: Some(bcc.as_table()), ..Default::default() }, "");
    reject_next(&mut client, "q");
    let dead = collect(&mut client, "copy", 1);
    assert_eq!(memchr::memmem::find(&dead[0].properties, b"secret"), None);
}

fn each_way_of_losing_a_message_has_its_counter(broker: &Broker) {
    let mut client = broker.client();
    let full = [("x-max-length", Value::I32(0)), ("x-overflow", "reject-publish".into())];
    queue(&mut client, "full", &full);
    for (name, arguments) in [("none", &[][..]), ("astray", &to("absent")), ("turned", &to("full"))]
    {
        queue(&mut client, name, arguments);
        client.fill(name, 1);
        reject_next(&mut client, name);
    }
    queue(&mut client, "short", &full[..1]);
    client.fill("short", 1);
    queue(&mut client, "strict", &[QUORUM, ("x-delivery-limit", Value::I32(0))]);
    client.fill("strict", 1);
    let tag = client.get("strict", false).unwrap().tag();
    client.send(1, reject(tag, true));
    for lost in ["rejected", "dead_letter_unroutable", "overflowed", "poisoned"] {
        await_count(broker, &format!("{lost}_dropped"), 1);
    }
    await_count(broker, "refused", 1);
}

fn at_least_once_waits_for_a_route_and_for_room_and_repeats_nothing(broker: &Broker) {
    let mut client = broker.client();
    let refusing = ("x-overflow", "reject-publish".into());
    let strategy = ("x-dead-letter-strategy", "at-least-once".into());
    let dead = [("x-dead-letter-exchange", "amq.fanout".into()), ("x-message-ttl", Value::I32(0))];
    queue(&mut client, "q", &[QUORUM, refusing, strategy, dead[0], dead[1]]);
    queue(&mut client, "narrow", &[refusing, ("x-max-length", Value::I32(2))]);
    client.declare("wide", DURABLE);
    client.fill("q", 3);
    await_count(broker, "expired", 3);
    let binds = ["narrow", "wide"].map(|name| bind(name, "amq.fanout", "", NOWAIT));
    client.write(&methods(1, &binds));
    eventually("the narrow queue is full", || client.depth("narrow") == 2);
    let first = [client.get("narrow", true).unwrap()];
    assert_eq!(texts(&first), ["0"]);
    assert_eq!(texts(&collect(&mut client, "narrow", 2)), ["1", "2"]);
    await_count(broker, "dead_lettered", 3);
    assert_eq!(texts(&client.drain("wide")), ["0", "1", "2"]);
}

fn at_least_once_keeps_and_shows_what_would_loop_until_it_has_another_way(broker: &Broker) {
    let mut client = broker.client();
    let insistent = [
        ("x-overflow", "reject-publish".into()),
        ("x-dead-letter-strategy", "at-least-once".into()),
    ];
    let dead = [("x-dead-letter-exchange", "amq.fanout".into()), ("x-message-ttl", Value::I32(0))];
    queue(&mut client, "q", &[&[QUORUM][..], &insistent, &dead].concat());
    client.declare("grave", DURABLE);
    client.call(1, bind("q", "amq.fanout", "", PLAIN));
    client.fill("q", 2);
    await_sum(broker, "messages_dead_lettering", 2);
    eventually("the log says why", || broker.log().contains("would loop"));
    client.call(1, purge("q"));
    await_sum(broker, "messages_dead_lettering", 0);
    client.fill("q", 3);
    await_sum(broker, "messages_dead_lettering", 3);
    client.call(1, bind("grave", "amq.fanout", "", PLAIN));
    assert_eq!(texts(&collect(&mut client, "grave", 3)), ["0", "1", "2"]);
    await_sum(broker, "messages_dead_lettering", 0);
}

fn the_largest_properties_leave_room_for_a_history(broker: &Broker) {
    let mut client = with_grave(broker, &[]);
    let properties = |len| {
        let headers = table(&[("h", Value::LongStr(&vec![b'x'; len - 13]))]);
        Properties { headers: Some(headers.as_table()), ..Default::default() }.to_vec()
    };
    let most = FRAME_MAX as usize - 4096;
    client.publish("", "q", &properties(most), b"");
    assert_eq!(reject_next(&mut client, "q").properties.len(), most);
    assert!(collect(&mut client, "grave", 1)[0].properties.len() + 20 <= FRAME_MAX as usize);
    client.publish("", "q", &properties(most + 1), b"");
    let closed = client.closed();
    assert!(closed.code == 406 && closed.text.contains("frame_max"), "{closed:?}");
}

fn rejections_have_arrived_when_their_channel_has_closed_and_their_queue_is_gone(broker: &Broker) {
    let mut client = broker.client();
    client.declare("grave", DURABLE);
    for flags in [AUTO_DELETE, EXCLUSIVE, DURABLE] {
        let mut worker = broker.client();
        let name = format!("q{flags}");
        worker.call(1, declare_with(&name, flags, table(&TO_GRAVE).as_table()));
        worker.fill(&name, 3000);
        worker.call(1, consume(&name, "", PLAIN));
        worker.deliveries(3000);
        worker.send(1, Method::BasicNack { delivery_tag: 0, multiple: true, requeue: false });
        worker.close();
        assert_eq!(client.depth("grave"), 3000);
        client.call(1, purge("grave"));
    }
}

fn a_quorum_queue_counts_deliveries_and_gives_up_on_a_poison_message(broker: &Broker) {
    let mut client = with_grave(broker, &[QUORUM, ("x-delivery-limit", Value::I32(2))]);
    let body = crate::support::noise(1, 300_000);
    client.publish("", "q", TRANSIENT, &body);
    for expected in [None, Some(Value::I64(1)), Some(Value::I64(2))] {
        let message = client.get("q", false).unwrap();
        assert_eq!(headers(&message).get(b"x-delivery-count"), expected);
        assert!(message.body == body);
        client.send(1, reject(message.tag(), true));
    }
    let dead = collect(&mut client, "grave", 1);
    assert_eq!(deaths(&dead[0]), ["q delivery_limit 1"]);
    assert!(dead[0].body == body);
}

on_one_and_four_shards! {
    a_retry_loop_counts_its_rounds_and_ignores_a_forged_history,
    a_loop_that_no_client_is_part_of_is_cut_and_counted,
    a_dead_letter_keeps_its_hidden_routing_keys,
    each_way_of_losing_a_message_has_its_counter,
    at_least_once_waits_for_a_route_and_for_room_and_repeats_nothing,
    at_least_once_keeps_and_shows_what_would_loop_until_it_has_another_way,
    the_largest_properties_leave_room_for_a_history,
    rejections_have_arrived_when_their_channel_has_closed_and_their_queue_is_gone,
    a_quorum_queue_counts_deliveries_and_gives_up_on_a_poison_message,
}
