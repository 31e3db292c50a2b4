//! What a message holds: a stamp that identifies it, then filler that follows from the stamp.

use std::sync::LazyLock;

pub const STAMP_BYTES: usize = 16;
/// The length of a stamp as text, for a body too small to hold it.
pub const STAMP_TEXT_BYTES: usize = 32;
/// The length of the word that makes a routing key unique.
pub const KEY_WORD_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub publisher: u16,
    /// Counts a publisher's messages from zero, in 48 bits.
    pub sequence: u64,
    /// The intended send time since the run began, plus any time that the broker must hold the
    /// message. On the wire it wraps every 78 hours.
    pub sent_ns: u64,
}

impl Stamp {
    #[inline]
    fn identity(self) -> u64 {
        self.sequence << 16 | u64::from(self.publisher)
    }

    /// The identity, then the time with a checksum of both.
    #[inline]
    fn words(self) -> [u64; 2] {
        let time = self.sent_ns << 16;
        let mixed = !(self.identity() ^ time.rotate_left(24));
        [self.identity(), time | mixed.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 48]
    }

    #[inline]
    fn from_words([identity, time]: [u64; 2]) -> Option<Self> {
        let stamp =
            Self { publisher: identity as u16, sequence: identity >> 16, sent_ns: time >> 16 };
        (stamp.words()[1] == time).then_some(stamp)
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; STAMP_BYTES] {
        let [identity, time] = self.words();
        (u128::from(time) << 64 | u128::from(identity)).to_le_bytes()
    }

    #[inline]
    pub fn from_bytes(bytes: &[u8; STAMP_BYTES]) -> Option<Self> {
        let both = u128::from_le_bytes(*bytes);
        Self::from_words([both as u64, (both >> 64) as u64])
    }

    #[inline]
    pub fn to_text(self) -> [[u8; 16]; 2] {
        self.words().map(spell)
    }

    #[inline]
    pub fn from_text(text: &[u8]) -> Option<Self> {
        let ([identity, time], []) = text.as_chunks() else {
            return None;
        };
        Self::from_words([unspell(identity)?, unspell(time)?])
    }

    #[inline]
    pub fn key_word(self) -> [u8; KEY_WORD_BYTES] {
        spell(self.identity())
    }

    /// A number that follows from the identity, and looks unrelated to the next message's.
    #[inline]
    pub fn random(self) -> u64 {
        fastrand::Rng::with_seed(self.identity()).u64(..)
    }

    /// At least [`LONGEST_SLICE`] bytes.
    #[inline(always)]
    fn filler_from(self, offset: usize) -> &'static [u8] {
        let start = self.sequence as usize * 61 + usize::from(self.publisher) * 997;
        &FILLER[(start + offset) % PERIOD..]
    }

    /// The filler of this message from `offset` on, in slices of at most `step` bytes.
    #[inline]
    fn slices(self, offset: usize, len: usize, step: usize) -> impl Iterator<Item = &'static [u8]> {
        let mut done = 0;
        std::iter::from_fn(move || {
            let (at, take) = (offset + done, step.min(len - done));
            done += take;
            (take > 0).then(|| &self.filler_from(at)[..take])
        })
    }

    /// The `len` bytes of filler at `offset` in this message's body.
    #[inline]
    pub fn filler(self, offset: usize, len: usize) -> impl Iterator<Item = &'static [u8]> {
        self.slices(offset, len, LONGEST_SLICE)
    }

    /// Compares a period at a time, so that the reference stays in the first-level cache.
    #[inline(always)]
    pub fn is_filler(self, offset: usize, mut bytes: &[u8]) -> bool {
        if bytes.len() <= PERIOD {
            return bytes.is_empty() || *bytes == self.filler_from(offset)[..bytes.len()];
        }
        self.slices(offset, bytes.len(), PERIOD)
            .all(|expected| bytes.split_off(..expected.len()) == Some(expected))
    }
}

/// How long ago a message with this send time was meant to leave. Negative if that is yet to come.
#[inline]
pub fn age_ns(sent_ns: u64, now_ns: u64) -> i64 {
    (now_ns.wrapping_sub(sent_ns) << 16).cast_signed() >> 16
}

const NIBBLES: u64 = 0x0F0F_0F0F_0F0F_0F0F;

/// One of the characters `@` to `O` for each four bits, which takes no loop.
#[inline]
pub fn spell(word: u64) -> [u8; 16] {
    let letters = |nibbles: u64| u128::from(nibbles & NIBBLES | 0x4040_4040_4040_4040);
    (letters(word >> 4) << 64 | letters(word)).to_le_bytes()
}

#[inline]
pub fn unspell(text: &[u8; 16]) -> Option<u64> {
    let both = u128::from_le_bytes(*text);
    let word = both as u64 & NIBBLES | ((both >> 64) as u64 & NIBBLES) << 4;
    (spell(word) == *text).then_some(word)
}

/// A prime, so that a piece moved by a page, a frame or a buffer no longer matches.
const PERIOD: usize = 4093;
const LONGEST_SLICE: usize = 64 << 10;

static FILLER: LazyLock<Vec<u8>> = LazyLock::new(|| {
    // Another run, of any build, must be able to check what this one published.
    let byte = |at: u64| ((at * at + at).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) as u8;
    (0..PERIOD as u64).map(byte).cycle().take(PERIOD + LONGEST_SLICE).collect()
});
