//! Every AMQP operation with every level of access.

use serde_json::json;
use shardmq::amqp::{ArrayBuf, Method, Properties, Table, TableBuf, Value};

use crate::support::frames::{self, NO_ACK, NOWAIT, PASSIVE, PLAIN, TRANSIENT};
use crate::tenant::{Tenant, attempt, refused_text};

const RIGHTS: [&str; 3] = ["configure", "write", "read"];

/// A right, a kind and a name.
type Need = (&'static str, &'static str, &'static str);

/// Its frames, and what it needs, in the order in which that is checked.
struct Operation(Vec<u8>, Vec<Need>);

fn declare_with_alternate<'a>(exchange: &'a str, flags: u8, arguments: Table<'a>) -> Method<'a> {
    Method::ExchangeDeclare {
        exchange: exchange.as_bytes(),
        kind: b"topic",
        passive: false,
        durable: false,
        auto_delete: false,
        internal: false,
        nowait: flags == NOWAIT,
        arguments,
    }
}

fn message(exchange: &str, key: &str, properties: Properties<'_>) -> Vec<u8> {
    frames::message(1, exchange, key, &properties.to_vec(), b"m")
}

/// Queue `q` and exchanges `x` and `y` exist, and so do `old-q` and `old-x`, which lead on to `y`.
fn operations() -> Vec<Operation> {
    let [configure, write, read] = RIGHTS;
    let queue = |right, name| (right, "queue", name);
    let exchange = |right, name| (right, "exchange", name);
    let one =
        |method: Method<'_>, needs: &[Need]| Operation(frames::method(1, method), needs.into());
    let publish = |to, need| Operation(frames::message(1, to, "k", TRANSIENT, b"m"), vec![need]);
    let (dead_letters, alternate) =
        (onward("x-dead-letter-exchange"), onward("alternate-exchange"));
    let (dead_letters, alternate) = (dead_letters.as_table(), alternate.as_table());
    let (destination, source, routing_key, nowait, arguments) =
        (b"y", b"x", b"k", false, Table::EMPTY);
    let to_queue = [queue(write, "q"), exchange(read, "x")];
    let to_exchange = [exchange(write, "y"), exchange(read, "x")];
    let in_two_frames = [
        frames::method(1, frames::publish("x", "k")),
        frames::header(1, 2, TRANSIENT),
        frames::body(1, b"a"),
        frames::body(1, b"b"),
    ];
    vec![
        one(frames::declare("q", PASSIVE), &[]),
        one(frames::declare_exchange("x", "", PASSIVE), &[]),
        one(frames::consume("amq.rabbitmq.reply-to", "", NO_ACK), &[]),
        one(frames::declare("amq.rabbitmq.reply-to", PLAIN), &[]),
        one(frames::declare("q", PLAIN), &[queue(configure, "q")]),
        one(frames::declare("new", PLAIN), &[queue(configure, "new")]),
        one(frames::declare("new", NOWAIT), &[queue(configure, "new")]),
        one(frames::declare_with("old-q", PLAIN, dead_letters), &[queue(configure, "old-q")]),
        one(
            frames::declare_with("new", PLAIN, dead_letters),
            &[queue(configure, "new"), queue(read, "new"), exchange(write, "y")],
        ),
        one(frames::delete("new"), &[queue(configure, "new")]),
        one(frames::purge("q"), &[queue(read, "q")]),
        one(frames::declare_exchange("x", "topic", PLAIN), &[exchange(configure, "x")]),
        one(frames::declare_exchange("new", "topic", PLAIN), &[exchange(configure, "new")]),
        one(declare_with_alternate("old-x", PLAIN, alternate), &[exchange(configure, "old-x")]),
        one(
            declare_with_alternate("new", PLAIN, alternate),
            &[exchange(configure, "new"), exchange(read, "new"), exchange(write, "y")],
        ),
        one(delete_exchange("new", false), &[exchange(configure, "new")]),
        one(frames::bind("q", "x", "k", PLAIN), &to_queue),
        one(
            Method::QueueUnbind { queue: b"q", exchange: source, routing_key, arguments },
            &to_queue,
        ),
        one(
            Method::ExchangeBind { destination, source, routing_key, nowait, arguments },
            &to_exchange,
        ),
        one(
            Method::ExchangeUnbind { destination, source, routing_key, nowait, arguments },
            &to_exchange,
        ),
        one(frames::consume("q", "", PLAIN), &[queue(read, "q")]),
        one(Method::BasicGet { queue: b"q", no_ack: true }, &[queue(read, "q")]),
        publish("x", exchange(write, "x")),
        publish("", exchange(write, "amq.default")),
        Operation(in_two_frames.concat(), vec![exchange(write, "x")]),
    ]
}

fn onward(argument: &str) -> TableBuf {
    TableBuf::new().with(argument, "y".into())
}

fn delete_exchange(exchange: &str, nowait: bool) -> Method<'_> {
    Method::ExchangeDelete { exchange: exchange.as_bytes(), if_unused: false, nowait }
}

