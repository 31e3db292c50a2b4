//! Runs one store's disk operations on its shard's executor.
//!
//! Synced files are opened with `O_DIRECT | O_DSYNC`, so a commit is a single request to the ring
//! and the kernel copies nothing. On ext4, 512 KiB took about 60 µs of CPU that way, against 140 µs
//! to overwrite through the page cache and up to 800 µs to append through it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use glommio::GlommioError;
use glommio::io::{BufferedFile, Directory, DmaFile, OpenOptions};
use glommio::sync::Semaphore;
use rustix::fs::OFlags;

use crate::host::memory;
use crate::store::{Action, BLOCK_BYTES, DiskDone, DiskOp, FileName, Payload};

const OPEN_FILES: usize = 16;
const BLOCK: usize = BLOCK_BYTES as usize;

/// Every read and write goes through a buffer of glommio's, so large ones go in parts of this size.
const PART_BYTES: usize = 1 << 20;
/// Each part of a write is synced, so an ordinary full commit is not divided.
const WHOLE_WRITE_BYTES: usize = 4 << 20;

/// A read of several parts waits until it would leave no more than this of the memory limit in use.
/// Nothing may be about to be freed, so for each second of its wait that is a little more.
const ROOM_PERCENT: u64 = 75;
const ROOM_PERCENT_PER_SECOND: u64 = 2;
const ROOM_POLL: Duration = Duration::from_millis(5);

pub struct Disk(Rc<Shared>);

struct Shared {
    folder: PathBuf,
    wake: Box<dyn Fn()>,
    done: RefCell<VecDeque<DiskDone>>,
    /// How long each synced write to the journal took, since these were last taken.
    sync_times: RefCell<Vec<Duration>>,
    /// The most recently used is last.
    open: RefCell<Vec<(FileName, Access, Rc<File>)>>,
    direct: bool,
    /// A failed write-back is reported once for each open file, so of two buffered synced writes at
    /// once, one could take the other's error.
    buffered_sync: Semaphore,
    probed: Cell<bool>,
    memory_limit: u64,
}

/// Each includes those before it. On overlayfs, opening an old segment for writing would copy it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Access {
    Read,
    Write,
    Create,
}

enum File {
    Direct(DmaFile),
    Buffered(BufferedFile),
}

/// Calls a method that both kinds of file have, with no trait in common.
macro_rules! either {
    ($file:expr, $($call:tt)+) => {
        match $file {
            File::Direct(file) => file.$($call)+.await.map_err(cause),
            File::Buffered(file) => file.$($call)+.await.map_err(cause),
        }
    };
}

/// To open a direct file, glommio reads the queue settings of the device with the same major number
/// and minor number 0, and panics if there are none. Under major 259, which NVMe disks share with
/// other disks' partitions, that device can be a partition.
fn allows_direct_files(file: &Path) -> bool {
    let Ok(metadata) = file.metadata() else { return true };
    let device = PathBuf::from(format!("/sys/dev/block/{}:0", rustix::fs::major(metadata.dev())));
    !device.exists() || device.join("queue").exists()
}

impl Disk {
    /// `wake` is called on this thread whenever [`poll_done`](Self::poll_done) has something.
    pub fn new(folder: impl Into<PathBuf>, memory_limit: u64, wake: impl Fn() + 'static) -> Self {
        let folder = folder.into();
        Self(Rc::new(Shared {
            direct: allows_direct_files(&folder.join(FileName::Manifest.to_string())),
            buffered_sync: Semaphore::new(1),
            folder,
            wake: Box::new(wake),
            done: RefCell::default(),
            sync_times: RefCell::default(),
            open: RefCell::default(),
            probed: false.into(),
            memory_limit,
        }))
    }

