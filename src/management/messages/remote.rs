//! The HTTP thread's end of a [`Proxy`].

use std::sync::Arc;

use tokio::sync::oneshot;

use crate::amqp::Fault;
use crate::catalog::QueueDef;
use crate::ids::{QueueId, ShardId};
use crate::management::Result;
use crate::protocol::proxy::{Heard, Proxy, ProxyId};
use crate::queue::Outcome;
use crate::server::Handle;
use crate::shard::Shard;

/// Dropping it gives back what it has not settled.
pub(super) struct Remote {
    broker: Handle,
    shard: ShardId,
    id: ProxyId,
}

impl Remote {
    /// The proxy itself is made by the first step.
    pub fn new(broker: &Handle, shard: ShardId) -> Self {
        Self { broker: broker.clone(), shard, id: ProxyId::unique() }
    }

    /// Returns once all that `act` began has taken effect.
    pub async fn step(
        &self,
        act: impl FnOnce(&mut Proxy, &mut Shard) -> std::result::Result<(), Fault> + Send + 'static,
    ) -> Result<Heard> {
        let ((to, heard), id) = (oneshot::channel(), self.id);
        let begun = self.broker.ask_shard(self.shard, move |hub| {
            let (proxies, shard) = hub.proxies();
            proxies.step(id, shard, act, Box::new(|heard| _ = to.send(heard)));
        });
        begun.await;
        match heard.await {
            Ok(heard) => Ok(heard?),
            Err(_shutting_down) => std::future::pending().await,
        }
    }

    /// Gets up to `count` messages, or a step's worth of them.
    pub async fn fetch(&self, queue: Arc<QueueDef>, count: u64) -> Result<Heard> {
        self.simply(move |proxy, _| proxy.fetch(queue, count as u32)).await
    }

    pub async fn browse(&self, queue: QueueId, skip: u64, count: u64) -> Result<Heard> {
        self.simply(move |proxy, shard| proxy.browse(shard, queue, skip, count)).await
    }

    /// A step that cannot be refused as it begins.
    pub async fn simply(
        &self,
        act: impl FnOnce(&mut Proxy, &mut Shard) + Send + 'static,
    ) -> Result<Heard> {
        let infallible = |proxy: &mut Proxy, shard: &mut Shard| {
            act(proxy, shard);
            Ok(())
        };
        self.step(infallible).await
    }

    /// Settles all that it holds, and waits until that is safe.
    pub async fn finish(self, outcome: Outcome) -> Result<()> {
        let closed = self.step(move |proxy, shard| {
            proxy.channel.settle(0, true, outcome, shard)?;
            proxy.stop_fetching();
            proxy.channel.close(shard);
            Ok(())
        });
        closed.await.map(drop)
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        let (broker, shard, id) = (self.broker.clone(), self.shard, self.id);
        // Without a runtime the broker is stopping, and closes its proxies itself.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                let closed = broker.ask_shard(shard, move |hub| {
                    let (proxies, shard) = hub.proxies();
                    proxies.close(id, shard);
                });
                closed.await;
            });
        }
    }
}