fn furnished() -> Tenant {
    let tenant = Tenant::start();
    let mut guest = tenant.guest();
    guest.declare("q", PLAIN);
    guest
        .call(1, frames::declare_with("old-q", PLAIN, onward("x-dead-letter-exchange").as_table()));
    guest.call(1, declare_with_alternate("old-x", PLAIN, onward("alternate-exchange").as_table()));
    for exchange in ["x", "y"] {
        guest.call(1, frames::declare_exchange(exchange, "topic", PLAIN));
    }
    tenant
}

#[test]
fn every_operation_needs_exactly_its_rights() {
    let tenant = furnished();
    let mut guest = tenant.guest();
    let mut check = |Operation(frames, _): &Operation, lacking: Option<&Need>| {
        guest.call(1, frames::delete("new"));
        guest.call(1, delete_exchange("new", false));
        let closed = attempt(&mut tenant.ann(), frames);
        let method = Method::decode(&frames[7..][..frames[6].into()]).unwrap();
        let expected = lacking.map(|(right, kind, name)| {
            let id = method.id();
            (403, refused_text(right, &format!("{kind} '{name}'")), (id.class, id.method))
        });
        assert_eq!(closed.map(|it| (it.code, it.text, it.cause)), expected, "{method:?}");
    };
    for level in 0..8 {
        let patterns = [1, 2, 4].map(|bit| if level & bit == 0 { "" } else { ".*" });
        tenant.permit("ann", patterns);
        let lacks = |need: &&Need| RIGHTS.iter().zip(patterns).any(|it| it == (&need.0, ""));
        operations().iter().for_each(|operation| check(operation, operation.1.iter().find(lacks)));
    }
    for operation in operations() {
        let name =
            |right| operation.1.iter().find(|need| need.0 == right).map_or("", |need| need.2);
        tenant.permit(
            "ann",
            RIGHTS.map(|right| format!("^{}$", name(right))).each_ref().map(|it| &**it),
        );
        check(&operation, None);
        let all_but = RIGHTS.map(|right| format!("^(?!{}$)", name(right)));
        tenant.permit("ann", all_but.each_ref().map(|it| &**it));
        check(&operation, operation.1.first());
    }
}

#[test]
fn a_right_is_checked_before_existence_and_on_the_name_that_is_meant() {
    let tenant = furnished();
    tenant.permit("ann", [r"^amq\.gen-", "", "^q$"]);
    let mut ann = tenant.ann();
    assert_eq!(ann.refused(frames::purge("missing")).code, 403);
    assert_eq!(
        attempt(&mut ann, &message("missing", "", Properties::default())).unwrap().code,
        403
    );
    let generated = ann.declare("", PLAIN);
    let text = ann.refused(frames::consume("", "", PLAIN)).text;
    assert_eq!(text, refused_text("read", &format!("queue '{generated}'")));
    ann.declare("q", PASSIVE);
    ann.call(1, frames::purge(""));
}

#[test]
fn commands_sent_without_waiting_get_no_more_than_those_sent_one_by_one() {
    let tenant = furnished();
    tenant.permit("ann", [".*", "^q$", ".*"]);
    tenant.permit_topics("new", "", "^own$");
    let alternate = onward("alternate-exchange");
    let again = [
        delete_exchange("old-x", true),
        declare_with_alternate("old-x", NOWAIT, alternate.as_table()),
    ];
    let early =
        [frames::declare_exchange("new", "topic", NOWAIT), frames::bind("q", "new", "#", NOWAIT)];
    for (methods, right, subject) in
        [(again, "write", "exchange 'y'"), (early, "read", "topic '#' in exchange 'new'")]
    {
        let closed = attempt(&mut tenant.ann(), &frames::methods(1, &methods));
        assert_eq!(closed.unwrap().text, refused_text(right, subject));
    }
}