    pub fn submit(&self, DiskOp { ticket, file, action }: DiskOp) {
        let shared = self.0.clone();
        let task = async move {
            let is_sync = matches!((file, &action), (FileName::Journal(_), Action::Write { .. }));
            let began = is_sync.then(Instant::now);
            let result = shared.run(file, action).await;
            shared.sync_times.borrow_mut().extend(began.map(|began| began.elapsed()));
            shared.done.borrow_mut().push_back(DiskDone { ticket, result });
            (shared.wake)();
        };
        glommio::spawn_local(task).detach();
    }

    pub fn poll_done(&self) -> Option<DiskDone> {
        self.0.done.borrow_mut().pop_front()
    }

    pub fn take_sync_times(&self, each: impl FnMut(Duration)) {
        self.0.sync_times.borrow_mut().drain(..).for_each(each);
    }
}

impl Shared {
    async fn run(&self, name: FileName, action: Action) -> io::Result<Bytes> {
        match action {
            Action::Create { len, from } => self.create(name, len.into(), from).await?,
            Action::Write { offset, data } => {
                let _turn = match name.is_synced() && !self.direct {
                    true => Some(self.buffered_sync.acquire_permit(1).await.map_err(cause)?),
                    false => None,
                };
                self.file(name, Access::Write).await?.write(offset.into(), data).await?;
            }
            Action::Read { offset, len } => {
                let file = self.file(name, Access::Read).await?;
                if len as usize > 2 * PART_BYTES {
                    self.await_room(len.into()).await;
                }
                return file.read(offset as usize, len as usize).await;
            }
            Action::Close => self.close(name).await,
            Action::Remove => {
                self.close(name).await;
                match glommio::io::remove(self.path(name)).await.map_err(cause) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    result => result?,
                }
            }
        }
        Ok(Bytes::new())
    }

    /// Each of many consumers may want a huge message at once, and keeps it until it is written.
    async fn await_room(&self, bytes: u64) {
        let began = Instant::now();
        let percent = || ROOM_PERCENT + ROOM_PERCENT_PER_SECOND * began.elapsed().as_secs();
        while memory::used_bytes(self.memory_limit) + bytes > self.memory_limit / 100 * percent() {
            glommio::timer::sleep(ROOM_POLL).await;
        }
    }

    async fn create(&self, name: FileName, len: u64, from: Option<FileName>) -> io::Result<()> {
        if let Some(from) = from {
            self.close(from).await;
            glommio::io::rename(self.path(from), self.path(name)).await.map_err(cause)?;
        }
        let access = if from.is_none() { Access::Create } else { Access::Write };
        let file = self.file(name, access).await?;
        if !name.is_synced() {
            return Ok(());
        }
        if from.is_none() {
            either!(&*file, pre_allocate(len, false))?;
            either!(&*file, fdatasync())?;
        } else if either!(&*file, file_size())? > len {
            either!(&*file, truncate(len))?;
        }
        let folder = Directory::open(&self.folder).await.map_err(cause)?;
        folder.sync().await.map_err(cause)?;
        folder.close().await.map_err(cause)
    }

    async fn file(&self, name: FileName, wanted: Access) -> io::Result<Rc<File>> {
        let (access, file) = match self.forget(name).filter(|(access, _)| *access >= wanted) {
            Some(open) => open,
            None => (wanted, Rc::new(self.open(name, wanted).await?)),
        };
        // Another operation may have opened it meanwhile.
        self.forget(name);
        let mut open = self.open.borrow_mut();
        if open.len() == OPEN_FILES {
            open.remove(0);
        }
        open.push((name, access, file.clone()));
        Ok(file)
    }

    async fn open(&self, name: FileName, access: Access) -> io::Result<File> {
        let mut options = OpenOptions::new();
        options
            .read(true)
            .write(access >= Access::Write)
            .create_new(access == Access::Create)
            .mode(0o600);
        if name.is_synced() {
            options.custom_flags(OFlags::DSYNC.bits() as i32);
        }
        if !name.is_synced() || !self.direct {
            return options.buffered_open(self.path(name)).await.map(File::Buffered).map_err(cause);
        }
        // Glommio decides whether a device can be polled by reading the first file that it opens
        // there. An empty or unwritten file can answer without asking the device.
        if !self.probed.get() {
            let manifest = DmaFile::open(self.path(FileName::Manifest)).await.map_err(cause)?;
            manifest.close().await.map_err(cause)?;
            self.probed.set(true);
        }
        options.dma_open(self.path(name)).await.map(File::Direct).map_err(cause)
    }

    /// Closing before a removal leaves freeing the blocks to the removal, which is off the reactor.
    async fn close(&self, name: FileName) {
        if let Some(file) = self.forget(name).and_then(|(_, file)| Rc::into_inner(file)) {
            // The file is going, so nothing depends on how this ends.
            let _ = either!(file, close());
        }
    }

    fn forget(&self, name: FileName) -> Option<(Access, Rc<File>)> {
        let mut open = self.open.borrow_mut();
        let index = open.iter().rposition(|(other, ..)| *other == name)?;
        let (_, access, file) = open.remove(index);
        Some((access, file))
    }

    fn path(&self, name: FileName) -> PathBuf {
        self.folder.join(name.to_string())
    }
}

