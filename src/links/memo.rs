//! What a shovel must remember of its source across connections, changes and restarts. The catalog
//! keeps it beside the definition, and shows it to nobody.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::sleep;

use super::bookmark::Bookmark;
use super::end::End;
use super::tap::Tap;
use super::task::Link;
use super::{Plan, Result};
use crate::catalog::{Command, LinkDef, LinkKind, Record};
use crate::server::Handle;

/// Each save is a sync. A crash repeats what a stream has sent since the last.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

/// Its serialized form is part of the data folder's format.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Memo {
    /// The source's URI without the secrets, its cluster name and its vhost.
    shown: String,
    peer: String,
    vhost: String,
    pub tap: Option<Tap>,
    pub bookmark: Option<Bookmark>,
    /// How many more it is to move before it deletes itself.
    #[serde(default)]
    pub remaining: Option<u64>,
    /// A checksum of the definition that was counted for.
    #[serde(default)]
    definition: u32,
}

fn peer_name(end: &End) -> String {
    String::from_utf8_lossy(end.peer_name.as_deref().unwrap_or_default()).into()
}

impl Memo {
    /// A broker may get another address or another name, and still be the same.
    fn is_about(&self, source: &End) -> bool {
        let has_name = !self.peer.is_empty() && self.peer == peer_name(source);
        self.vhost == source.vhost && (self.shown == source.shown || has_name)
    }
}

/// Forgets what is about another source.
pub fn arrive(link: &Link, source: &End) {
    link.memo.send_modify(|memo| {
        if !memo.is_about(source) {
            *memo =
                Memo { remaining: memo.remaining, definition: memo.definition, ..Memo::default() };
        }
        (memo.shown, memo.peer) = (source.shown.clone(), peer_name(source));
        memo.vhost.clone_from(&source.vhost);
    });
}

fn record(broker: &Handle, plan: &Plan) -> Option<std::sync::Arc<LinkDef>> {
    plan.upstream().is_none().then_some(())?;
    broker.read(|catalog| catalog.vhost(plan.vhost())?.link(LinkKind::Memo, plan.name()).cloned())
}

pub fn stored(broker: &Handle, plan: &Plan) -> Memo {
    record(broker, plan).and_then(|def| Memo::deserialize(&def.value).ok()).unwrap_or_default()
}

/// The definition may have been replaced while no link ran.
pub fn load(link: &Link) {
    let Plan::Shovel { def, .. } = &*link.plan else { return };
    let (memo, definition) =
        (stored(&link.broker, &link.plan), crc32fast::hash(def.value.to_string().as_bytes()));
    let remaining = memo.remaining.filter(|_| memo.definition == definition);
    link.memo.send_replace(Memo { remaining, definition, ..memo });
}

/// A memo with nothing to remember is not stored.
pub async fn save(link: &Link) -> Result {
    let value = Some(link.memo.borrow())
        .filter(|memo| memo.tap.is_some() || memo.bookmark.is_some() || memo.remaining.is_some())
        .map(|memo| json!(*memo));
    let command = match (value, record(&link.broker, &link.plan)) {
        (None, None) => return Ok(()),
        (None, Some(old)) => Command::Delete(Record::Link(old).key()),
        (Some(value), Some(old)) if old.value == value => return Ok(()),
        (Some(value), _) => {
            let (vhost, name) = (link.plan.vhost().clone(), link.plan.name().clone());
            let def = LinkDef { vhost, kind: LinkKind::Memo, name, value, author: None };
            Command::PutLink(def.into())
        }
    };
    let saved = link.broker.apply("", vec![command]).await;
    saved.map(drop).map_err(|refusal| format!("cannot note its place: {}", refusal.fault.text))
}

/// Saves the memo as it changes, and never ends. A full disk, which the catalog logs, does not stop
/// a shovel that may be emptying it.
pub async fn keep_saved(link: &Link) {
    let mut changes = link.memo.subscribe();
    loop {
        _ = changes.changed().await;
        if save(link).await.is_err() {
            changes.mark_changed();
        }
        sleep(SAVE_INTERVAL).await;
    }
}
