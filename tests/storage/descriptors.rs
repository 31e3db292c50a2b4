//! Running out of descriptors refuses new connections, and nothing else.

use std::io::Read;
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use serde_json::json;

use crate::files::files;
use crate::ledger::Ledger;
use crate::mqtt::{self, Mqtt};
use crate::publisher::Publisher;
use crate::support::frames::{self, DURABLE, PERSISTENT, PLAIN, TRANSIENT};
use crate::support::tls::Authority;
use crate::support::{BINARY, Broker, Client, PATIENCE, command, eventually};
use crate::{KIB, MIB};

const OPEN_FILES: usize = 400;
const PORTS: [&str; 8] = ["amqp", "amqps", "mqtt", "mqtts", "stomp", "stomps", "ws", "wss"];
const HAS_ROOM: &str = "/api/health/checks/below-node-connection-limit";

fn start(authority: &Authority) -> Broker {
    let mut broker = Broker::stopped();
    let script = format!("ulimit -n {OPEN_FILES} && exec \"$0\" serve --shards 2 \"$@\"");
    let mut command = command("sh", &broker.data_dir());
    command.args(["-c", &script, BINARY]).args(authority.flags(&["--handshake-timeout=1h"]));
    command.args(PORTS[2..].iter().map(|port| format!("--{port}=127.0.0.1:0")));
    broker.launch(command);
    broker
}

/// Those who connected while there was room.
struct Residents<'a> {
    publisher: Publisher<'a>,
    consumer: Client,
    device: Mqtt,
}

impl<'a> Residents<'a> {
    fn connect(broker: &Broker, ledger: &'a Ledger) -> Self {
        let device = Mqtt::connect(broker, mqtt::lasting("device"));
        Self { publisher: Publisher::new(broker, ledger), consumer: broker.client(), device }
    }

    /// Writes to both databases, makes new files in both logs, and reads those back.
    fn work(&mut self, broker: &Broker, ledger: &Ledger) {
        let (before, count) = (files(broker, ".journal"), 12 * MIB / (64 * KIB));
        ledger.declare_fanout(&mut self.consumer, "all", &["a", "b"]);
        ledger.declare(&mut self.consumer, "transient", PLAIN);
        self.publisher.publish("all", PERSISTENT, count, 64 * KIB);
        self.publisher.publish("transient", TRANSIENT, count, 64 * KIB);
        assert_ne!(files(broker, ".journal"), before);
        eventually("a backlog is paged out", || !files(broker, ".scratch").is_empty());
        for queue in ["a", "b", "transient"] {
            assert_eq!(ledger.drain(&mut self.consumer, queue), count);
            self.consumer.call(1, frames::delete(queue));
        }
        self.consumer.declare("later", DURABLE);

        assert_eq!(self.device.publish(mqtt::retained("kept", 2, "state")), 0);
        assert_eq!(self.device.subscribe("kept", mqtt::at(1), 0), 1);
        assert_eq!(mqtt::text_of(&self.device.delivery()), "state");
    }
}

fn await_calm(broker: &Broker) {
    eventually("it uses under a fifth of a core", || {
        let before = broker.cpu_time();
        thread::sleep(Duration::from_millis(500));
        broker.cpu_time() - before < Duration::from_millis(100)
    });
}

fn assert_recovers(mut broker: Broker) {
    eventually("no client is left", || broker.descriptors().len() < 100);
    assert_eq!(broker.api().status(HAS_ROOM), 200);
    assert_eq!(broker.client().depth("later"), 0);
    assert!(Mqtt::connect(&broker, mqtt::lasting("device")).connack.session_present);
    broker.stop();
    assert!(!broker.log().contains("Too many open files") && !broker.log().contains("ERROR"));
}

#[test]
fn a_flood_on_every_port_is_refused_while_those_inside_carry_on() {
    let (authority, ledger) = (Authority::new(), Ledger::default());
    let broker = start(&authority);
    let mut residents = Residents::connect(&broker, &ledger);
    let ports = PORTS.iter().chain(&["http", "https"]).map(|port| broker.listener(port));
    let ports = Vec::from_iter(ports);
    let flood =
        ports.iter().cycle().take(70 * ports.len()).map(|port| TcpStream::connect(port).unwrap());
    let flood = Vec::from_iter(flood);

    eventually("there is no room", || broker.api().status(HAS_ROOM) == 503);
    for port in &ports[..PORTS.len()] {
        let mut late = TcpStream::connect(port).unwrap();
        late.set_read_timeout(Some(PATIENCE)).unwrap();
        assert_eq!(late.read(&mut [0]).unwrap(), 0);
    }
    assert!(broker.log().contains("raise the open-file limit"));
    residents.work(&broker, &ledger);
    await_calm(&broker);

    drop((flood, residents));
    assert_recovers(broker);
}

#[test]
fn links_that_there_is_no_room_for_say_so_and_leave_the_files_theirs() {
    let (authority, ledger) = (Authority::new(), Ledger::default());
    let broker = start(&authority);
    let mut residents = Residents::connect(&broker, &ledger);
    let shovel = |name: usize| {
        let value = json!({
            "src-uri": "amqp://", "src-queue": "from", "dest-uri": broker.url(), "dest-queue": "to",
            "reconnect-delay": 3600,
        });
        json!({"vhost": "links", "component": "shovel", "name": name.to_string(), "value": value})
    };
    let shovels = Vec::from_iter((0..OPEN_FILES / 2).map(shovel));
    let api = broker.api();
    api.post("/api/definitions", json!({"vhosts": [{"name": "links"}], "parameters": shovels}));
    eventually("each has tried", || !api.get("/api/shovels").to_string().contains("starting"));
    assert!(api.get("/api/shovels").to_string().contains("open-file limit"));
    residents.work(&broker, &ledger);
    await_calm(&broker);

    api.delete("/api/vhosts/links");
    drop(residents);
    assert_recovers(broker);
}
