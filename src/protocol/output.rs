//! The bytes of one write: frames in a buffer that the shard reuses, around bodies that are shared.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use super::common::{Rendered, Renditions};
use crate::message::Span;
use crate::store::{PageId, Resident};

/// From this size, a body costs less as a slice of a vectored write than as a copy.
pub const SHARE_FROM_BYTES: usize = 1024;

/// The copied part of a write stays within the core's cache, and its slices within `IOV_MAX`.
const COPIED_BYTES: usize = 256 << 10;
const SHARED_SLICES: usize = 500;

/// What a socket did not take is copied, so that it keeps no read buffer alive, up to this size.
const KEEP_SHARED_FROM_BYTES: usize = 16 << 10;

/// Only copying an unusually large body makes the buffer grow past this, and it does not stay so.
const KEPT_BUFFER_BYTES: usize = 2 << 20;

struct Shared {
    /// It goes after this much of the buffer.
    position: u32,
    batch: u32,
    span: Span,
}

/// Says that two encodings of messages differ only where a [`Template`] is patched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Likeness {
    pub page: PageId,
    pub start: u32,
    pub step: u32,
    /// Whatever else the protocol needs to be equal.
    pub shape: u32,
}

/// Encoded messages that are still in the buffer. The subscribers of a fan-out are written one after
/// another, so the next write can often keep them, and change only what names the subscriber.
struct Template {
    likeness: Likeness,
    /// Indexes into [`Output::message_starts`].
    messages: Range<usize>,
    end: usize,
}

/// Belongs to one hub, since it remembers pages by their ids.
#[derive(Default)]
pub struct Output {
    /// Initialised up to its high-water mark, and in use up to `used`.
    buffer: Vec<u8>,
    used: usize,
    shared: Vec<Shared>,
    shared_bytes: usize,
    batches: Vec<Resident>,
    limit: usize,
    scratch: Vec<u8>,
    /// In buffer order. The first `templates_used` are part of this write, and the rest of the last.
    templates: Vec<Template>,
    templates_used: usize,
    message_starts: Vec<u32>,
    renditions: Renditions,
    /// Where the sessions inside a transport write. That one shares no body.
    inner: Option<Box<Output>>,
    is_inner: bool,
    /// Where packets end, if the transport has asked.
    packet_ends: Option<Vec<usize>>,
}

impl Output {
    /// Starts a write of about `limit` bytes at most.
    pub fn begin(&mut self, limit: usize) {
        self.clear();
        self.limit = limit;
    }

    pub fn clear(&mut self) {
        if self.used > 0 {
            self.forget_unused_templates();
        }
        if self.buffer.len() > KEPT_BUFFER_BYTES {
            (self.buffer, self.templates, self.message_starts) = Default::default();
        }
        self.templates_used = 0;
        self.shared.clear();
        self.batches.clear();
        (self.used, self.shared_bytes) = (0, 0);
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.used + self.shared_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.len() < self.limit && self.used < COPIED_BYTES && self.shared.len() < SHARED_SLICES
    }

    /// The next `len` bytes, which the caller must overwrite whole.
    #[inline]
    pub fn claim(&mut self, len: usize) -> &mut [u8] {
        let start = self.used;
        self.used += len;
        if self.buffer.len() < self.used {
            self.grow();
        }
        &mut self.buffer[start..start + len]
    }

    #[cold]
    fn grow(&mut self) {
        // Unlike `resize`, this is quick in a build that is not fully optimised too.
        let more = self.used.next_multiple_of(32 << 10) - self.buffer.len();
        self.buffer.extend_from_slice(&vec![0; more]);
    }

    #[inline]
    pub fn extend(&mut self, bytes: &[u8]) {
        self.claim(bytes.len()).copy_from_slice(bytes);
    }

    /// Appends whatever `write` appends to an empty vector.
    pub fn encode(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let mut scratch = std::mem::take(&mut self.scratch);
        scratch.clear();
        write(&mut scratch);
        self.extend(&scratch);
        self.scratch = scratch;
    }

    /// Keeps up to `most` messages from the last write, if they are just where these would go.
    /// Returns the buffer and where each message starts in it, for patching.
    #[inline]
    pub fn reuse(&mut self, likeness: Likeness, most: u32) -> Option<(&mut [u8], &[u32])> {
        let template = self.templates.get(self.templates_used)?;
        let starts = &self.message_starts[template.messages.clone()];
        if template.likeness != likeness
            || starts[0] as usize != self.used
            || starts.len() > most as usize
            || self.packet_ends.is_some()
        {
            return None;
        }
        self.used = template.end;
        self.templates_used += 1;
        Some((&mut self.buffer, starts))
    }

    /// Begins messages that a later write may [`reuse`](Self::reuse).
    #[inline]
    pub fn begin_template(&mut self) {
        self.forget_unused_templates();
    }

    #[inline]
    pub fn begin_template_message(&mut self) {
        self.message_starts.push(self.used as u32);
    }

