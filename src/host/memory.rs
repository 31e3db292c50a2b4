//! The allocator, which counts what the process holds.
//!
//! mimalloc is built without transparent huge pages, which would make resident memory move in
//! steps of 2 MiB per thread and size class. It keeps freed pages for a few seconds, so buffers
//! that come and go quickly cause no page faults, but it releases them only while it is being
//! called: [`trim`] covers a thread that has stopped allocating.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicU64};
use std::time::Duration;

use mimalloc::MiMalloc;
use rustix::mm::{Advice, madvise};
use tokio::sync::Notify;

/// How far a thread's count may run ahead of the total. A thread that exits leaves less than this
/// uncounted, and the broker's threads last as long as the process.
const FLUSH_BYTES: usize = 64 << 10;

/// mimalloc keeps blocks of these sizes together, most of them in pages of this one.
const MEDIUM_BLOCK_BYTES: Range<usize> = 10 << 10..80 << 10;
const MEDIUM_PAGE_BYTES: usize = 512 << 10;

/// Alone on its cache lines, because every thread writes it.
#[repr(align(128))]
struct Total(AtomicIsize);

static TOTAL: Total = Total(AtomicIsize::new(0));

/// What was resident and not allocated after the last trim by a [`Ceiling`], or less since.
static OVERHEAD_BYTES: AtomicU64 = AtomicU64::new(0);

/// Each thread that runs tasks waits on this, and then calls [`trim`].
pub static TRIM_WANTED: Notify = Notify::const_new();

thread_local! {
    // Constant and without a destructor, so it can be used at any point in a thread's life.
    static UNFLUSHED: Cell<isize> = const { Cell::new(0) };
}

/// The bytes that the process has asked [`CountingAllocator`] for and not freed, to within 64 KiB
/// per thread. Zero in a program that has not installed it.
#[inline]
pub fn allocated_bytes() -> u64 {
    TOTAL.0.load(Relaxed).max(0) as u64
}

/// The memory that counts against this limit.
#[inline]
pub fn used_bytes(limit_bytes: u64) -> u64 {
    // Paging frees none of the overhead, so it must never be enough to raise the alarm.
    allocated_bytes() + OVERHEAD_BYTES.load(Relaxed).min(limit_bytes / 4)
}

/// What the kernel says is resident, which adds code, stacks and the allocator's spare pages.
/// It reads a file in `/proc`, so it is too slow for every turn.
pub fn resident_bytes() -> Option<u64> {
    let statm = std::fs::read_to_string("/proc/self/statm").ok()?;
    let pages: u64 = statm.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as u64)
}

/// Gives freed memory back to the system: the calling thread's own, and what all threads have
/// already released. Reusing it costs page faults, so call this once a thread has had no work
/// for a second or so, not each time it sleeps.
pub fn trim() {
    release_gaps();
    release_empty_pages();
}

fn release_empty_pages() {
    TOTAL.0.fetch_add(UNFLUSHED.replace(0), Relaxed);
    mimalloc::collect(true);
}

/// One table that outlives a burst keeps the whole of its page resident, and mimalloc has no call
/// for that. It hands out free neighbours first, so this takes a page's worth of each size, discards
/// their contents and frees them again. That takes about a millisecond and covers the few tables
/// that a thread has. Further pages of one size keep their gaps.
fn release_gaps() {
    let (os_page, mut size) = (rustix::param::page_size(), MEDIUM_BLOCK_BYTES.start);
    while size < MEDIUM_BLOCK_BYTES.end {
        size = mimalloc::good_size(size + 1);
        let layout = Layout::array::<u8>(size).expect("it is small");
        // SAFETY: the layout is not empty.
        let blocks = (0..MEDIUM_PAGE_BYTES / size).map(|_| unsafe { MiMalloc.alloc(layout) });
        for block in Vec::from_iter(blocks.filter(|block| !block.is_null())) {
            let start = block.align_offset(os_page).min(size);
            let len = (size - start) / os_page * os_page;
            // SAFETY: the range is inside a block that nothing else uses, and which is freed once.
            unsafe {
                _ = madvise(block.add(start).cast(), len, Advice::LinuxDontNeed);
                MiMalloc.dealloc(block, layout);
            }
        }
    }
}

/// Makes the limit hold for resident memory. Near the limit it gives back the freed pages that the
/// allocator keeps, and counts what is resident even so: code, stacks and gaps between blocks.
pub struct Ceiling {
    limit_bytes: u64,
    least_since_trim_bytes: u64,
    look_at: Duration,
}

impl Ceiling {
    /// Faster than the kernel hands out new pages, so that far from the limit it rarely looks.
    const GROWTH_BYTES_PER_MS: u64 = 8 << 20;

    pub fn new(limit_bytes: u64) -> Self {
        Self { limit_bytes, least_since_trim_bytes: 0, look_at: Duration::ZERO }
    }

    /// [`used_bytes`], kept up to date. Call it once a turn.
    #[inline]
    pub fn used_bytes(&mut self, now: Duration) -> u64 {
        if now >= self.look_at {
            self.look(now);
        }
        used_bytes(self.limit_bytes)
    }

