//! A seeded disk in memory that loses power, fails and fills up, for tests.
//!
//! [`FakeDisk`] is the folder, which recovery uses directly. Each shard has a [`FakePort`] on it,
//! which does operations in the small steps that a kernel would, in random order.

mod port;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;

use fastrand::Rng;
use rustix::io::Errno;

pub use self::port::FakePort;
use super::{BLOCK_BYTES, FileName, FileSystem};

const BLOCK: usize = BLOCK_BYTES as usize;
const SECTOR: usize = 512;

#[derive(Clone, Copy, Default)]
pub struct Faults {
    /// The chance that a step fails with EIO. A write can land and its sync then fail.
    pub io_error: f64,
    /// The chance that a write or an allocation fails with ENOSPC, whatever the capacity,
    /// as on a file system that copies on write.
    pub no_space: f64,
    pub short_write: f64,
    /// The most that the files may take together.
    pub capacity_bytes: Option<u64>,
    /// Makes syncs do nothing, as a lying disk's do.
    pub ignore_syncs: bool,
    /// Makes every step fail after this many more.
    pub steps_left: Option<u64>,
}

#[derive(Clone, Default)]
struct Inode {
    /// Shared until changed, which makes a copy of the whole disk cheap.
    cached: Rc<Vec<u8>>,
    synced: Rc<Vec<u8>>,
    discarded_bytes: u64,
}

/// A name that goes and a name that comes, in one atomic change.
type Renaming = (Option<FileName>, Option<(FileName, usize)>);

#[derive(Clone)]
struct State {
    random: Rng,
    faults: Faults,
    inodes: BTreeMap<usize, Inode>,
    names: BTreeMap<FileName, usize>,
    synced_names: BTreeMap<FileName, usize>,
    unsynced_names: Vec<Renaming>,
    steps: u64,
    written_bytes: u64,
}

/// A clone is another handle on the same disk.
#[derive(Clone)]
pub struct FakeDisk(Rc<RefCell<State>>);

impl FakeDisk {
    pub fn new(seed: u64) -> Self {
        Self(Rc::new(RefCell::new(State {
            random: Rng::with_seed(seed),
            faults: Faults::default(),
            inodes: BTreeMap::new(),
            names: BTreeMap::new(),
            synced_names: BTreeMap::new(),
            unsynced_names: Vec::new(),
            steps: 0,
            written_bytes: 0,
        })))
    }

    /// A separate disk in the same state, without faults.
    pub fn copy(&self, seed: u64) -> Self {
        let (random, faults) = (Rng::with_seed(seed), Faults::default());
        Self(Rc::new(RefCell::new(State { random, faults, ..self.0.borrow().clone() })))
    }

    pub fn port(&self) -> FakePort {
        FakePort::new(self.clone())
    }

    pub fn set_faults(&self, faults: Faults) {
        self.0.borrow_mut().faults = faults;
    }

    pub fn steps(&self) -> u64 {
        self.0.borrow().steps
    }

    pub fn written_bytes(&self) -> u64 {
        self.0.borrow().written_bytes
    }

    pub fn used_bytes(&self) -> u64 {
        self.0.borrow().used_bytes()
    }

    /// Keeps what was synced. The rest is kept, dropped, or kept in some blocks or sectors and not
    /// in others, and so is each change of a name. Drop the ports first.
    pub fn power_cut(&self) {
        let state = &mut *self.0.borrow_mut();
        let chance = [0.0, 0.5, 1.0][state.random.usize(..3)];
        for renaming in std::mem::take(&mut state.unsynced_names) {
            if state.random.f64() < chance {
                rename(&mut state.synced_names, renaming);
            }
        }
        state.names = state.synced_names.clone();
        state.forget_unnamed();
        for inode in state.inodes.values_mut() {
            inode.write_back_some(&mut state.random);
            inode.cached = inode.synced.clone();
        }
    }

    /// Changes a file behind the store's back.
    pub fn damage(&self, file: FileName, change: impl FnOnce(&mut Vec<u8>)) {
        let mut state = self.0.borrow_mut();
        let inode = state.inode(file).expect("the file to damage exists");
        change(Rc::make_mut(&mut inode.cached));
        inode.synced = inode.cached.clone();
    }

    /// One step, unless a fault takes its place.
    fn step<T>(&self, work: impl FnOnce(&mut State) -> io::Result<T>) -> io::Result<T> {
        let state = &mut *self.0.borrow_mut();
        state.steps += 1;
        if let Some(left) = &mut state.faults.steps_left {
            *left = left.checked_sub(1).ok_or(Errno::IO)?;
        }
        if state.random.f64() < state.faults.io_error {
            return Err(Errno::IO.into());
        }
        work(state)
    }

    fn create(&self, file: FileName) -> io::Result<()> {
        self.step(|state| {
            let id = state.steps as usize;
            state.inodes.insert(id, Inode::default());
            state.change_names((None, Some((file, id))));
            Ok(())
        })
    }

    fn resize(&self, file: FileName, len: usize) -> io::Result<()> {
        self.step(|state| state.resize(file, len))
    }

