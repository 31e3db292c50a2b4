//! What the arguments of a queue or a consumer come to, as plain data.

use std::sync::Arc;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueSettings {
    pub kind: QueueKind,
    pub message_ttl_ms: Option<u64>,
    pub expires_ms: Option<u64>,
    pub dead_letter: Option<DeadLetter>,
    pub max_length: Option<u64>,
    pub max_bytes: Option<u64>,
    pub overflow: Overflow,
    /// Zero if the queue has no priorities, as a quorum queue never has.
    pub max_priority: u8,
    pub single_active_consumer: bool,
    /// How often a quorum queue delivers a message again before it gives up on it.
    pub delivery_limit: Option<u64>,
    pub consumer_timeout_ms: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum QueueKind {
    #[default]
    Classic,
    Quorum,
    Stream(Retention),
    /// Where the messages of a delayed-message exchange wait. No client can name it.
    Delay {
        exchange: Arc<str>,
    },
}

/// How much of its past a stream keeps. Without either, all of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    pub max_bytes: Option<u64>,
    pub max_age_ms: Option<u64>,
}

/// The exchange and the key each fit a short string.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetter {
    pub exchange: Arc<str>,
    pub routing_key: Option<Box<[u8]>>,
    /// Whether a dead letter that no queue takes is kept and tried again.
    pub insistent: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overflow {
    #[default]
    DropHead,
    RejectPublish,
    RejectPublishDlx,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ConsumerSettings {
    pub priority: i64,
}

pub(super) static PLAIN: QueueSettings = QueueSettings {
    kind: QueueKind::Classic,
    message_ttl_ms: None,
    expires_ms: None,
    dead_letter: None,
    max_length: None,
    max_bytes: None,
    overflow: Overflow::DropHead,
    max_priority: 0,
    single_active_consumer: false,
    delivery_limit: None,
    consumer_timeout_ms: None,
};

impl QueueSettings {
    pub fn is_limited(&self) -> bool {
        self.max_length.or(self.max_bytes).is_some()
    }

    /// As a [`QueueDef`](super::QueueDef) holds them.
    pub fn unless_plain(self) -> Option<Arc<Self>> {
        (self != PLAIN).then(|| Arc::new(self))
    }
}
