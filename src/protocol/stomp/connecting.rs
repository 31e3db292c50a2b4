//! `CONNECT`, heart-beats and `DISCONNECT`.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::Stomp;
use super::replies::{Complaint, Halt};
use super::settling::SEPARATOR;
use crate::amqp::TableBuf;
use crate::auth::{Credentials, OUTAGE_REASON};
use crate::catalog::generate_name;
use crate::config::Config;
use crate::protocol::Context;
use crate::protocol::common::{Conversation, Peer, Stop};
use crate::shard::Shard;
use crate::shard::channel::Item;
use crate::stomp::{Frame, FrameWriter, HEART_BEAT, Version, parse_number};

/// A beat is sent if the sweep after next might be too late for it.
const BEAT_MARGIN: Duration = Duration::from_secs(1);

static CLIENT_PROPERTIES: LazyLock<Arc<TableBuf>> =
    LazyLock::new(|| TableBuf::new().with("product", "STOMP client".into()).into());

/// What the client will send and what it wants to receive, in milliseconds.
fn heart_beats(frame: Frame<'_>) -> Option<[u32; 2]> {
    let Some(header) = frame.header("heart-beat") else { return Some([0, 0]) };
    let (sends, wants) = header.split_at(header.iter().position(|&byte| byte == b',')?);
    Some([parse_number(sends)?, parse_number(&wants[1..])?])
}

/// Like RabbitMQ, the broker deals in whole seconds.
fn offered(wished_ms: u32) -> Duration {
    Duration::from_secs(if wished_ms == 0 { 0 } else { (wished_ms / 1000).max(1).into() })
}

/// From the headers, or else the certificate, or else the settings.
fn credentials(frame: Frame<'_>, peer: &Peer, config: &Config) -> Option<Credentials> {
    let (login, passcode) = (frame.header("login"), frame.header("passcode"));
    let tls = peer.tls.as_ref().filter(|_| login.is_none());
    if let Some(certified) = tls.and_then(|tls| Credentials::certified(tls, config).ok()) {
        return Some(certified);
    }
    let default_user = config.stomp_default_user.as_ref().map(String::as_bytes);
    let user = login.as_deref().or(default_user)?;
    let default_pass = Some(config.stomp_default_pass.expose().as_bytes());
    let password = passcode.as_deref().or(default_pass.filter(|_| Some(user) == default_user))?;
    Some(Credentials::new(user, password))
}

impl Stomp {
    /// Takes the first frame. Any error in it ends the connection.
    pub(super) fn connect(
        &mut self,
        frame: Frame<'_>,
        talk: &mut Conversation,
        cx: &mut Context<'_>,
    ) -> Result<(), Stop> {
        match self.log_in(frame, talk, cx) {
            Ok(()) => Ok(()),
            Err(Halt::Pause(pause)) => Err(pause.into()),
            Err(Halt::Fault(fault)) => Err(Stop::Fault(fault)),
            Err(Halt::Complaint(complaint)) => {
                complaint.log(&talk.peer);
                talk.refuse_login(self.replies.error(&complaint, None), cx.shard);
                Ok(())
            }
        }
    }

    fn log_in(
        &mut self,
        mut frame: Frame<'_>,
        talk: &mut Conversation,
        cx: &mut Context<'_>,
    ) -> Result<(), Halt> {
        let bad = |detail: String| Complaint::new("Bad CONNECT", detail);
        if !matches!(frame.command, b"CONNECT" | b"STOMP") {
            return Err(
                Complaint::new("Illegal command", "You must log in using CONNECT first").into()
            );
        }
        let accepted = frame.header("accept-version");
        let version =
            Version::negotiate(accepted.as_deref().unwrap_or(b"1.0")).ok_or_else(|| {
                Complaint::new(
                    "Version mismatch",
                    format!("Supported versions are {}", Version::ALL),
                )
            })?;
        frame.padded = version == Version::V1_0;
        let [sends_ms, wants_ms] = heart_beats(frame)
            .ok_or_else(|| bad("The heart-beat header is not two numbers and a comma".into()))?;
        let credentials = credentials(frame, &talk.peer, cx.config)
            .ok_or_else(|| bad("Missing login or passcode header(s)".into()))?;
        talk.peer.log_in(&credentials, cx)?.map_err(|fault| match fault.text.as_str() {
            OUTAGE_REASON => bad(fault.text),
            _ => bad(format!("Access refused for user '{}'", credentials.user())),
        })?;
        let host = frame.header("host");
        let vhost = host.as_deref().unwrap_or(cx.config.stomp_default_vhost.as_bytes());
        if let Err(fault) = talk.open(vhost, cx) {
            talk.peer.log_closing(&fault);
            let vhost = String::from_utf8_lossy(vhost);
            return Err(bad(format!("Virtual host '{vhost}' access denied")).into());
        }
        let peer = &mut talk.peer;
        (peer.mechanism, peer.channel_max) = (credentials.mechanism(), 1);
        (peer.heartbeat, peer.client_properties) = (offered(sends_ms), CLIENT_PROPERTIES.clone());
        peer.protocol = match version {
            Version::V1_0 => "STOMP 1.0",
            Version::V1_1 => "STOMP 1.1",
            Version::V1_2 => "STOMP 1.2",
        };
        talk.silence_limit = 2 * peer.heartbeat.max(Duration::from_millis(sends_ms.into()));
        self.beat_interval = offered(wants_ms);
        (self.framer.version, self.replies.version) = (version, version);
        self.framer.max_body_bytes = cx.config.max_message_size as usize;
        self.say_connected(talk, cx.config);
        Ok(())
    }

    fn say_connected(&mut self, talk: &mut Conversation, config: &Config) {
        let (session, mut bytes) = (generate_name("session-"), Vec::new());
        let [sends, wants] = [self.beat_interval, talk.peer.heartbeat].map(|it| it.as_millis());
        FrameWriter::new("CONNECTED", self.framer.version, &mut bytes)
            .header("server", format!("{}/{}", config.product, config.product_version))
            .header("session", &session)
            .header("heart-beat", format!("{sends},{wants}"))
            .header("version", self.framer.version.name())
            .finish(b"");
        talk.channel.push(Item::Bytes(bytes));
        self.session = [SEPARATOR, session.as_bytes(), SEPARATOR].concat().into();
    }

    pub(super) fn beat_if_due(&mut self, talk: &mut Conversation, now: Duration) {
        let is_due = now + BEAT_MARGIN >= self.last_wrote + self.beat_interval;
        if is_due && !self.beat_interval.is_zero() && !talk.channel.is_congested() {
            self.last_wrote = now;
            talk.channel.push(Item::Bytes(HEART_BEAT.into()));
        }
    }

    pub(super) fn disconnect(
        &mut self,
        frame: Frame<'_>,
        talk: &mut Conversation,
        shard: &mut Shard,
    ) -> Result<(), Halt> {
        let receipt = self.replies.receipt_for(frame);
        if receipt.is_some() {
            // A close cannot fail, so this is what vouches for the acknowledgements.
            self.replies.await_effects(talk, shard)?;
        }
        talk.close(receipt.unwrap_or_default(), shard);
        Ok(())
    }
}
