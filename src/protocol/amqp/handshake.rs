//! Channel zero: from the protocol header to `connection.open-ok`, and the little that comes after.

use std::time::Duration;

use super::framing::Stop;
use super::{Pause, Phase, Session};
use crate::amqp::{
    FRAME_MIN, Fault, Method, MethodId, PROTOCOL_HEADER, ReplyCode, Table, TableBuf, Value,
};
use crate::auth::{self, Credentials};
use crate::config::Config;
use crate::protocol::Context;
use crate::protocol::common::Capabilities;

/// Each is advertised only because it works.
const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];

fn server_properties(config: &Config, cluster_name: &str) -> TableBuf {
    let capabilities = CAPABILITIES
        .iter()
        .fold(TableBuf::new(), |table, name| table.with(name, Value::Bool(true)));
    let version = env!("CARGO_PKG_VERSION");
    TableBuf::new()
        .with("capabilities", Value::Table(capabilities.as_table()))
        .with("cluster_name", cluster_name.into())
        .with("copyright", "The shardmq authors".into())
        .with("information", "shardmq, licensed under the Apache License 2.0".into())
        .with("platform", format!("shardmq {version}").as_str().into())
        .with("product", config.product.as_str().into())
        .with("version", config.product_version.as_str().into())
        .with("shardmq_version", version.into())
}

impl Capabilities {
    fn of(client_properties: Table<'_>) -> Self {
        let table = client_properties.get(b"capabilities").and_then(|value| value.as_table());
        let has = |name: &[u8]| table.and_then(|table| table.get(name)?.as_bool()) == Some(true);
        Self {
            cancel_notify: has(b"consumer_cancel_notify"),
            blocked_notify: has(b"connection.blocked"),
            authentication_failure_close: has(b"authentication_failure_close"),
        }
    }
}

/// Checks a value from `tune-ok`, where zero on either side means no limit.
fn negotiated(name: &str, chosen: u32, least: u32, most: u32) -> Result<(), Fault> {
    let shown = if chosen == 0 { "0 (no limit)".to_owned() } else { chosen.to_string() };
    let text = if chosen != 0 && chosen < least {
        format!("negotiated {name} = {shown} is lower than the minimum allowed value ({least})")
    } else if most != 0 && (chosen == 0 || chosen > most) {
        format!("negotiated {name} = {shown} is higher than the maximum allowed value ({most})")
    } else {
        return Ok(());
    };
    Err(Fault::new(ReplyCode::NotAllowed, text))
}

impl Session {
    pub(super) fn greet(&mut self, greeting: &[u8], cx: &mut Context<'_>) {
        // The second is how some clients of this same protocol version introduce themselves.
        if greeting != PROTOCOL_HEADER && greeting != b"AMQP\x01\x01\x00\x09" {
            tracing::info!(peer = %self.peer.address, "refused a connection: not AMQP 0-9-1");
            self.control.extend_from_slice(&PROTOCOL_HEADER);
            return self.finish(cx.shard);
        }
        self.phase = Phase::AwaitStartOk;
        // Some clients prefer EXTERNAL to the password that they were given, so it must be asked for.
        let certified = self.peer.certified(cx.config).is_some();
        let mechanisms = if certified { auth::MECHANISMS_WITH_EXTERNAL } else { auth::MECHANISMS };
        self.say(Method::ConnectionStart {
            version_major: 0,
            version_minor: 9,
            server_properties: server_properties(cx.config, cx.catalog.cluster_name()).as_table(),
            mechanisms: mechanisms.as_bytes(),
            locales: b"en_US",
        });
    }

