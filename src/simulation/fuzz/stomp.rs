//! A STOMP client of any version.

use super::choices::Choices;
use super::stage::Speaker;
use super::tables::{CONSUMER_ARGUMENTS, Entries, HEADERS, KEYS, QUEUE_ARGUMENTS, QUEUES, Usual};
use crate::stomp::{Cut, FrameWriter, Framer, HEART_BEAT, Version};

const DESTINATIONS: &[&str] = &[
    "/queue/a",
    "/topic/a",
    "/topic/#",
    "/queue/b",
    "/amq/queue/a",
    "/amq/queue/c",
    "/exchange/amq.fanout",
    "/exchange/x/a",
    "/topic/a.b",
    "/queue/a%2Fb",
    "/reply-queue/a",
];
const IDS: &[&str] = &["1", "2", "3", "/temp-queue/r"];

const OF_CONNECT: Entries = &[
    ("heart-beat", Usual::Word(&["0,0", "1000,1000", "0,1", "4294967295,1"])),
    ("host", Usual::Word(&["/"])),
    ("login", Usual::Word(&["guest"])),
    ("passcode", Usual::Word(&["guest"])),
];
const OF_SEND: Entries = &[
    ("persistent", Usual::Flag),
    ("priority", Usual::Number),
    ("expiration", Usual::Number),
    ("timestamp", Usual::Number),
    ("reply-to", Usual::Word(&["/temp-queue/r", "/queue/a", "amq.rabbitmq.reply-to"])),
    ("content-type", Usual::Word(&["text/plain"])),
    ("correlation-id", Usual::Word(KEYS)),
    ("amqp-message-id", Usual::Word(KEYS)),
    ("user-id", Usual::Word(&["guest"])),
];
const OF_SUBSCRIBE: Entries = &[
    ("prefetch-count", Usual::Number),
    ("durable", Usual::Flag),
    ("auto-delete", Usual::Flag),
    ("exclusive", Usual::Flag),
    ("x-queue-name", Usual::Word(QUEUES)),
];

pub struct Stomp {
    framer: Framer,
    input: Vec<u8>,
    /// Of the messages that it may settle.
    ids: Vec<Vec<u8>>,
    /// That of the last request that it was delivered.
    reply_to: Vec<u8>,
}

fn with_some<'a>(
    mut frame: FrameWriter<'a>,
    choices: &mut Choices,
    among: &[Entries],
) -> FrameWriter<'a> {
    for _ in 0..choices.below(5) {
        let entries = choices.pick(among);
        let (name, usual) = choices.pick(entries);
        let value = match usual {
            Usual::Number => choices.number().to_string().into(),
            Usual::Flag => choices.word(&["true", "false"]),
            Usual::Word(words) => choices.word(words),
            Usual::List(_) | Usual::Table(_) => choices.word(KEYS),
        };
        // A wrong length is for garbled frames, after which the broker need not let a client leave.
        let name = Some(choices.word(&[name])).filter(|name| name != b"content-length");
        frame = frame.header(name.unwrap_or_default(), value);
    }
    frame
}

impl Stomp {
    pub fn new(choices: &mut Choices, out: &mut Vec<u8>) -> Self {
        let version = choices.pick(&[Version::V1_2, Version::V1_1, Version::V1_0]);
        let frame = FrameWriter::new(choices.pick(&["CONNECT", "STOMP"]), version, out);
        with_some(frame.header("accept-version", version.name()), choices, &[OF_CONNECT])
            .finish(b"");
        let framer = Framer::new(version, usize::MAX);
        Self { framer, input: Vec::new(), ids: Vec::new(), reply_to: Vec::new() }
    }
}

impl Speaker for Stomp {
    fn speak(&mut self, choices: &mut Choices, out: &mut Vec<u8>) {
        let command = match choices.below(16) {
            0..5 => "SEND",
            5..9 => "SUBSCRIBE",
            9..12 => choices.pick(&["ACK", "NACK"]),
            12..14 => choices.pick(&["BEGIN", "COMMIT", "BEGIN", "ABORT"]),
            14 => "UNSUBSCRIBE",
            _ if choices.flag() => choices.pick(&["DISCONNECT", "CONNECT", "MESSAGE"]),
            _ => return out.extend(HEART_BEAT),
        };
        let in_transaction = ["BEGIN", "COMMIT", "ABORT"].contains(&command) || choices.one_in(8);
        let frame = FrameWriter::new(command, self.framer.version, out)
            .header_if("receipt", choices.one_in(3).then(|| choices.word(IDS)))
            .header_if("transaction", in_transaction.then(|| choices.word(&["t", "t", "u"])));
        match command {
            "SEND" => {
                let replies = choices.one_in(12);
                let to = if replies { self.reply_to.clone() } else { choices.word(DESTINATIONS) };
                let among = [OF_SEND, OF_SEND, HEADERS, QUEUE_ARGUMENTS];
                with_some(frame.header("destination", to), choices, &among).finish(&choices.body());
            }
            "SUBSCRIBE" | "UNSUBSCRIBE" => {
                let frame = frame
                    .header_if("id", (!choices.one_in(8)).then(|| choices.word(IDS)))
                    .header("destination", choices.word(DESTINATIONS))
                    .header("ack", choices.word(&["client", "client-individual", "auto"]));
                let among = [OF_SUBSCRIBE, OF_SUBSCRIBE, CONSUMER_ARGUMENTS, QUEUE_ARGUMENTS];
                with_some(frame, choices, &among).finish(b"");
            }
            "ACK" | "NACK" => {
                let index = choices.below(4);
                let id = (index < self.ids.len()).then(|| self.ids.remove(index));
                let id = id.unwrap_or_else(|| choices.edited(&["T_1@@session@@1"]));
                let frame = frame.header("id", &id).header("message-id", &id);
                frame.header("requeue", choices.word(&["true", "false"])).finish(b"");
            }
            _ => frame.finish(b""),
        }
    }

    fn hear(&mut self, bytes: &[u8], _: &mut Vec<u8>) {
        self.input.extend(bytes);
        let mut rest = &self.input[..];
        while !rest.is_empty() {
            let len = match self.framer.cut(rest) {
                Ok(Cut::Frame(frame, len)) => {
                    let commands = [&b"CONNECTED"[..], b"MESSAGE", b"RECEIPT", b"ERROR"];
                    assert!(commands.contains(&frame.command), "{}", rest.escape_ascii());
                    self.ids.extend(frame.header("message-id").map(Vec::from));
                    frame.header("reply-to").into_iter().for_each(|to| self.reply_to = to.into());
                    len
                }
                Ok(Cut::Beats(len)) => len,
                Ok(Cut::Partial(_)) => break,
                Err(error) => panic!("{error}: {}", rest.escape_ascii()),
            };
            rest = &rest[len..];
        }
        self.input.drain(..self.input.len() - rest.len());
    }

    fn leave(&mut self, out: &mut Vec<u8>) {
        FrameWriter::new("DISCONNECT", self.framer.version, out).finish(b"");
    }
}
