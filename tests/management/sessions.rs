//! Connections, channels and consumers, and who may see and close them.

use serde_json::{Value, json};
use shardmq::amqp::{self, Method, TableBuf};

use crate::figures::{assert_has, column};
use crate::support::frames::{self, DURABLE, EXCLUSIVE, FRAME_MAX, NO_ACK, PLAIN};
use crate::support::{Broker, Client, Http, segment};

fn name_of(client: &Client) -> String {
    let socket = client.socket();
    format!("{} -> {}", socket.local_addr().unwrap(), socket.peer_addr().unwrap())
}

/// Makes a user who may do anything in the vhost, and connects as it.
pub fn join(broker: &Broker, user: &str, tags: &str, vhost: &str) -> (Http, Client) {
    let api = broker.api();
    api.put(&format!("/api/users/{user}"), json!({"password": "secret", "tags": tags}));
    let all = json!({"configure": ".*", "write": ".*", "read": ".*"});
    api.put(&format!("/api/permissions/{}/{user}", segment(vhost)), all);
    let mut client = Client::dial(broker.amqp);
    client.write(&Client::login("PLAIN", format!("\0{user}\0secret").as_bytes()));
    client.send(0, Method::ConnectionTuneOk { channel_max: 9, frame_max: FRAME_MAX, heartbeat: 0 });
    client.send(0, Method::ConnectionOpen { virtual_host: vhost.as_bytes() });
    client.wait_for(|received| received.name() == "connection.open-ok");
    client.take_skipped();
    client.open_channel(1);
    (api.user(user, "secret"), client)
}

#[test]
fn a_connection_keeps_its_name_and_figures_when_it_moves_to_its_queue() {
    let broker = Broker::start(3, &[]);
    let (api, mut client) = (broker.api(), Client::connect_tuned(broker.amqp, 8192, 600));
    let path = format!("/api/connections/{}", segment(&name_of(&client)));
    client.select_confirms();
    for name in ["a", "b", "c"] {
        client.declare(name, DURABLE);
    }
    client.publish("", "nowhere", frames::TRANSIENT, &[0; 5000]);
    client.await_confirms(1);
    let before = api.get(&path);
    let queues = api.get("/api/queues");
    let far = queues.as_array().unwrap().iter().find(|it| it["shard"] != before["shard"]).unwrap();
    client.call(1, frames::consume(far["name"].as_str().unwrap(), "", NO_ACK));

    let after = api.get(&path);
    let wanted = json!({
        "name": name_of(&client), "shard": far["shard"], "user": "guest", "vhost": "/",
        "state": "running", "auth_mechanism": "PLAIN", "ssl": false, "channels": 1,
        "frame_max": 8192, "channel_max": 2047, "timeout": 600, "port": broker.amqp.port(),
        "peer_host": "127.0.0.1", "connected_at": before["connected_at"],
        "client_properties": {"capabilities": {"connection.blocked": true}},
    });
    assert_has(&after, wanted.clone());
    assert_has(&api.get("/api/connections"), json!([wanted]));
    assert!((5000..6000).contains(&after["recv_oct"].as_u64().unwrap()), "{after}");
    assert!(after["send_oct"].as_u64() > before["send_oct"].as_u64());
    let channel = json!([{"confirm": true, "message_stats": {"publish": 1, "confirm": 1}}]);
    assert_has(&api.get(&format!("{path}/channels")), channel);
    assert_eq!(broker.metric("rabbitmq_global_publishers"), 1);
    client.close();
    assert_eq!(api.status(&path), 404);
    for (series, value) in [
        ("rabbitmq_global_publishers", 0),
        ("rabbitmq_channels_opened_total", 1),
        ("rabbitmq_channels_closed_total", 1),
        ("rabbitmq_connections_closed_total", 1),
    ] {
        broker.await_metric(series, value);
    }
}

#[test]
fn a_channel_shows_its_prefetch_and_what_it_has_not_committed() {
    let broker = Broker::start(2, &[]);
    let (api, mut client) = (broker.api(), broker.client());
    client.declare("q", EXCLUSIVE);
    client.fill("q", 5);
    client.call(1, frames::qos(3, false));
    client.call(1, frames::qos(7, true));
    client.call(1, frames::consume("q", "tag", EXCLUSIVE));
    client.deliveries(3);
    client.call(1, Method::TxSelect {});
    client.send(1, frames::ack(2, true));
    client.fill("q", 4);
    client.open_channel(5);
    let name = format!("{} (1)", name_of(&client));
    let wanted = json!({
        "name": name, "number": 1, "prefetch_count": 3, "global_prefetch_count": 7,
        "messages_unacknowledged": 3, "transactional": true, "confirm": false,
        "messages_uncommitted": 4, "acks_uncommitted": 2, "consumer_count": 1,
        "connection_details": {"name": name_of(&client)},
        "consumer_details": [{"consumer_tag": "tag", "exclusive": true, "activity_status": "up"}],
    });
    assert_has(&api.get(&format!("/api/channels/{}", segment(&name))), wanted);
    assert_eq!(column(&api.get("/api/vhosts/%2F/channels"), "number"), [1, 5]);
    assert_eq!(api.get("/api/queues/%2F/q")["exclusive_consumer_tag"], "tag");
    for absent in [name.replace("(1)", "(2)"), "nonsense".into()] {
        assert_eq!(api.status(&format!("/api/channels/{}", segment(&absent))), 404);
    }
}

