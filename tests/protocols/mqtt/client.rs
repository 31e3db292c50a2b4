//! A blocking client of version 5 that shows every packet, and acknowledges only when told to.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::num::NonZeroU16;

use bytes::BytesMut;
use rmqtt_codec::types::Publish;
use rmqtt_codec::v5::{self, Connect, ConnectAck, LastWill, Packet, SubscriptionOptions};
use tokio_util::codec::{Decoder, Encoder};

use crate::support::tls::Wire;
use crate::support::{Broker, PATIENCE};

pub const PUBACK: u8 = 0x40;
pub const PUBREC: u8 = 0x50;
pub const PUBREL: u8 = 0x62;
pub const PUBCOMP: u8 = 0x70;

pub fn clean(id: &str) -> Connect {
    Connect { clean_start: true, ..Connect::default().client_id(id) }
}

pub fn lasting(id: &str) -> Connect {
    Connect { session_expiry_interval_secs: 3600, ..Connect::default().client_id(id) }
}

pub fn will(topic: &str, delay_secs: u32) -> Option<LastWill> {
    Some(LastWill {
        qos: v5::QoS::AtLeastOnce,
        retain: true,
        topic: topic.into(),
        message: "gone".into(),
        will_delay_interval_sec: Some(delay_secs),
        correlation_data: None,
        message_expiry_interval: None,
        content_type: None,
        user_properties: Vec::new(),
        is_utf8_payload: None,
        response_topic: None,
    })
}

pub fn at(qos: u8) -> SubscriptionOptions {
    SubscriptionOptions { qos: qos.try_into().unwrap(), ..SubscriptionOptions::default() }
}

/// Its packet identifier is 1, if it needs one.
pub fn message(topic: &str, qos: u8, payload: impl AsRef<[u8]>) -> Publish {
    Publish {
        dup: false,
        retain: false,
        qos: qos.try_into().unwrap(),
        topic: topic.into(),
        packet_id: NonZeroU16::new(qos.min(1).into()),
        payload: payload.as_ref().to_vec().into(),
        properties: Some(Default::default()),
    }
}

pub fn retained(topic: &str, qos: u8, payload: impl AsRef<[u8]>) -> Publish {
    Publish { retain: true, ..message(topic, qos, payload) }
}

pub fn id_of(publish: &Publish) -> u16 {
    publish.packet_id.unwrap().get()
}

pub fn text_of(publish: &Publish) -> &str {
    str::from_utf8(&publish.payload).unwrap()
}

pub fn encoded(packet: impl Into<Packet>) -> Vec<u8> {
    let mut bytes = BytesMut::new();
    v5::Codec::default().encode(packet.into(), &mut bytes).unwrap();
    bytes.into()
}

pub struct Mqtt {
    pub wire: Wire,
    input: BytesMut,
    codec: v5::Codec,
    pub connack: ConnectAck,
}

