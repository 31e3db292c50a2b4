//! What a handshake agreed and whom it proved the client to be, in RabbitMQ's words.

use std::net::IpAddr;

use rustls::{CommonState, ProtocolVersion};
use x509_cert::der::{Any, Decode, Tag, Tagged};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::name::Name;
use x509_cert::{Certificate, TbsCertificate};

use crate::config::LoginFrom;

const COMMON_NAME: &str = "2.5.4.3";

/// User names that were made for RabbitMQ spell attributes like this, and any other by its number.
const ATTRIBUTES: [(&str, &str); 17] = [
    (COMMON_NAME, "CN"),
    ("2.5.4.4", "SN"),
    ("2.5.4.5", "SERIALNUMBER"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("2.5.4.12", "TITLE"),
    ("2.5.4.42", "GIVENNAME"),
    ("2.5.4.43", "INITIALS"),
    ("2.5.4.44", "GENERATIONQUALIFIER"),
    ("2.5.4.65", "PSEUDONYM"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    ("1.2.840.113549.1.9.1", "EMAILADDRESS"),
];

#[derive(Clone, Debug)]
pub struct TlsPeer {
    /// Such as `tlsv1.3`.
    pub protocol: &'static str,
    /// `any` in TLS 1.3, whose suites do not name one.
    pub key_exchange: &'static str,
    /// Such as `aes_128_gcm`.
    pub cipher: &'static str,
    /// `aead`, since no suite has a separate MAC.
    pub hash: &'static str,
    pub certificate: Option<ClientCertificate>,
}

impl TlsPeer {
    pub(super) fn of(connection: &CommonState) -> Option<Self> {
        if connection.is_handshaking() {
            return None;
        }
        let suite = connection.negotiated_cipher_suite()?.suite().as_str()?;
        let named = |choices: &[(&str, &'static str)], otherwise| {
            choices.iter().find(|(part, _)| suite.contains(part)).map_or(otherwise, |pair| pair.1)
        };
        let is_old = connection.protocol_version()? == ProtocolVersion::TLSv1_2;
        let ciphers = [("AES_128", "aes_128_gcm"), ("AES_256", "aes_256_gcm")];
        let certificate = connection.peer_certificates().and_then(<[_]>::first);
        Some(Self {
            protocol: if is_old { "tlsv1.2" } else { "tlsv1.3" },
            key_exchange: named(&[("ECDSA", "ecdhe_ecdsa"), ("RSA", "ecdhe_rsa")], "any"),
            cipher: named(&ciphers, "chacha20_poly1305"),
            hash: "aead",
            certificate: certificate.map(|der| ClientCertificate(der[..].into())),
        })
    }
}

/// One that the handshake verified. It is parsed only when asked, and gives `None` if it cannot be.
#[derive(Clone, Debug)]
pub struct ClientCertificate(Box<[u8]>);

impl ClientCertificate {
    fn read<T>(&self, field: impl FnOnce(&TbsCertificate) -> Option<T>) -> Option<T> {
        field(Certificate::from_der(&self.0).ok()?.tbs_certificate())
    }

    pub fn subject(&self) -> Option<String> {
        self.read(|fields| Some(distinguished(fields.subject())))
    }

    pub fn issuer(&self) -> Option<String> {
        self.read(|fields| Some(distinguished(fields.issuer())))
    }

    /// Such as `2026-01-01T00:00:00Z - 2027-01-01T00:00:00Z`.
    pub fn validity(&self) -> Option<String> {
        let period = self.read(|fields| Some(*fields.validity()))?;
        Some(format!("{} - {}", period.not_before, period.not_after))
    }

    /// The user that it stands for. `index` picks among alternative names of the same type.
    pub fn user(&self, from: LoginFrom, index: usize) -> Option<String> {
        let name = self.read(|fields| match from {
            LoginFrom::DistinguishedName => Some(distinguished(fields.subject()).into()),
            LoginFrom::CommonName => {
                let names = fields.subject().iter().filter(|it| it.oid.to_string() == COMMON_NAME);
                Some(names.map(|name| text(&name.value)).collect::<Vec<_>>().join(&b','))
            }
            _ => {
                let (_, SubjectAltName(names)) = fields.get_extension().ok()??;
                names.iter().filter_map(|name| alternative(name, from)).nth(index)
            }
        });
        String::from_utf8(name?).ok().filter(|name| !name.is_empty())
    }
}

fn alternative(name: &GeneralName, from: LoginFrom) -> Option<Vec<u8>> {
    match (from, name) {
        (LoginFrom::Dns, GeneralName::DnsName(name))
        | (LoginFrom::Email, GeneralName::Rfc822Name(name))
        | (LoginFrom::Uri, GeneralName::UniformResourceIdentifier(name)) => {
            Some(name.as_bytes().into())
        }
        (LoginFrom::Ip, GeneralName::IpAddress(octets)) => {
            let octets = octets.as_bytes();
            let address = (<[u8; 4]>::try_from(octets).map(IpAddr::from))
                .or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from));
            Some(address.ok()?.to_string().into())
        }
        (LoginFrom::OtherName, GeneralName::OtherName(other)) => Some(text(&other.value)),
        _ => None,
    }
}

fn text(value: &Any) -> Vec<u8> {
    match value.tag() {
        Tag::BmpString => {
            let (text, _) = encoding_rs::UTF_16BE.decode_without_bom_handling(value.value());
            text.as_bytes().into()
        }
        _ => value.value().into(),
    }
}

/// RFC 4514, which puts the last part first.
fn distinguished(name: &Name) -> String {
    let parts = name.iter_rdn().map(|part| {
        let attributes = part.iter().map(|attribute| {
            let number = attribute.oid.to_string();
            let known = ATTRIBUTES.iter().find(|(known, _)| *known == number);
            let name = known.map_or(&*number, |(_, name)| name);
            format!("{name}={}", escaped(&text(&attribute.value)))
        });
        attributes.collect::<Vec<_>>().join("+")
    });
    let mut parts: Vec<_> = parts.collect();
    parts.reverse();
    parts.join(",")
}

/// As in RabbitMQ, a tilde and every byte that is not printable ASCII are written in hexadecimal.
fn escaped(value: &[u8]) -> String {
    let spelt = value.iter().enumerate().map(|(index, &byte)| match byte {
        b' ' | b'#' if index == 0 => format!("\\{}", char::from(byte)),
        b' ' if index + 1 == value.len() => "\\ ".into(),
        b'"' | b'+' | b',' | b';' | b'<' | b'>' | b'\\' => format!("\\{}", char::from(byte)),
        b' '..b'~' => char::from(byte).into(),
        _ => format!("\\{byte:02X}"),
    });
    spelt.collect()
}
