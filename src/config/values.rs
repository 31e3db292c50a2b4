//! Parsers for the text of a setting. An error says what was expected, and the caller says where.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use tracing::Level;

/// The highest core number that fits the kernel's `cpu_set_t`.
const MAX_CORE: usize = 1023;

type Parsed<T> = Result<T, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

/// Whether a TLS port asks clients for a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientCert {
    Required,
    Optional,
    Off,
}

/// The part of a client's certificate that names its user. All but two are alternative names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoginFrom {
    DistinguishedName,
    CommonName,
    Dns,
    Ip,
    Email,
    Uri,
    OtherName,
}

/// Who checks a password, and who then says what the user may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AuthBackend {
    Internal,
    Ldap,
    /// The directory checks the password of a local user.
    LdapThenInternal,
}

impl AuthBackend {
    pub fn name(self) -> &'static str {
        match self {
            Self::Internal => "internal",
            Self::Ldap => "ldap",
            Self::LdapThenInternal => "ldap+internal",
        }
    }

    pub fn uses_ldap(self) -> bool {
        self != Self::Internal
    }
}

/// Text that cannot be printed by accident.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("<hidden>")
    }
}

pub(super) fn auto<T>(parse: impl Fn(&str) -> Parsed<T>) -> impl Fn(&str) -> Parsed<Option<T>> {
    unless("auto", parse)
}

pub(super) fn off<T>(parse: impl Fn(&str) -> Parsed<T>) -> impl Fn(&str) -> Parsed<Option<T>> {
    unless("off", parse)
}

fn unless<T>(
    word: &'static str,
    parse: impl Fn(&str) -> Parsed<T>,
) -> impl Fn(&str) -> Parsed<Option<T>> {
    move |value| {
        if value.trim().eq_ignore_ascii_case(word) {
            return Ok(None);
        }
        parse(value).map(Some).map_err(|expected| format!("{expected}, or {word}"))
    }
}

pub(super) fn text<T: for<'a> From<&'a str>>(value: &str) -> Parsed<T> {
    if value.is_empty() { Err("some text".into()) } else { Ok(value.into()) }
}

/// The items of a list, which are separated by commas, or `none`.
fn list(value: &str) -> impl Iterator<Item = &str> {
    value.split(',').map(str::trim).filter(|item| !matches!(*item, "" | "none"))
}

/// Host names without ports.
pub(super) fn host_names(value: &str) -> Parsed<Vec<String>> {
    let is_name =
        |name: &str| name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b));
    let names: Option<_> = list(value).map(|name| is_name(name).then(|| name.into())).collect();
    names.ok_or_else(|| "host names without ports, such as mq.example.com,mq2, or none".into())
}

/// In the form that a browser sends, without a path or a default port.
pub(super) fn origins(value: &str) -> Parsed<Vec<String>> {
    let origin = |given: &str| {
        if matches!(given, "*" | "null") {
            return Some(given.to_owned());
        }
        let uri = fluent_uri::Uri::parse(given).ok()?.normalize();
        let (scheme, authority) = (uri.scheme().as_str(), uri.authority()?);
        let is_bare = matches!(uri.path().as_str(), "" | "/") && !uri.has_query();
        (is_bare && !authority.host().contains('*')).then(|| format!("{scheme}://{authority}"))
    };
    let origins: Option<_> = list(value).map(origin).collect();
    origins.ok_or_else(|| "origins such as https://app.example.com:8443, or * or none".into())
}

/// A name that AMQP can carry.
pub(super) fn short_string(value: &str) -> Parsed<String> {
    if value.len() > 255 { Err("at most 255 bytes".into()) } else { text(value) }
}

pub(super) fn number<T>(range: RangeInclusive<T>) -> impl Fn(&str) -> Parsed<T>
where
    T: FromStr + PartialOrd + Display,
{
    move |value| {
        let parsed = value.trim().replace('_', "").parse().ok();
        parsed
            .filter(|number| range.contains(number))
            .ok_or_else(|| format!("a whole number from {} to {}", range.start(), range.end()))
    }
}

pub(super) fn size<T>(range: RangeInclusive<T>) -> impl Fn(&str) -> Parsed<T>
where
    T: Copy + Into<u64> + TryFrom<u64> + PartialOrd,
{
    move |value| {
        let Ok(ByteSize(bytes)) = value.trim().replace('_', "").parse() else {
            return Err("a size such as 4096, 50MB or 512MiB".into());
        };
        T::try_from(bytes).ok().filter(|size| range.contains(size)).ok_or_else(|| {
            let (least, most) = ((*range.start()).into(), (*range.end()).into());
            if bytes < least {
                format!("a size of at least {}", ByteSize(least))
            } else {
                format!("a size of at most {}", ByteSize(most))
            }
        })
    }
}