    /// Returns how much was written.
    fn write_at(&self, file: FileName, offset: usize, bytes: &[u8]) -> io::Result<usize> {
        self.step(|state| {
            let blocks = bytes.len().div_ceil(BLOCK);
            let short = blocks > 1 && state.random.f64() < state.faults.short_write;
            let len = if short { state.random.usize(1..blocks) * BLOCK } else { bytes.len() };
            let file_len = state.inode(file)?.cached.len().max(offset + len);
            state.resize(file, file_len)?;
            let cached = Rc::make_mut(&mut state.inode(file)?.cached);
            cached[offset..offset + len].copy_from_slice(&bytes[..len]);
            state.written_bytes += len as u64;
            Ok(len)
        })
    }
}

impl Inode {
    fn write_back_some(&mut self, random: &mut Rng) {
        if Rc::ptr_eq(&self.cached, &self.synced) {
            return;
        }
        let (unit, chance) =
            [(BLOCK, 0.0), (BLOCK, 1.0), (BLOCK, 0.6), (SECTOR, 0.8)][random.usize(..4)];
        let synced = Rc::make_mut(&mut self.synced);
        if random.f64() < chance {
            synced.resize(self.cached.len(), 0);
        }
        for (old, new) in synced.chunks_mut(unit).zip(self.cached.chunks(unit)) {
            if old.len() == new.len() && random.f64() < chance {
                old.copy_from_slice(new);
            }
        }
    }
}

fn rename(names: &mut BTreeMap<FileName, usize>, (from, to): Renaming) {
    from.and_then(|from| names.remove(&from));
    names.extend(to);
}

impl State {
    fn inode(&mut self, file: FileName) -> io::Result<&mut Inode> {
        Ok(self.names.get(&file).and_then(|id| self.inodes.get_mut(id)).ok_or(Errno::NOENT)?)
    }

    fn used_bytes(&self) -> u64 {
        let inodes = self.names.values().map(|id| &self.inodes[id]);
        inodes.map(|inode| (inode.cached.len() as u64).saturating_sub(inode.discarded_bytes)).sum()
    }

    fn resize(&mut self, file: FileName, len: usize) -> io::Result<()> {
        let old_len = self.inode(file)?.cached.len();
        let over =
            |capacity| len > old_len && self.used_bytes() + (len - old_len) as u64 > capacity;
        if self.faults.capacity_bytes.is_some_and(over) || self.random.f64() < self.faults.no_space
        {
            return Err(Errno::NOSPC.into());
        }
        if len != old_len {
            let cached = Rc::make_mut(&mut self.inode(file)?.cached);
            cached.truncate(len);
            cached.extend_from_slice(&vec![0; len - cached.len()]);
        }
        Ok(())
    }

    fn change_names(&mut self, renaming: Renaming) {
        rename(&mut self.names, renaming);
        self.unsynced_names.push(renaming);
    }

    fn forget_unnamed(&mut self) {
        self.inodes.retain(|id, _| self.names.values().any(|named| named == id));
    }
}

impl FileSystem for FakeDisk {
    fn list(&self) -> io::Result<Vec<(FileName, u64)>> {
        let state = self.0.borrow();
        let len = |id| state.inodes[id].cached.len() as u64;
        Ok(state.names.iter().map(|(file, id)| (*file, len(id))).collect())
    }

    fn read(&self, file: FileName, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        self.step(|state| {
            let rest = state.inode(file)?.cached.get(offset as usize..).unwrap_or_default();
            Ok(rest[..len.min(rest.len())].to_vec())
        })
    }

    fn write(&self, file: FileName, bytes: &[u8]) -> io::Result<()> {
        self.create(file)?;
        let mut written = 0;
        while written < bytes.len() {
            written += self.write_at(file, written, &bytes[written..])?;
        }
        Ok(())
    }

    fn discard(&self, file: FileName, offset: u64, len: u64) -> io::Result<()> {
        self.step(|state| {
            let inode = state.inode(file)?;
            Rc::make_mut(&mut inode.cached)[offset as usize..][..len as usize].fill(0);
            inode.discarded_bytes = inode.discarded_bytes.max(len);
            Ok(())
        })
    }

    fn sync(&self, file: FileName) -> io::Result<()> {
        self.step(|state| {
            let ignored = state.faults.ignore_syncs;
            let inode = state.inode(file)?;
            if !ignored {
                inode.synced = inode.cached.clone();
            }
            Ok(())
        })
    }

    fn rename(&self, from: FileName, to: FileName) -> io::Result<()> {
        self.step(|state| {
            let id = *state.names.get(&from).ok_or(Errno::NOENT)?;
            state.change_names((Some(from), Some((to, id))));
            Ok(())
        })
    }

    fn remove(&self, file: FileName) -> io::Result<()> {
        self.step(|state| {
            state.change_names((Some(file), None));
            Ok(())
        })
    }

    fn sync_folder(&self) -> io::Result<()> {
        self.step(|state| {
            if !state.faults.ignore_syncs {
                state.synced_names = state.names.clone();
                state.unsynced_names.clear();
                state.forget_unnamed();
            }
            Ok(())
        })
    }
}
