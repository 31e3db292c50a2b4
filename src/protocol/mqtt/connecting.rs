//! From a CONNECT to its CONNACK: the login, the will, and taking up an earlier session.

use std::sync::Arc;
use std::time::Duration;

use rmqtt_codec::v5::{Connect, ConnectAck, LastWill};

use super::job::{Job, Reply, Step};
use super::packets::{self, Version};
use super::problem::{Problem, Reason};
use super::publishing::MOST_ALIASES;
use super::records::Record;
use super::topics::{self, MOST_CLIENT_ID_BYTES};
use super::translation::Draft;
use super::wire::{self, Publish, put_property};
use super::{Mqtt, Stage};
use crate::amqp::{Fault, TableBuf, Value};
use crate::auth::{Credentials, OUTAGE_REASON, Resource, Right};
use crate::catalog::generate_name;
use crate::config::Config;
use crate::message::{Body, Kept};
use crate::protocol::common::{Conversation, Peer};
use crate::protocol::{Context, Pause};
use crate::shard::keeping::{Ask, Attach, NEVER_EXPIRES, Will};

/// RabbitMQ's global parameters that name a vhost for a certificate's user, and for a port.
const VHOSTS_BY_USER: &str = "mqtt_default_vhosts";
const VHOSTS_BY_PORT: &str = "mqtt_port_to_vhost_mapping";

pub fn capped_expiry(secs: u32, config: &Config) -> u32 {
    let most = config.mqtt_max_session_expiry.and_then(|most| most.as_secs().try_into().ok());
    secs.min(most.unwrap_or(NEVER_EXPIRES))
}

impl Mqtt {
    /// After a pause, which is for the directory, the packet must be offered again.
    pub(super) fn connect(
        &mut self,
        content: &[u8],
        talk: &mut Conversation,
        cx: &mut Context<'_>,
    ) -> Result<Option<Pause>, Problem> {
        let (version, flags_at) = Version::of(content)?;
        self.stage = Stage::Connecting;
        let text = "the versions of MQTT on offer are 3.1, 3.1.1 and 5";
        let version = version.ok_or_else(|| Problem::new(Reason::UNSUPPORTED_VERSION, text))?;
        self.speaker.v5 = version == Version::V5;
        let connect = packets::read_connect(content, self.speaker.v5, flags_at)?;
        let connack = self.agree(&connect, cx.config)?;
        let will = connect.last_will.as_ref().map(|will| self.draft_will(will, cx.config));
        let will = will.transpose()?;

        let peer = &mut talk.peer;
        let described = TableBuf::new().with("client_id", Value::from(&*self.client_id));
        (peer.protocol, peer.client_properties) = (version.name(), Arc::new(described));
        peer.heartbeat = Duration::from_secs(connect.keep_alive.into());
        talk.silence_limit = peer.heartbeat * 3 / 2;
        let outcome = match credentials(&connect, peer, cx.config).map(|it| peer.log_in(&it, cx)) {
            Ok(Err(pause)) => return Ok(Some(pause)),
            Ok(Ok(outcome)) => outcome,
            Err(fault) => Err(fault),
        };
        if let Err(fault) = outcome {
            let reason = match fault.text.as_str() {
                OUTAGE_REASON => Reason::SERVER_UNAVAILABLE,
                _ => Reason::BAD_CREDENTIALS,
            };
            talk.refuse_login(self.speaker.refusal(reason, &fault.text), cx.shard);
            return Ok(None);
        }
        let identity = peer.identity.clone().expect("it has logged in");
        let (vhost, user) = (vhost_name(&connect, peer, cx), identity.current(cx.catalog));
        talk.open(vhost.as_bytes(), cx).map_err(|fault| {
            let reason = match cx.catalog.vhost(&vhost).map(|vhost| user?.permission(vhost)) {
                None => Reason::BAD_CREDENTIALS,
                Some(None) => Reason::NOT_AUTHORIZED,
                Some(Some(_)) => Reason::QUOTA_EXCEEDED,
            };
            Problem::new(reason, fault.text)
        })?;
        let access = &mut talk.peer.grant.as_mut().expect("it is open").access;
        access.name_client(&topics::as_word(&self.client_id));
        // Before anyone is disturbed: a session is resumed or ended only with the right to its queue.
        let right = if connect.clean_start { Right::Configure } else { Right::Read };
        let (names, entered) = (topics::queue_names(&self.client_id), cx.vhost()?);
        let existing = names.iter().filter(|name| entered.queue(name.as_bytes()).is_some());
        let check = |right, name: &String| access.check(right, Resource::Queue(name.as_bytes()));
        existing.clone().try_for_each(|name| check(right, name))?;
        let owns = |name| check(Right::Configure, name).and(check(Right::Read, name)).is_ok();
        let may_take_over = existing.clone().all(owns) && names.iter().any(owns);
        talk.channel.select_confirms()?;

        let will = connect.last_will.as_ref().zip(will).map(|(will, message)| {
            let delay_secs = will.will_delay_interval_sec.unwrap_or(0);
            let vouched = user.filter(|user| !user.is_local()).cloned();
            let user = vouched.is_none().then(|| identity.user.clone());
            Box::new(Will { message, retain: will.retain, delay_secs, user, vouched })
        });
        let (vhost, client_id) = (talk.peer.vhost.clone(), self.client_id.clone());
        let (clean, expiry_secs) = (connect.clean_start, self.expiry_secs);
        let user = identity.user.clone();
        let attach = Attach { vhost, client_id, user, may_take_over, clean, expiry_secs, will };
        self.attached = Some(talk.channel.address());
        cx.shard.ask_keeper(talk.channel.address(), Ask::Attach(attach.into()));
        self.job = Some(Job::awaiting_session(Reply::Connack(connack.into())));
        Ok(None)
    }