    fn look(&mut self, now: Duration) {
        let mut resident = resident_bytes().unwrap_or(0);
        // Until resident memory has grown again, another trim would find nothing.
        let grown = self.least_since_trim_bytes + self.limit_bytes / 32;
        let threshold = grown.max(self.limit_bytes / 10 * 7);
        if resident > threshold {
            release_empty_pages();
            resident = resident_bytes().unwrap_or(resident);
            self.least_since_trim_bytes = resident;
            OVERHEAD_BYTES.store(resident.saturating_sub(allocated_bytes()), Relaxed);
        } else {
            OVERHEAD_BYTES.fetch_min(resident.saturating_sub(allocated_bytes()), Relaxed);
        }
        self.least_since_trim_bytes = self.least_since_trim_bytes.min(resident);
        let headroom = threshold.saturating_sub(resident);
        self.look_at = now + Duration::from_millis(1 + headroom / Self::GROWTH_BYTES_PER_MS);
    }
}

#[inline(always)]
fn count(bytes: isize) {
    UNFLUSHED.with(|unflushed| {
        let sum = unflushed.get().wrapping_add(bytes);
        if sum.unsigned_abs() < FLUSH_BYTES {
            unflushed.set(sum);
        } else {
            unflushed.set(0);
            TOTAL.0.fetch_add(sum, Relaxed);
        }
    });
}

#[inline(always)]
fn counted(block: *mut u8, bytes: isize) -> *mut u8 {
    if !block.is_null() {
        count(bytes);
    }
    block
}

/// mimalloc, with [`allocated_bytes`] kept up to date. Install it with `#[global_allocator]`.
pub struct CountingAllocator;

// SAFETY: every call goes to `MiMalloc` unchanged, and counting neither allocates nor unwinds.
// A layout's size never exceeds `isize::MAX`, so the casts are exact.
unsafe impl GlobalAlloc for CountingAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller upholds the same contract.
        counted(unsafe { MiMalloc.alloc(layout) }, layout.size() as isize)
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller upholds the same contract.
        counted(unsafe { MiMalloc.alloc_zeroed(layout) }, layout.size() as isize)
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller upholds the same contract, and the block came from `MiMalloc`.
        let block = unsafe { MiMalloc.realloc(block, layout, new_size) };
        counted(block, new_size as isize - layout.size() as isize)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller upholds the same contract, and the block came from `MiMalloc`.
        unsafe { MiMalloc.dealloc(block, layout) }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn a_block_that_stays_does_not_keep_its_freed_neighbours_resident() {
        let (pagemap, os_page) =
            (File::open("/proc/self/pagemap").unwrap(), rustix::param::page_size());
        let is_resident = |address: usize| {
            let mut entry = [0; 8];
            pagemap.read_exact_at(&mut entry, (address / os_page * 8) as u64).unwrap();
            u64::from_ne_bytes(entry) >> 63 == 1
        };
        for size in [16 << 10, 44 << 10, 80 << 10].into_iter().filter(|size| *size >= 4 * os_page) {
            let layout = Layout::array::<u8>(size).unwrap();
            // SAFETY: the layout is not empty, and each block is used within it until it is freed once.
            unsafe {
                let [kept, freed @ ..] = [(); 5].map(|()| MiMalloc.alloc(layout));
                kept.write_bytes(1, size);
                for block in freed {
                    block.write_bytes(1, size);
                    MiMalloc.dealloc(block, layout);
                }
                let middles = freed.map(|block| block.addr() + size / 2);
                release_empty_pages();
                assert_eq!(middles.map(is_resident), [true; 4], "mimalloc now does this itself");
                trim();
                assert_eq!(middles.map(is_resident), [false; 4]);
                assert_eq!(std::slice::from_raw_parts(kept, size), vec![1; size]);
                MiMalloc.dealloc(kept, layout);
            }
        }
    }

    // The tests do not install the allocator, so nothing else moves the total.
    #[test]
    fn the_total_follows_blocks_that_grow_and_are_freed_on_another_thread() {
        let [small, grown] = [100, 300].map(|size| Layout::from_size_align(size, 8).unwrap());
        let allocate = |_| {
            // SAFETY: the layouts are not empty, and the block is resized with its own.
            unsafe { CountingAllocator.realloc(CountingAllocator.alloc_zeroed(small), small, 300) }
        };
        let blocks: Vec<_> = (0..10_000).map(allocate).map(<*mut u8>::expose_provenance).collect();
        assert!(allocated_bytes().abs_diff(3_000_000) < FLUSH_BYTES as u64);
        // `trim` could take over the pages that the other test watches.
        release_empty_pages();
        assert_eq!(allocated_bytes(), 3_000_000);

        let free = move || {
            for block in blocks.into_iter().map(std::ptr::with_exposed_provenance_mut) {
                // SAFETY: each block is live, has this layout, and is freed once.
                unsafe { CountingAllocator.dealloc(block, grown) }
            }
        };
        std::thread::spawn(free).join().unwrap();
        assert!(allocated_bytes() < FLUSH_BYTES as u64);
    }
}
