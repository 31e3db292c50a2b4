//! The two ends of the transformer, joined in memory.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::sync::Arc;

use fastrand::Rng;
use rustls::crypto::{CipherSuiteCommon, CryptoProvider, aws_lc_rs};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ServerConfig, SupportedCipherSuite, Tls13CipherSuite};
use shardmq::config::Config;
use shardmq::transport::tls::{Certificates, ClientTls, Side, Tls, Workspace};

use crate::support::noise;
use crate::support::tls::{Authority, Holder};

fn drain(workspace: &mut Workspace) -> Vec<u8> {
    let mut sent = Vec::new();
    workspace.drain(|records| sent.write_all(records)).unwrap();
    sent
}

/// Feeds records in pieces of any size. Returns their plaintext, and the records that answer them.
fn feed(
    tls: &mut Tls<impl Side>,
    workspace: &mut Workspace,
    records: Vec<u8>,
    rng: &mut Rng,
) -> [Vec<u8>; 2] {
    let (mut records, mut plaintext) = (VecDeque::from(records), Vec::new());
    loop {
        let room = 1 << rng.usize(..17);
        let space = tls.space(workspace, room);
        let len = room.min(space.len());
        let len = records.read(&mut space[..len]).unwrap();
        tls.decrypt(workspace, len, |piece| plaintext.extend_from_slice(piece)).unwrap();
        if records.is_empty() {
            return [plaintext, drain(workspace)];
        }
    }
}

fn join(
    client: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
    workspace: &mut Workspace,
    rng: &mut Rng,
) -> (ClientTls, Tls) {
    let mut client = ClientTls::connect(client, "127.0.0.1".try_into().unwrap()).unwrap();
    let (mut server, mut records) = (Tls::accept(server).unwrap(), Vec::new());
    for _ in 0..3 {
        [_, records] = feed(&mut client, workspace, records, rng);
        [_, records] = feed(&mut server, workspace, records, rng);
    }
    (client, server)
}

#[test]
fn keys_that_are_used_up_are_changed_between_any_two_records() {
    let usual = aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256.tls13().unwrap();
    let common = CipherSuiteCommon { confidentiality_limit: 20, ..usual.common };
    let suite = Box::leak(Box::new(Tls13CipherSuite { common, ..*usual }));
    let cipher_suites = vec![SupportedCipherSuite::Tls13(suite)];
    let provider = CryptoProvider { cipher_suites, ..aws_lc_rs::default_provider() };
    let authority = Authority::new();
    let Holder { certificate, key } = authority.renew();
    let server =
        ServerConfig::builder_with_provider(provider.into()).with_protocol_versions(&[&TLS13]);
    let server = server.unwrap().with_no_client_auth();
    let server = server.with_single_cert(vec![certificate.into()], key.into()).unwrap();
    let (workspace, rng) = (&mut Workspace::default(), &mut Rng::with_seed(1));
    let (mut client, mut server) = join(authority.trust(None), server.into(), workspace, rng);
    for seed in 0..100 {
        let plaintext = noise(seed, rng.usize(1..60_000));
        server.encrypt(workspace, plaintext.chunks(rng.usize(1000..70_000))).unwrap();
        let records = drain(workspace);
        assert!(feed(&mut client, workspace, records, rng)[0] == plaintext, "{seed}");
    }
}

#[test]
fn any_pieces_make_full_records_that_can_be_read_in_any_pieces() {
    let authority = Authority::new();
    let file = |name| Some(authority.path(name).into());
    let config = Config {
        amqps: Some(([127, 0, 0, 1], 0).into()),
        tls_cert: file("cert.pem"),
        tls_key: file("key.pem"),
        tls_client_ca: file("ca.pem"),
        ..Config::default()
    };
    let listener = Certificates::load(&config).unwrap().messaging.unwrap();
    let (workspace, holder) = (&mut Workspace::default(), authority.issue("ann", vec![]));
    for seed in 0..20 {
        let rng = &mut Rng::with_seed(seed);
        let (version, name, cipher, overhead) =
            [(&TLS13, "tlsv1.3", "aes_128_gcm", 22), (&TLS12, "tlsv1.2", "chacha20_poly1305", 21)]
                [seed as usize % 2];
        let mut trust = Arc::unwrap_or_clone(authority.trust_with(&[version], Some(&holder)));
        trust.max_fragment_size = rng.bool().then_some(100);
        let (mut client, mut server) = join(trust.into(), listener.current(), workspace, rng);
        let peer = server.peer().unwrap();
        assert_eq!((peer.protocol, peer.cipher), (name, cipher));
        let certificate = peer.certificate.unwrap();
        assert_eq!(certificate.subject().unwrap(), "CN=ann,O=Tests");
        assert_eq!(certificate.issuer().unwrap(), "CN=Authority,O=Tests");
        assert_eq!(certificate.validity().unwrap(), "1975-01-01T00:00:00Z - 4096-01-01T00:00:00Z");

        let sizes = Vec::from_iter(
            (0..rng.usize(..12)).map(|_| (1 << rng.usize(..17)) + rng.usize(..3) - 1),
        );
        let pieces = Vec::from_iter(sizes.iter().map(|size| noise(rng.u64(..), *size)));
        server.encrypt(workspace, pieces.iter().map(Vec::as_slice)).unwrap();
        let (records, whole) = (drain(workspace), pieces.concat());
        assert_eq!(
            records.len(),
            whole.len() + overhead * whole.len().div_ceil(16 << 10),
            "{seed}"
        );
        assert!(feed(&mut client, workspace, records, rng)[0] == whole, "{seed}");
    }
}
