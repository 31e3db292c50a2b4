//! Certificates and keys from PEM files. `flag` names the option that gave the path.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rustls::RootCertStore;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::TlsError;

/// Several times a bundle of every public authority.
const MOST_BYTES: u64 = 4 << 20;

/// The text of a file in UTF-8, or in UTF-16 with a byte-order mark.
pub fn read_text(flag: &'static str, path: &Path) -> Result<String, TlsError> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| TlsError::file(flag, path, error))? as u64 > MOST_BYTES {
        return Err(TlsError::file(flag, path, "it is larger than 4 MiB"));
    }
    // Joining files that each begin with a mark leaves marks in the middle.
    Ok(encoding_rs::UTF_8.decode(&bytes).0.replace('\u{feff}', ""))
}

fn describe(error: &pem::Error, wanted: &str) -> String {
    match error {
        pem::Error::NoItemsFound => format!("it holds no {wanted} in PEM format"),
        pem::Error::MissingSectionEnd { .. } => "bad PEM: a section has no END line".into(),
        pem::Error::IllegalSectionStart { .. } => "bad PEM: a BEGIN line is malformed".into(),
        _ => "bad PEM: a section is not valid Base64".into(),
    }
}

/// At least one.
pub fn read_certificates(
    flag: &'static str,
    path: &Path,
) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    CertificateDer::pem_slice_iter(read_text(flag, path)?.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .and_then(|all| if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) })
        .map_err(|error| TlsError::file(flag, path, describe(&error, "certificate")))
}

pub(super) fn read_key(
    flag: &'static str,
    path: &Path,
) -> Result<PrivateKeyDer<'static>, TlsError> {
    let text = read_text(flag, path)?;
    if text.contains("BEGIN ENCRYPTED PRIVATE KEY") || text.contains("Proc-Type: 4,ENCRYPTED") {
        let reason = "the key has a passphrase; `openssl pkey` writes a copy without one";
        return Err(TlsError::file(flag, path, reason));
    }
    PrivateKeyDer::from_pem_slice(text.as_bytes())
        .map_err(|error| TlsError::file(flag, path, describe(&error, "private key")))
}

pub(super) fn read_authorities(flag: &'static str, path: &Path) -> Result<RootCertStore, TlsError> {
    let mut roots = RootCertStore::empty();
    for (number, certificate) in (1..).zip(read_certificates(flag, path)?) {
        roots.add(certificate).map_err(|error| {
            TlsError::file(flag, path, format!("certificate {number} is not valid: {error}"))
        })?;
    }
    Ok(roots)
}
