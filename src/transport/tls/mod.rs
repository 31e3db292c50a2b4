//! TLS, by rustls: the certificates, a connection's records, and what is known of its peer.

mod certificates;
mod dialing;
mod peer;
mod pem;
mod records;

use std::path::PathBuf;

pub use certificates::{Certificates, Listener};
pub use dialing::{Trust, client_config, link_config};
pub use peer::{ClientCertificate, TlsPeer};
pub use pem::{read_certificates, read_text};
pub use records::{ClientTls, Side, Tls, Workspace};

/// Why TLS cannot be set up. It never quotes a file, which may hold a key.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("{needer} needs {needed}")]
    Missing { needer: &'static str, needed: &'static str },
    #[error("cannot use {} for {flag}: {reason}", path.display())]
    File { flag: &'static str, path: PathBuf, reason: String },
}

impl TlsError {
    pub fn file(flag: &'static str, path: impl Into<PathBuf>, reason: impl ToString) -> Self {
        Self::File { flag, path: path.into(), reason: reason.to_string() }
    }
}
