//! The threads behind the catalog. One runs the writer and one the database, so that transient
//! changes never wait for a sync.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use super::database::{Database, DatabaseError};
use crate::auth::Seed;
use crate::catalog::{BindingDef, BindingFilter, Change, Output, Reader, Request, Watcher, Writer};
use crate::host::memory;
use crate::ids::QueueId;

enum Event<T> {
    Request(Request<T>),
    ListBindings(Arc<str>, BindingFilter, Box<dyn FnOnce(Vec<Arc<BindingDef>>) + Send>),
    Watch(Watcher),
    Committed(Result<(), String>),
    Trim,
    Stop,
}

/// A catalog that is loaded and readable. Requests wait until it is told to [`run`](Self::run).
pub struct CatalogService<T> {
    writer: Writer<T>,
    database: Database,
    next_queue_id: QueueId,
    handle: CatalogHandle<T>,
    events: Receiver<Event<T>>,
}

pub struct CatalogHandle<T>(Sender<Event<T>>);

impl<T> Clone for CatalogHandle<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> CatalogHandle<T> {
    /// Never blocks. Once the service has stopped, a request gets no reply.
    pub fn submit(&self, request: Request<T>) {
        _ = self.0.send(Event::Request(request));
    }

    /// Has the writer's thread give back the memory that is free.
    pub fn trim(&self) {
        _ = self.0.send(Event::Trim);
    }

    /// The watcher runs on the writer's thread, and should only pass the changes on.
    pub fn watch(&self, watcher: Watcher) {
        _ = self.0.send(Event::Watch(watcher));
    }

    /// Never blocks. `answer` gets [`Writer::bindings`] on the writer's thread, and should only
    /// pass them on. Once the service has stopped, it is dropped.
    pub fn list_bindings(
        &self,
        vhost: Arc<str>,
        filter: BindingFilter,
        answer: impl FnOnce(Vec<Arc<BindingDef>>) + Send + 'static,
    ) {
        _ = self.0.send(Event::ListBindings(vhost, filter, Box::new(answer)));
    }
}

impl<T: Send + 'static> CatalogService<T> {
    /// Opens the database, or creates it from the seed, and without one empty. Its folder must exist.
    pub fn start(
        database_path: &Path,
        shard_count: usize,
        seed: impl Into<Option<Seed>>,
    ) -> Result<(Self, Reader), DatabaseError> {
        let (database, stored) = Database::open(database_path, shard_count, seed.into().as_ref())?;
        let next_queue_id = stored.next_queue_id;
        let (writer, reader) = Writer::new(shard_count, stored);
        let (sender, events) = mpsc::channel();
        Ok((
            Self { writer, database, next_queue_id, handle: CatalogHandle(sender), events },
            reader,
        ))
    }

    /// Every durable queue that the database has ever held has a lower id.
    pub fn next_queue_id(&self) -> QueueId {
        self.next_queue_id
    }

    pub fn handle(&self) -> CatalogHandle<T> {
        self.handle.clone()
    }

    /// Starts the threads. The sink is called on the writer's, with replies and notices in order
    /// and never with a commit. It should not block. `has_room` says whether memory allows additions.
    pub fn run(
        self,
        has_room: impl Fn() -> bool + Send + 'static,
        sink: impl FnMut(Output<T>) + Send + 'static,
    ) -> io::Result<RunningCatalog<T>> {
        let Self { writer, database, handle, events, .. } = self;
        let (commits, requested) = mpsc::channel();
        let results = handle.0.clone();
        let database = thread::Builder::new()
            .name("catalog-db".into())
            .spawn(move || store(database, requested, results))?;
        let writer = thread::Builder::new()
            .name("catalog".into())
            .spawn(move || write(writer, events, commits, has_room, sink))?;
        Ok(RunningCatalog { handle, threads: vec![writer, database] })
    }
}

/// Dropping it stops it.
pub struct RunningCatalog<T> {
    handle: CatalogHandle<T>,
    threads: Vec<JoinHandle<()>>,
}

impl<T> RunningCatalog<T> {
    pub fn handle(&self) -> CatalogHandle<T> {
        self.handle.clone()
    }

    /// Answers every request submitted so far and closes the database. Readers stay usable.
    pub fn stop(self) {}
}

impl<T> Drop for RunningCatalog<T> {
    fn drop(&mut self) {
        _ = self.handle.0.send(Event::Stop);
        for thread in self.threads.drain(..) {
            if let Err(panic) = thread.join()
                && !thread::panicking()
            {
                std::panic::resume_unwind(panic);
            }
        }
    }
}

fn write<T>(
    mut writer: Writer<T>,
    events: Receiver<Event<T>>,
    commits: Sender<Vec<Change>>,
    has_room: impl Fn() -> bool,
    mut sink: impl FnMut(Output<T>),
) {
    /// Keeps a flood of requests from putting off the step that answers them.
    const EVENTS_PER_STEP: usize = 1024;

    let (mut busy, mut stopping) = (false, false);
    while !(stopping && writer.is_idle()) {
        let awaited =
            (!busy).then(|| events.recv().expect("the database thread outlives this one"));
        for event in awaited.into_iter().chain(events.try_iter()).take(EVENTS_PER_STEP) {
            match event {
                Event::Request(_) if stopping => {}
                Event::Request(request) => writer.submit(request),
                Event::ListBindings(vhost, filter, answer) => {
                    answer(writer.bindings(&vhost, &filter))
                }
                Event::Watch(watcher) => writer.watch(watcher),
                Event::Committed(result) => writer.committed(result),
                Event::Trim => memory::trim(),
                Event::Stop => stopping = true,
            }
        }
        writer.set_room(has_room());
        busy = writer.step();
        while let Some(output) = writer.poll_output() {
            match output {
                Output::Commit(changes) => {
                    commits.send(changes).expect("the database thread is running")
                }
                output => sink(output),
            }
        }
    }
}

fn store<T>(mut database: Database, commits: Receiver<Vec<Change>>, results: Sender<Event<T>>) {
    for changes in commits {
        let result = database.commit(&changes).map_err(|error| error.to_string());
        if let Err(cause) = &result {
            tracing::error!(changes = changes.len(), "could not store definitions: {cause}");
        }
        _ = results.send(Event::Committed(result));
    }
}
