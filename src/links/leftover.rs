//! Clearing away the queue that a link has left at its source, where it would fill for ever.
//!
//! A source that cannot be reached is noted in the catalog, and tried again until it answers.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::end::{COMMANDS, Declared, Dialer, End};
use super::plan::{Kind, Subject};
use super::{Plan, Result, exchange, memo, mirror, tap};
use crate::amqp::ReplyCode;
use crate::amqp::client::requests::{delete_exchange, delete_queue, find_queue};
use crate::catalog::{Command, LinkDef, LinkKind, LinkUri, Record, ShovelSource};
use crate::server::Handle;

/// How long a link that has been deleted keeps its successor and the broker's exit waiting.
const FIRST_TRY_TIME: Duration = Duration::from_secs(5);

/// The pause between later tries doubles between these.
const LEAST_PAUSE: Duration = Duration::from_millis(100);
const MOST_PAUSE: Duration = Duration::from_secs(60);

/// After this the source is taken to be gone, and its password is forgotten.
const PATIENCE: Duration = Duration::from_secs(30 * 86_400);

/// Its serialized form is part of the data folder's format.
#[derive(Serialize, Deserialize)]
pub struct Leftover {
    subject: Subject,
    author: Option<Arc<str>>,
    /// With its secrets.
    uri: String,
    /// The vhost that the URI led to.
    vhost: String,
    queue: String,
    /// A shovel's exchanges and keys.
    bindings: Vec<[String; 2]>,
    /// Whether the link lives on elsewhere. Its queue then stops filling, and stays unless empty.
    keeps_messages: bool,
    until: SystemTime,
}

impl Leftover {
    pub fn new(plan: &Plan, uri: &LinkUri, queue: String, bindings: Vec<[String; 2]>) -> Self {
        Self {
            subject: plan.subject(),
            author: plan.author().cloned(),
            uri: uri.text().into(),
            vhost: uri.endpoint.vhost.clone(),
            queue,
            bindings,
            keeps_messages: false,
            until: SystemTime::now() + PATIENCE,
        }
    }

    /// For when its link has ended.
    pub async fn see_to(mut self, broker: &Handle, is_removed: bool) {
        self.keeps_messages = !is_removed;
        let Ok(uri) = self.uri() else { return };
        let has_heir = self.claimants(broker).iter().any(|plan| plan.draws_on(&uri));
        // The heir of a deleted shovel does not know its bindings.
        if has_heir && (self.keeps_messages || self.bindings.is_empty()) {
            return;
        }
        if is_removed && let Ok(Ok(())) = timeout(FIRST_TRY_TIME, self.clear(broker)).await {
            return;
        }
        let place =
            Sha256::digest(json!([self.subject, uri.shown, self.vhost, self.queue]).to_string());
        let def = LinkDef {
            vhost: self.subject.vhost.clone(),
            kind: LinkKind::Leftover,
            name: URL_SAFE_NO_PAD.encode(place).into(),
            value: json!(self),
            author: None,
        };
        let noted = timeout(FIRST_TRY_TIME, broker.apply("", vec![Command::PutLink(def.into())]));
        if let Ok(Err(refusal)) = noted.await {
            self.warn(&refusal.fault.text);
        }
    }

    fn uri(&self) -> Result<LinkUri> {
        LinkUri::parse(&self.uri, &self.vhost)
    }

    fn warn(&self, why: &str) {
        let (queue, source) = (&self.queue, self.uri().map(|uri| uri.shown).unwrap_or_default());
        tracing::warn!(?queue, ?source, ?why, "a link's queue is left behind");
    }

    fn plans(&self, broker: &Handle) -> Vec<Plan> {
        broker.read(|catalog| self.subject.plans(catalog)).unwrap_or_default()
    }

    /// The links that would use this queue, if their source were the same.
    fn claimants(&self, broker: &Handle) -> Vec<Plan> {
        let mut plans = self.plans(broker);
        plans.retain(|plan| match plan {
            Plan::Shovel { .. } if tap::is_generated(&self.queue) => {
                memo::stored(broker, plan).tap.is_some_and(|tap| tap.queue == self.queue)
            }
            Plan::Shovel { .. } => true,
            _ => exchange::queue_name(plan, &self.vhost).is_ok_and(|name| name == self.queue),
        });
        plans
    }

