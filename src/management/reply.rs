//! Responses, and keeping long work from holding up the other requests.

use std::convert::Infallible;

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_lite::stream;
use serde_json::Value;

use super::Result;

const JSON: [(axum::http::HeaderName, &str); 1] = [(CONTENT_TYPE, "application/json")];

/// How much of a long response is made at a time.
const CHUNK_BYTES: usize = 64 << 10;

pub fn json_response(status: StatusCode, json: &impl ToString) -> Response {
    (status, JSON, json.to_string()).into_response()
}

pub fn no_content() -> Result {
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// The answer to a PUT.
pub fn stored(existed: bool) -> Result {
    Ok(if existed { StatusCode::NO_CONTENT } else { StatusCode::CREATED }.into_response())
}

/// JSON text that is made only as fast as the client takes it. One chunk is sent with its length.
pub fn streamed(pieces: impl Iterator<Item = String> + Send + 'static) -> Response {
    let mut pieces = pieces.fuse();
    let mut next_chunk = move || {
        let mut chunk = String::new();
        while chunk.len() < CHUNK_BYTES
            && let Some(piece) = pieces.next()
        {
            chunk.push_str(&piece);
        }
        chunk
    };
    let first = next_chunk();
    if first.len() < CHUNK_BYTES {
        return (JSON, first).into_response();
    }
    let chunks = stream::unfold((Some(first), next_chunk), |(first, mut next_chunk)| async {
        tokio::task::yield_now().await;
        let chunk = first.unwrap_or_else(&mut next_chunk);
        (!chunk.is_empty()).then_some((Ok::<_, Infallible>(chunk), (None, next_chunk)))
    });
    (JSON, Body::from_stream(chunks)).into_response()
}

/// The pieces of a JSON array, for [`streamed`].
pub fn array(items: impl Iterator<Item = String>) -> impl Iterator<Item = String> {
    let items = items.enumerate().flat_map(|(n, item)| [",".repeat(n.min(1)), item]);
    ["[".into()].into_iter().chain(items).chain(["]".into()])
}

/// The pieces of an object that has the fields of `head`, of which there are some, and then lists.
pub fn document<L, I>(head: &Value, lists: L) -> impl Iterator<Item = String> + use<L, I>
where
    L: IntoIterator<Item = (&'static str, I)>,
    I: Iterator<Item = String>,
{
    let mut head = head.to_string();
    head.pop();
    let list = |(name, items)| [format!(",\"{name}\":")].into_iter().chain(array(items));
    [head].into_iter().chain(lists.into_iter().flat_map(list)).chain(["}".into()])
}

/// Does work that may take more than a millisecond or so on another thread.
pub async fn aside<R: Send + 'static>(work: impl FnOnce() -> R + Send + 'static) -> R {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_shutting_down)) => std::future::pending().await,
    }
}
