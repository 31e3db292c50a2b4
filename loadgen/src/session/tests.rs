use super::*;
use crate::Scenario;

#[derive(Default)]
struct Record {
    output: Vec<u8>,
    deliveries: Vec<(u8, Option<&'static str>)>,
    answers: Vec<(u64, bool)>,
}

impl Sink for Record {
    fn output(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }

    fn delivery(&mut self, body: &[u8], damage: Option<&'static str>) {
        assert!(body.iter().all(|byte| *byte == body[0]));
        self.deliveries.push((body[0], damage));
    }

    fn answer(&mut self, sequence: u64, accepted: bool) {
        self.answers.push((sequence, accepted));
    }
}

/// What a subscriber of `t` makes of `wire` once it is open, the same for reads of every length.
fn received(scenario: &str, flags: &str, greeting: &[u8], wire: &[u8]) -> Record {
    let flags = Vec::from_iter(flags.split_whitespace().chain(["--size=300"]));
    let plan = Plan::new(&Scenario::named(scenario).unwrap().workload(&flags).unwrap());
    let read = |step| {
        let role = Role { source: Some("t".into()), ..Role::default() };
        let mut session = Session::new(&plan, &Endpoint::default(), role, &mut Vec::new()).unwrap();
        session.receive(greeting, &mut Record::default()).unwrap();
        assert_eq!(session.state, State::Open);
        let mut record = Record::default();
        wire.chunks(step).for_each(|piece| session.receive(piece, &mut record).unwrap());
        record
    };
    let whole = read(wire.len());
    for cut in (1..wire.len()).step_by(7).map(read) {
        assert_eq!((&cut.deliveries, &cut.answers), (&whole.deliveries, &whole.answers));
        assert!(flags.contains(&"--ack=batch") || cut.output == whole.output);
    }
    whole
}

fn publish(first_byte: u8, topic: u8, id: u8, size: u8) -> Vec<u8> {
    let head = [first_byte, 0x80 | (size + 5), 2, 0, 1, topic, 0, id];
    [&head[..], &vec![id; 256 + usize::from(size)]].concat()
}

#[test]
fn mqtt_deliveries_are_judged_and_acknowledged_one_by_one() {
    let wire = [
        publish(0x34, b't', 1, 44),
        publish(0x34, b't', 2, 44),
        vec![0x62, 2, 0, 1],
        publish(0x34, b'u', 3, 44),
        publish(0x3C, b't', 4, 44),
        publish(0x34, b't', 5, 45),
        publish(0x34, b't', 6, 44),
    ];
    let greeting = [0x20, 2, 0, 0, 0x90, 3, 0, 1, 2];
    let record = received("mqtt-pipe-16", "--qos=2 --confirms=1", &greeting, &wire.concat());
    let expected = [
        (1, None),
        (2, None),
        (3, Some("has the wrong topic")),
        (4, Some("is marked as redelivered")),
        (5, Some("has another size than --size")),
        (6, None),
    ];
    assert_eq!(record.deliveries, expected);
    let acks = [(0x50, 1), (0x50, 2), (0x70, 1), (0x50, 3), (0x50, 4), (0x50, 5), (0x50, 6)];
    assert_eq!(record.output, acks.map(|(kind, id)| [kind, 2, 0, id]).concat());
}

#[test]
fn an_mqtt_5_reason_code_tells_a_confirm_from_a_refusal() {
    let greeting = [0x20, 3, 0, 0, 0, 0x90, 4, 0, 1, 0, 1];
    let wire = [0x40, 2, 0, 1, 0x40, 3, 0, 2, 0x10, 0x40, 4, 0, 3, 0x97, 0];
    let record = received("mqtt-durable", "--mqtt-version=5", &greeting, &wire);
    assert_eq!(record.answers, [(0, true), (1, true), (2, false)]);
}

#[test]
fn an_mqtt_answer_of_another_qos_or_an_identifier_of_zero_is_an_error() {
    let numbered = [publish(0x32, b't', 1, 44), publish(0x32, b't', 0, 44)].concat();
    for (qos, wire) in
        [(2, &[0x40, 2, 0, 1][..]), (1, &[0x70, 2, 0, 1]), (1, &[0x40, 2, 0, 0]), (1, &numbered)]
    {
        let flags = ["--size=300", "--confirms=1", &format!("--qos={qos}")];
        let plan = Plan::new(&Scenario::named("mqtt-pipe-16").unwrap().workload(&flags).unwrap());
        let role = Role { source: Some("t".into()), ..Role::default() };
        let mut session = Session::new(&plan, &Endpoint::default(), role, &mut Vec::new()).unwrap();
        let mut record = Record::default();
        session.receive(&[0x20, 2, 0, 0, 0x90, 3, 0, 1, qos], &mut record).unwrap();
        assert!(session.receive(wire, &mut record).is_err() && record.answers.is_empty());
    }
}

#[test]
fn stomp_deliveries_are_judged_and_acknowledged_by_their_own_ids() {
    let message = |id: u8, name: &str, more: &str| {
        let head = format!(
            "MESSAGE\nsubscription:s\ndestination:/queue/{name}\nmessage-id:m{id}\nack:a\\c{id}\n\
             {more}content-length:300\n\n"
        );
        [head.as_bytes(), &[id; 300], b"\0\n"].concat()
    };
    let wire = [
        message(0, "t", ""),
        message(10, "t", ""),
        message(11, "u", ""),
        message(12, "t", "redelivered:true\n"),
        message(100, "t", ""),
    ];
    let greeting = b"CONNECTED\nversion:1.2\n\n\0RECEIPT\nreceipt-id:subscribed\n\n\0";
    for (flag, acked) in [("--ack=each", &[0, 10, 11, 12, 100][..]), ("--ack=batch", &[100])] {
        let record = received("stomp-pipe-16", flag, greeting, &wire.concat());
        let sound = Vec::from_iter(record.deliveries.iter().map(|it| (it.0, it.1.is_none())));
        assert_eq!(sound, [(0, true), (10, true), (11, false), (12, false), (100, true)]);
        let acks = String::from_iter(acked.iter().map(|id| format!("ACK\nid:a\\c{id}\n\n\0")));
        assert_eq!(record.output, acks.as_bytes());
    }
}