    #[inline]
    pub fn end_template(&mut self, likeness: Likeness) {
        let messages = self.templated_messages()..self.message_starts.len();
        if !messages.is_empty() {
            self.templates.push(Template { likeness, messages, end: self.used });
            self.templates_used += 1;
        }
    }

    #[inline]
    fn forget_unused_templates(&mut self) {
        self.templates.truncate(self.templates_used);
        self.message_starts.truncate(self.templated_messages());
    }

    #[inline]
    fn templated_messages(&self) -> usize {
        self.templates.last().map_or(0, |template| template.messages.end)
    }

    /// Appends part of a body, without copying it unless it is small.
    #[inline]
    pub fn body(&mut self, batch: &Resident, span: Span) {
        if span.len() < SHARE_FROM_BYTES || self.is_inner {
            return self.extend(batch.bytes(span));
        }
        if !self.batches.last().is_some_and(|last| last.same(batch)) {
            self.batches.push(batch.clone());
        }
        let batch = self.batches.len() as u32 - 1;
        self.shared.push(Shared { position: self.used as u32, batch, span });
        self.shared_bytes += span.len();
    }

    /// Lends what has been made of a page's messages in this format, for them to be written from.
    #[inline]
    pub fn with_rendered<R>(
        &mut self,
        page: PageId,
        format: u32,
        write: impl FnOnce(&mut Self, &mut Rendered) -> R,
    ) -> R {
        let mut rendered = self.renditions.take(page, format);
        let result = write(self, &mut rendered);
        self.renditions.keep(page, format, rendered);
        result
    }

    /// STOMP says so after each frame and heart-beat, which a WebSocket sends as a message each.
    #[inline]
    pub fn end_packet(&mut self) {
        if let Some(ends) = &mut self.packet_ends {
            ends.push(self.used);
        }
    }

    /// Gives `write` another output for a session to fill, and then this one for the transport's bytes.
    pub fn wrap<R>(
        &mut self,
        limit: usize,
        by_packet: bool,
        write: impl FnOnce(&mut Self, &mut Self) -> R,
    ) -> R {
        let mut inner = self.inner.take().unwrap_or_default();
        let mut ends = inner.packet_ends.take().unwrap_or_default();
        ends.clear();
        (inner.is_inner, inner.packet_ends) = (true, by_packet.then_some(ends));
        inner.begin(limit.min(self.limit));
        let result = write(&mut inner, self);
        inner.clear();
        self.inner = Some(inner);
        result
    }

    /// Of an inner output: each packet and whether it ends here, or else all of it as one.
    pub fn for_each_packet(&self, mut each: impl FnMut(&[u8], bool)) {
        let ends = self.packet_ends.iter().flatten().map(|&end| (end, true));
        let mut start = 0;
        for (end, is_whole) in ends.chain([(self.used, self.packet_ends.is_none())]) {
            if start < end {
                each(&self.buffer[std::mem::replace(&mut start, end)..end], is_whole);
            }
        }
    }

    /// All of it, if nothing is shared.
    pub fn contiguous(&self) -> Option<&[u8]> {
        self.shared.is_empty().then(|| &self.buffer[..self.used])
    }

    /// Each piece in order, with its source if it is shared. Some may be empty.
    fn pieces(&self) -> impl Iterator<Item = (&[u8], Option<&Shared>)> {
        let mut from = 0;
        let tail = self.shared.last().map_or(0, |last| last.position as usize)..self.used;
        let pairs = self.shared.iter().flat_map(move |shared| {
            let before = std::mem::replace(&mut from, shared.position as usize)..from;
            let body = self.batches[shared.batch as usize].bytes(shared.span);
            [(&self.buffer[before], None), (body, Some(shared))]
        });
        pairs.chain([(&self.buffer[tail], None)])
    }

    pub fn slices(&self) -> impl Iterator<Item = &[u8]> {
        self.pieces().map(|(bytes, _)| bytes).filter(|bytes| !bytes.is_empty())
    }

    /// What is left when the socket has taken only `written` bytes.
    pub fn remainder(&self, mut written: usize) -> VecDeque<Bytes> {
        let (mut rest, mut copied) = (VecDeque::new(), Vec::new());
        for (bytes, shared) in self.pieces() {
            let skipped = written.min(bytes.len());
            written -= skipped;
            match shared.filter(|_| bytes.len() - skipped >= KEEP_SHARED_FROM_BYTES) {
                Some(Shared { batch, span, .. }) => {
                    rest.push_back(std::mem::take(&mut copied).into());
                    let span = span.slice(skipped..bytes.len());
                    rest.push_back(self.batches[*batch as usize].share(span));
                }
                None => copied.extend_from_slice(&bytes[skipped..]),
            }
        }
        rest.push_back(copied.into());
        rest.retain(|bytes: &Bytes| !bytes.is_empty());
        rest
    }
}
