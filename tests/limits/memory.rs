//! The largest messages and requests, within the memory limit.

use std::io::{Read, Write};
use std::thread;
use std::time::Duration;

use serde_json::json;
use shardmq::amqp::client::requests::consume;
use shardmq::amqp::{Method, TableBuf};

use crate::MIB;
use crate::support::frames::{self, DURABLE, FRAME_MAX, NO_ACK, PERSISTENT, TRANSIENT};
use crate::support::tls::Authority;
use crate::support::{Broker, Client, eventually, noise};

/// The broker allows a quarter of its limit for code, and an unoptimised build has 45 MiB of it.
const LIMIT: usize = if cfg!(debug_assertions) { 192 * MIB } else { 128 * MIB };
const LARGEST: usize = 16 * MIB;
/// So many of those are more than the limit.
const CROWD: usize = LIMIT / LARGEST + 1;

fn start() -> Broker {
    Broker::start(4, &["--memory-limit", &LIMIT.to_string()])
}

fn at_once(each: impl Fn(usize) + Sync) {
    let each = &each;
    thread::scope(|scope| (0..CROWD).for_each(|index| drop(scope.spawn(move || each(index)))));
}

#[track_caller]
fn assert_stayed_under(broker: &Broker) {
    let peak = broker.status_bytes("VmHWM");
    assert!(peak < LIMIT, "{} MiB were resident", peak / MIB);
}

#[test]
fn many_of_the_largest_messages_wait_for_consumers_that_stall() {
    let (broker, body) = (start(), noise(1, LARGEST));
    at_once(|index| {
        let (mut publisher, queue) = (broker.client(), index.to_string());
        publisher.declare(&queue, DURABLE);
        publisher.select_confirms();
        publisher.publish("", &queue, [PERSISTENT, TRANSIENT][index % 2], &body);
        publisher.await_confirms(1);
    });
    let consumers = Vec::from_iter((0..CROWD).map(|index| {
        let mut consumer = broker.client();
        consumer.send(1, frames::consume(&index.to_string(), "", NO_ACK | frames::NOWAIT));
        consumer
    }));
    // Each has been sent the start of its message before any reads on.
    consumers.iter().for_each(|consumer| assert_eq!(consumer.socket().peek(&mut [0]).unwrap(), 1));
    consumers.into_iter().for_each(|mut consumer| assert!(consumer.delivery().body == body));
    assert_stayed_under(&broker);
}

#[test]
fn a_message_may_have_an_eighth_of_a_small_memory_limit() {
    let broker = Broker::start(1, &["--memory-limit", "96MiB"]);
    assert!(broker.log().contains("max_message_size is lowered"));
    let mut client = broker.client();
    client.select_confirms();
    client.publish("", "nowhere", TRANSIENT, &vec![0; 12 * MIB]);
    client.await_confirms(1);
    client.send(1, frames::publish("", "nowhere"));
    client.write(&frames::header(1, 12 * MIB as u64 + 1, TRANSIENT));
    let closed = client.closed();
    assert!(closed.code == 406 && closed.text.contains("12582912"), "{closed:?}");
}

#[test]
fn large_http_requests_take_turns() {
    let (broker, payload) = (start(), "x".repeat(LARGEST));
    let api = broker.api();
    api.put("/api/queues/%2F/q", json!({}));
    let publish = format!(
        r#"{{"routing_key":"q","properties":{{}},"payload":"{payload}","payload_encoding":"string"}}"#
    );
    at_once(|_| {
        api.send("POST", "/api/exchanges/%2F/amq.default/publish", publish.as_bytes()).success();
    });
    let get = json!({"count": 100, "ackmode": "ack_requeue_false", "encoding": "auto"});
    at_once(|_| assert!(api.post("/api/queues/%2F/q/get", get.clone()).text.len() < 3 * LARGEST));
    assert_eq!(broker.client().depth("q"), 0);
    assert_stayed_under(&broker);
}

#[test]
fn a_client_that_reads_its_answer_slowly_gives_up_its_turn() {
    let broker = start();
    let (mut client, api) = (broker.client(), broker.api());
    client.declare("q", DURABLE);
    client.select_confirms();
    client.publish("", "q", TRANSIENT, &vec![b'x'; LARGEST]);
    client.await_confirms(1);
    let get = json!({"count": 1, "ackmode": "ack_requeue_false", "encoding": "auto"});
    let mut slow = api.begin("POST", "/api/queues/%2F/q/get", get.to_string().len());
    slow.write_all(get.to_string().as_bytes()).unwrap();
    slow.read_exact(&mut [0]).unwrap();
    thread::scope(|scope| {
        let next = scope.spawn(|| api.post("/api/queues/%2F/q/get", get.clone()).json());
        let mut taken = 0;
        while !next.is_finished() {
            taken += slow.read(&mut [0; 32 << 10]).unwrap();
            assert!(taken < LARGEST / 2, "the next request is still waiting");
            thread::sleep(Duration::from_millis(100));
        }
        assert_eq!(next.join().unwrap(), json!([]));
    });
}

