//! Letting only a few requests at a time hold much memory, which cannot be paged out.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::response::Response;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

/// As a tree of values, a body can take fifty times its size.
const LIGHT_BODY_BYTES: u64 = 16 << 10;

/// The memory limit has this much for each heavy request. One may take a quarter of that.
const BYTES_PER_TURN: u64 = 256 << 20;

/// After this, one slow reader no longer holds up everyone else.
const MOST_SENDING_TIME: Duration = Duration::from_secs(10);

pub(super) struct Turns(Arc<Semaphore>);

pub(super) struct Turn {
    _permit: OwnedSemaphorePermit,
}

/// Whether a request may bring a large body, or be answered with messages. Each such needs a login.
pub(super) fn is_heavy(route: &str, request: &Request) -> bool {
    let is_large = request.body().size_hint().upper().is_none_or(|bytes| bytes > LIGHT_BODY_BYTES);
    (is_large && !request.method().is_safe())
        || route.ends_with("/get")
        || route.ends_with("/messages")
}

impl Turns {
    pub fn new(memory_limit: u64) -> Self {
        Self(Arc::new(Semaphore::new((memory_limit / BYTES_PER_TURN).max(1) as usize)))
    }

    pub async fn take(&self) -> Turn {
        Turn { _permit: self.0.clone().acquire_owned().await.expect("it is never closed") }
    }
}

impl Turn {
    /// Makes the turn last until the response has been sent, its client has gone, or it has had
    /// its time.
    pub fn end_with(self, response: Response) -> Response {
        let (sending, sent) = oneshot::channel::<()>();
        tokio::spawn(async move {
            _ = tokio::time::timeout(MOST_SENDING_TIME, sent).await;
            drop(self);
        });
        let keep = move |error| {
            let _sending = &sending;
            error
        };
        response.map(|body| Body::new(body.map_err(keep)))
    }
}
