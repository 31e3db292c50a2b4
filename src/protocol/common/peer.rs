//! What is known of a client, whatever it speaks: where it is, who it is, and what it may do.

use std::cell::RefCell;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::Inquiry;
use crate::amqp::{Fault, ReplyCode, TableBuf};
use crate::auth::{Access, Identity, Permits, Resource, Right};
use crate::catalog::{Claim, check_utf8};
use crate::config::Config;
use crate::ids::{ConnectionId, QueueRef};
use crate::metrics::Meter;
use crate::protocol::Context;
use crate::shard::{Channel, Shard};
use crate::transport::tls::TlsPeer;

pub const SHUTDOWN_REASON: &str = "broker forced connection closure with reason 'shutdown'";

/// What an AMQP client announced that it understands.
#[derive(Clone, Copy, Default)]
pub struct Capabilities {
    pub cancel_notify: bool,
    pub blocked_notify: bool,
    pub authentication_failure_close: bool,
}

/// What an open connection has been granted.
pub struct Grant {
    pub access: Access,
    pub permits: RefCell<Permits>,
    /// Its places under the limits of its vhost and its user, until it begins to close.
    pub claims: Option<[Claim; 2]>,
}

/// Indexes [`Peer::transfer`].
#[derive(Clone, Copy)]
pub enum Direction {
    Received,
    Sent,
}

pub struct Peer {
    pub address: SocketAddr,
    /// The broker's end of the socket, which is part of the connection's name.
    pub local: SocketAddr,
    pub tls: Option<Box<TlsPeer>>,
    pub websocket: bool,
    pub connection: ConnectionId,
    pub connected_ms: u64,
    /// As RabbitMQ names it, such as `MQTT 5-0`, but without the `Web` of a WebSocket.
    pub protocol: &'static str,
    pub mechanism: &'static str,
    pub client_properties: Arc<TableBuf>,
    pub capabilities: Capabilities,
    pub frame_max: u32,
    pub channel_max: u16,
    pub heartbeat: Duration,
    /// While its login is with the directory.
    pub inquiry: Option<Box<Inquiry>>,
    pub identity: Option<Identity>,
    /// From when it has entered a vhost.
    pub grant: Option<Grant>,
    pub vhost: Arc<str>,
    /// Whether it has ever declared an exclusive queue.
    pub owns_queues: bool,
    /// Octets received and sent, and in how many reads and writes.
    pub transfer: Meter<4>,
}

impl Peer {
    pub fn new(address: SocketAddr, shard: &mut Shard) -> Self {
        let serial = shard.new_address(0, 0).serial;
        Self {
            address,
            local: (Ipv4Addr::UNSPECIFIED, 0).into(),
            tls: None,
            websocket: false,
            connection: ConnectionId(serial << 16 | u64::from(shard.id().0)),
            connected_ms: shard.clock().unix_ms,
            protocol: "",
            mechanism: "",
            client_properties: Arc::default(),
            capabilities: Capabilities::default(),
            frame_max: 0,
            channel_max: 0,
            heartbeat: Duration::ZERO,
            inquiry: None,
            identity: None,
            grant: None,
            vhost: Arc::default(),
            owns_queues: false,
            transfer: Meter::default(),
        }
    }

    #[inline]
    pub fn grant(&self) -> &Grant {
        self.grant.as_ref().expect("only an open connection uses its rights")
    }

    #[inline]
    pub fn access(&self) -> &Access {
        &self.grant().access
    }

    /// Its TLS, if that has a verified certificate and those may name users.
    pub fn certified(&self, config: &Config) -> Option<&TlsPeer> {
        self.tls
            .as_deref()
            .filter(|tls| tls.certificate.is_some() && config.tls_login_from.is_some())
    }

    pub fn enter(&mut self, vhost: &[u8], cx: &mut Context<'_>) -> Result<(), Fault> {
        check_utf8(vhost)?;
        let identity = self.identity.as_ref().expect("a login comes first");
        let (access, claims) = Access::open(cx.catalog, identity, vhost)?;
        cx.shard.check_room_for("connection", ReplyCode::NotAllowed)?;
        self.vhost = access.vhost_name().clone();
        self.grant = Some(Grant { access, permits: Default::default(), claims: Some(claims) });
        cx.vhost = cx.catalog.vhost(&self.vhost);
        tracing::debug!(
            peer = %self.address, user = &*identity.user, vhost = &*self.vhost,
            "opened a connection"
        );
        Ok(())
    }

    /// Catches up with the catalog. Returns whether what it may read has changed.
    #[inline]
    pub fn review_access(&mut self, cx: &Context<'_>) -> Result<bool, Fault> {
        match self.grant.as_mut().filter(|grant| grant.access.is_stale(cx.catalog)) {
            Some(grant) => {
                grant.permits.take();
                grant.access.renew(cx.catalog)
            }
            None => Ok(false),
        }
    }

    /// The labels of the channel's consumers that may no longer read, each with the reason.
    pub fn revoked(&self, channel: &Channel, cx: &mut Context<'_>) -> Vec<(Rc<[u8]>, Fault)> {
        let refuse = |(label, queue): (&Rc<[u8]>, QueueRef)| {
            cx.shard.spend(1);
            let queue = cx.catalog.queue(queue.id()).filter(|queue| !queue.is_hidden())?;
            let checked = self.access().check(Right::Read, Resource::Queue(queue.name.as_bytes()));
            Some((label.clone(), checked.err()?))
        };
        channel.consumer_queues().filter_map(refuse).collect()
    }

    /// Gives up its places under the limits on connections.
    pub fn leave(&mut self) {
        if let Some(grant) = &mut self.grant {
            grant.claims = None;
        }
    }

    pub fn log_closing(&self, fault: &Fault) {
        if fault.code != ReplyCode::ConnectionForced {
            let (peer, code) = (self.address, fault.code.code());
            tracing::warn!(%peer, code, reason = fault.text, "closed a connection");
        }
    }
}

/// The fault for a delivery that has outlasted the consumer timeout.
#[cold]
pub fn overdue(channel: u16, timeout: Duration) -> Fault {
    let text = format!(
        "delivery acknowledgement on channel {channel} timed out. Timeout value used: {} ms. \
         This timeout value can be configured, see consumers doc guide to learn more",
        timeout.as_millis()
    );
    Fault::new(ReplyCode::PreconditionFailed, text)
}