impl File {
    /// Glommio takes each buffer and can only shorten one, so reuse is left to the allocator.
    async fn write(&self, offset: u64, data: Payload) -> io::Result<()> {
        let (size, fill, mut written) = (data.size(), data.parts(), 0);
        let most = if size > WHOLE_WRITE_BYTES { PART_BYTES } else { size };
        while written < size {
            let (at, len) = (offset + written as u64, most.min(size - written));
            let result = match self {
                File::Direct(file) => {
                    let mut buffer = file.alloc_dma_buffer(len);
                    fill(written, buffer.as_bytes_mut());
                    file.write_at(buffer, at).await
                }
                File::Buffered(file) => {
                    let mut buffer = vec![0; len];
                    fill(written, &mut buffer);
                    file.write_at(buffer, at).await
                }
            };
            // A short write goes on from its last whole block. The retry then reports the cause.
            match result.map_err(cause)? / BLOCK {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                blocks => written += blocks * BLOCK,
            }
        }
        Ok(())
    }

    async fn read(&self, offset: usize, len: usize) -> io::Result<Bytes> {
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            let (at, wanted) = (offset + bytes.len(), PART_BYTES.min(len - bytes.len()));
            let (skip, result) = match self {
                File::Direct(file) => {
                    let skip = at % BLOCK;
                    let whole_blocks = (skip + wanted).next_multiple_of(BLOCK);
                    (skip, file.read_at_aligned((at - skip) as u64, whole_blocks).await)
                }
                File::Buffered(file) => (0, file.read_at(at as u64, wanted).await),
            };
            match result.map_err(cause)?.get(skip..) {
                None | Some([]) => break,
                Some(read) => bytes.extend_from_slice(&read[..wanted.min(read.len())]),
            }
        }
        Ok(bytes.into())
    }
}

