//! A fuzzer's input, read as decisions. Zero, which follows its end, is always the plainest one.

/// Where arithmetic on sizes and times tends to go wrong.
const EDGES: [u64; 16] = [
    100,
    255,
    256,
    1000,
    5000,
    60_000,
    0xFFFF,
    0x1_0000,
    i32::MAX as u64,
    u32::MAX as u64,
    1 << 32,
    1 << 54,
    i64::MAX as u64,
    1 << 63,
    u64::MAX - 1,
    u64::MAX,
];

pub struct Choices<'a>(&'a [u8]);

impl<'a> Choices<'a> {
    pub fn new(input: &'a [u8]) -> Self {
        Self(input)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    /// Reaches no further than 65,535.
    pub fn below(&mut self, end: usize) -> usize {
        let low = self.byte();
        usize::from(u16::from_le_bytes([low, if end > 256 { self.byte() } else { 0 }])) % end
    }

    pub fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == times - 1
    }

    pub fn flag(&mut self) -> bool {
        self.one_in(2)
    }

    pub fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }

    /// Mostly a small one.
    pub fn number(&mut self) -> u64 {
        match self.byte() {
            small @ 0..192 => u64::from(small % 8),
            edge @ 192..248 => EDGES[usize::from(edge) % EDGES.len()],
            _ => u64::from_le_bytes(std::array::from_fn(|_| self.byte())),
        }
    }

    pub fn bytes(&mut self) -> &'a [u8] {
        let len = self.below(24).min(self.0.len());
        self.0.split_off(..len).expect("it has that many")
    }

    pub fn rest(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.0)
    }

    /// Mostly one of the usual words, so that requests meet.
    pub fn word(&mut self, usual: &[&str]) -> Vec<u8> {
        match usize::from(self.byte()) {
            index @ 0..244 => usual[index % usual.len()].into(),
            244..250 => self.bytes().into(),
            _ => self.edited(usual),
        }
    }

    pub fn body(&mut self) -> Vec<u8> {
        match self.byte() {
            len @ 0..224 => vec![b'm'; usize::from(len % 8)],
            224..236 => self.bytes().into(),
            _ => vec![b'M'; self.pick(&[1000, 1024, 4088, 4089, 9000, 20_000, 140_000])],
        }
    }

    /// One of the samples, changed.
    pub fn edited(&mut self, samples: &[impl AsRef<[u8]>]) -> Vec<u8> {
        let mut bytes = samples[self.below(samples.len())].as_ref().to_vec();
        self.edit(&mut bytes);
        bytes
    }

    /// Replaces a few ranges.
    pub fn edit(&mut self, bytes: &mut Vec<u8>) {
        for _ in 0..self.below(5) {
            let start = self.below(bytes.len() + 1);
            let end = bytes.len().min(start + self.pick(&[1, 0, 2, 4, 8, 16, 1 << 20]));
            let new = match self.below(6) {
                0 | 1 => vec![self.byte()],
                2 => self.bytes().into(),
                3 => self.number().to_string().into(),
                4 => self.number().to_be_bytes()[8 - (end - start).min(8)..].into(),
                _ => bytes[start..end.min(start + 16)].repeat(self.pick(&[2, 62, 250, 2000])),
            };
            bytes.splice(start..end, new);
        }
    }
}
