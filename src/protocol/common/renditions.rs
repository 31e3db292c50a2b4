//! What a protocol has made of messages' addresses and properties, kept for the next subscriber.

use ahash::AHashMap;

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
}

impl Rendered {
    /// `render` appends to the vector that it is given, which may not be empty.
    #[inline]
    pub fn get(&mut self, index: u32, render: impl FnOnce(&mut Vec<u8>)) -> &[u8] {
        if self.spans.len() <= index as usize {
            self.spans.resize(index as usize + 1, (0, 0));
        }
        let span = &mut self.spans[index as usize];
        if span.1 == 0 {
            let start = self.bytes.len() as u32;
            render(&mut self.bytes);
            *span = (start, self.bytes.len() as u32 + 1);
        }
        &self.bytes[span.0 as usize..span.1 as usize - 1]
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
