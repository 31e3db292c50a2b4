//! The file that says which journals are current, and where each begins and ends.
//!
//! Recovery replaces the whole file. After that each shard overwrites its own two slots in turn,
//! so that one is intact whenever the other is torn.

use bytes::{Buf, BufMut};

use super::{BLOCK_BYTES, Position, covered, has_headroom};

const MAGIC: [u8; 4] = *b"SMQm";
const SEALED_BYTES: usize = 64;

/// What a shard last said about its journal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    pub version: u64,
    /// Where the last finished checkpoint begins, and so replay does.
    pub start: Position,
    /// The journal is synced at least this far.
    pub synced: Position,
    pub clean: bool,
}

impl Head {
    pub fn offset(shard: u16, slot: u32) -> u32 {
        (1 + 2 * u32::from(shard) + slot) * BLOCK_BYTES
    }

    pub fn encode(&self) -> Vec<u8> {
        seal(|out| {
            out.put_u64_le(self.version);
            for position in [self.start, self.synced] {
                out.put_u64_le(position.number);
                out.put_u32_le(position.offset);
            }
            out.put_u8(self.clean.into());
        })
    }

    fn decode(bytes: &[u8]) -> Option<Head> {
        let mut input = unseal(bytes)?;
        let version = input.get_u64_le();
        let [start, synced] =
            [(); 2].map(|()| Position { number: input.get_u64_le(), offset: input.get_u32_le() });
        let is_sound = [version, start.number, synced.number].into_iter().all(has_headroom);
        is_sound.then(|| Head { version, start, synced, clean: input.get_u8() == 1 })
    }
}

pub struct Manifest {
    pub generation: u64,
    pub salt: u64,
    /// One for each shard. `None` where both slots are damaged.
    pub heads: Vec<Option<Head>>,
}

impl Manifest {
    pub fn encode(generation: u64, salt: u64, heads: &[Head]) -> Vec<u8> {
        let mut bytes = seal(|out| {
            out.put_slice(&MAGIC);
            out.put_u64_le(generation);
            out.put_u64_le(salt);
            out.put_u16_le(heads.len() as u16);
        });
        heads.iter().for_each(|head| bytes.append(&mut head.encode().repeat(2)));
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<Manifest> {
        let mut input = unseal(bytes)?.strip_prefix(&MAGIC)?;
        let (generation, salt) = (input.get_u64_le(), input.get_u64_le());
        let head = |shard| {
            let slot = |slot| Head::decode(bytes.get(Head::offset(shard, slot) as usize..)?);
            (0..2).filter_map(slot).max_by_key(|head| head.version)
        };
        let heads = (0..input.get_u16_le()).map(head).collect();
        has_headroom(generation).then_some(Manifest { generation, salt, heads })
    }
}

fn seal(fill: impl FnOnce(&mut &mut [u8])) -> Vec<u8> {
    let mut block = vec![0; BLOCK_BYTES as usize];
    fill(&mut &mut block[4..SEALED_BYTES]);
    let sum = crc32fast::hash(covered(&block[4..SEALED_BYTES]));
    block[..4].copy_from_slice(&sum.to_le_bytes());
    block
}

fn unseal(block: &[u8]) -> Option<&[u8]> {
    let mut input = block.get(..SEALED_BYTES)?;
    (input.get_u32_le() == crc32fast::hash(covered(input))).then_some(input)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_that_is_about_to_wrap_is_damage() {
        let heads = |generation, head| {
            Manifest::decode(&Manifest::encode(generation, 0, &[head])).map(|it| it.heads[0])
        };
        let (head, far) = (Head::default(), Position { number: u64::MAX, offset: 0 });
        assert_eq!((heads(7, head), heads(u64::MAX, head)), (Some(Some(head)), None));
        assert_eq!(heads(7, Head { version: u64::MAX, ..head }), Some(None));
        assert_eq!(heads(7, Head { synced: far, ..head }), Some(None));
    }
}
