//! Where each consumer of a stream is, and handing it what comes next.

use std::ops::Range;
use std::rc::Rc;

use crate::amqp::{Fault, Properties, ReplyCode};
use crate::catalog::{QueueDef, StreamFilter, StreamReading, StreamStart};
use crate::message::{Batch, Message};
use crate::queue::{ConsumerKey, ConsumerSpec, ConsumerTable, Outlet, Queue, Taken};
use crate::store::{Page, Run, Store};

/// Looking at the headers of this many messages costs about as much as dealing one run.
const FILTERED_PER_RUN: usize = 4;

pub(in crate::queue) struct Cursor {
    /// The next message is the first that the log still has from here on.
    offset: u64,
    /// Set until the first message of this date is found, which takes reading its page.
    since_ms: Option<u64>,
    filter: Option<StreamFilter>,
}

fn passes(filter: &StreamFilter, message: &Message<'_>) -> bool {
    let headers = Properties::try_parse(message.properties).and_then(|it| it.headers);
    filter.accepts(headers.unwrap_or_default())
}

impl Cursor {
    /// Moves past the next messages of a run that the reader wants, up to `most` of them or to
    /// `weight`, and past those before them that it does not. Returns their indexes in the page.
    fn advance(&mut self, run: &Run, batch: &Batch, most: u32, weight: usize) -> Range<u32> {
        let Range { start, end } = run.range();
        let mut first = start + self.offset.saturating_sub(run.seq) as u32;
        if let Some(since_ms) = self.since_ms {
            first += batch.messages(first..end).take_while(|it| it.published_ms < since_ms).count()
                as u32;
            self.since_ms.take_if(|_| first < end);
        }
        if let Some(filter) = &self.filter {
            first += batch.messages(first..end).take_while(|it| !passes(filter, it)).count() as u32;
        }
        let mut count = batch.count_reaching(first..end, weight).min(most);
        if let Some(filter) = &self.filter {
            let next = batch.messages(first..first + count);
            count = next.take_while(|it| passes(filter, it)).count() as u32;
        }
        self.offset = run.seq + u64::from(first + count - start);
        first..first + count
    }
}

/// A reader's pace is set only by its own prefetch and acknowledgements. The order and the texts
/// are RabbitMQ's.
fn check_paced(spec: &ConsumerSpec, def: &QueueDef) -> Result<(), Fault> {
    let queue = def.describe();
    let (code, text) = if spec.prefetch.is_none() {
        let text = format!("consumer prefetch count is not set for stream {queue}");
        (ReplyCode::PreconditionFailed, text)
    } else if spec.subscriber.no_ack {
        let text = format!("automatic acknowledgement not supported by stream {queue}");
        (ReplyCode::NotImplemented, text)
    } else if spec.shared.is_some() {
        (ReplyCode::NotImplemented, format!("{queue} does not support global qos"))
    } else {
        return Ok(());
    };
    Err(Fault::new(code, text))
}

impl Queue {
    /// Where a new consumer starts, if this is a stream.
    pub(in crate::queue) fn open_cursor(
        &mut self,
        spec: &ConsumerSpec,
        now_ms: u64,
        table: &ConsumerTable,
    ) -> Result<Option<Box<Cursor>>, Fault> {
        let end = self.announced_below();
        let Some(stream) = &mut self.stream else { return Ok(None) };
        let StreamReading { start, filter } =
            StreamReading::parse(spec.arguments.as_table(), &self.def, now_ms)?;
        check_paced(spec, &self.def)?;
        if stream.caught_up.len() > 2 * self.consumers.all.len() {
            stream.caught_up.retain(|key| table.0.contains_key(*key));
        }
        let log = &self.content.lanes.first;
        let (offset, since_ms) = match start {
            StreamStart::Offset(offset) => (offset, None),
            StreamStart::Last => (end.saturating_sub(1), None),
            StreamStart::Since(ms) if ms <= stream.newest_ms => {
                let older = log.fresh.partition_point(|run| run.page.date_ms() < Some(ms));
                (log.fresh.get(older).map_or(log.next_seq(), |run| run.seq), Some(ms))
            }
            StreamStart::Since(_) | StreamStart::Next => (end, None),
        };
        Ok(Some(Cursor { offset, since_ms, filter }.into()))
    }

    /// Gives a stream's readers a run each in turn, until they are full or have had everything, or
    /// `budget` is spent. One whose page is on disk is passed to `wait`, and stands by until it is
    /// [resumed](Self::resume).
    pub fn serve_readers(
        &mut self,
        table: &mut ConsumerTable,
        store: &mut Store,
        outlet: &mut impl Outlet,
        budget: &mut usize,
        mut wait: impl FnMut(ConsumerKey, Rc<Page>),
    ) {
        let Some(stream) = &mut self.stream else { return };
        let (log, readers) = (&self.content.lanes.first, self.consumers.all.len());
        while let Some(key) = self.consumers.turns.pop_front_if(|_| *budget > 0) {
            *budget -= 1;
            let Some(reader) = table.0.get_mut(key) else { continue };
            reader.in_turns = reader.is_ready();
            let Some(cursor) = reader.cursor.as_mut().filter(|_| reader.in_turns) else { continue };
            let index = log.fresh.partition_point(|run| run.end_seq() <= cursor.offset);
            let Some(run) = log.fresh.get(index) else {
                stream.caught_up.push(key);
                continue;
            };
            let Some(batch) = run.page.resident() else {
                stream.cache.read_ahead(log, index, readers, store);
                (reader.standby, reader.in_turns) = (true, false);
                wait(key, run.page.clone());
                continue;
            };
            let from = cursor.offset.max(run.seq);
            let wanted = cursor.advance(run, &batch, reader.credit as u32, reader.window as usize);
            if cursor.filter.is_some() {
                *budget = budget.saturating_sub((cursor.offset - from) as usize / FILTERED_PER_RUN);
            }
            if cursor.offset == run.end_seq() && run.seq < log.shelved_below {
                stream.cache.read_ahead(log, index + 1, readers, store);
            }
            if !wanted.is_empty() {
                let hand = run.slice(wanted.start - run.start..wanted.end - run.start).into();
                let taken = Taken { hand, weight: batch.weight(wanted), batch, redelivered: false };
                reader.accept(taken, self.reference, outlet);
            }
            self.consumers.turns.push_back(key);
        }
    }

    /// The page that a reader was waiting for has been loaded, or is to be tried again.
    pub fn resume(&mut self, key: ConsumerKey, table: &mut ConsumerTable) {
        self.update(key, table, |reader| reader.standby = false);
    }
}