    pub(super) fn connection_method(
        &mut self,
        payload: &[u8],
        cx: &mut Context<'_>,
    ) -> Result<(), Stop> {
        let blame = |fault| Stop::fault(fault, MethodId::of(payload));
        let method = Method::decode(payload).map_err(blame)?;
        match (&self.phase, method) {
            (
                Phase::AwaitStartOk,
                Method::ConnectionStartOk { client_properties, mechanism, response, .. },
            ) => {
                self.introduce(client_properties, mechanism);
                self.log_in(mechanism, response, cx).map_err(Stop::Pause)
            }
            (
                Phase::AwaitTuneOk,
                Method::ConnectionTuneOk { channel_max, frame_max, heartbeat },
            ) => self.tune(channel_max, frame_max, heartbeat, cx.config).map_err(blame),
            (Phase::AwaitOpen, Method::ConnectionOpen { virtual_host }) => {
                self.open(virtual_host, cx).map_err(blame)
            }
            (_, Method::ConnectionClose { .. }) => {
                // What the client sent without waiting for replies still has to take effect.
                if self
                    .channels
                    .iter_mut()
                    .any(|channel| channel.is_busy() || channel.core.owes_get())
                {
                    return Err(Stop::Pause(Pause::Channel));
                }
                self.close_for_client(cx.shard);
                Ok(())
            }
            (Phase::Open, Method::ConnectionUpdateSecret { .. }) => {
                // A password, unlike a token, does not expire, so there is nothing to refresh.
                // RabbitMQ too accepts any secret from such a user, and changes nothing.
                self.say(Method::ConnectionUpdateSecretOk {});
                Ok(())
            }
            _ => {
                let state = match self.phase {
                    Phase::AwaitStartOk => "starting",
                    Phase::AwaitTuneOk => "tuning",
                    Phase::AwaitOpen => "opening",
                    _ => "running",
                };
                let name = method.name();
                let text =
                    format!("unexpected method in connection state {state}: {name} on channel 0");
                Err(blame(Fault::new(ReplyCode::ChannelError, text)))
            }
        }
    }

    fn introduce(&mut self, client_properties: Table<'_>, mechanism: &[u8]) {
        self.peer.capabilities = Capabilities::of(client_properties);
        self.peer.client_properties = client_properties.to_buf().into();
        let mut known = ["PLAIN", "AMQPLAIN", "EXTERNAL", "ANONYMOUS"].into_iter();
        self.peer.mechanism =
            known.find(|it| it.as_bytes().eq_ignore_ascii_case(mechanism)).unwrap_or("");
    }

    fn log_in(
        &mut self,
        mechanism: &[u8],
        response: &[u8],
        cx: &mut Context<'_>,
    ) -> Result<(), Pause> {
        let credentials = match (mechanism, self.peer.tls.as_deref()) {
            (b"EXTERNAL", Some(tls)) => Credentials::certified(tls, cx.config),
            _ => Credentials::parse(mechanism, response),
        };
        let outcome = match credentials {
            Ok(credentials) => self.peer.log_in(&credentials, cx)?,
            Err(fault) => Err(fault),
        };
        match outcome {
            Ok(()) => self.offer_tuning(cx),
            Err(fault) if fault.code == ReplyCode::AccessRefused => {
                self.refuse_login(fault, cx.shard)
            }
            Err(fault) => self.end_login(&fault, cx.shard),
        }
        Ok(())
    }

    fn offer_tuning(&mut self, cx: &Context<'_>) {
        self.phase = Phase::AwaitTuneOk;
        self.say(Method::ConnectionTune {
            channel_max: cx.config.channel_max,
            frame_max: cx.config.frame_max,
            heartbeat: cx.config.heartbeat.as_secs().try_into().unwrap_or(u16::MAX),
        });
    }

    fn tune(
        &mut self,
        channel_max: u16,
        frame_max: u32,
        heartbeat: u16,
        config: &Config,
    ) -> Result<(), Fault> {
        negotiated("frame_max", frame_max, FRAME_MIN, config.frame_max)?;
        negotiated("channel_max", channel_max.into(), 1, config.channel_max.into())?;
        self.peer.frame_max = frame_max;
        self.peer.channel_max = if channel_max == 0 { u16::MAX } else { channel_max };
        self.peer.heartbeat = Duration::from_secs(heartbeat.into());
        self.phase = Phase::AwaitOpen;
        Ok(())
    }

    fn open(&mut self, vhost: &[u8], cx: &mut Context<'_>) -> Result<(), Fault> {
        self.peer.enter(vhost, cx)?;
        self.phase = Phase::Open;
        self.pulse.deadline = None;
        self.say(Method::ConnectionOpenOk {});
        Ok(())
    }
}
