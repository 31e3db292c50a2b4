//! Deliveries that differ from the one before only in their tag and the bytes of their body.

use crate::amqp::FRAME_END;

/// Gives the delivery tag and body of each. Comparing their framing with the first one's takes a
/// fraction of the time that decoding it does.
#[derive(Debug)]
pub struct Alike<'a> {
    before_tag: &'a [u8],
    after_tag: &'a [u8],
    body_len: usize,
    pub(super) rest: &'a [u8],
}

impl<'a> Alike<'a> {
    /// `first` is the frames of a delivery with one body frame, and `rest` is what follows them.
    #[inline(always)]
    pub(super) fn new(first: &'a [u8], tag_at: usize, body_len: usize, rest: &'a [u8]) -> Self {
        let after_tag = &first[tag_at + 8..first.len() - body_len - 1];
        Self { before_tag: &first[..tag_at], after_tag, body_len, rest }
    }
}

impl<'a> Iterator for Alike<'a> {
    type Item = (u64, &'a [u8]);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let rest = strip::<8>(self.rest, self.before_tag)?;
        let (tag, rest) = rest.split_first_chunk()?;
        let rest = strip::<16>(rest, self.after_tag)?;
        let (body, [FRAME_END, rest @ ..]) = rest.split_at_checked(self.body_len)? else {
            return None;
        };
        self.rest = rest;
        Some((u64::from_be_bytes(*tag), body))
    }
}

/// `strip_prefix` for a prefix of at least `N` bytes, `N` at a time and with no call to `memcmp`.
#[inline(always)]
fn strip<'a, const N: usize>(bytes: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    let (head, rest) = bytes.split_at_checked(prefix.len())?;
    let same = head.last_chunk::<N>()? == prefix.last_chunk()?
        && head.as_chunks::<N>().0.iter().zip(prefix.as_chunks().0).all(|(a, b)| a == b);
    same.then_some(rest)
}