#[test]
fn a_redeclare_behind_other_commands_needs_no_right_to_the_dead_letter_exchange() {
    let tenant = furnished();
    tenant.permit("ann", [".*", "", ".*"]);
    let dead_letters = onward("x-dead-letter-exchange");
    for (queue, code) in [("old-q", None), ("old-q\n", None), ("new\n", Some(403))] {
        let methods = [
            delete_exchange("missing", true),
            frames::declare_with(queue, NOWAIT, dead_letters.as_table()),
        ];
        let closed = attempt(&mut tenant.ann(), &frames::methods(1, &methods));
        assert_eq!(closed.map(|it| it.code), code, "{queue:?}");
    }
}

#[test]
fn a_line_feed_in_its_name_does_not_expose_a_queue_of_replies() {
    let tenant = furnished();
    let mut ann = tenant.ann();
    ann.call(1, frames::consume("amq.rabbitmq.reply-to", "", NO_ACK));
    let request = Properties { reply_to: Some(b"amq.rabbitmq.reply-to"), ..Properties::default() };
    assert!(attempt(&mut ann, &message("", "q", request)).is_none());
    let get = json!({"count": 1, "ackmode": "ack_requeue_false", "encoding": "auto"});
    let got = tenant.api.post("/api/queues/shop/q/get", get).json();
    let name = got[0]["properties"]["reply_to"].as_str().unwrap();
    let disguised = format!("\n{name}");
    ann.call(1, frames::delete(&disguised));
    ann.declare(name, PASSIVE);
    let refusal = ann.refused(frames::bind(&disguised, "x", "#", PLAIN));
    assert!(refusal.text.contains("not permitted on volatile"), "{refusal:?}");
}

#[test]
fn topic_permissions_restrict_every_key_of_a_publish_and_of_a_binding() {
    let tenant = furnished();
    for exchange in ["x", "amq.direct"] {
        tenant.permit_topics(exchange, r"^{vhost}\.{username}\.", r"^{username}\.");
    }
    let plain = |exchange, key| message(exchange, key, Properties::default());
    let copied = |header, key: &str| {
        let keys = ArrayBuf::from_iter(["shop.ann.2".into(), key.into()]);
        let headers = TableBuf::new().with(header, Value::Array(keys.as_array()));
        message(
            "x",
            "shop.ann.1",
            Properties { headers: Some(headers.as_table()), ..Default::default() },
        )
    };
    let bind = |exchange, key| frames::method(1, frames::bind("q", exchange, key, PLAIN));
    let mut ann = tenant.ann();
    for (frames, refusal) in [
        ([plain("x", "shop.ann.1"), plain("y", "any"), plain("amq.direct", "any")].concat(), None),
        (
            [plain("x", "shop.ann.1"), plain("x", "shop.bob.1")].concat(),
            Some(("write", "shop.bob.1")),
        ),
        (copied("CC", "shop.ann.3"), None),
        (copied("CC", "shop.bob.1"), Some(("write", "shop.bob.1"))),
        (copied("BCC", "shop.bob.1"), Some(("write", "shop.bob.1"))),
        ([bind("x", "ann.#"), bind("y", "#"), bind("amq.direct", "any")].concat(), None),
        (bind("x", "#"), Some(("read", "#"))),
    ] {
        let expected = refusal
            .map(|(right, key)| refused_text(right, &format!("topic '{key}' in exchange 'x'")));
        assert_eq!(attempt(&mut ann, &frames).map(|closed| closed.text), expected);
    }
}

#[test]
fn only_an_impersonator_may_claim_another_user_id() {
    let tenant = Tenant::start();
    let mut ann = tenant.ann();
    for (tags, claimed, code) in
        [("", "ann", None), ("administrator", "bob", Some(406)), ("impersonator", "bob", None)]
    {
        tenant.put_ann(tags);
        let properties = Properties { user_id: Some(claimed.as_bytes()), ..Default::default() };
        assert_eq!(attempt(&mut ann, &message("", "", properties)).map(|it| it.code), code);
    }
}
