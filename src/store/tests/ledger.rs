//! What a restart must bring back, what it may, and what it must not.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::ids::QueueId;
use crate::message::{Batch, BatchBuilder, Body, Message};

/// Everything about a test message follows from this, so any changed byte shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label {
    pub id: u64,
    pub body_len: usize,
    pub persistent: bool,
}

impl Label {
    fn with_message<T>(self, visit: impl FnOnce(Message<'_>) -> T) -> T {
        let id = self.id.to_le_bytes();
        let mut body = id.repeat(self.body_len.div_ceil(8));
        body.truncate(self.body_len);
        visit(Message {
            address: &[0, 1, self.id as u8],
            properties: &id,
            notes: if self.id.is_multiple_of(5) { &id[..3] } else { &[] },
            body: Body::Whole(&body),
            persistent: self.persistent,
            published_ms: 1_700_000_000_000 + self.id * 37 % 1000,
        })
    }

    /// Panics unless the message is exactly one that a label makes.
    pub fn of(message: Message<'_>) -> Label {
        let id = u64::from_le_bytes(message.properties.try_into().unwrap());
        let label = Label { id, body_len: message.body.len(), persistent: message.persistent };
        label.with_message(|expected| {
            assert_eq!(message.address, expected.address);
            assert_eq!(message.notes, expected.notes);
            assert_eq!(message.published_ms, expected.published_ms);
            assert!(message.body.slices().eq(expected.body.slices()), "the body of {id} changed");
        });
        label
    }
}

pub fn batch(labels: &[Label]) -> Arc<Batch> {
    let mut builder = BatchBuilder::default();
    for label in labels {
        label.with_message(|message| builder.push_copy(message));
    }
    Arc::new(builder.finish())
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Unconfirmed,
    Confirmed,
    /// Removed, with no word yet that the removal is safe.
    Acknowledged,
}

pub type Contents = BTreeMap<QueueId, Vec<Label>>;

/// A message that is not here must not come back.
#[derive(Clone, Default)]
pub struct Ledger(pub BTreeMap<(QueueId, Label), Fate>);

impl Ledger {
    pub fn check(&self, contents: &Contents) -> Result<(), String> {
        for (&queue, labels) in contents {
            if !labels.is_sorted_by(|a, b| a.id < b.id) {
                return Err(format!("{queue:?} is out of order"));
            }
            if let Some(label) = labels.iter().find(|label| !self.0.contains_key(&(queue, **label)))
            {
                return Err(format!("{label:?} came back in {queue:?}"));
            }
        }
        self.missing(contents).next().map_or(Ok(()), |lost| Err(format!("lost {lost:?}")))
    }

    pub fn missing(&self, contents: &Contents) -> impl Iterator<Item = (QueueId, Label)> {
        let confirmed = self.0.iter().filter(|(_, fate)| **fate == Fate::Confirmed);
        confirmed.map(|(key, _)| *key).filter(|(queue, label)| {
            contents.get(queue).is_none_or(|labels| labels.binary_search(label).is_err())
        })
    }

    /// What one recovery found, every later one must find too.
    pub fn of(contents: &Contents) -> Ledger {
        let each =
            contents.iter().flat_map(|(queue, labels)| labels.iter().map(|label| (*queue, *label)));
        Ledger(each.map(|key| (key, Fate::Confirmed)).collect())
    }
}
