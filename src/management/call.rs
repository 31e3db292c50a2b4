//! A request that has been let in, and all that a handler needs to answer it.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{FromRequestParts, Query, RawPathParams, Request};
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::http::Peer;
use super::list::List;
use super::object::{Columns, Object};
use super::reply::{aside, json_response};
use super::tokens::Tokens;
use super::{Access, Caller, Error, Result, body, browsers};
use crate::amqp::Fault;
use crate::auth::{self, Resource, Right};
use crate::catalog::{QueueDef, Vhost};
use crate::ids::ConnectionId;
use crate::links::Links;
use crate::server::Handle;

/// RabbitMQ's spelling, in a path or a move, of the exchange with the empty name.
const DEFAULT_EXCHANGE: &str = "amq.default";

const PROXY_HEADERS: [&str; 4] = ["forwarded", "x-forwarded-for", "x-real-ip", "via"];

pub(super) fn exchange_name(spelled: &str) -> &str {
    if spelled == DEFAULT_EXCHANGE { "" } else { spelled }
}

pub struct Call {
    pub broker: Handle,
    pub links: Links,
    peer: Peer,
    pub headers: HeaderMap,
    pub(super) tokens: Arc<Tokens>,
    caller: Option<Caller>,
    params: RawPathParams,
    query: Vec<(String, String)>,
    /// The lock only makes a `&Call` fit to be held across an await.
    body: std::sync::Mutex<Body>,
}

impl Call {
    pub(super) async fn admit(
        broker: Handle,
        tokens: Arc<Tokens>,
        access: Access,
        request: Request,
    ) -> std::result::Result<Self, Box<Response>> {
        let (parts, body) = request.into_parts();
        let is_anonymous = !parts.headers.contains_key(AUTHORIZATION);
        let admitted = async {
            let mut call = Self::new(broker, tokens, parts, body).await?;
            call.check(access).await.map(|()| call)
        };
        admitted.await.map_err(|error| {
            let mut response = error.into_response();
            if is_anonymous && response.status() == StatusCode::UNAUTHORIZED {
                let challenge = HeaderValue::from_static("Basic realm=\"RabbitMQ Management\"");
                response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
            }
            response.into()
        })
    }

    async fn new(
        broker: Handle,
        tokens: Arc<Tokens>,
        mut parts: Parts,
        body: Body,
    ) -> Result<Self> {
        let params = RawPathParams::from_request_parts(&mut parts, &()).await;
        let params = params.map_err(|error| Error::bad_request(error.body_text()))?;
        let query = Query::try_from_uri(&parts.uri);
        let Query(query) = query.map_err(|error| Error::bad_request(error.body_text()))?;
        for (segment, value) in params.iter().filter(|it| matches!(it.0, "name" | "source")) {
            body::check_name(value).map_err(|problem| Error::bad_request(problem).at(segment))?;
        }
        let peer = parts.extensions.remove().expect("every connection adds it");
        let links = parts.extensions.remove().expect("the router adds it");
        let (headers, body) = (parts.headers, body.into());
        Ok(Self { broker, links, peer, headers, tokens, caller: None, params, query, body })
    }

    async fn check(&mut self, access: Access) -> Result<()> {
        if access == Access::Public {
            return Ok(());
        }
        let (config, peer) = (self.broker.config(), self.client());
        let mut ports = config.http.iter().chain(&config.https);
        let is_local = peer.is_loopback() && ports.all(|port| port.ip().is_loopback());
        if access == Access::Anyone || (access == Access::Scraper && is_local) {
            // From elsewhere, a scraper may know the broker by any name.
            return if self.peer.address.ip().to_canonical().is_loopback() {
                browsers::check_host(&self.headers, config)
            } else {
                Ok(())
            };
        }
        browsers::check_same_site(&self.headers, config)?;
        let caller = Caller::log_in(&self.broker, &self.tokens, &self.headers, peer).await?;
        if **caller.name() == *"guest" {
            browsers::check_host(&self.headers, config)?;
        }
        self.broker.read(|catalog| {
            caller.check(access, self.optional("vhost").and_then(|name| catalog.vhost(name)))
        })?;
        self.caller = Some(caller);
        Ok(())
    }

    /// Where the request comes from. A proxy on this machine does not lend its clients loopback.
    pub fn client(&self) -> IpAddr {
        let peer = self.peer.address.ip().to_canonical();
        let is_relayed = PROXY_HEADERS.iter().any(|name| self.headers.contains_key(*name));
        if is_relayed && peer.is_loopback() { Ipv4Addr::UNSPECIFIED.into() } else { peer }
    }

    /// Not for a route that is open to [`Access::Anyone`].
    pub fn caller(&self) -> &Caller {
        self.caller.as_ref().expect("the route asks for a login")
    }

    /// A segment of the path, decoded, if this route has it.
    pub fn optional(&self, name: &str) -> Option<&str> {
        self.params.iter().find(|param| param.0 == name).map(|param| param.1)
    }

