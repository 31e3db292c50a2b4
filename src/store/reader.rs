//! Reads pages back, a bounded number at a time.

use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use ahash::AHashMap;
use bytes::Bytes;

use super::format::block;
use super::io::{Action, FileName, Ops, Purpose};
use super::page::{Page, PageId, Resident, Shape};
use super::segment::{Place, Segment};
use crate::message::{Batch, BatchBuilder};

const MAX_READS: usize = 16;
const MAX_READ_BYTES: u64 = 8 << 20;

#[derive(Debug, thiserror::Error)]
#[error("cannot read the messages at offset {offset} of {file}: {source}")]
pub struct ReadError {
    pub file: FileName,
    pub offset: u32,
    pub source: io::Error,
}

/// A page that is waiting to be read, or being read.
pub(super) struct Request {
    pub page: Rc<Page>,
    pub to_load: bool,
    pub to_move: bool,
    /// Keeps the file from being deleted under the read, should the page move meanwhile.
    reading: Option<(Rc<Segment>, Place)>,
}

#[derive(Default)]
pub(super) struct Reader {
    requests: AHashMap<PageId, Request>,
    waiting: VecDeque<PageId>,
    reading_bytes: u64,
    /// A tighter limit than the usual on what may be in flight.
    pub most_bytes: Option<u64>,
}

impl Reader {
    /// The one request for a page that is on disk.
    pub fn request(&mut self, page: &Rc<Page>) -> &mut Request {
        self.requests.entry(page.id()).or_insert_with(|| {
            self.waiting.push_back(page.id());
            Request { page: page.clone(), to_load: false, to_move: false, reading: None }
        })
    }

    /// Whether a read that nobody waits for would leave room for those that somebody does.
    pub fn has_slack(&self) -> bool {
        self.requests.len() < MAX_READS / 2
    }

    pub fn poll(&mut self, ops: &mut Ops) {
        while self.requests.len() - self.waiting.len() < MAX_READS
            && self.reading_bytes < self.most_bytes.unwrap_or(u64::MAX).clamp(1, MAX_READ_BYTES)
            && let Some(id) = self.waiting.pop_front()
        {
            let request = self.requests.get_mut(&id).expect("a waiting page has a request");
            let (segment, place) = request.page.location().expect("only pages on disk are read");
            let action = Action::Read { offset: place.offset, len: place.len };
            ops.push(Purpose::Read(id), file(&request.page, place), action);
            self.reading_bytes += u64::from(place.len);
            request.reading = Some((segment, place));
        }
    }

    pub fn complete(
        &mut self,
        id: PageId,
        result: io::Result<Bytes>,
    ) -> (Request, Result<Resident, ReadError>) {
        let mut request = self.requests.remove(&id).expect("a read has a request");
        let (_, place) = request.reading.take().expect("a read has a place");
        self.reading_bytes -= u64::from(place.len);
        let messages = result.and_then(|bytes| {
            let damaged = || io::Error::new(io::ErrorKind::InvalidData, "the checksum is wrong");
            decode(&bytes, place, request.page.shape()).ok_or_else(damaged)
        });
        let file = file(&request.page, place);
        let messages = messages.map_err(|source| ReadError { file, offset: place.offset, source });
        (request, messages.map(|batch| Resident::new(Arc::new(batch))))
    }
}

fn file(page: &Page, place: Place) -> FileName {
    let name = if page.is_durable() { FileName::Journal } else { FileName::Scratch };
    name(place.segment)
}

fn decode(bytes: &Bytes, place: Place, shape: Shape) -> Option<Batch> {
    let mut batch = block::decode(bytes, place, shape.len)?;
    if !shape.has_transient && batch.persistent_count() < batch.len() {
        let mut builder = BatchBuilder::default();
        for message in batch.messages(0..batch.len()).filter(|message| message.persistent) {
            builder.push_copy(message);
        }
        batch = builder.finish();
    }
    // The queues have counted on these totals.
    let totals = |shape: Shape| (shape.len, shape.weight, shape.body_bytes);
    (totals(Shape::of(&batch)) == totals(shape)).then_some(batch)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::{Body, Message};
    use crate::store::SegmentId;

    #[test]
    fn a_page_is_damaged_unless_it_has_the_sizes_that_its_record_gives() {
        let (mut builder, body) = (BatchBuilder::default(), Body::Whole(b"body"));
        let (address, properties, notes) = (&[0, 0], &[0, 0], &[]);
        builder.push_copy(Message {
            address,
            properties,
            notes,
            body,
            persistent: true,
            published_ms: 1,
        });
        let (batch, segment) = (builder.finish(), SegmentId { generation: 1, shard: 0, number: 1 });
        let (place, shape) =
            (Place { segment, offset: 0, len: block::len(&batch) }, Shape::of(&batch));
        let mut bytes = vec![0; place.len as usize];
        block::fill(&batch, segment, 0, &mut bytes);
        let is_sound = |shape| decode(&bytes.clone().into(), place, shape).is_some();
        assert!(is_sound(shape));
        assert!(!is_sound(Shape { body_bytes: 3, ..shape }));
        assert!(!is_sound(Shape { weight: shape.weight + 1, ..shape }));
    }
}
