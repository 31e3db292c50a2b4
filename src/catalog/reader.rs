//! Sharing the snapshot: readers use one copy without locks while the writer changes the other.

use std::sync::{Arc, Mutex};

use left_right::{Absorb, ReadHandle, WriteHandle};

use super::{Change, Snapshot};

/// Shows the snapshot as it was when entered, so enter after receiving the input to be judged by
/// it. The writer waits for old guards: never hold one across an await or a writer's step.
pub type Guard<'a> = left_right::ReadGuard<'a, Snapshot>;

/// Only the [`Publisher`] locks it.
type Copies = Arc<Mutex<WriteHandle<Snapshot, Change>>>;

/// One thread's access to the snapshot. Clone it for each thread.
#[derive(Clone)]
pub struct Reader {
    handle: ReadHandle<Snapshot>,
    /// Keeps the last snapshot readable after the writer has gone.
    _copies: Copies,
}

impl Reader {
    #[inline]
    pub fn enter(&self) -> Guard<'_> {
        self.handle.enter().expect("a reader keeps the copies alive")
    }
}

impl std::fmt::Debug for Reader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reader").finish_non_exhaustive()
    }
}

pub(super) struct Publisher(Copies);

impl Publisher {
    pub fn new(initial: impl Iterator<Item = Change>) -> (Self, Reader) {
        let (mut copies, handle) = left_right::new();
        copies.extend(initial);
        // The second publish makes the second copy, which the first request would else wait for.
        copies.publish().publish();
        let copies = Arc::new(Mutex::new(copies));
        (Self(copies.clone()), Reader { handle, _copies: copies })
    }

    pub fn publish(&mut self, changes: impl Iterator<Item = Change>) {
        let mut copies = self.0.lock().expect("the only user of the lock is running");
        copies.extend(changes);
        copies.publish();
    }
}

impl Absorb<Change> for Snapshot {
    fn absorb_first(&mut self, change: &mut Change, _: &Self) {
        self.apply(change);
    }

    fn sync_with(&mut self, first: &Self) {
        self.clone_from(first);
    }
}