#[test]
fn only_the_single_active_consumer_is_shown_as_active() {
    let broker = Broker::start(3, &[]);
    let api = broker.api();
    api.put(
        "/api/queues/%2F/q",
        json!({"durable": true, "arguments": {"x-single-active-consumer": true}}),
    );
    let arguments = TableBuf::new().with("note", amqp::Value::I64(1));
    let [first, _second] = ["first", "second"].map(|tag| {
        let mut client = broker.client();
        // Its exclusive queue keeps it on its own shard.
        client.declare("", EXCLUSIVE);
        client.call(1, frames::qos(4, false));
        let consume = Method::BasicConsume {
            queue: b"q",
            consumer_tag: tag.as_bytes(),
            no_local: false,
            no_ack: false,
            exclusive: false,
            nowait: false,
            arguments: arguments.as_table(),
        };
        client.call(1, consume);
        client
    });
    let wanted = json!([
        {
            "consumer_tag": "first", "active": true, "activity_status": "single_active",
            "arguments": {"note": 1}, "prefetch_count": 4, "ack_required": true,
            "queue": {"name": "q", "vhost": "/"},
            "channel_details": {"connection_name": name_of(&first), "number": 1},
        },
        {"consumer_tag": "second", "active": false, "activity_status": "waiting"},
    ]);
    assert_has(&api.get("/api/consumers/%2F"), wanted.clone());
    let queue = json!({"single_active_consumer_tag": "first", "consumer_details": wanted});
    assert_has(&api.get("/api/queues/%2F/q"), queue);
    first.close();
    assert_eq!(api.get("/api/queues/%2F/q")["single_active_consumer_tag"], "second");
}

#[test]
fn closing_a_connection_tells_it_why_and_gives_back_what_it_held() {
    let broker = Broker::start(3, &[]);
    let (api, mut client, mut other) = (broker.api(), broker.client(), broker.client());
    client.declare("q", PLAIN);
    client.fill("q", 1);
    client.get("q", false).unwrap();
    let path = format!("/api/connections/{}", segment(&name_of(&client)));
    assert_eq!(api.header("X-Reason", "moving house").delete(&path).status, 204);
    let closed = client.closed();
    assert_eq!((closed.code, &*closed.text), (320, "CONNECTION_FORCED - moving house"));
    assert_eq!(other.depth("q"), 1);
    assert_eq!(api.request("DELETE", &path, &Value::Null).status, 404);

    let mut anns = [(); 3].map(|()| join(&broker, "ann", "", "/").1);
    assert_eq!(column(&api.get("/api/connections/username/ann"), "user"), ["ann"; 3]);
    api.delete("/api/connections/username/ann");
    for ann in &mut anns {
        assert_eq!(ann.closed().text, "CONNECTION_FORCED - Closed via management plugin");
    }
    assert_eq!(column(&api.get("/api/connections"), "name"), [name_of(&other)]);
}

#[test]
fn a_user_sees_its_own_and_a_monitor_sees_all_but_closes_only_its_own() {
    let broker = Broker::start(3, &[]);
    broker.api().put("/api/vhosts/v", Value::Null);
    let (ann, mut anns) = join(&broker, "ann", "management", "v");
    let (bob, mut bobs) = join(&broker, "bob", "monitoring", "/");
    for client in [&mut anns, &mut bobs] {
        client.declare("q", PLAIN);
        client.fill("q", 2);
        client.call(1, frames::consume("q", "", PLAIN));
    }
    for list in ["connections", "channels", "consumers"] {
        let count = |api: &Http| api.get(&format!("/api/{list}")).as_array().unwrap().len();
        assert_eq!([count(&ann), count(&bob)], [1, 2], "{list}");
    }
    assert_eq!(column(&ann.get("/api/queues"), "vhost"), ["v"]);
    assert_eq!(column(&broker.api().get("/api/vhosts/v/connections"), "user"), ["ann"]);
    let totals = |count: u64| {
        let objects =
            json!({"queues": count, "connections": count, "channels": count, "consumers": count});
        json!({"object_totals": objects, "queue_totals": {"messages": 2 * count}})
    };
    assert_has(&ann.get("/api/overview"), totals(1));
    assert_has(&bob.get("/api/overview"), totals(2));
    assert!(ann.get("/api/overview").get("listeners").is_none());

    let [own, other] =
        [&anns, &bobs].map(|it| format!("/api/connections/{}", segment(&name_of(it))));
    let channel = format!("/api/channels/{}", segment(&format!("{} (1)", name_of(&bobs))));
    for path in [&other, &format!("{other}/channels"), &channel, "/api/connections/username/bob"] {
        assert_eq!([ann.status(path), bob.status(path)], [401, 200], "{path}");
    }
    for (api, path) in [(&ann, &*other), (&bob, &own), (&bob, "/api/connections/username/ann")] {
        api.request("DELETE", path, &Value::Null).refused(401, "not authorised");
    }
    ann.delete(&own);
    assert_eq!(anns.closed().code, 320);
    assert_eq!(bobs.consumers("q"), 1);
}
