//! What a protocol has made of messages' addresses and properties, kept for the next subscriber.

use ahash::AHashMap;

use crate::message::{Batch, Message, are_same};
use crate::store::PageId;

/// It starts afresh when it holds this much: some windows' worth of heads.
const MOST_BYTES: usize = 4 << 20;
const ENTRY_BYTES: usize = 96;

/// One page's messages in one format. Each is rendered when it is first asked for.
#[derive(Default)]
pub struct Rendered {
    /// By the message's index. The end is one too high, so that zero stands for none.
    spans: Vec<(u32, u32)>,
    bytes: Vec<u8>,
    /// The index of the message that was last rendered.
    latest: Option<u32>,
}

/// Whether all but the bodies and the times are equal.
#[inline]
pub fn have_same_head(one: &Message<'_>, other: &Message<'_>) -> bool {
    (one.address, one.properties, one.persistent)
        == (other.address, other.properties, other.persistent)
        && are_same(one.notes, other.notes)
}

impl Rendered {
    /// `render` appends to the vector that it is given, which may not be empty. A publisher's
    /// messages often differ only in their bodies, and those that `are_alike` share a rendition.
    #[inline]
    pub fn get(
        &mut self,
        (batch, index): (&Batch, u32),
        are_alike: impl FnOnce(&Message<'_>, &Message<'_>) -> bool,
        render: impl FnOnce(&Message<'_>, &mut Vec<u8>),
    ) -> &[u8] {
        if self.spans.len() <= index as usize {
            self.spans.resize(batch.len() as usize, (0, 0));
        }
        if self.spans[index as usize].1 == 0 {
            let message = batch.message(index);
            let alike = self.latest.filter(|&latest| are_alike(&batch.message(latest), &message));
            self.spans[index as usize] = match alike {
                Some(latest) => self.spans[latest as usize],
                None => {
                    let start = self.bytes.len() as u32;
                    render(&message, &mut self.bytes);
                    self.latest = Some(index);
                    (start, self.bytes.len() as u32 + 1)
                }
            };
        }
        let (start, end) = self.spans[index as usize];
        &self.bytes[start as usize..end as usize - 1]
    }

    fn size(&self) -> usize {
        ENTRY_BYTES + self.bytes.capacity() + self.spans.capacity() * size_of::<(u32, u32)>()
    }
}

/// By page and format. A format is a number that no other protocol or version uses.
#[derive(Default)]
pub struct Renditions {
    pages: AHashMap<(PageId, u32), Rendered>,
    size: usize,
}

impl Renditions {
    pub fn take(&mut self, page: PageId, format: u32) -> Rendered {
        let rendered = self.pages.remove(&(page, format));
        rendered.inspect(|rendered| self.size -= rendered.size()).unwrap_or_default()
    }

    pub fn keep(&mut self, page: PageId, format: u32, rendered: Rendered) {
        if self.size + rendered.size() > MOST_BYTES {
            self.pages.clear();
            self.size = 0;
        }
        self.size += rendered.size();
        self.pages.insert((page, format), rendered);
    }
}