#[test]
fn an_import_that_would_not_fit_in_memory_is_refused() {
    let broker = start();
    let import = |count: usize| {
        let file = format!(
            r#"{{"global_parameters":[{{"name":"a","value":[{}0]}}]}}"#,
            "0,".repeat(count)
        );
        broker.api().send("POST", "/api/definitions", file.as_bytes())
    };
    import(LIMIT / 256 - 10).success();
    import(LIMIT / 32).refused(400, "memory limit");
    import(LIMIT / 8).refused(400, &format!("limit of {} bytes", LIMIT / 8));
    assert_stayed_under(&broker);
}

#[test]
fn what_cannot_be_paged_is_refused_at_the_limit_and_taken_again_below_it() {
    let broker = start();
    let (mut client, mut operator) = (broker.client(), broker.client());
    let padding = "x".repeat(60 << 10);
    let arguments = TableBuf::new().with("padding", padding.as_str().into());
    let mut refusal = |method: &dyn Fn(&str) -> Vec<u8>| {
        let mut answers = (0..LIMIT / padding.len()).map(|number| {
            client.write(&method(&number.to_string()));
            client.receive().unwrap().closed()
        });
        let closed = answers.find_map(|closed| closed).expect("the limit holds");
        client.send(1, Method::ChannelCloseOk {});
        client.open_channel(1);
        (closed.code, closed.text)
    };
    let (table, no_room) = (arguments.as_table(), "no room for another");
    let (code, text) = refusal(&|name| frames::method(1, frames::declare_with(name, 0, table)));
    assert!(code == 406 && text.contains(&format!("{no_room} queue")), "{text}");
    let api = broker.api();
    let large = json!({"routing_key": "k", "arguments": {"padding": padding}});
    eventually("a binding is refused", || {
        let mut large = large.clone();
        large["routing_key"] = json!(fastrand::u64(..).to_string());
        let path = "/api/bindings/%2F/e/amq.direct/q/0";
        api.send("POST", path, large.to_string().as_bytes()).text.contains(no_room)
    });

    // Clients can still come to drain, until they have used up the rest themselves.
    let mut late = broker.client();
    late.declare("0", 0);
    let closed = (0..LIMIT / padding.len()).find_map(|number| {
        late.send(1, consume(b"0", &number.to_string(), false, table));
        late.receive().unwrap().closed()
    });
    assert!(closed.unwrap().text.contains(&format!("{no_room} consumer")));
    let peak = broker.status_bytes("VmHWM");
    assert!(peak < LIMIT + LIMIT / 16, "{} MiB were resident", peak / MIB);

    (0..500).for_each(|number| drop(operator.call(1, frames::delete(&number.to_string()))));
    broker.client().declare("again", 0);
}

#[test]
fn idle_shards_give_up_their_route_caches() {
    let broker = start();
    let mut clients = [(); 4].map(|()| broker.client());
    clients[0].declare("q", 0);
    clients[0].call(1, frames::bind("q", "amq.topic", "other.#", 0));
    let allocated = || broker.metric("shardmq_allocated_bytes") as usize;
    let before = allocated();
    let publish = |key| frames::message(1, "amq.topic", &format!("{key:0>200}"), TRANSIENT, b"");
    for client in &mut clients {
        client.write(&Vec::from_iter((0..5000).flat_map(publish)));
        client.depth("q");
    }
    eventually("they have", || allocated() < before + MIB);
}

#[test]
fn connections_that_said_little_leave_no_buffers_behind() {
    let authority = Authority::new();
    let broker = authority.broker(4, &[]);
    let allocated = || broker.metric("shardmq_allocated_bytes") as usize;
    let before = allocated();
    let dial = || Client::dial_tls(broker.listener("amqps"), &authority.trust(None));
    let clients = [(); 4].map(|()| dial().opened(FRAME_MAX, 0));
    assert!(allocated() > before + MIB);
    drop(clients);
    eventually("they are freed", || allocated() < before + MIB / 2);
}

#[test]
fn definitions_at_the_start_are_imported_whatever_the_limit_and_clients_are_told() {
    let queue = |name: u32| json!({"vhost": "/", "name": name.to_string(), "arguments": {"padding": "x".repeat(60_000)}});
    let guest = json!({"name": "guest", "password": "guest", "tags": ["administrator"]});
    let rights = json!({"user": "guest", "vhost": "/", "configure": "", "write": "", "read": ""});
    let definitions = json!({
        "vhosts": [{"name": "/"}], "users": [guest], "permissions": [rights],
        "queues": Vec::from_iter((0..300).map(queue)),
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, definitions.to_string()).unwrap();
    let flags = ["--memory-limit=16MiB", "--definitions", file.path().to_str().unwrap()];
    let broker = Broker::start(1, &flags);
    assert_eq!(broker.metric("rabbitmq_queues"), 300);
    let mut client = Client::dial(broker.amqp);
    client.write(&Client::handshake(frames::FRAME_MAX, 0));
    let closed = client.closed();
    assert!(closed.code == 530 && closed.text.contains("no room for another connection"));
    let readiness = broker.api().send("GET", "/api/health/checks/ready-to-serve-clients", b"");
    readiness.refused(503, "memory limit");
}