    /// A segment of the path, decoded.
    pub fn param(&self, name: &str) -> &str {
        self.optional(name).expect("the route's path has it")
    }

    /// A segment that names an exchange.
    pub fn exchange(&self, name: &str) -> &str {
        exchange_name(self.param(name))
    }

    /// The path's virtual host, or 404.
    pub fn vhost(&self) -> Result<Arc<str>> {
        let name = self.param("vhost");
        let found = self.broker.read(|catalog| Some(catalog.vhost(name)?.name().clone()));
        found.ok_or_else(|| Error::not_found("vhost_not_found"))
    }

    /// The virtual hosts whose contents a list shows: the path's, or else those that the caller
    /// has permissions in, which for an administrator is all. In order.
    pub fn vhosts(&self) -> Result<Vec<Arc<str>>> {
        if self.optional("vhost").is_some() {
            return Ok(vec![self.vhost().map_err(|_| Error::no_object())?]);
        }
        let mut names: Vec<_> = self.broker.read(|catalog| {
            let usable = catalog.vhosts().filter(|vhost| self.caller().may_use(vhost));
            usable.map(|vhost| vhost.name().clone()).collect()
        });
        names.sort_unstable();
        Ok(names)
    }

    /// What `take` finds in each of those virtual hosts.
    pub fn gather<T>(&self, take: impl Fn(&Vhost) -> Vec<T>) -> Result<Vec<T>> {
        let found = |name: Arc<str>| self.broker.read(|catalog| catalog.vhost(&name).map(&take));
        Ok(self.vhosts()?.into_iter().filter_map(found).flatten().collect())
    }

    /// The path's queue, or 404.
    pub fn queue(&self) -> Result<Arc<QueueDef>> {
        let (vhost, name) = (self.param("vhost"), self.param("name").as_bytes());
        let found = self.broker.read(|catalog| catalog.vhost(vhost)?.queue(name).cloned());
        found.filter(|queue| !queue.is_hidden()).ok_or_else(Error::no_object)
    }

    /// Checks the caller's permissions in the path's virtual host. These bind administrators too.
    pub fn permit<R>(
        &self,
        check: impl FnOnce(&auth::Access, &Vhost) -> std::result::Result<R, Fault>,
    ) -> Result<R> {
        self.broker.read(|catalog| {
            let vhost = catalog.vhost(self.param("vhost"));
            let vhost = vhost.ok_or_else(|| Error::not_found("vhost_not_found"))?;
            Ok(check(&auth::Access::new(catalog, &self.caller().user, vhost), vhost)?)
        })
    }

    /// Checks that the caller has a right to a queue, and that no connection has it to itself.
    pub fn permit_queue(&self, right: Right, queue: &QueueDef) -> Result<()> {
        self.permit(|access, _| {
            access.check(right, Resource::Queue(queue.name.as_bytes()))?;
            // No connection has this identity.
            queue.check_access(ConnectionId(u64::MAX))
        })
    }

    pub fn query(&self, name: &str) -> Option<&str> {
        self.queries(name).next()
    }

    /// Each value of a parameter that may be repeated.
    pub fn queries(&self, name: &str) -> impl Iterator<Item = &str> {
        self.query.iter().filter(move |pair| pair.0 == name).map(|pair| &*pair.1)
    }

    /// Whether the query has `name=true`.
    pub fn flag(&self, name: &str) -> bool {
        self.query(name) == Some("true")
    }

    pub fn list(&self) -> Result<List> {
        List::new(self)
    }

    pub fn columns(&self) -> Columns {
        self.query("columns").map_or(Columns::All, Columns::parse)
    }

    /// 200, with the columns that were asked for.
    pub fn reply(&self, mut value: Value) -> Result {
        self.columns().prune(&mut value);
        Ok(json_response(StatusCode::OK, &value))
    }

    /// The same, for an object that a list may also hold.
    pub fn show(&self, fill: impl FnOnce(&mut Object<'_>)) -> Result {
        Ok(json_response(StatusCode::OK, &self.columns().object(fill)))
    }

    /// The body, which can be taken once.
    pub async fn bytes(&self, limit_bytes: usize) -> Result<Vec<u8>> {
        let body = std::mem::take(&mut *self.body.lock().expect("taking cannot panic"));
        self.peer.wait_for(body::receive(body, limit_bytes)).await
    }

    /// The body, whatever its content type claims. `body.rs` has the lenient field types.
    pub async fn json<T: DeserializeOwned + Send + 'static>(&self) -> Result<T> {
        self.json_within(body::BODY_LIMIT_BYTES).await
    }

    pub async fn json_within<T: DeserializeOwned + Send + 'static>(
        &self,
        limit_bytes: usize,
    ) -> Result<T> {
        let bytes = self.bytes(limit_bytes).await?;
        aside(move || body::parse(&bytes)).await
    }
}
