//! The HTTP request that opens a WebSocket, and which web pages may make it.

use std::net::{IpAddr, SocketAddr};

use tungstenite::handshake::machine::TryParse;
use tungstenite::handshake::server::{Request, create_response, write_response};
use tungstenite::http::header::{
    CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, HOST, ORIGIN, SEC_WEBSOCKET_PROTOCOL,
    SEC_WEBSOCKET_VERSION, X_CONTENT_TYPE_OPTIONS,
};
use tungstenite::http::uri::{Authority, Scheme};
use tungstenite::http::{HeaderValue, Response, StatusCode, Uri};

use super::{State, WebSocket};
use crate::config::Config;
use crate::host::is_own_name;

/// A browser sends the host's cookies too.
const MOST_REQUEST_BYTES: usize = 16 << 10;

pub struct Upgrade<'a, T> {
    pub peer: SocketAddr,
    pub config: &'a Config,
    /// The subprotocols, best first, and what each stands for.
    pub offered: &'a [(&'static str, T)],
}

type Refusal = (StatusCode, String);

impl WebSocket {
    /// Takes the request from the start of `input`. Once it is accepted, returns what the subprotocol
    /// stands for, if the client has named one that is offered.
    pub fn upgrade<T: Copy>(&mut self, input: &mut &[u8], upgrade: Upgrade<'_, T>) -> Option<T> {
        let earlier = self.partial.len();
        let piece = &input[..input.len().min(MOST_REQUEST_BYTES - earlier)];
        self.partial.extend_from_slice(piece);
        // Parsing again for each byte would take quadratic time.
        let is_due = earlier == 0 || piece.contains(&b'\n');
        let accepted = match is_due.then(|| Request::try_parse(&self.partial)) {
            Some(Ok(Some((len, request)))) => {
                *input = &input[len - earlier..];
                upgrade.accept(&request, &mut self.response)
            }
            Some(Err(error)) => Err((StatusCode::BAD_REQUEST, error.to_string())),
            _ if self.partial.len() < MOST_REQUEST_BYTES => return None,
            _ => Err((
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                format!("the request is longer than {MOST_REQUEST_BYTES} bytes"),
            )),
        };
        self.partial = Vec::new();
        self.state = if accepted.is_ok() { State::Open } else { State::Refused };
        accepted.map_err(|refusal| self.refuse(refusal, upgrade.peer)).ok()?
    }

    fn refuse(&mut self, (status, reason): Refusal, peer: SocketAddr) {
        tracing::warn!(%peer, reason, "refused a WebSocket");
        let body = format!("{reason}\n");
        let response = Response::builder()
            .status(status)
            .header(CONNECTION, "close")
            .header(SEC_WEBSOCKET_VERSION, 13)
            .header(CONTENT_TYPE, "text/plain; charset=utf-8")
            .header(X_CONTENT_TYPE_OPTIONS, "nosniff")
            .header(CONTENT_LENGTH, body.len());
        let response = response.body(()).expect("the headers are valid");
        write_response(&mut self.response, &response).expect("the headers are ASCII");
        self.response.extend_from_slice(body.as_bytes());
    }
}

impl<T: Copy> Upgrade<'_, T> {
    fn accept(&self, request: &Request, out: &mut Vec<u8>) -> Result<Option<T>, Refusal> {
        let bad = |error: tungstenite::Error| (StatusCode::BAD_REQUEST, error.to_string());
        let mut response = create_response(request).map_err(bad)?;
        let headers = request.headers();
        if let Some(origin) = headers.get(ORIGIN).filter(|it| !self.trusts(it, headers.get(HOST))) {
            let reason = format!("pages from {origin:?} may not connect; add that to ws_origins");
            return Err((StatusCode::FORBIDDEN, reason));
        }
        let lists = headers.get_all(SEC_WEBSOCKET_PROTOCOL).iter();
        let named = lists.flat_map(|list| list.as_bytes().split(|&byte| byte == b','));
        let named = Vec::from_iter(named.map(<[u8]>::trim_ascii));
        let chosen = self.offered.iter().find(|(name, _)| named.contains(&name.as_bytes()));
        if let Some((name, _)) = chosen {
            response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(name));
        }
        write_response(out, &response).map_err(bad)?;
        Ok(chosen.map(|(_, meaning)| *meaning))
    }

    /// A browser lets any page open a WebSocket to any host, and says whose page it is.
    fn trusts(&self, origin: &HeaderValue, host: Option<&HeaderValue>) -> bool {
        let is_listed =
            |it: &String| it == "*" || origin.as_bytes().eq_ignore_ascii_case(it.as_bytes());
        if self.config.ws_origins.iter().any(is_listed) {
            return true;
        }
        let origin = Uri::try_from(origin.as_bytes()).unwrap_or_default();
        let Some(page) = origin.scheme().and(origin.host()) else { return false };
        let address = page.trim_matches(['[', ']']).parse::<IpAddr>();
        if page.eq_ignore_ascii_case("localhost") || address.is_ok_and(|it| it.is_loopback()) {
            return true;
        }
        let host = host.and_then(|host| Authority::try_from(host.as_bytes()).ok());
        // A site can point its own name at the broker. A page from HTTPS gains nothing by that, since
        // it may open only a WebSocket whose certificate has the name.
        let is_certified =
            origin.scheme() == Some(&Scheme::HTTPS) && !self.peer.ip().to_canonical().is_loopback();
        host.is_some_and(|host| host.host().eq_ignore_ascii_case(page))
            && (is_certified || is_own_name(page, self.config))
    }
}
