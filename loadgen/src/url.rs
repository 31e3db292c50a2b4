//! Where a broker is, and which protocol to speak to it.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use fluent_uri::Uri;
use serde::Serialize;
use shardmq::amqp::client::Endpoint;

use crate::workload::value_name;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Protocol {
    #[default]
    Amqp,
    Mqtt,
    Stomp,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&value_name(*self).to_uppercase())
    }
}

/// What may follow a protocol's name in a scheme, and whether that means TLS and WebSocket.
const TRANSPORTS: [(&str, bool, bool); 4] =
    [("", false, false), ("s", true, false), ("+ws", false, true), ("+wss", true, true)];

/// An AMQP URL, whose scheme may name another protocol or WebSocket. It is displayed without its
/// password.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Url {
    pub protocol: Protocol,
    pub websocket: bool,
    pub endpoint: Endpoint,
}

impl FromStr for Url {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let known = Protocol::value_variants().iter().find_map(|&protocol| {
            let suffix = scheme.strip_prefix(&value_name(protocol))?;
            Some((protocol, TRANSPORTS.iter().find(|it| it.0 == suffix)?))
        });
        let (protocol, &(_, tls, websocket)) = known.context(
            "a URL starts with amqp, mqtt or stomp, then perhaps s, +ws or +wss, and then ://",
        )?;
        let mut endpoint = Endpoint { tls, ..format!("amqp://{rest}").parse()? };
        let uri = Uri::parse(text)?;
        ensure!(
            protocol == Protocol::Amqp || !uri.has_query(),
            "heartbeat and frame_max are not for {protocol}"
        );
        if uri.authority().and_then(|it| it.port()).is_none_or(|port| port.is_empty()) {
            let ports = match protocol {
                _ if websocket => [80, 443],
                Protocol::Amqp => [5672, 5671],
                Protocol::Mqtt => [1883, 8883],
                Protocol::Stomp => [61613, 61614],
            };
            endpoint.port = ports[usize::from(tls)];
        }
        Ok(Self { protocol, websocket, endpoint })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let transport =
            TRANSPORTS[2 * usize::from(self.websocket) + usize::from(self.endpoint.tls)];
        let endpoint = self.endpoint.to_string();
        let (_, rest) = endpoint.split_once("://").unwrap_or_default();
        write!(f, "{}{}://{rest}", value_name(self.protocol), transport.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scheme_gives_the_protocol_the_transport_and_the_port() {
        for (text, shown) in [
            ("amqps://h", "amqps://guest@h:5671/%2F"),
            ("MQTT://u:secret@h/v", "mqtt://u@h:1883/v"),
            ("stomps://[::1]", "stomps://guest@[::1]:61614/%2F"),
            ("mqtt+wss://h:5672", "mqtt+wss://guest@h:5672/%2F"),
        ] {
            assert_eq!(text.parse::<Url>().unwrap().to_string(), shown);
        }
        for text in ["http://h", "mqtt", "mqtt+s://h", "stomp://h?heartbeat=5"] {
            assert!(text.parse::<Url>().is_err(), "{text}");
        }
    }
}
