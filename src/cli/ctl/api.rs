//! Requests to the broker.

use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::Args;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::pki_types::CertificateDer;
use serde::Deserialize;
use serde_json::Value;
use ureq::Agent;
use ureq::http::{Request, Uri};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use super::failure::subject;
use super::{Failure, Kind, Result, input};
use crate::transport::tls::{TlsError, read_certificates, read_text};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The broker closes a connection that has been silent for twice as long.
const IDLE_TIME: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Options {
    /// The broker's HTTP or HTTPS port
    #[arg(long, global = true, env = "SHARDMQ_CTL_URL", hide_env_values = true)]
    #[arg(default_value = "http://127.0.0.1:15672")]
    url: String,
    /// Who to log in as. Any user but guest is asked for a password
    #[arg(long, short, global = true, env = "SHARDMQ_CTL_USER", default_value = "guest")]
    user: String,
    /// Take that password from the first line of standard input
    #[arg(long, global = true)]
    password_stdin: bool,
    /// The authority that signed the broker's certificate [default: the public ones]
    #[arg(long, global = true, value_name = "FILE", env = "SHARDMQ_CTL_CA")]
    ca: Option<PathBuf>,
    /// A certificate to show to the broker
    #[arg(long, global = true, value_name = "FILE", env = "SHARDMQ_CTL_CERT")]
    cert: Option<PathBuf>,
    /// That certificate's key [default: in the same file]
    #[arg(long, global = true, value_name = "FILE", env = "SHARDMQ_CTL_CERT_KEY")]
    cert_key: Option<PathBuf>,
    /// How long to wait for each answer
    #[arg(long, global = true, value_name = "TIME", default_value = "5m")]
    #[arg(value_parser = humantime::parse_duration)]
    timeout: Duration,
}

impl Options {
    fn tls(&self) -> std::result::Result<TlsConfig, TlsError> {
        let certificates = |flag, path| {
            let own = |der: &CertificateDer<'_>| Certificate::from_der(der).to_owned();
            read_certificates(flag, path).map(|all| Vec::from_iter(all.iter().map(own)))
        };
        let mut tls = TlsConfig::builder();
        if let Some(path) = &self.ca {
            tls = tls.root_certs(RootCerts::new_with_certs(&certificates("--ca", path)?));
        }
        if let Some(path) = &self.cert {
            let chain = certificates("--cert", path)?;
            let (flag, path) = ("--cert-key", self.cert_key.as_ref().unwrap_or(path));
            let key = PrivateKey::from_pem(read_text(flag, path)?.as_bytes()).map_err(|_| {
                TlsError::file(flag, path, "it holds no private key in PEM without a passphrase")
            })?;
            tls = tls.client_cert(Some(ClientCert::new_with_certs(&chain, key)));
        }
        Ok(tls.build())
    }

    /// Never quotes the URL, which may hold a password.
    fn check_url(&self) -> Result {
        let url = Uri::try_from(&self.url).unwrap_or_default();
        let complaint = match (url.scheme_str(), url.authority()) {
            (_, Some(authority)) if authority.as_str().contains('@') => {
                "--url takes no user or password; use --user, and --password-stdin or the prompt"
            }
            (Some("http"), _) if self.ca.is_some() || self.cert.is_some() => {
                "--ca and --cert need an https:// URL"
            }
            (Some("http" | "https"), Some(_)) if url.query().is_none() => return Ok(()),
            _ => "--url must be like http://HOST:15672 or https://HOST:15671",
        };
        Err(Kind::Usage.because(complaint))
    }
}

/// A path under `/api`, with its query and one optional header.
#[derive(Clone)]
pub struct Route {
    path: String,
    /// What it names, for messages.
    subject: String,
    query: String,
    reason: Option<String>,
}

pub fn route(segments: &[&str]) -> Route {
    let path = segments.iter().map(|segment| match is_word(segment) {
        true => format!("/{segment}"),
        false => format!("/{}", utf8_percent_encode(segment, NON_ALPHANUMERIC)),
    });
    Route { path: path.collect(), subject: subject(segments), query: String::new(), reason: None }
}

/// A route's fixed words are matched as they are written.
fn is_word(segment: &str) -> bool {
    segment.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-')
}

impl Route {
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.query.push(if self.query.is_empty() { '?' } else { '&' });
        self.query +=
            &format!("{name}={}", utf8_percent_encode(&value.to_string(), NON_ALPHANUMERIC));
        self
    }

    pub fn because(self, reason: String) -> Self {
        Self { reason: Some(reason), ..self }
    }
}

pub struct Api {
    agent: Agent,
    url: String,
    authorization: String,
}

impl Api {
    pub fn new(options: Options) -> Result<Self> {
        options.check_url()?;
        let config = Agent::config_builder()
            .tls_config(options.tls().map_err(|error| Kind::Usage.because(error))?)
            .http_status_as_error(false)
            // The password goes to the broker that was named, and nowhere else.
            .proxy(None)
            .max_redirects(0)
            .max_idle_age(IDLE_TIME)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(options.timeout));
        let password = input::login_password(&options.user, options.password_stdin)?;
        let login = STANDARD.encode(format!("{}:{password}", options.user));
        Ok(Self {
            agent: config.build().new_agent(),
            url: options.url.trim_end_matches('/').into(),
            authorization: format!("Basic {login}"),
        })
    }

    /// Returns the body of a success.
    pub fn send(&self, method: &str, route: &Route, body: &[u8]) -> Result<Vec<u8>> {
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{}/api{}{}", self.url, route.path, route.query))
            .header("authorization", &self.authorization)
            .header("content-type", "application/json");
        if let Some(reason) = &route.reason {
            request = request.header("x-reason", reason.as_bytes());
        }
        let request = request.body(body).map_err(|error| Kind::Usage.because(error))?;
        let lost = |error| Failure::of_no_answer(&self.url, error);
        let mut response = self.agent.run(request).map_err(lost)?;
        let body = response.body_mut().with_config().limit(u64::MAX).read_to_vec().map_err(lost)?;
        if response.status().is_success() {
            return Ok(body);
        }
        Err(Failure::of_response(response.status().as_u16(), &body, &route.subject))
    }

    fn call(&self, method: &str, route: &Route, body: &[u8]) -> Result<Value> {
        let answer = self.send(method, route, body)?;
        if answer.is_empty() {
            return Ok(Value::Null);
        }
        self.parse(&answer)
    }

    pub fn parse<'a, T: Deserialize<'a>>(&self, answer: &'a [u8]) -> Result<T> {
        serde_json::from_slice(answer).map_err(|error| {
            Kind::Other.because(format!("{} does not answer as a broker does: {error}", self.url))
        })
    }

    pub fn get(&self, route: &Route) -> Result<Value> {
        self.call("GET", route, b"")
    }

    pub fn put(&self, route: &Route, body: &Value) -> Result {
        self.send("PUT", route, body.to_string().as_bytes()).map(drop)
    }

    pub fn post(&self, route: &Route, body: &Value) -> Result<Value> {
        self.call("POST", route, body.to_string().as_bytes())
    }

    pub fn delete(&self, route: &Route) -> Result {
        self.send("DELETE", route, b"").map(drop)
    }
}

/// The items of a list, or of a page of one.
pub fn items(mut answer: Value) -> Vec<Value> {
    match answer.get_mut("items").map(Value::take).unwrap_or(answer) {
        Value::Array(items) => items,
        _ => Vec::new(),
    }
}