    /// Takes the client's terms, and returns the broker's.
    fn agree(&mut self, connect: &Connect, config: &Config) -> Result<ConnectAck, Problem> {
        self.speaker.most_packet_bytes = connect.max_packet_size.map_or(u32::MAX, Into::into);
        if connect.auth_method.is_some() {
            let text = "there is no extended authentication";
            return Err(Problem::new(Reason::BAD_AUTHENTICATION_METHOD, text));
        }
        let id = &*connect.client_id;
        // Either would keep it from being part of a queue's name.
        if id.len() > MOST_CLIENT_ID_BYTES || id.contains(['\r', '\n']) {
            let text = format!("a client id may have {MOST_CLIENT_ID_BYTES} bytes, on one line");
            return Err(Problem::new(Reason::CLIENT_ID_INVALID, text));
        }
        self.client_id = if id.is_empty() { generate_name("").into() } else { id.into() };
        self.expiry_secs = capped_expiry(connect.session_expiry_interval_secs, config);
        self.flights.limit =
            self.flights.limit.min(connect.receive_max.map_or(u16::MAX, Into::into));
        Ok(ConnectAck {
            assigned_client_id: id.is_empty().then(|| (*self.client_id).into()),
            session_expiry_interval_secs: Some(self.expiry_secs)
                .filter(|secs| *secs != connect.session_expiry_interval_secs),
            max_packet_size: Some(
                config.max_message_size.min(wire::MOST_REMAINING_BYTES as u64) as u32
            ),
            topic_alias_max: MOST_ALIASES,
            ..ConnectAck::default()
        })
    }

    /// A will is checked and translated like the PUBLISH that it stands for.
    fn draft_will(&self, will: &LastWill, config: &Config) -> Result<Kept, Problem> {
        let mut properties = Vec::new();
        if let Some(is_text) = will.is_utf8_payload {
            properties.extend([wire::PAYLOAD_FORMAT, is_text.into()]);
        }
        if let Some(secs) = will.message_expiry_interval {
            properties.push(wire::MESSAGE_EXPIRY);
            properties.extend(secs.get().to_be_bytes());
        }
        for (id, field) in [
            (wire::CONTENT_TYPE, will.content_type.as_ref().map(|it| it.as_bytes())),
            (wire::RESPONSE_TOPIC, will.response_topic.as_ref().map(|it| it.as_bytes())),
            (wire::CORRELATION_DATA, will.correlation_data.as_ref()),
        ] {
            field.into_iter().for_each(|field| put_property(id, &[field], &mut properties));
        }
        for (name, value) in &will.user_properties {
            put_property(
                wire::USER_PROPERTY,
                &[name.as_bytes(), value.as_bytes()],
                &mut properties,
            );
        }
        let (topic, payload) = (wire::check_text(will.topic.as_bytes())?, &will.message[..]);
        let (qos, retain, properties) = (will.qos.value(), will.retain, &properties[..]);
        let mut draft = Draft::default();
        draft.translate(
            &Publish { qos, retain, id: 0, topic, properties, payload },
            &self.client_id,
        )?;
        topics::check_name(topic)?;
        super::publishing::check_size(payload, config)?;
        topics::write_address(&config.mqtt_exchange, topic, &mut draft.address)?;
        Ok(Kept::new(&draft.message(Body::Whole(payload), 0)))
    }