/// The error of the system call, whose kind tells a full disk from a broken one.
fn cause(error: GlommioError<()>) -> io::Error {
    match error {
        GlommioError::IoError(source) | GlommioError::EnhancedIoError { source, .. } => source,
        other => other.into(),
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::sync::Arc;
    use std::task::{Poll, Waker};

    use super::*;
    use crate::ids::{QueueId, ShardId};
    use crate::message::{BatchBuilder, Body, Message};
    use crate::store::{Event, Folder, Options, RecoveredQueue, Run, Store, recover};

    const QUEUE: QueueId = QueueId(1);

    struct Driver {
        store: Store,
        disk: Disk,
        waker: Rc<Cell<Option<Waker>>>,
    }

    impl Driver {
        fn open(folder: &Folder) -> (Driver, Vec<RecoveredQueue>) {
            let mut recovered = recover(folder, 1, |_| Some(ShardId(0)), false, |_, _| {}).unwrap();
            let (store, queues) = Store::open(recovered.remove(0), Options::small());
            let waker = Rc::<Cell<Option<Waker>>>::default();
            let woken = waker.clone();
            let disk = Disk::new(folder.path(), 1 << 40, move || {
                woken.take().into_iter().for_each(Waker::wake)
            });
            (Driver { store, disk, waker }, queues)
        }

        async fn until(&mut self, finished: impl Fn(&Store) -> bool) {
            std::future::poll_fn(|context| {
                loop {
                    std::iter::from_fn(|| self.store.poll_op()).for_each(|op| self.disk.submit(op));
                    let Some(done) = self.disk.poll_done() else { break };
                    assert!(done.result.is_ok(), "{:?}", done.result);
                    self.store.complete(done);
                }
                while let Some(event) = self.store.poll_event() {
                    assert!(matches!(event, Event::Synced(_) | Event::Loaded(_)), "{event:?}");
                }
                self.waker.set(Some(context.waker().clone()));
                if finished(&self.store) { Poll::Ready(()) } else { Poll::Pending }
            })
            .await;
        }

        async fn page_out(&mut self, seq: u64, body: &[u8], persistent: bool) -> Run {
            let mut builder = BatchBuilder::default();
            let (address, properties, body) = (&[0, 0], &[0, 0], Body::Whole(body));
            builder.push_copy(Message {
                address,
                properties,
                notes: &[],
                body,
                persistent,
                published_ms: 1,
            });
            let page = self.store.admit(Arc::new(builder.finish()), persistent);
            let run = Run { page, start: 0, count: 1, seq };
            self.store.record_run(QUEUE, &run);
            self.store.release(&run.page);
            self.until(|_| run.page.resident().is_none()).await;
            run
        }

        async fn body(&mut self, run: &Run) -> Vec<u8> {
            self.store.load(&run.page);
            self.until(|_| run.page.resident().is_some()).await;
            run.page.resident().unwrap().message(0).body.to_vec()
        }
    }

    fn body(seq: u64) -> Vec<u8> {
        vec![seq as u8; if seq == 119 { 16 << 20 } else { 30_001 }]
    }

    /// Enough traffic to reuse dead segments, and to have more segments than descriptors.
    async fn write_restart_and_read(path: &Path) {
        let folder = Folder::open(path).unwrap();
        let (mut driver, _) = Driver::open(&folder);
        let transient = driver.page_out(0, &body(7), false).await;
        let mut runs = Vec::new();
        for seq in 0..120 {
            let run = driver.page_out(seq, &body(seq), true).await;
            if seq < 60 {
                driver.store.record_removed(QUEUE, seq..seq + 1);
            } else {
                runs.push(run);
            }
            if driver.store.wants_checkpoint() {
                driver.store.begin_checkpoint();
                runs.iter().for_each(|run| driver.store.record_run(QUEUE, run));
                driver.store.end_checkpoint();
            }
        }
        assert!(driver.body(&transient).await == body(7));
        assert_eq!(driver.disk.0.open.borrow().len(), OPEN_FILES);
        driver.store.shut_down();
        driver.until(Store::is_closed).await;

        let (mut driver, queues) = Driver::open(&folder);
        assert!(queues[0].lanes[0].runs.iter().map(|run| run.seq).eq(60..120));
        for run in &queues[0].lanes[0].runs {
            assert!(driver.body(run).await == body(run.seq));
        }
        driver.store.shut_down();
        driver.until(Store::is_closed).await;
    }

    #[test]
    fn messages_come_back_from_real_files_on_disk_and_on_tmpfs() {
        let executor = glommio::LocalExecutorBuilder::default().io_memory(64 << 10).make().unwrap();
        for folder in [tempfile::tempdir(), tempfile::tempdir_in("/dev/shm")] {
            executor.run(write_restart_and_read(folder.unwrap().path()));
        }
    }
}
