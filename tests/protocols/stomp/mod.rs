//! A blocking STOMP client that shows every frame.

mod connecting;
mod destinations;
mod messages;
mod settling;
mod transactions;

use std::io::{Read, Write};

use shardmq::stomp::{Cut, FrameWriter, Framer, Version};

use crate::support::{Broker, Client};

type Headers<'a> = &'a [(&'a str, &'a str)];

fn start(flags: &[&str]) -> Broker {
    Broker::start(4, &[&["--stomp=127.0.0.1:0"], flags].concat())
}

fn frame(command: &str, headers: Headers<'_>, body: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let writer = FrameWriter::new(command, Version::V1_2, &mut bytes);
    headers.iter().fold(writer, |writer, (name, value)| writer.header(name, value)).finish(body);
    bytes
}

#[derive(Debug)]
struct Got {
    command: String,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
}

impl Got {
    fn get(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|header| header.0 == name).map(|header| &*header.1)
    }

    #[track_caller]
    fn header(&self, name: &str) -> &str {
        self.get(name).unwrap_or_else(|| panic!("no {name} in {self:?}"))
    }

    fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }
}

struct Stomp {
    /// Only for its socket.
    client: Client,
    framer: Framer,
    input: Vec<u8>,
}

impl Stomp {
    fn over(client: Client) -> Self {
        Self { client, framer: Framer::new(Version::V1_2, usize::MAX), input: Vec::new() }
    }

    fn dial(broker: &Broker) -> Self {
        Self::over(Client::dial(broker.listener("stomp")))
    }

    #[track_caller]
    fn connect(broker: &Broker) -> Self {
        Self::connect_with(broker, &[("accept-version", "1.2")])
    }

    #[track_caller]
    fn connect_with(broker: &Broker, headers: Headers<'_>) -> Self {
        let mut stomp = Self::dial(broker);
        stomp.send("CONNECT", headers);
        let connected = stomp.expect("CONNECTED");
        stomp.framer.version = Version::negotiate(connected.header("version").as_bytes()).unwrap();
        stomp
    }

    fn write(&mut self, bytes: &[u8]) {
        self.client.wire().write_all(bytes).unwrap();
    }

    fn send(&mut self, command: &str, headers: Headers<'_>) {
        self.write(&frame(command, headers, b""));
    }

    /// Sends a frame, and waits for its receipt.
    #[track_caller]
    fn call(&mut self, command: &str, headers: Headers<'_>) {
        self.send(command, &[headers, &[("receipt", command)]].concat());
        assert_eq!(self.expect("RECEIPT").header("receipt-id"), command);
    }

    #[track_caller]
    fn subscribe(&mut self, id: &str, destination: &str, more: Headers<'_>) {
        self.call("SUBSCRIBE", &[&[("id", id), ("destination", destination)], more].concat());
    }

    fn publish(&mut self, destination: &str, more: Headers<'_>, body: &str) {
        let headers = [&[("destination", destination)], more].concat();
        self.write(&frame("SEND", &headers, body.as_bytes()));
    }

    /// The next frame, unless the broker hangs up.
    fn receive(&mut self) -> Option<Got> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        loop {
            match self.framer.cut(&self.input).unwrap() {
                Cut::Frame(frame, len) => {
                    let headers = frame.headers().map(|it| (text(&it.0), text(&it.1))).collect();
                    let got =
                        Got { command: text(frame.command), headers, body: frame.body.into() };
                    self.input.drain(..len);
                    return Some(got);
                }
                Cut::Beats(len) => _ = self.input.drain(..len),
                Cut::Partial(_) => {
                    let mut buffer = [0; 16 << 10];
                    match self.client.wire().read(&mut buffer).unwrap() {
                        0 => return None,
                        len => self.input.extend_from_slice(&buffer[..len]),
                    }
                }
            }
        }
    }

    #[track_caller]
    fn expect(&mut self, command: &str) -> Got {
        let got = self.receive().expect("the broker hung up");
        assert_eq!(
            got.command,
            command,
            "{:?} {}",
            got.headers,
            String::from_utf8_lossy(&got.body)
        );
        got
    }

    #[track_caller]
    fn message(&mut self) -> Got {
        self.expect("MESSAGE")
    }

    #[track_caller]
    fn messages<const N: usize>(&mut self) -> [Got; N] {
        std::array::from_fn(|_| self.message())
    }

    #[track_caller]
    fn error(&mut self, message: &str) -> Got {
        let error = self.expect("ERROR");
        assert_eq!(error.header("message"), message, "{}", error.text());
        error
    }

    /// An error after which the broker hangs up.
    #[track_caller]
    fn fatal(mut self, message: &str, detail: &str) -> Got {
        let error = self.error(message);
        assert!(error.text().contains(detail), "{}", error.text());
        assert!(self.receive().is_none());
        error
    }

    #[track_caller]
    fn disconnect(mut self) {
        self.call("DISCONNECT", &[]);
        assert!(self.receive().is_none());
    }
}

/// The bodies that a queue has ready, which are taken out of it.
fn drain(broker: &Broker, queue: &str) -> Vec<String> {
    broker.client().drain(queue).iter().map(|got| got.text().to_owned()).collect()
}
