//! The broker's certificate and whom it trusts, which can be read again while it runs.

use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ServerConfig, SupportedCipherSuite};

use super::TlsError;
use super::pem::{read_authorities, read_certificates, read_key};
use crate::config::{ClientCert, Config};

const CERT: &str = "--tls-cert";
const KEY: &str = "--tls-key";
const CLIENT_CA: &str = "--tls-client-ca";

/// What one port presents and demands. A connection keeps what it began with.
#[derive(Clone)]
pub struct Listener(Arc<RwLock<Arc<ServerConfig>>>);

impl Listener {
    pub fn current(&self) -> Arc<ServerConfig> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

/// Has a [`Listener`] for each TLS port that is on.
pub struct Certificates {
    config: Config,
    /// For AMQP, MQTT and STOMP.
    pub messaging: Option<Listener>,
    pub wss: Option<Listener>,
    pub https: Option<Listener>,
}

impl Certificates {
    pub fn load(config: &Config) -> Result<Self, TlsError> {
        let listener = |server| Listener(Arc::new(RwLock::new(server)));
        let [messaging, wss, https] = read(config)?.map(|server| server.map(listener));
        Ok(Self { config: config.clone(), messaging, wss, https })
    }

    pub fn is_used(&self) -> bool {
        self.messaging.is_some() || self.wss.is_some() || self.https.is_some()
    }

    /// Changes nothing unless every file is good.
    pub fn reload(&self) -> Result<(), TlsError> {
        for pair in [&self.messaging, &self.wss, &self.https].into_iter().zip(read(&self.config)?) {
            if let (Some(listener), Some(server)) = pair {
                *listener.0.write().unwrap_or_else(PoisonError::into_inner) = server;
            }
        }
        Ok(())
    }
}

/// In the order of the fields of [`Certificates`].
fn read(config: &Config) -> Result<[Option<Arc<ServerConfig>>; 3], TlsError> {
    let ports = [
        (config.amqps, "--amqps"),
        (config.mqtts, "--mqtts"),
        (config.stomps, "--stomps"),
        (config.wss, "--wss"),
        (config.https, "--https"),
    ];
    let Some(needer) = ports.into_iter().find_map(|(address, flag)| address.and(Some(flag))) else {
        // Or the operator would take the other ports for encrypted.
        let unused = TlsError::Missing { needer: CERT, needed: "a TLS port, such as --amqps" };
        return if config.tls_cert.is_some() { Err(unused) } else { Ok(Default::default()) };
    };
    let certificate = given(&config.tls_cert, needer, CERT)?;
    let identity = read_identity(certificate, given(&config.tls_key, needer, KEY)?)?;
    // The first random bytes of a process are slow to come, and no shard should wait for them.
    _ = provider().secure_random.fill(&mut [0]);
    let usual = if config.tls_client_ca.is_some() { ClientCert::Required } else { ClientCert::Off };
    let messaging = config.tls_client_cert.unwrap_or(usual);
    // Chromium gives up a WebSocket when it is asked for a certificate that it need not have.
    let usual = if messaging == ClientCert::Optional { ClientCert::Off } else { messaging };
    let server = |address: Option<_>, demand, flag| {
        address.map(|_| server_config(&identity, demand, flag, &config.tls_client_ca)).transpose()
    };
    Ok([
        server(config.amqps.or(config.mqtts).or(config.stomps), messaging, "--tls-client-cert")?,
        server(config.wss, config.wss_client_cert.unwrap_or(usual), "--wss-client-cert")?,
        server(config.https, config.https_client_cert, "--https-client-cert")?,
    ])
}

fn given<'a>(
    path: &'a Option<PathBuf>,
    needer: &'static str,
    needed: &'static str,
) -> Result<&'a Path, TlsError> {
    path.as_deref().ok_or(TlsError::Missing { needer, needed })
}

fn read_identity(certificate: &Path, key: &Path) -> Result<Arc<CertifiedKey>, TlsError> {
    let chain = read_certificates(CERT, certificate)?;
    let signer = provider().key_provider.load_private_key(read_key(KEY, key)?).map_err(|_| {
        let reason = "it is not an RSA key of 2048 bits or more, nor an ECDSA or Ed25519 key";
        TlsError::file(KEY, key, reason)
    })?;
    let identity = CertifiedKey::new(chain, signer);
    match identity.keys_match() {
        Ok(()) => Ok(Arc::new(identity)),
        Err(rustls::Error::InconsistentKeys(_)) => {
            let certificate = certificate.display();
            let reason = format!("it is not the key of the first certificate in {certificate}");
            Err(TlsError::file(KEY, key, reason))
        }
        Err(error) => {
            let reason = format!("its first certificate is not valid X.509 version 3: {error}");
            Err(TlsError::file(CERT, certificate, reason))
        }
    }
}

fn server_config(
    identity: &Arc<CertifiedKey>,
    demand: ClientCert,
    flag: &'static str,
    authorities: &Option<PathBuf>,
) -> Result<Arc<ServerConfig>, TlsError> {
    let verifier = if demand == ClientCert::Off {
        WebPkiClientVerifier::no_client_auth()
    } else {
        let path = given(authorities, flag, CLIENT_CA)?;
        let roots = Arc::new(read_authorities(CLIENT_CA, path)?);
        let mut verifier = WebPkiClientVerifier::builder_with_provider(roots, provider());
        if demand == ClientCert::Optional {
            verifier = verifier.allow_unauthenticated();
        }
        verifier.build().map_err(|error| TlsError::file(CLIENT_CA, path, error))?
    };
    let mut server = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("the provider has suites for both versions")
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity.clone())));
    server.ignore_client_order = true;
    // Without resumption, shards share no cache, and every connection's certificate is checked.
    server.session_storage = Arc::new(NoServerSessionStorage {});
    server.send_tls13_tickets = 0;
    Ok(Arc::new(server))
}

/// AES-128-GCM comes first, as the fastest where the processor has AES instructions. But TLS 1.2
/// cannot change keys, so a long connection would use up those of AES-GCM, and never ChaCha20's.
pub(super) fn provider() -> Arc<CryptoProvider> {
    let mut provider = aws_lc_rs::default_provider();
    provider.cipher_suites.sort_by_key(|suite| {
        let has = |cipher| suite.suite().as_str().is_some_and(|name| name.contains(cipher));
        let is_old = matches!(suite, SupportedCipherSuite::Tls12(_));
        (!(is_old && has("CHACHA20")), !has("AES_128_GCM"))
    });
    Arc::new(provider)
}