    async fn clear(&self, broker: &Handle) -> Result {
        let (uri, name) = (self.uri()?, format!("Clearing away {}", self.queue));
        let dialer = Dialer { broker: broker.clone(), author: self.author.clone(), name, first: 0 };
        let mut source = End::open(&dialer, "source", std::slice::from_ref(&uri)).await?;
        let cleared = self.clear_at(&mut source, &uri, broker).await;
        _ = source.close(FIRST_TRY_TIME).await;
        cleared
    }

    async fn clear_at(&self, source: &mut End, uri: &LinkUri, broker: &Handle) -> Result {
        let claimants = self.claimants(broker);
        if let Some(heir) = claimants.iter().find(|plan| plan.draws_on(uri)) {
            let is_wanted = |[exchange, own]: &[String; 2]| {
                let Plan::Shovel { shovel, .. } = heir else { return false };
                matches!(&shovel.source, ShovelSource::Exchange { name, key } if name == exchange && key == own)
            };
            let unwanted =
                Vec::from_iter(self.bindings.iter().filter(|it| !is_wanted(it)).cloned());
            return tap::unbind(source, &self.queue, &unwanted).await;
        }
        if self.keeps_messages {
            // A broker may get another address, and still be the same.
            for plan in &claimants {
                let mut theirs =
                    End::open(&plan.dialer(broker), "source", plan.source_uris()).await?;
                _ = theirs.close(FIRST_TRY_TIME).await;
                if (&theirs.peer_name, &theirs.vhost) == (&source.peer_name, &source.vhost) {
                    return Ok(());
                }
            }
            // What a consumer holds is not counted, and it may be the link of a namesake broker.
            if self.find(source).await?.is_some_and(|found| found.consumers > 0) {
                return Err(source.blame(format!("'{}' is still in use", self.queue)));
            }
            self.stop_filling(source, uri, broker).await?;
        }
        let Some(found) = self.find(source).await? else { return Ok(()) };
        if found.messages > 0 && self.keeps_messages {
            self.warn("it has messages");
        } else if found.consumers == 0 || claimants.is_empty() {
            let (queue, delete) =
                (&self.queue, delete_queue(self.queue.as_bytes(), [false, false]));
            if let messages @ 1.. = source.call(COMMANDS, delete).await?.messages {
                tracing::warn!(?queue, messages, "a link's queue went with messages");
            }
        }
        Ok(())
    }

    async fn find(&self, source: &mut End) -> Result<Option<Declared>> {
        match source.offer(find_queue(self.queue.as_bytes())).await? {
            Ok(found) => Ok(Some(found)),
            Err((code, _)) if code == ReplyCode::NotFound.code() => Ok(None),
            Err((_, text)) => Err(source.blame(text)),
        }
    }

    async fn stop_filling(&self, source: &mut End, uri: &LinkUri, broker: &Handle) -> Result {
        if self.subject.kind == Kind::Shovel {
            return tap::unbind(source, &self.queue, &self.bindings).await;
        }
        // Not before the queue that replaces it has its bindings, which its consumer follows.
        for plan in self.plans(broker).iter().filter(|plan| plan.draws_on(uri)) {
            let name = exchange::queue_name(plan, &self.vhost)?;
            if source.call(COMMANDS, find_queue(name.as_bytes())).await?.consumers == 0 {
                return Err(source.blame(format!("'{name}' is not in use yet")));
            }
        }
        for name in mirror::internal_exchanges(&self.queue) {
            source.call(COMMANDS, delete_exchange(&name)).await?;
        }
        Ok(())
    }
}

/// Clears away those that the catalog has, one at a time, and never ends. `added` tells of another.
pub async fn keep_clearing(broker: Handle, added: Arc<Notify>) {
    let mut pause = LEAST_PAUSE;
    loop {
        let all: Vec<_> = broker.read(|catalog| {
            catalog.vhosts().flat_map(|it| it.links(LinkKind::Leftover)).cloned().collect()
        });
        if all.is_empty() {
            added.notified().await;
            pause = LEAST_PAUSE;
            continue;
        }
        for def in all {
            if let Ok(leftover) = Leftover::deserialize(&def.value)
                && let Err(error) = leftover.clear(&broker).await
            {
                if SystemTime::now() < leftover.until {
                    tracing::debug!(queue = ?leftover.queue, ?error, "cannot clear away a link's queue yet");
                    continue;
                }
                leftover.warn(&error);
            }
            _ = broker.apply("", vec![Command::Delete(Record::Link(def).key())]).await;
        }
        let is_added = timeout(pause, added.notified()).await.is_ok();
        pause = if is_added { LEAST_PAUSE } else { MOST_PAUSE.min(pause * 2) };
    }
}
