//! The parsers outside AMQP's codec, one at a time, each on changed samples of what it takes.

use std::borrow::Cow;

use bytes::BytesMut;
use rmqtt_codec::{v3, v5};
use tokio_util::codec::Decoder;

use super::choices::Choices;
use super::mqtt::{FILTERS, Mqtt, TOPICS, put_packet};
use super::stage::Speaker;
use super::stomp::Stomp;
use super::websocket;
use crate::amqp::Value;
use crate::amqp::client::Endpoint;
use crate::amqp::json::{table_from_json, table_to_json};
use crate::auth::{Credentials, Groups};
use crate::catalog::{Command, Parameter, Pattern, StreamStart};
use crate::config::{Config, SETTINGS, Sources};
use crate::message::Kept;
use crate::protocol::Protocol;
use crate::protocol::mqtt::{topics, wire};
use crate::services::ldap::ber;
use crate::stomp::{Cut, FrameWriter, Framer, Malformed, Version};
use crate::transport::websocket::{Upgrade, WebSocket};

const URIS: &[&str] = &[
    "amqp://",
    "amqp://u:p%40@host:1/v%2F?heartbeat=1&frame_max=4096",
    "amqps://[::1]/?certfile=c&keyfile=k&verify=verify_none&server_name_indication=n",
    "amqp://u@/v?connection_timeout=1&channel_max=1&auth_mechanism=external",
];
const PARAMETERS: &[(&str, &str)] = &[
    ("shovel", r#"{"src-uri":"amqp://","src-queue":"a","dest-uri":["amqp://"],"dest-queue":"b"}"#),
    (
        "shovel",
        r#"{"src-uri":"amqp://","src-exchange":"x","src-exchange-key":"k","src-delete-after":1,
        "src-consumer-args":{"x-stream-offset":"1h"},"ack-mode":"on-publish","dest-uri":"amqp://",
        "dest-exchange":"y","dest-publish-properties":{"expiration":"1","priority":1}}"#,
    ),
    ("federation-upstream", r#"{"uri":"amqp://","max-hops":1,"expires":1,"reconnect-delay":1}"#),
    ("federation-upstream-set", r#"[{"upstream":"a","exchange":"x"}]"#),
    ("vhost-limits", r#"{"max-connections":1,"max-queues":-1}"#),
    (
        "policy",
        r#"{"pattern":"","definition":{"max-age":"1D","overflow":"drop-head","expires":1}}"#,
    ),
    ("operator_policy", r#"{"pattern":"","definition":[["max-length",1]],"apply-to":"queues"}"#),
];
const PATTERNS: &[&str] = &[r"^(a|b.*)\.[^c-e]{2,3}$", r"^(?!amq\.)(\w+)\1", "^{username}-(?i)x+?"];
const SETTING_VALUES: &[&str] = &["1", "1.5GiB", "1h 2m", "0-3,7", "[::1]:1", "http://a,b", "ldap"];
const GROUPS: &str = "[[group]]\ndn = \"*\"\nvhosts = [\"/\"]\nread = \"^{username}\"\n\
                      [[group.topic]]\nexchange = \"x\"\nwrite = \"\"\nread = \"a\"\n";

thread_local! {
    static CONFIG: Config = Config::default();
}

pub fn check(choices: &mut Choices) {
    let parsers: [fn(&mut Choices); 12] = [
        stomp,
        mqtt_publish,
        mqtt_topic,
        web_socket,
        uri,
        parameter,
        pattern,
        setting,
        groups,
        ldap_replies,
        json_table,
        small,
    ];
    choices.pick(&parsers)(choices);
}

fn text(choices: &mut Choices, samples: &[&str]) -> String {
    let bytes = if choices.one_in(4) { choices.rest().into() } else { choices.edited(samples) };
    String::from_utf8_lossy(&bytes).into()
}

type StompFrame = (Vec<u8>, Vec<[Vec<u8>; 2]>, Vec<u8>);

fn stomp_frames<'a>(
    version: Version,
    reads: impl IntoIterator<Item = &'a [u8]>,
) -> (Vec<StompFrame>, Option<Malformed>) {
    let (mut framer, mut input, mut frames) = (Framer::new(version, 10_000), vec![], vec![]);
    for read in reads {
        input.extend(read);
        while !input.is_empty() {
            let len = match framer.cut(&input) {
                Ok(Cut::Frame(frame, len)) => {
                    let headers = frame.headers().map(|(name, value)| [name, value].map(Cow::into));
                    frames.push((frame.command.into(), headers.collect(), frame.body.into()));
                    len
                }
                Ok(Cut::Beats(len)) => len,
                Ok(Cut::Partial(_)) => break,
                Err(error) => return (frames, Some(error)),
            };
            input.drain(..len);
        }
    }
    (frames, None)
}

/// The cutting of reads changes nothing, and what is read can be written and read again.
fn stomp(choices: &mut Choices) {
    let (version, mut bytes) = (choices.pick(&[Version::V1_2, Version::V1_0]), Vec::new());
    Stomp::new(choices, &mut bytes).speak(choices, &mut bytes);
    choices.edit(&mut bytes);
    let piece_len = 1 + choices.below(256);
    bytes.extend(choices.rest());
    let whole = stomp_frames(version, [&bytes[..]]);
    assert_eq!(stomp_frames(version, bytes.chunks(piece_len)), whole);
    for (_, mut headers, body) in whole.0 {
        headers.retain(|[name, _]| name != b"content-length");
        let mut bytes = Vec::new();
        let start = FrameWriter::new("SEND", Version::V1_2, &mut bytes);
        headers.iter().fold(start, |frame, [name, value]| frame.header(name, value)).finish(&body);
        match stomp_frames(Version::V1_2, [&bytes[..]]) {
            (_, Some(Malformed::HeadTooLarge | Malformed::TooManyHeaders)) => {}
            (frames, _) => assert!(frames[0].1.starts_with(&headers) && frames[0].2 == body),
        }
    }
}

/// What both our parser and the codec take, they read the same.
fn mqtt_publish(choices: &mut Choices) {
    let (client, mut content) = (Mqtt::new(choices, &mut Vec::new()), Vec::new());
    let first = client.publish(choices, &mut content) ^ choices.pick(&[0, 0, 2, 4, 8]);
    choices.edit(&mut content);
    let Ok(ours) = wire::Publish::parse(first, &content, client.v5) else { return };
    let mut pieces = Vec::<u8>::new();
    let gather = |_, encoding: &[u8]| {
        pieces.extend(encoding);
        Ok(())
    };
    if wire::Property::all(ours.properties, gather).is_err() {
        return;
    }
    assert_eq!(pieces, ours.properties);
    let mut packet = Vec::new();
    put_packet(first, &content, &mut packet);
    let mut packet = BytesMut::from(&packet[..]);
    let theirs = match client.v5 {
        true => match v5::Codec::default().decode(&mut packet) {
            Ok(Some((v5::Packet::Publish(publish), _))) => publish,
            _ => return,
        },
        false => match v3::Codec::new(0).decode(&mut packet) {
            Ok(Some((v3::Packet::Publish(publish), _))) => publish,
            _ => return,
        },
    };
    assert_eq!((ours.topic, ours.payload), (&theirs.topic.as_bytes()[..], &theirs.payload[..]));
    assert_eq!(ours.id, theirs.packet_id.map_or(0, u16::from));
}

/// A topic comes back from its key, and any key has a topic.
fn mqtt_topic(choices: &mut Choices) {
    let samples = choices.pick(&[TOPICS, FILTERS]);
    let text = text(choices, samples);
    let filter = topics::Filter::parse(&text).ok();
    let (text, mut key, mut topic) = (text.as_bytes(), Vec::new(), Vec::new());
    topics::write_topic(text, &mut topic);
    assert!(topics::check_name(&topic).is_ok() && wire::is_text(&topic));
    if topics::check_name(text).is_ok() && wire::is_text(text) {
        topics::write_key(text, &mut key);
        topic.clear();
        topics::write_topic(&key, &mut topic);
        assert_eq!(topic, text);
        assert!(filter.is_none_or(|it| it.shared.is_some() || it.key.as_bytes() == key));
    }
}

/// The cutting of reads changes nothing.
fn web_socket(choices: &mut Choices) {
    let mut bytes = websocket::request(Protocol::Stomp, choices);
    choices.edit(&mut bytes);
    let mut frames = websocket::wrap(&choices.body(), choices);
    choices.edit(&mut frames);
    let piece_len = 1 + choices.below(256);
    bytes.extend(frames.iter().chain(choices.rest()));
    let receive = |piece_len| {
        let (mut socket, mut data) = (WebSocket::default(), Vec::new());
        for mut read in bytes.chunks(piece_len) {
            let (peer, offered) = (([127, 0, 0, 1], 1).into(), &[("v12.stomp", ())]);
            if socket.is_upgrading() {
                CONFIG.with(|config| socket.upgrade(&mut read, Upgrade { peer, config, offered }));
            }
            data.extend(socket.read(read, peer));
        }
        // How soon a bad request is refused does depend on it.
        let last_words = socket.last_words();
        (!last_words.is_empty()).then(|| (data, socket.take_replies(), last_words))
    };
    assert_eq!(receive(piece_len), receive(usize::MAX));
}

fn put(component: &str, value: serde_json::Value) {
    let (vhost, component, name) = ("/".into(), component.into(), "n".into());
    match (Parameter { vhost, component, name, value }).put() {
        Ok(Command::PutLink(link)) => _ = (link.check(), link.parameter_without_secrets()),
        Ok(Command::PutPolicy(policy)) => _ = policy.check(),
        _ => {}
    }
}

fn uri(choices: &mut Choices) {
    let text = text(choices, URIS);
    _ = text.parse::<Endpoint>().map(|endpoint| endpoint.to_string());
    put("federation-upstream", serde_json::json!({ "uri": text }));
}

fn parameter(choices: &mut Choices) {
    let (component, sample) = choices.pick(PARAMETERS);
    _ = serde_json::from_str(&text(choices, &[sample])).map(|value| put(component, value));
}

fn pattern(choices: &mut Choices) {
    let name = choices.word(&["a.fg", "guest-X"]);
    let variables = [("username", &*String::from_utf8_lossy(&name))];
    _ = Pattern::expand(&text(choices, PATTERNS), &variables).map(|it| it.grants(&name));
}

fn setting(choices: &mut Choices) {
    let flag = (&SETTINGS[choices.below(SETTINGS.len())], text(choices, SETTING_VALUES));
    _ = Sources { flags: vec![flag], ..Sources::default() }.load().map_err(|it| it.to_string());
}

fn groups(choices: &mut Choices) {
    _ = Groups::parse(&text(choices, &[GROUPS])).map(|it| it.user("guest", &Default::default()));
}

/// The cutting of reads changes nothing.
fn ldap_replies(choices: &mut Choices) {
    let agreement = b"\x30\x0c\x02\x01\x01\x78\x07\x0a\x01\x00\x04\x00\x04\x00";
    let mut bytes = choices.edited(&[&agreement[..], b"\x30\x84\0\0\0\x04\x30\x02\x30\x00"]);
    let cut = choices.below(bytes.len() + 1);
    bytes.extend(choices.rest());
    _ = ber::agrees_to_tls(&bytes);
    let in_two = ber::whole_replies_len(&bytes[..cut])
        .and_then(|first| Some(first + ber::whole_replies_len(&bytes[first..])?));
    assert_eq!(in_two, ber::whole_replies_len(&bytes));
}

/// Arguments and headers come back from a table as they were given.
fn json_table(choices: &mut Choices) {
    let text = text(choices, &[r#"{"a":[1,-2.5,null,{"b":true,"c":[[]]}],"":"é"}"#]);
    let Ok(serde_json::Value::Object(object)) = serde_json::from_str(&text) else { return };
    if let Ok(table) = table_from_json(&object) {
        assert_eq!(table_to_json(table.as_table()).as_object(), Some(&object));
    }
}

/// A login, a stream's offset and a stored message.
fn small(choices: &mut Choices) {
    let mechanism = choices.word(&["PLAIN", "AMQPLAIN"]);
    let bytes = choices.edited(&["\0u\0p", "\x05LOGINS\0\0\0\x01u", "12h", &"\0".repeat(24)]);
    _ = Credentials::parse(&mechanism, &bytes).map(|it| it.user().len());
    _ = StreamStart::read(Value::LongStr(&bytes), choices.number());
    if let Some(kept) = Kept::from_bytes(bytes) {
        assert_eq!(kept.to_batch().message(0).body.to_vec(), kept.message().body.to_vec());
    }
}