/// A bare number is refused: RabbitMQ reads some as seconds and others as milliseconds.
pub(super) fn duration(range: RangeInclusive<Duration>) -> impl Fn(&str) -> Parsed<Duration> {
    move |value| match humantime::parse_duration(value.trim()) {
        Ok(duration) if range.contains(&duration) => Ok(duration),
        Ok(_) => {
            let [least, most] = [*range.start(), *range.end()].map(humantime::format_duration);
            Err(format!("a time from {least} to {most}"))
        }
        Err(_) => Err("a time with its unit, such as 10s, 500ms or 50us".into()),
    }
}

/// The wire carries whole seconds in 16 bits, so a bare number can only mean seconds.
pub(super) fn heartbeat(value: &str) -> Parsed<Duration> {
    number(0..=u16::MAX)(value)
        .map(|seconds| Duration::from_secs(seconds.into()))
        .or_else(|_| duration(Duration::ZERO..=Duration::from_secs(u16::MAX.into()))(value))
        .ok()
        .filter(|duration| duration.subsec_nanos() == 0)
        .ok_or_else(|| "whole seconds from 0 to 65535, such as 60s".into())
}

pub(super) fn address(value: &str) -> Parsed<SocketAddr> {
    let parsed = value.trim().parse();
    parsed.map_err(|_| "an IP address and a port, such as 127.0.0.1:5672 or [::]:5672".into())
}

/// Parses the kernel's list format, `0-3,6`, into ascending, distinct core numbers.
pub fn core_list(value: &str) -> Parsed<Vec<usize>> {
    let core = |text: &str| number(0..=MAX_CORE)(text).ok();
    let mut cores = BTreeSet::new();
    for item in value.split(',') {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        match (core(first), core(last)) {
            (Some(first), Some(last)) if first <= last => cores.extend(first..=last),
            _ => return Err(format!("a list of cores from 0 to {MAX_CORE}, such as 0-3,6")),
        }
    }
    Ok(cores.into_iter().collect())
}

pub(super) fn boolean(value: &str) -> Parsed<bool> {
    choice(value, &[("true", true), ("false", false)])
}

pub(super) fn auth_backends(value: &str) -> Parsed<Vec<AuthBackend>> {
    let all = [AuthBackend::Internal, AuthBackend::Ldap, AuthBackend::LdapThenInternal];
    value.split(',').map(|name| choice(name, &all.map(|it| (it.name(), it)))).collect()
}

/// Whoever uses them checks them.
pub(super) fn words(value: &str) -> Parsed<Vec<String>> {
    Ok(list(value).map(String::from).collect())
}

pub(super) fn log_format(value: &str) -> Parsed<LogFormat> {
    choice(value, &[("text", LogFormat::Text), ("json", LogFormat::Json)])
}

pub(super) fn log_level(value: &str) -> Parsed<Level> {
    let levels = [
        ("error", Level::ERROR),
        ("warn", Level::WARN),
        ("info", Level::INFO),
        ("debug", Level::DEBUG),
        ("trace", Level::TRACE),
    ];
    choice(value, &levels)
}

pub(super) fn client_cert(value: &str) -> Parsed<ClientCert> {
    use ClientCert::{Off, Optional, Required};
    choice(value, &[("required", Required), ("optional", Optional), ("off", Off)])
}

pub(super) fn login_from(value: &str) -> Parsed<Option<LoginFrom>> {
    let fields = [
        ("off", None),
        ("distinguished_name", Some(LoginFrom::DistinguishedName)),
        ("common_name", Some(LoginFrom::CommonName)),
        ("dns", Some(LoginFrom::Dns)),
        ("ip", Some(LoginFrom::Ip)),
        ("email", Some(LoginFrom::Email)),
        ("uri", Some(LoginFrom::Uri)),
        ("other_name", Some(LoginFrom::OtherName)),
    ];
    choice(value, &fields)
}

fn choice<T: Copy>(value: &str, choices: &[(&str, T)]) -> Parsed<T> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value.trim()));
    found.map(|(_, choice)| *choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        let hint = nearest(value, names.iter().copied());
        format!("one of {} (the nearest is {hint})", names.join(", "))
    })
}

/// The candidate that `typed` most resembles.
pub(super) fn nearest<T: AsRef<str>>(typed: &str, candidates: impl Iterator<Item = T>) -> T {
    let typed = typed.to_lowercase();
    let likeness = |candidate: &T| strsim::jaro(&typed, &candidate.as_ref().to_lowercase());
    candidates.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).expect("there are candidates")
}
