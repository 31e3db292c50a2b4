//! The SASL mechanisms that carry a name and a password, and the one that rests on a certificate.

use crate::amqp::{Fault, MAX_TABLE_DEPTH, ReplyCode, Table, Value};
use crate::config::Config;
use crate::transport::tls::TlsPeer;

/// As `connection.start` lists them.
pub const MECHANISMS: &str = "PLAIN AMQPLAIN";
/// For a client that has shown a verified certificate.
pub const MECHANISMS_WITH_EXTERNAL: &str = "PLAIN AMQPLAIN EXTERNAL";
const EXTERNAL: &str = "EXTERNAL";

/// What a peer claims. It has no `Debug`, so that a password cannot reach a log.
#[derive(Clone)]
pub struct Credentials {
    pub(super) mechanism: &'static str,
    pub(super) user: Vec<u8>,
    pub(super) password: Vec<u8>,
}

impl Credentials {
    /// For a protocol that has the two apart, as HTTP does.
    pub fn new(user: &[u8], password: &[u8]) -> Self {
        Self { mechanism: "PLAIN", user: user.into(), password: password.into() }
    }

    pub fn parse(mechanism: &[u8], response: &[u8]) -> Result<Self, Fault> {
        let (mechanism, found, expected) = match mechanism {
            b"PLAIN" => ("PLAIN", plain(response), "a user name and a password, each after a NUL"),
            b"AMQPLAIN" => {
                ("AMQPLAIN", amqplain(response), "a table with LOGIN and PASSWORD strings")
            }
            other => {
                let name = String::from_utf8_lossy(other);
                let text = format!("unknown authentication mechanism '{name}'");
                return Err(Fault::new(ReplyCode::CommandInvalid, text));
            }
        };
        let (user, password) = found.ok_or_else(|| {
            let text = format!("{mechanism} response invalid: expected {expected}");
            Fault::new(ReplyCode::SyntaxError, text)
        })?;
        Ok(Self { mechanism, user: user.into(), password: password.into() })
    }

    /// `EXTERNAL`. As in RabbitMQ, only the certificate counts, and the response is ignored.
    pub fn certified(tls: &TlsPeer, config: &Config) -> Result<Self, Fault> {
        let refusal =
            |why| Fault::new(ReplyCode::AccessRefused, format!("EXTERNAL login refused: {why}"));
        let from = config.tls_login_from.ok_or_else(|| refusal("tls_login_from is off"))?;
        let certificate = tls.certificate.as_ref();
        let certificate = certificate.ok_or_else(|| refusal("the client showed no certificate"))?;
        let user = (certificate.user(from, config.tls_login_san_index)).ok_or_else(|| {
            refusal("the certificate lacks the name that tls_login_from asks for")
        })?;
        Ok(Self { mechanism: EXTERNAL, user: user.into(), password: Vec::new() })
    }

    pub fn mechanism(&self) -> &'static str {
        self.mechanism
    }

    /// The name that is claimed, as far as it is worth showing.
    pub fn user(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.user[..self.user.len().min(255)])
    }

    /// The name, and the password unless a certificate has proven the name, if they are UTF-8.
    pub fn as_text(&self) -> Option<(&str, Option<&str>)> {
        let password = Some(str::from_utf8(&self.password).ok()?);
        Some((str::from_utf8(&self.user).ok()?, password.filter(|_| !self.is_certified())))
    }

    /// Whether the name is proven already, and needs no password.
    pub(super) fn is_certified(&self) -> bool {
        self.mechanism == EXTERNAL
    }
}

/// RFC 4616. As in RabbitMQ, the identity to act as must be empty.
fn plain(response: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut parts = response.split(|&byte| byte == 0);
    let (acting_as, user, password) = (parts.next()?, parts.next()?, parts.next()?);
    let valid = parts.next().is_none() && acting_as.is_empty();
    valid.then_some((user, password))
}

fn amqplain(response: &[u8]) -> Option<(&[u8], &[u8])> {
    let table = Table::parse(response, MAX_TABLE_DEPTH).ok()?;
    let text = |name: &[u8]| match table.get(name)? {
        Value::LongStr(bytes) | Value::Binary(bytes) => Some(bytes),
        _ => None,
    };
    Some((text(b"LOGIN")?, text(b"PASSWORD")?))
}
