//! Consumers that are slow or vanish, and storms of connections.

use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use rmqtt_codec::v5::Connect;
use rustix::process::Signal;
use socket2::SockRef;

use crate::Job;
use crate::ledger::Ledger;
use crate::mqtt::{self, Mqtt, PUBACK};
use crate::publisher::Publisher;
use crate::rig::Rig;
use crate::support::frames::{self, DURABLE, FRAME_MAX, PERSISTENT, PLAIN};
use crate::support::{Client, eventually};
use crate::traffic::USUAL_CONNECTIONS;

const SCHEMES: [&str; 5] = ["amqp", "amqps", "mqtt", "stomp", "mqtt+ws"];

pub fn all(rig: &Rig) -> Vec<Job<'_>> {
    let mut jobs: Vec<Job> = vec![
        Box::new(|| workers_vanish_with_their_deliveries(rig)),
        Box::new(|| a_device_vanishes_and_resumes(rig)),
        Box::new(|| storm(rig)),
    ];
    for scheme in ["mqtt", "stomps", "stomp+ws", "mqtt+wss"] {
        jobs.push(Box::new(move || a_process_is_stopped_and_another_killed(rig, scheme)));
    }
    jobs
}

/// Makes closing it send a reset.
fn sever(socket: &TcpStream) {
    SockRef::from(socket).set_linger(Some(Duration::ZERO)).unwrap();
}

/// One is reset, one hangs up in the middle of a publish, and one falls silent.
fn workers_vanish_with_their_deliveries(rig: &Rig) {
    let (broker, ledger, queue) = (&rig.broker, Ledger::default(), rig.name("work"));
    let mut publisher = Publisher::new(broker, &ledger);
    ledger.declare(&mut publisher.client, &queue, DURABLE);
    publisher.publish(&queue, PERSISTENT, 600, 20_000);
    let work = |mut worker: Client| {
        worker.call(1, frames::qos(150, false));
        worker.call(1, frames::consume(&queue, "", PLAIN));
        for delivery in worker.deliveries(20) {
            ledger.waive(&queue, ledger.identify(&queue, &delivery));
            worker.send(1, frames::ack(delivery.tag(), false));
        }
        worker
    };
    let secure = Client::dial_tls(broker.listener("amqps"), &rig.authority.trust(None));
    sever(work(secure.opened(FRAME_MAX, 0)).socket());
    let begun = frames::message(1, "", &queue, PERSISTENT, &[0; 300_000]);
    work(broker.client()).write(&begun[..200_000]);
    let mut silent = Client::connect_tuned(broker.amqp, FRAME_MAX, 2);
    silent.send(1, frames::consume(&queue, "", PLAIN));
    silent.wait_for(|received| received.name() == "basic.consume-ok");

    let (api, path) = (broker.api(), format!("/api/queues/%2F/{queue}"));
    eventually("all that they held is back", || {
        thread::sleep(Duration::from_millis(100));
        let queue = api.get(&path);
        queue["consumers"] == 0 && queue["messages_unacknowledged"] == 0
    });
    assert!(ledger.drain(&mut publisher.client, &queue) >= 560);
    publisher.client.call(1, frames::delete(&queue));
}

/// It has a will, which is retained, and a session that fills while it is away.
fn a_device_vanishes_and_resumes(rig: &Rig) {
    let (broker, id) = (&rig.broker, rig.name("device"));
    let (orders, status) = (format!("{id}/orders"), format!("{id}/status"));
    let mut centre = Mqtt::listen(broker, mqtt::clean(""), &status, 0);
    let connect = Connect { last_will: mqtt::will(&status, 0), ..mqtt::lasting(&id) };
    let device = Mqtt::listen(broker, connect, &orders, 1);
    (0..10).for_each(|n| assert_eq!(centre.publish(mqtt::message(&orders, 1, [n])), 0));
    sever(&device.wire.socket);
    drop(device);
    assert_eq!(mqtt::text_of(&centre.delivery()), "gone");
    (10..20).for_each(|n| assert_eq!(centre.publish(mqtt::message(&orders, 1, [n])), 0));

    let mut device = Mqtt::connect(broker, mqtt::lasting(&id));
    for n in 0..20 {
        let order = device.delivery();
        assert_eq!(*order.payload, [n]);
        device.ack(PUBACK, mqtt::id_of(&order));
    }
    device.publish(mqtt::retained(&status, 1, ""));
    device.disconnect();
    Mqtt::connect(broker, mqtt::clean(&id)).disconnect();
}

fn a_process_is_stopped_and_another_killed(rig: &Rig, scheme: &str) {
    let confirmed = if scheme.starts_with("mqtt") { "--qos 1" } else { "--ack batch" };
    let line = format!(
        "{scheme} --exchange fanout --subscribers 4 --size 4KiB --confirms 50 {confirmed} --window 200"
    );
    let survivor = rig.load(&format!("{line} --count 2000"));
    let victim = rig.load(&format!("{line} --stalled 1 --count 1000000"));
    // Any moment will do, the handshakes included.
    thread::sleep(Duration::from_millis(fastrand::u64(5..100)));
    [&survivor, &victim].iter().for_each(|load| load.signal(Signal::STOP));
    thread::sleep(Duration::from_millis(300));
    drop(victim);
    survivor.signal(Signal::CONT);
    survivor.finish();
}

/// Ten times the usual connections come at once and subscribe. Some leave in order, some die, and
/// as many again as are usual never finish their handshakes.
fn storm(rig: &Rig) {
    let each = 11 * USUAL_CONNECTIONS / SCHEMES.len();
    let flags = format!("--no-traffic --idle {each} --idle-subscribed --duration 7d");
    let [first, second, victims @ ..] = SCHEMES.map(|it| rig.load(&format!("{it} {flags}")));
    let ports = ["amqp", "amqps", "mqtt", "stomps", "wss"].map(|port| rig.broker.listener(port));
    let mute = ports.iter().cycle().take(USUAL_CONNECTIONS).map(|port| Client::dial(*port));
    let mute = Vec::from_iter(mute);
    eventually("they have all subscribed", || {
        thread::sleep(Duration::from_millis(100));
        rig.broker.metric("rabbitmq_consumers") as usize >= each * SCHEMES.len()
    });
    mute.iter().step_by(2).for_each(|client| sever(client.socket()));
    drop((mute, victims));
    first.interrupt();
    second.interrupt();
}