    pub(super) fn attached(&mut self, records: Option<Vec<String>>) {
        let Some(job) = &mut self.job else { return };
        job.has_session();
        if let (Reply::Connack(connack), Some(records)) = (&mut job.reply, records) {
            connack.session_present = true;
            job.steps.push_back(Step::Resume(records));
        }
    }

    /// Takes up the session's records, and returns the steps that bring back its consumers.
    pub(super) fn resume(
        &mut self,
        records: &[String],
        talk: &Conversation,
        cx: &Context<'_>,
    ) -> Result<Vec<Step>, Problem> {
        let (mut subscriptions, mut exchanges) = (Vec::new(), Vec::new());
        for record in records {
            let damaged = |error| {
                let text = format!("the stored session is damaged, so start a clean one: {error}");
                Problem::new(Reason::UNSPECIFIED, text)
            };
            match serde_json::from_str(record).map_err(damaged)? {
                Record::Subscription(filter, options) => subscriptions.push((filter, options)),
                Record::Received(id) => _ = self.receipts.received.insert(id),
                Record::Retained(mut unfinished) => {
                    unfinished.resume();
                    self.changes.push(Record::Retained(Box::default()).delete(), false);
                    self.retained = Some(unfinished);
                }
                // Its key sorts after the last one's.
                Record::Owed(lookup) => self.retained.get_or_insert_default().resume_owed(lookup),
                exchange => exchanges.push(exchange),
            }
        }
        exchanges.iter().for_each(|exchange| self.resume_exchange(exchange));
        self.resubscribe(&subscriptions, talk, cx)
    }

    pub(super) fn accept(&mut self, connack: ConnectAck) {
        (self.stage, self.publishes_will) = (Stage::Connected, true);
        self.control.extend(self.speaker.connack(connack));
        self.repeat_releases();
    }
}

/// The vhost, if it is given, and the user.
fn split_username(connect: &Connect) -> Option<(Option<&str>, &str)> {
    connect.username.as_deref().map(|name| match name.rsplit_once(':') {
        Some((vhost, user)) => (Some(vhost), user),
        None => (None, name),
    })
}

/// A name and a password count before a certificate.
fn credentials(connect: &Connect, peer: &mut Peer, config: &Config) -> Result<Credentials, Fault> {
    let named = split_username(connect);
    let (mechanism, credentials) = match (named, &connect.password, peer.certified(config)) {
        (None, None, Some(tls)) => ("EXTERNAL", Credentials::certified(tls, config)?),
        (None, None, None) => {
            let user = config.mqtt_anonymous_user.as_deref().unwrap_or_default().as_bytes();
            ("ANONYMOUS", Credentials::new(user, config.mqtt_anonymous_pass.expose().as_bytes()))
        }
        (named, password, _) => {
            let user = named.map_or("", |(_, user)| user).as_bytes();
            ("PLAIN", Credentials::new(user, password.as_deref().unwrap_or_default()))
        }
    };
    peer.mechanism = mechanism;
    Ok(credentials)
}

fn vhost_name(connect: &Connect, peer: &Peer, cx: &Context<'_>) -> String {
    let mapped =
        |parameter, key: &str| cx.catalog.global_parameter(parameter)?.value.get(key)?.as_str();
    let user = peer.identity.as_ref().filter(|_| peer.mechanism == "EXTERNAL");
    let vhost = (split_username(connect).and_then(|(vhost, _)| vhost))
        .or_else(|| mapped(VHOSTS_BY_USER, &user?.user))
        .or_else(|| mapped(VHOSTS_BY_PORT, &peer.local.port().to_string()));
    vhost.unwrap_or(&cx.config.mqtt_vhost).into()
}
