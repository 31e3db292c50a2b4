//! What a client trusts and presents: a link, the load generator, or the broker to a directory.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    WantsVerifier,
};

use super::TlsError;
use super::certificates::provider;
use super::pem::{read_authorities, read_certificates, read_key};

pub enum Trust<'a> {
    /// The host's own authorities.
    Host,
    Authorities(&'a Path),
    Anyone,
}

fn builder() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    let builder = ClientConfig::builder_with_provider(provider());
    builder
        .with_safe_default_protocol_versions()
        .expect("the provider has suites for both versions")
}

/// For a client that trusts only the authorities in this file, which the option `flag` gave.
pub fn client_config(flag: &'static str, authorities: &Path) -> Result<ClientConfig, TlsError> {
    Ok(builder().with_root_certificates(read_authorities(flag, authorities)?).with_no_client_auth())
}

/// Reads files, and so blocks. `identity` is a certificate and its key.
pub fn link_config(
    trust: Trust<'_>,
    identity: Option<[&Path; 2]>,
) -> Result<ClientConfig, TlsError> {
    let builder = match trust {
        Trust::Host => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            builder().with_root_certificates(roots)
        }
        Trust::Authorities(path) => {
            builder().with_root_certificates(read_authorities("cacertfile", path)?)
        }
        Trust::Anyone => {
            let verifier = AnyServer(provider().signature_verification_algorithms);
            builder().dangerous().with_custom_certificate_verifier(Arc::new(verifier))
        }
    };
    let Some([certificate, key]) = identity else { return Ok(builder.with_no_client_auth()) };
    builder
        .with_client_auth_cert(
            read_certificates("certfile", certificate)?,
            read_key("keyfile", key)?,
        )
        .map_err(|error| TlsError::file("keyfile", key, error))
}

/// Takes any certificate whose key the server holds.
#[derive(Debug)]
struct AnyServer(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
