//! Just enough of a broker for one queue or one fanout, with a fault to order.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use shardmq::amqp::{ContentHeader, FRAME_MIN, Frame, FrameKind, Method, Table, write_content};

/// What happens to the publish with the number [`VICTIM`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    None,
    Lose,
    Duplicate,
    Delay,
    Corrupt,
    Nack,
    /// It is delivered, and also stays in the queue.
    Keep,
    HangUp,
    /// In place of that, no exchange can be declared.
    Refuse,
}

pub const VICTIM: u64 = 50;

#[derive(Clone, Default)]
struct Message {
    exchange: Vec<u8>,
    routing_key: Vec<u8>,
    properties: Vec<u8>,
    body_size: usize,
    body: Vec<u8>,
}

struct Consumer {
    stream: TcpStream,
    channel: u16,
    last_tag: u64,
    output: Vec<u8>,
}

#[derive(Default)]
struct Relay {
    consumers: Vec<Consumer>,
    taken: u64,
    kept: u32,
    delayed: Option<Message>,
}

/// Returns its URL. It serves until the test process ends.
pub fn start(mishap: Mishap) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("amqp://{}", listener.local_addr().unwrap());
    let relay = Arc::new(Mutex::new(Relay::default()));
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let relay = relay.clone();
            thread::spawn(move || serve(stream, &relay, mishap));
        }
    });
    url
}

impl Relay {
    fn take(&mut self, mut message: Message, mishap: Mishap) {
        match mishap {
            Mishap::Lose => return,
            Mishap::Delay => return self.delayed = Some(message),
            Mishap::Duplicate => self.deliver(&message),
            Mishap::Keep => self.kept += 1,
            Mishap::Corrupt => *message.body.last_mut().unwrap() ^= 1,
            _ => {}
        }
        self.deliver(&message);
        if let Some(delayed) = self.delayed.take() {
            self.deliver(&delayed);
        }
    }

    fn deliver(&mut self, message: &Message) {
        let turn = self.taken as usize % self.consumers.len();
        let fanout = !message.exchange.is_empty();
        for consumer in
            if fanout { &mut self.consumers[..] } else { &mut self.consumers[turn..=turn] }
        {
            consumer.last_tag += 1;
            let deliver = Method::BasicDeliver {
                consumer_tag: b"c",
                delivery_tag: consumer.last_tag,
                redelivered: false,
                exchange: &message.exchange,
                routing_key: &message.routing_key,
            };
            let (channel, output) = (consumer.channel, &mut consumer.output);
            deliver.encode(channel, output);
            write_content(output, channel, &message.properties, &message.body, FRAME_MIN);
        }
    }
}

fn reply(method: Method<'_>, kept: u32) -> Option<Method<'static>> {
    use Method::*;
    Some(match method {
        ConnectionStartOk { .. } => {
            ConnectionTune { channel_max: 0, frame_max: FRAME_MIN, heartbeat: 0 }
        }
        ConnectionOpen { .. } => ConnectionOpenOk {},
        ConnectionClose { .. } => ConnectionCloseOk {},
        ChannelOpen {} => ChannelOpenOk {},
        ExchangeDeclare { .. } => ExchangeDeclareOk {},
        ExchangeDelete { .. } => ExchangeDeleteOk {},
        QueueDeclare { .. } => {
            QueueDeclareOk { queue: b"q", message_count: kept, consumer_count: 0 }
        }
        QueueBind { .. } => QueueBindOk {},
        QueueDelete { .. } => QueueDeleteOk { message_count: kept },
        BasicConsume { .. } => BasicConsumeOk { consumer_tag: b"c" },
        ConfirmSelect { .. } => ConfirmSelectOk {},
        TxSelect {} => TxSelectOk {},
        TxCommit {} => TxCommitOk {},
        _ => return None,
    })
}

fn serve(mut stream: TcpStream, relay: &Mutex<Relay>, mishap: Mishap) -> io::Result<()> {
    stream.set_nodelay(true)?;
    stream.read_exact(&mut [0; 8])?;
    let (mut input, mut output, mut buffer) = (Vec::new(), Vec::new(), vec![0; 1 << 16]);
    let start = Method::ConnectionStart {
        version_major: 0,
        version_minor: 9,
        server_properties: Table::EMPTY,
        mechanisms: b"PLAIN",
        locales: b"en_US",
    };
    start.encode(0, &mut output);
    let (mut message, mut confirm_tags) = (Message::default(), [None; 8]);
    loop {
        stream.write_all(&std::mem::take(&mut output))?;
        match stream.read(&mut buffer)? {
            0 => return Ok(()),
            len => input.extend_from_slice(&buffer[..len]),
        }
        let (mut relay, mut rest) = (relay.lock().unwrap(), &input[..]);
        while let Some(frame) = Frame::parse(rest, FRAME_MIN).unwrap() {
            rest = &rest[frame.wire_len()..];
            let Frame { kind, channel, payload } = frame;
            let confirm_tag = &mut confirm_tags[usize::from(channel)];
            if kind == FrameKind::Method {
                let method = Method::decode(payload).unwrap();
                if let (Method::ExchangeDeclare { .. }, Mishap::Refuse) = (method, mishap) {
                    let (reply_code, reply_text) = (406, b"unknown exchange type");
                    Method::ChannelClose { reply_code, reply_text, class_id: 40, method_id: 10 }
                        .encode(channel, &mut output);
                    continue;
                }
                reply(method, relay.kept).inspect(|reply| reply.encode(channel, &mut output));
                match method {
                    Method::ConnectionClose { .. } => {
                        let peer = stream.peer_addr().ok();
                        relay.consumers.retain(|it| it.stream.peer_addr().ok() != peer);
                    }
                    Method::BasicPublish { exchange, routing_key, .. } => {
                        (message.exchange, message.routing_key) =
                            (exchange.into(), routing_key.into());
                    }
                    Method::BasicConsume { .. } => {
                        let stream = stream.try_clone()?;
                        relay.consumers.push(Consumer {
                            stream,
                            channel,
                            last_tag: 0,
                            output: vec![],
                        });
                    }
                    Method::ConfirmSelect { .. } => *confirm_tag = Some(0),
                    _ => {}
                }
                continue;
            } else if kind == FrameKind::Header {
                let header = ContentHeader::decode(payload).unwrap();
                message.properties = header.properties.into();
                message.body_size = header.body_size as usize;
            } else {
                message.body.extend_from_slice(payload);
            }
            if message.body.len() < message.body_size {
                continue;
            }
            relay.taken += 1;
            let mishap = if relay.taken == VICTIM { mishap } else { Mishap::None };
            relay.take(std::mem::take(&mut message), mishap);
            *confirm_tag = confirm_tag.map(|tag| tag + 1);
            let (multiple, requeue) = (false, false);
            let confirm = match (mishap, *confirm_tag) {
                (Mishap::HangUp, _) => return Ok(()),
                (_, None) => continue,
                (Mishap::Nack, Some(delivery_tag)) => {
                    Method::BasicNack { delivery_tag, multiple, requeue }
                }
                (_, Some(delivery_tag)) => Method::BasicAck { delivery_tag, multiple },
            };
            confirm.encode(channel, &mut output);
        }
        input.drain(..input.len() - rest.len());
        for consumer in &mut relay.consumers {
            consumer.stream.write_all(&std::mem::take(&mut consumer.output))?;
        }
    }
}
