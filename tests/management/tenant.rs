//! A vhost with a user of its own, set up over HTTP and reached over AMQP.

use serde_json::json;
use shardmq::amqp::Method;

use crate::support::frames::{self, FRAME_MAX};
use crate::support::{Broker, Client, Closed, Http};

pub const ALL: [&str; 3] = [".*"; 3];

/// The vhost `shop`, where `guest` may do anything and `ann` has the password `secret`.
pub struct Tenant {
    pub broker: Broker,
    pub api: Http,
}

impl Tenant {
    pub fn start() -> Self {
        let broker = Broker::start(4, &[]);
        let tenant = Self { api: broker.api(), broker };
        tenant.api.put("/api/vhosts/shop", json!({}));
        tenant.permit("guest", ALL);
        tenant.put_ann("");
        tenant.permit("ann", ALL);
        tenant
    }

    pub fn put_ann(&self, tags: &str) {
        self.api.put("/api/users/ann", json!({"password": "secret", "tags": tags}));
    }

    pub fn permit(&self, user: &str, [configure, write, read]: [&str; 3]) {
        let patterns = json!({"configure": configure, "write": write, "read": read});
        self.api.put(&format!("/api/permissions/shop/{user}"), patterns);
    }

    pub fn permit_topics(&self, exchange: &str, write: &str, read: &str) {
        let patterns = json!({"exchange": exchange, "write": write, "read": read});
        self.api.put("/api/topic-permissions/shop/ann", patterns);
    }

    /// A connection that has no channel yet.
    pub fn open(&self, user: &str, password: &str) -> Result<Client, Closed> {
        let mut client = Client::dial(self.broker.amqp);
        let rest = [
            Method::ConnectionTuneOk { channel_max: 2047, frame_max: FRAME_MAX, heartbeat: 0 },
            Method::ConnectionOpen { virtual_host: b"shop" },
        ];
        let login = Client::login("PLAIN", format!("\0{user}\0{password}").as_bytes());
        client.write(&[login, frames::methods(0, &rest)].concat());
        let last = client.find(|it| it.name() == "connection.open-ok" || it.closed().is_some());
        client.take_skipped();
        last.expect("the stream ended").closed().map_or(Ok(client), Err)
    }

    fn with_channel(&self, user: &str, password: &str) -> Client {
        let mut client = self.open(user, password).unwrap();
        client.open_channel(1);
        client
    }

    pub fn ann(&self) -> Client {
        self.with_channel("ann", "secret")
    }

    pub fn guest(&self) -> Client {
        self.with_channel("guest", "guest")
    }

    pub fn refusal(&self, user: &str, password: &str) -> Closed {
        self.open(user, password).err().expect("the connection was accepted")
    }
}

pub fn refused_text(right: &str, subject: &str) -> String {
    format!("ACCESS_REFUSED - {right} access to {subject} in vhost 'shop' refused for user 'ann'")
}

/// Sends frames on channel 1, and returns the close that they bring, after which it is open again.
pub fn attempt(client: &mut Client, frames: &[u8]) -> Option<Closed> {
    client.write(&[frames, &frames::method(1, frames::qos(0, false))].concat());
    let last = client.find(|it| it.name() == "basic.qos-ok" || it.closed().is_some());
    client.take_skipped();
    let closed = last.expect("the stream ended").closed()?;
    assert_eq!(closed.channel, 1, "{closed:?}");
    client.send(1, Method::ChannelCloseOk {});
    client.open_channel(1);
    Some(closed)
}
