//! Files that hold space and no data: the reserve for a full disk, and dead segments to reuse.
//!
//! Overwriting a file changes none of its metadata, so the sync commits nothing in the file
//! system's own journal. On ext4 that took a 4 KiB commit from 120 to 75 µs, and one of 512 KiB
//! from 1.25 to 0.8 ms.

use std::io;

use crate::store::format::BLOCK_BYTES;
use crate::store::io::{Action, FileName, Ops, Purpose};
use crate::store::log::Identity;

#[derive(Clone, Copy)]
pub struct Spare {
    pub file: FileName,
    pub size: u32,
}

pub struct Spares {
    identity: Identity,
    min_reserve_bytes: u32,
    reserve: Option<Spare>,
    /// The reserve that is being made, and the file that it is made from.
    making: Option<(Spare, Option<FileName>)>,
    reserves_made: u64,
    reusable: Vec<Spare>,
}

impl Spares {
    pub fn new(identity: Identity, min_reserve_bytes: u32) -> Self {
        let reusable = Vec::new();
        Self {
            identity,
            min_reserve_bytes,
            reserve: None,
            making: None,
            reserves_made: 0,
            reusable,
        }
    }

    pub fn reserve_bytes(&self) -> u32 {
        self.reserve.map_or(0, |reserve| reserve.size)
    }

    pub fn is_making_reserve(&self) -> bool {
        self.making.is_some()
    }

    pub fn take_reserve(&mut self, needed: u32) -> Option<Spare> {
        self.reserve.take_if(|reserve| reserve.size >= needed)
    }

    /// Brings the reserve near `wanted`. It is made from a dead segment where it can be, because
    /// space that is given back on a full disk may be taken by another process at once.
    pub fn fit_reserve(&mut self, wanted: u32, ops: &mut Ops) {
        let (size, roomy) = (self.reserve_bytes(), wanted.saturating_add(wanted / 2));
        if self.making.is_some() || (wanted..=wanted.saturating_mul(4)).contains(&size) {
            return;
        }
        self.reusable.sort_by_key(|spare| spare.size);
        let from = match self.reusable.last() {
            _ if size > wanted => self.reserve.take(),
            Some(spare) if spare.size >= wanted || size == 0 => self.reusable.pop(),
            _ => None,
        };
        let size = from.map_or(roomy, |from| from.size.min(roomy));
        self.make_reserve(size, from.map(|from| from.file), ops);
    }

    fn make_reserve(&mut self, size: u32, from: Option<FileName>, ops: &mut Ops) {
        self.reserves_made += 1;
        let file = FileName::Reserve(self.identity.segment(self.reserves_made));
        let size = size / BLOCK_BYTES * BLOCK_BYTES;
        ops.push(Purpose::Reserve, file, Action::Create { len: size, from });
        self.making = Some((Spare { file, size }, from));
    }

    pub fn complete(&mut self, result: io::Result<()>, ops: &mut Ops) {
        let Some((made, from)) = self.making.take() else { return };
        if result.is_ok() {
            self.reserve.replace(made).into_iter().for_each(|old| ops.remove(old.file));
            return;
        }
        from.into_iter().chain([made.file]).for_each(|file| ops.remove(file));
        if self.reserve.is_none() && made.size > self.min_reserve_bytes {
            self.make_reserve((made.size / 2).max(self.min_reserve_bytes), None, ops);
        }
    }

    pub fn add(&mut self, spare: Spare) {
        self.reusable.push(spare);
    }

    pub fn take_reusable(&mut self, needed: u32) -> Option<Spare> {
        let index = self.reusable.iter().position(|spare| spare.size >= needed)?;
        Some(self.reusable.swap_remove(index))
    }

    /// Removes reusable files that are smaller than `useful_bytes`, or beyond `total_bytes`.
    pub fn trim(&mut self, useful_bytes: u32, mut total_bytes: u64, ops: &mut Ops) {
        self.reusable.retain(|spare| {
            let keep = spare.size >= useful_bytes && u64::from(spare.size) <= total_bytes;
            if keep {
                total_bytes -= u64::from(spare.size);
            } else {
                ops.remove(spare.file);
            }
            keep
        });
    }
}
