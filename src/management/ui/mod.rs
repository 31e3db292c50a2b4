//! The admin UI: the files in `files/`, served as they are. They use only the public API.

use std::sync::LazyLock;

use axum::http::StatusCode;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG, IF_NONE_MATCH, REFERRER_POLICY,
};
use axum::response::IntoResponse;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

use super::{Access, Call, Error, Result, Routes};

/// With no Trusted Types policy allowed, no string can become markup or script.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($folder:literal: [$($name:literal),+] . $extension:literal as $media_type:expr;)+) => {
        &[$($((
            concat!($folder, $name, ".", $extension),
            $media_type,
            include_str!(concat!("files/", $folder, $name, ".", $extension)),
        ),)+)+]
    };
}

const STYLES: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

/// Each with its path, its media type and its text.
const FILES: &[(&str, &str, &str)] = files! {
    "": ["index"]."html" as "text/html; charset=utf-8";
    "": ["icon"]."svg" as "image/svg+xml";
    "styles/": ["controls", "figures", "layout", "picture", "theme"]."css" as STYLES;
    "": ["main", "sections", "shell"]."js" as SCRIPT;
    "core/": ["address", "api", "dom", "format", "history", "poller", "session"]."js" as SCRIPT;
    "parts/": [
        "chart", "dialog", "fields", "icons", "names", "pairs", "picture", "table", "traffic",
        "widgets"
    ]."js" as SCRIPT;
    "pages/": [
        "bindings", "body", "channels", "connections", "consumers", "definitions", "exchanges",
        "limits", "links", "login", "messages", "overview", "parameters", "permissions", "policies",
        "publish", "queue", "queues", "shards", "tester", "users", "vhosts", "welcome"
    ]."js" as SCRIPT;
};

/// One tag for all, since they change together.
static VERSION: LazyLock<String> = LazyLock::new(|| {
    let digest = FILES.iter().map(|file| file.2).fold(Sha256::new(), Sha256::chain_update);
    format!("\"{}\"", URL_SAFE_NO_PAD.encode(&digest.finalize()[..12]))
});

pub(super) fn routes() -> Routes {
    Routes::default().get("/", Access::Public, serve).get("/ui/{*file}", Access::Public, serve)
}

async fn serve(call: Call) -> Result {
    let path = call.optional("file").unwrap_or("index.html");
    let found = FILES.iter().find(|file| file.0 == path);
    let &(_, media_type, text) = found.ok_or_else(Error::no_object)?;
    let headers = [
        (CONTENT_TYPE, media_type),
        (ETAG, VERSION.as_str()),
        (CACHE_CONTROL, "no-cache"),
        (CONTENT_SECURITY_POLICY, POLICY),
        (REFERRER_POLICY, "no-referrer"),
    ];
    // A proxy that compresses makes the tag a weak one, which holds the same quoted text.
    let known = call.headers.get(IF_NONE_MATCH).and_then(|tags| tags.to_str().ok());
    Ok(match known.is_some_and(|tags| tags.contains(VERSION.as_str())) {
        true => (StatusCode::NOT_MODIFIED, headers).into_response(),
        false => (headers, text).into_response(),
    })
}
