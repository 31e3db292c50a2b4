//! An AMQP client that keeps two channels open, whatever the broker thinks of its requests.

use std::sync::Arc;

use super::choices::Choices;
use super::methods::{self, Channel};
use super::stage::Speaker;
use super::tables::{Entries, Usual, table};
use crate::amqp::client::{Client, ClientError, Content, Endpoint, Handler};
use crate::amqp::{FRAME_MIN, Method, PROTOCOL_HEADER, Properties, TableBuf};

const CAPABILITIES: Entries = &[
    ("authentication_failure_close", Usual::Flag),
    ("connection.blocked", Usual::Flag),
    ("consumer_cancel_notify", Usual::Flag),
];
const CLIENT_PROPERTIES: Entries =
    &[("capabilities", Usual::Table(CAPABILITIES)), ("connection_name", Usual::Word(&["n"]))];

pub struct Amqp {
    client: Client,
    ear: Ear,
}

#[derive(Default)]
struct Ear {
    output: Vec<u8>,
    /// By channel.
    last_tags: [u64; 3],
    reply_to: Vec<u8>,
    is_over: bool,
}

impl Amqp {
    pub fn new(choices: &mut Choices, out: &mut Vec<u8>) -> Self {
        let heartbeat = Some(choices.pick(&[0, 0, 0, 1]));
        let frame_max = choices.pick(&[131_072, FRAME_MIN]);
        let endpoint = Endpoint { heartbeat, frame_max, ..Endpoint::default() };
        Self { client: Client::new(Arc::new(endpoint), out), ear: Ear::default() }
    }
}

/// The frames of a handshake that does not wait for its answers, and may be a bad one.
pub fn handshake(choices: &mut Choices, out: &mut Vec<u8>) {
    let properties = table(choices, CLIENT_PROPERTIES);
    let login = TableBuf::new().with("LOGIN", "guest".into()).with("PASSWORD", "guest".into());
    let (mechanism, response) = choices.pick(&[
        (&b"PLAIN"[..], &b"\0guest\0guest"[..]),
        (b"AMQPLAIN", login.as_table().as_bytes()),
        (b"EXTERNAL", b""),
    ]);
    let (client_properties, response) = (properties.as_table(), &choices.edited(&[response]));
    Method::ConnectionStartOk { client_properties, mechanism, response, locale: b"" }
        .encode(0, out);
    let (channel_max, heartbeat) = (choices.number() as u16, choices.number() as u16);
    let frame_max = choices.number() as u32;
    Method::ConnectionTuneOk { channel_max, frame_max, heartbeat }.encode(0, out);
    Method::ConnectionOpen { virtual_host: &choices.word(&["/"]) }.encode(0, out);
    Method::ChannelOpen {}.encode(1, out);
}

impl Speaker for Amqp {
    fn open_oddly(&mut self, choices: &mut Choices, out: &mut Vec<u8>) {
        *out = PROTOCOL_HEADER.into();
        handshake(choices, out);
    }

    fn speak(&mut self, choices: &mut Choices, out: &mut Vec<u8>) {
        let Ear { last_tags, reply_to, .. } = &self.ear;
        let (number, frame_max) = (choices.pick(&[1, 1, 2]), self.client.frame_max());
        let channel = Channel { number, frame_max, last_tag: last_tags[number as usize], reply_to };
        methods::write(choices, channel, out);
    }

    fn hear(&mut self, bytes: &[u8], out: &mut Vec<u8>) {
        if self.client.is_closed() {
            return;
        }
        match self.client.receive(bytes, &mut self.ear) {
            Ok(()) | Err(ClientError::Closed { .. }) => out.append(&mut self.ear.output),
            Err(error) => panic!("{error}"),
        }
    }

    fn leave(&mut self, out: &mut Vec<u8>) {
        self.client.close(out);
    }

    fn is_over(&self) -> bool {
        self.ear.is_over
    }
}

impl Handler for Ear {
    fn output(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }

    fn method(&mut self, channel: u16, method: Method<'_>) {
        let mut open = |channel: u16| {
            self.last_tags.get_mut(usize::from(channel)).into_iter().for_each(|tag| *tag = 0);
            Method::ChannelOpen {}.encode(channel, &mut self.output);
        };
        match method {
            Method::ConnectionOpenOk {} => (1..=2).for_each(open),
            Method::ChannelClose { .. } | Method::ChannelCloseOk {} => open(channel),
            Method::ConnectionCloseOk {} => self.is_over = true,
            _ => {}
        }
    }

    fn content(&mut self, content: &Content<'_>, offset: u64, _: &[u8]) {
        if offset > 0 {
            return;
        }
        let properties = Properties::parse(content.properties).expect("delivered properties");
        self.reply_to = properties.reply_to.unwrap_or(&self.reply_to).into();
        let last_tag = self.last_tags.get_mut(usize::from(content.channel));
        if let Some(last_tag) = last_tag.filter(|_| content.delivery_tag > 0) {
            assert_eq!(content.delivery_tag, *last_tag + 1, "delivery tags count up");
            *last_tag += 1;
        }
    }
}
