//! Certificates made on the spot, and a client's socket that may be under TLS.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    IsCa, KeyPair, SanType,
};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, SupportedProtocolVersion};
use tempfile::TempDir;

use super::{Broker, Client};

pub struct Wire {
    pub socket: TcpStream,
    pub tls: Option<ClientConnection>,
}

impl Read for Wire {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => rustls::Stream::new(tls, &mut self.socket).read(buffer),
            None => self.socket.read(buffer),
        }
    }
}

impl Write for Wire {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.socket.write(bytes) };
        let mut stream = rustls::Stream::new(tls, &mut self.socket);
        let written = stream.write(bytes)?;
        stream.flush().map(|()| written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Client {
    /// Only the socket. The TLS handshake comes with the first read or write.
    pub fn dial_tls(address: SocketAddr, config: &Arc<ClientConfig>) -> Self {
        let mut client = Self::dial(address);
        client.wire().tls =
            Some(ClientConnection::new(config.clone(), address.ip().into()).unwrap());
        client
    }
}

pub struct Holder {
    pub certificate: Certificate,
    pub key: KeyPair,
}

/// An authority, with a folder that holds it as `ca.pem` and a broker's `cert.pem` and `key.pem`.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

fn params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Tests");
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

impl Authority {
    pub fn new() -> Self {
        let mut params = params("Authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let authority = Self { issuer, folder: tempfile::tempdir().unwrap() };
        authority.save("ca.pem", authority.issuer.pem());
        authority.renew();
        authority
    }

    /// A certificate for `CN=name,O=Tests`.
    pub fn issue(&self, name: &str, alternatives: Vec<SanType>) -> Holder {
        let (mut params, key) = (params(name), KeyPair::generate().unwrap());
        params.subject_alt_names = alternatives;
        Holder { certificate: params.signed_by(&key, &self.issuer).unwrap(), key }
    }

    /// Replaces the broker's certificate and key.
    pub fn renew(&self) -> Holder {
        let addresses = ["127.0.0.1", "::1"].map(|it| SanType::IpAddress(it.parse().unwrap()));
        let broker = self.issue("Broker", addresses.into());
        self.save("cert.pem", broker.certificate.pem());
        self.save("key.pem", broker.key.serialize_pem());
        broker
    }

    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).to_str().unwrap().to_owned()
    }

    /// Returns the file's path.
    pub fn save(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    /// The flags for both TLS ports, and then these.
    pub fn flags(&self, more: &[&str]) -> Vec<String> {
        let (certificate, key) = (self.path("cert.pem"), self.path("key.pem"));
        let ports = ["--amqps=127.0.0.1:0", "--https=127.0.0.1:0"];
        let all = [&ports, &["--tls-cert", &certificate, "--tls-key", &key][..], more].concat();
        all.into_iter().map(String::from).collect()
    }

    pub fn broker(&self, shards: usize, more: &[&str]) -> Broker {
        Broker::start(shards, &Vec::from_iter(self.flags(more).iter().map(String::as_str)))
    }

    /// For a client that trusts this authority.
    pub fn trust(&self, holder: Option<&Holder>) -> Arc<ClientConfig> {
        self.trust_with(rustls::ALL_VERSIONS, holder)
    }

    pub fn trust_with(
        &self,
        versions: &[&'static SupportedProtocolVersion],
        holder: Option<&Holder>,
    ) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(self.issuer.der().clone()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = ClientConfig::builder_with_provider(provider).with_protocol_versions(versions);
        let config = config.unwrap().with_root_certificates(roots);
        Arc::new(match holder {
            None => config.with_no_client_auth(),
            Some(Holder { certificate, key }) => {
                let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
                config.with_client_auth_cert(vec![certificate.der().clone()], key).unwrap()
            }
        })
    }
}