impl Mqtt {
    pub fn dial(broker: &Broker, port: &str) -> Self {
        let socket = TcpStream::connect(broker.listener(port)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        let (input, codec, connack) = Default::default();
        Self { wire: Wire { socket, tls: None }, input, codec, connack }
    }

    /// Returns the CONNACK's reason.
    pub fn greet(&mut self, connect: Connect) -> u8 {
        self.send(connect);
        let Packet::ConnectAck(connack) = self.expect() else { panic!("no CONNACK") };
        self.connack = *connack;
        self.connack.reason_code.into()
    }

    #[track_caller]
    pub fn connect(broker: &Broker, connect: Connect) -> Self {
        let mut client = Self::dial(broker, "mqtt");
        assert_eq!(client.greet(connect), 0, "{:?}", client.connack);
        client
    }

    /// Connects and subscribes.
    #[track_caller]
    pub fn listen(broker: &Broker, connect: Connect, filter: &str, qos: u8) -> Self {
        let mut client = Self::connect(broker, connect);
        assert_eq!(client.subscribe(filter, at(qos), 0), qos);
        client
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.wire.write_all(bytes).unwrap();
    }

    pub fn send(&mut self, packet: impl Into<Packet>) {
        self.write(&encoded(packet));
    }

    /// `None` at the end of the input.
    pub fn receive(&mut self) -> Option<Packet> {
        loop {
            if let Some((packet, _)) = self.codec.decode(&mut self.input).unwrap() {
                return Some(packet);
            }
            let mut bytes = [0; 16 << 10];
            match self.wire.read(&mut bytes).expect("the broker has gone quiet") {
                0 => return None,
                len => self.input.extend_from_slice(&bytes[..len]),
            }
        }
    }

    #[track_caller]
    pub fn expect(&mut self) -> Packet {
        self.receive().expect("the connection has ended")
    }

    #[track_caller]
    pub fn delivery(&mut self) -> Publish {
        match self.expect() {
            Packet::Publish(publish) => *publish,
            other => panic!("expected a PUBLISH, not {other:?}"),
        }
    }

    /// The first byte, the identifier and the reason of one of the four acknowledgements.
    #[track_caller]
    pub fn receipt(&mut self) -> (u8, u16, u8) {
        let packet = self.expect();
        match &packet {
            Packet::PublishAck(it) | Packet::PublishReceived(it) => {
                (packet.packet_type(), it.packet_id.get(), it.reason_code.into())
            }
            Packet::PublishRelease(it) | Packet::PublishComplete(it) => {
                (packet.packet_type(), it.packet_id.get(), it.reason_code.into())
            }
            other => panic!("expected an acknowledgement, not {other:?}"),
        }
    }

    pub fn ack(&mut self, kind: u8, id: u16) {
        self.write(&[&[kind, 2][..], &id.to_be_bytes()].concat());
    }

    /// Sees a message through, and returns the reason in its PUBACK or PUBREC.
    #[track_caller]
    pub fn publish(&mut self, publish: Publish) -> u8 {
        let needs_receipt = publish.packet_id.is_some();
        self.send(publish);
        let (kind, id, reason) = if needs_receipt { self.receipt() } else { (0, 0, 0) };
        if kind == PUBREC && reason < 0x80 {
            self.ack(PUBREL, id);
            assert_eq!(self.receipt(), (PUBCOMP, id, 0));
        }
        reason
    }

    /// Returns the reason. An `id` of zero is none.
    #[track_caller]
    pub fn subscribe(&mut self, filter: &str, options: SubscriptionOptions, id: u32) -> u8 {
        let (packet_id, topic_filters) = (NonZeroU16::MIN, vec![(filter.into(), options)]);
        self.send(v5::Subscribe {
            packet_id,
            id: id.try_into().ok(),
            user_properties: vec![],
            topic_filters,
        });
        match self.expect() {
            Packet::SubscribeAck(suback) => suback.status[0].into(),
            other => panic!("expected a SUBACK, not {other:?}"),
        }
    }

    #[track_caller]
    pub fn unsubscribe(&mut self, filter: &str) -> u8 {
        let (packet_id, topic_filters) = (NonZeroU16::MIN, vec![filter.into()]);
        self.send(v5::Unsubscribe { packet_id, user_properties: vec![], topic_filters });
        let Packet::UnsubscribeAck(unsuback) = self.expect() else { panic!("no UNSUBACK") };
        unsuback.status[0].into()
    }

    /// Checks that the broker has read all so far, and has written nothing else meanwhile.
    #[track_caller]
    pub fn ping(&mut self) {
        self.send(Packet::PingRequest);
        assert_eq!(self.expect(), Packet::PingResponse);
    }

    /// Returns once the broker has closed its end.
    pub fn disconnect(mut self) {
        self.send(v5::Disconnect::default());
        while self.receive().is_some() {}
    }

    /// The reason in the DISCONNECT that is the last packet.
    #[track_caller]
    pub fn dismissal(&mut self) -> u8 {
        match std::iter::from_fn(|| self.receive()).last() {
            Some(Packet::Disconnect(disconnect)) => disconnect.reason_code.into(),
            other => panic!("expected a DISCONNECT, not {other:?}"),
        }
    }
}
