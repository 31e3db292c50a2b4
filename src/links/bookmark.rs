//! A shovel's place in a stream, which unlike a queue does not keep it.

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::end::{COMMANDS, End};
use super::task::Link;
use super::trail::{Mark, Trail};
use super::{Result, memo};
use crate::amqp::client::requests::{consume, find_queue, qos};
use crate::amqp::json::AsJson;
use crate::amqp::{Method, TableBuf, Value};
use crate::catalog::{QueueType, STREAM_OFFSET, Shovel, ShovelEnd, StreamStart};

/// Added to an age, for the time that the request takes to reach the source.
const MARGIN_SECONDS: u64 = 2;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
    /// A shovel that is given another stream or another offset starts afresh.
    stream: String,
    configured: Option<Json>,
    /// Of the consumer's other arguments, which choose the messages that it is sent.
    #[serde(default)]
    filter_checksum: u32,
    pub place: Place,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Place {
    /// The last message that is known to be at the destination, with all before it.
    After(Mark),
    /// Of the first message to move, until one has been.
    Offset(u64),
    /// Until a message has told an offset. In milliseconds since the Unix epoch.
    Since(u64),
}

/// A stream that is missing has been deleted, so all that the next of its name holds will be new.
/// A plain queue in its place would keep that from being declared.
pub async fn check_stream(link: &Link, source: &mut End, queue: &str, from: &ShovelEnd) -> Result {
    let is_known = link.memo.borrow().bookmark.as_ref().is_some_and(|it| it.stream == queue);
    if !is_known || source.finds(find_queue(queue.as_bytes())).await? {
        return Ok(());
    }
    link.memo
        .send_modify(|memo| memo.bookmark.iter_mut().for_each(|it| it.place = Place::Offset(0)));
    match from.queue_arguments.as_table().get(b"x-queue-type") {
        Some(_) => Ok(()),
        None => Err(source.blame(format!("the stream '{queue}' has been deleted"))),
    }
}

/// The consumer's arguments for going on from the bookmark, and the trail, if the queue is a stream.
pub async fn resume(
    link: &Link,
    source: &mut End,
    shovel: &Shovel,
    queue: &str,
) -> Result<Option<(TableBuf, Trail)>> {
    let own = shovel.consumer_arguments.as_table();
    let offset = own.get(STREAM_OFFSET.as_bytes());
    if offset.is_none() && !is_stream(link, source, shovel, queue).await? {
        link.memo.send_modify(|memo| memo.bookmark = None);
        return Ok(None);
    }
    let now_ms = crate::host::unix_ms();
    let configured = offset.map(|offset| json!(AsJson(offset)));
    let others: TableBuf = own.iter().filter(|it| it.0 != STREAM_OFFSET.as_bytes()).collect();
    let filter_checksum = crc32fast::hash(others.as_table().as_bytes());
    let known = link.memo.borrow().bookmark.clone();
    let Some(known) = known.filter(|it| it.stream == queue && it.configured == configured) else {
        let place = match offset.map(|offset| StreamStart::read(offset, now_ms)) {
            Some(Ok(StreamStart::Offset(offset))) => Place::Offset(offset),
            Some(Ok(StreamStart::Since(ms))) => Place::Since(ms),
            None | Some(Ok(StreamStart::Next | StreamStart::Last)) => Place::Since(now_ms),
            Some(Err(problem)) => return Err(format!("{STREAM_OFFSET}: {problem}")),
        };
        let bookmark = Bookmark { stream: queue.into(), configured, filter_checksum, place };
        link.memo.send_modify(|memo| memo.bookmark = Some(bookmark));
        _ = memo::save(link).await;
        return Ok(Some((own.to_buf(), Trail::default())));
    };
    let place = match known.place {
        // The new filter might not pass that message.
        Place::After(last) if known.filter_checksum != filter_checksum => {
            Place::Offset(last.offset + 1)
        }
        place => place,
    };
    link.memo
        .send_modify(|memo| memo.bookmark = Some(Bookmark { filter_checksum, place, ..known }));
    let from = |offset| others.clone().with(STREAM_OFFSET, Value::I64(offset as i64));
    Ok(Some(match place {
        Place::After(last) => {
            let length = source.call(COMMANDS, find_queue(queue.as_bytes())).await?.messages;
            (from(last.offset), Trail::after(last, length.into()))
        }
        Place::Offset(offset) => (from(offset), Trail::default()),
        // An age means the same on the source's clock as on this one.
        Place::Since(ms) => {
            let seconds = now_ms.saturating_sub(ms).div_ceil(1000) + MARGIN_SECONDS;
            (others.with(STREAM_OFFSET, format!("{seconds}s").as_str().into()), Trail::default())
        }
    }))
}

/// AMQP has no way to ask for a queue's type. But any queue refuses a consumer with an offset that
/// means nothing, and only a stream says that the value is at fault.
async fn is_stream(link: &Link, source: &mut End, shovel: &Shovel, queue: &str) -> Result<bool> {
    let queue = queue.as_bytes();
    if shovel.from.uris.iter().all(|uri| uri.is_local) {
        let found =
            link.broker.read(|it| Some(it.vhost(&source.vhost)?.queue(queue)?.queue_type()));
        return Ok(found == Some(QueueType::Stream));
    }
    source.call(COMMANDS, qos(1)).await?;
    let arguments = TableBuf::new().with(STREAM_OFFSET, "1x".into());
    match source.offer(consume(queue, "shovel", false, arguments.as_table())).await? {
        Err((_, text)) => Ok(text.contains("invalid_stream_offset_arg")),
        // A broker that has never heard of streams. It gets back whatever it has sent.
        Ok(_) => {
            let close = Method::ChannelClose {
                reply_code: 200,
                reply_text: b"",
                class_id: 0,
                method_id: 0,
            };
            source.call(COMMANDS, close).await?;
            source.call(COMMANDS, Method::ChannelOpen {}).await.map(|_| false)
        }
    }
}
