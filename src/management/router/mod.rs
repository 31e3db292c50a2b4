//! The table of routes. A route cannot be added without saying who may use it, and its handler
//! runs only once that has been checked.

mod turns;

use std::pin::Pin;
use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::header::{CACHE_CONTROL, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::{map_request, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, on};

use super::tokens::Tokens;
use super::{Access, Call, Error, Result};
use crate::server::Handle;
use turns::{Turns, is_heavy};

type Handler = Arc<dyn Fn(Call) -> Pin<Box<dyn Future<Output = Result> + Send>> + Send + Sync>;

pub struct Route {
    pub method: Method,
    pub path: &'static str,
    pub access: Access,
    handler: Handler,
}

/// In a path, call the virtual host `{vhost}`, which is what gets it checked. Routes that differ
/// only in method must spell the rest alike too: a queue or an exchange is `{name}`.
#[derive(Default)]
pub struct Routes(pub(super) Vec<Route>);

macro_rules! methods {
    ($($function:ident: $method:ident),+) => {$(
        pub fn $function<F: Future<Output = Result> + Send + 'static>(
            mut self,
            path: &'static str,
            access: Access,
            handler: impl Fn(Call) -> F + Send + Sync + 'static,
        ) -> Self {
            let handler: Handler = Arc::new(move |call| Box::pin(handler(call)));
            self.0.push(Route { method: Method::$method, path, access, handler });
            self
        }
    )+};
}

impl Routes {
    methods!(get: GET, put: PUT, post: POST, delete: DELETE);

    pub fn merge(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    pub(super) fn into_router(self, broker: &Handle) -> Router {
        let (mut router, tokens) = (Router::new(), Arc::<Tokens>::default());
        let turns = Arc::new(Turns::new(broker.metrics().memory_limit.get()));
        for Route { method, path, access, handler } in self.0 {
            let method = MethodFilter::try_from(method).expect("it is one of the usual four");
            let (broker, tokens, turns) = (broker.clone(), tokens.clone(), turns.clone());
            let serve = move |request: Request| async move {
                let is_heavy = is_heavy(path, &request);
                match Call::admit(broker, tokens, access, request).await {
                    Ok(call) if is_heavy => {
                        let turn = turns.take().await;
                        turn.end_with(handler(call).await.into_response())
                    }
                    Ok(call) => handler(call).await.into_response(),
                    Err(refusal) => *refusal,
                }
            };
            router = router.route(path, on(method, serve));
        }
        let not_allowed =
            || Error::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", "Not Allowed");
        let router = router
            .fallback(async || Error::no_object())
            .method_not_allowed_fallback(async move || not_allowed());
        // A layer runs after its own router has matched, so the path is tidied by an outer one.
        Router::new().fallback_service(router).layer(map_request(tidy)).layer(map_response(mark))
    }
}

/// RabbitMQ ignores a slash at the end, and takes an empty segment for the default exchange.
///
/// A browser resolves the segments `.` and `..` however they are escaped. So they may have `%FF`
/// in front, which is in no UTF-8 text, and is dropped.
async fn tidy(mut request: Request) -> Request {
    let (path, query) = (request.uri().path(), request.uri().query().unwrap_or(""));
    if path.len() > 1 && (path.ends_with('/') || path.contains("//") || path.contains("/%FF.")) {
        let path = path.trim_end_matches('/').replace("//", "/amq.default/");
        let path = path.replace("/%FF.", "/.");
        if let Ok(uri) = format!("{path}?{query}").parse() {
            *request.uri_mut() = uri;
        }
    }
    request
}

async fn mark(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
