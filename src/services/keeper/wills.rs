//! Publishing a will, through a channel that a shard lends.

use super::sessions::Key;
use super::{Event, Keeper};
use crate::amqp::{Fault, Properties, ReplyCode, split_address};
use crate::auth::{Access, Permits};
use crate::catalog::Snapshot;
use crate::ids::ShardId;
use crate::message::{Kept, Message};
use crate::protocol::mqtt::as_word;
use crate::protocol::proxy::{Heard, ProxyId};
use crate::shard::channel::Origin;
use crate::shard::keeping::Will;

fn check(will: &Will, (vhost, client_id): &Key, catalog: &Snapshot) -> Result<(), Fault> {
    let gone = || Fault::new(ReplyCode::AccessRefused, "its user or its vhost has been deleted");
    let vouched = || will.vouched.as_ref().filter(|user| !user.is_withdrawn());
    let user = will.user.as_ref().map_or_else(vouched, |name| catalog.user(name));
    let (user, vhost) = user.zip(catalog.vhost(vhost)).ok_or_else(gone)?;
    let mut access = Access::new(catalog, user, vhost);
    access.name_client(&as_word(client_id));
    let address = will.message.message().address;
    Permits::default().check(&access, vhost, address)?;
    vhost.find_exchange(split_address(address).0)?.def().check_publishable()
}

fn complain((vhost, client_id): &Key, reason: &str) {
    tracing::warn!(vhost = &**vhost, client_id = &**client_id, reason, "could not publish a will");
}

impl Keeper {
    /// [`will_published`](Self::will_published) follows, unless the broker is stopping. The will
    /// then stays in the file for the next start.
    pub(super) fn publish_will(&mut self, key: Key, will: &Will) {
        if self.surroundings.stopping.load(std::sync::atomic::Ordering::Relaxed) {
            return;
        }
        let events = self.handle.0.clone();
        let checked = check(will, &key, &self.catalog.enter());
        if let Err(fault) = checked {
            complain(&key, &fault.text);
            _ = events.send(Event::WillPublished(key, None));
            return;
        }
        let kept = Kept::new(&Message { published_ms: self.now_ms, ..will.message.message() });
        if will.retain {
            self.retain(&key.0, &kept);
        }
        self.will_count += 1;
        let at = ShardId((self.will_count % self.surroundings.shard_count) as u16);
        let (proxy, vhost) = (ProxyId::unique(), key.0.clone());
        let report = move |heard: Result<Heard, Fault>| {
            match heard {
                Err(fault) if fault.code == ReplyCode::ConnectionForced => return,
                Err(fault) => complain(&key, &fault.text),
                Ok(heard) if heard.confirms != [true] => {
                    complain(&key, "a queue could not take it")
                }
                Ok(_) => {}
            }
            _ = events.send(Event::WillPublished(key, Some((at, proxy))));
        };
        self.post(at, move |hub| {
            let catalog = hub.catalog().clone();
            let (catalog, message) = (catalog.enter(), kept.message());
            let headers = Properties::try_parse(message.properties).and_then(|it| it.headers);
            let headers = headers.unwrap_or_default();
            let origin = Origin { buffer: None, headers, copies: None, mandatory: false };
            let (proxies, shard) = hub.proxies();
            let publish = |proxy: &mut crate::protocol::proxy::Proxy, shard: &mut _| {
                let deleted = || Fault::new(ReplyCode::NotFound, "its vhost has been deleted");
                let vhost = catalog.vhost(&vhost).ok_or_else(deleted)?;
                proxy.channel.publish(message, origin, vhost, shard)
            };
            proxies.step(proxy, shard, publish, Box::new(report));
        });
    }
}
