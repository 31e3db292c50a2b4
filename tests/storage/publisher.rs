//! A connection that enters its messages, and their confirms, in a ledger.

use std::collections::VecDeque;
use std::io::Write;

use shardmq::amqp::Method;

use crate::ledger::Ledger;
use crate::support::{Broker, Client, Received};

pub struct Publisher<'a> {
    pub client: Client,
    pub nacked: usize,
    pub blocked: bool,
    ledger: &'a Ledger,
    /// The tags and numbers of the messages that have no answer yet.
    unanswered: VecDeque<(u64, usize)>,
    last_tag: u64,
}

impl<'a> Publisher<'a> {
    pub fn new(broker: &Broker, ledger: &'a Ledger) -> Self {
        let mut client = broker.client();
        client.select_confirms();
        Self { client, nacked: 0, blocked: false, ledger, unanswered: VecDeque::new(), last_tag: 0 }
    }

    /// Returns the frames of a message, which the caller must send.
    pub fn enter(&mut self, to: &str, properties: &'static [u8], len: usize) -> Vec<u8> {
        let (number, frames) = self.ledger.enter(to, properties, len);
        self.last_tag += 1;
        self.unanswered.push_back((self.last_tag, number));
        frames
    }

    /// Sends messages in one write. Returns false if the broker is gone.
    pub fn send(&mut self, to: &str, properties: &'static [u8], count: usize, len: usize) -> bool {
        let frames: Vec<_> = (0..count).map(|_| self.enter(to, properties, len)).collect();
        self.client.socket().write_all(&frames.concat()).is_ok()
    }

    /// Sends messages and waits until all are confirmed.
    #[track_caller]
    pub fn publish(&mut self, to: &str, properties: &'static [u8], count: usize, len: usize) {
        assert!(self.send(to, properties, count, len), "the broker is gone");
        self.await_confirms();
    }

    #[track_caller]
    pub fn await_confirms(&mut self) {
        let nacked = self.nacked;
        while self.unanswered() > 0 {
            let received = self.hear().expect("the broker is gone");
            assert_eq!(received.closed(), None);
        }
        assert_eq!(self.nacked, nacked, "messages were refused");
    }

    pub fn unanswered(&self) -> usize {
        self.unanswered.len()
    }

    /// Takes note of the next method. `None` if the broker is gone.
    #[track_caller]
    pub fn hear(&mut self) -> Option<Received> {
        let received = self.client.receive()?;
        match received.method() {
            Method::BasicAck { delivery_tag, multiple } => {
                let numbers = self.answered(delivery_tag, multiple);
                numbers.into_iter().for_each(|number| self.ledger.confirm(number));
            }
            Method::BasicNack { delivery_tag, multiple, .. } => {
                self.nacked += self.answered(delivery_tag, multiple).len();
            }
            Method::ConnectionBlocked { .. } => self.blocked = true,
            Method::ConnectionUnblocked {} => self.blocked = false,
            _ => {}
        }
        Some(received)
    }

    #[track_caller]
    pub fn hear_until(&mut self, holds: impl Fn(&Self) -> bool) {
        while !holds(self) {
            assert_eq!(self.hear().expect("the broker is gone").closed(), None);
        }
    }

    fn answered(&mut self, tag: u64, multiple: bool) -> Vec<usize> {
        let last = self.unanswered.binary_search_by_key(&tag, |(tag, _)| *tag);
        let last = last.expect("a publish is answered once");
        let first = if multiple { 0 } else { last };
        self.unanswered.drain(first..=last).map(|(_, number)| number).collect()
    }
}
