//! The files: what is wrong with them at start, and their renewal.

use std::fs;
use std::io::{Read, Write};
use std::net::SocketAddr;

use rustix::process::Signal;

use super::connect;
use crate::process::assert_refuses;
use crate::support::frames::DURABLE;
use crate::support::tls::{Authority, Holder};
use crate::support::{BINARY, Broker, Client, command, eventually};

#[test]
fn a_bad_file_is_named_before_the_data_folder_is_made() {
    let (authority, folder) = (Authority::new(), Broker::stopped());
    let key = fs::read_to_string(authority.path("key.pem")).unwrap();
    let section = |label: &str, text: &str| {
        format!("-----BEGIN {label}-----\n{text}\n-----END {label}-----\n")
    };
    for (flag, contents, hint) in [
        ("--tls-key", None, "No such file"),
        ("--tls-key", Some(authority.issue("x", vec![]).key.serialize_pem()), "is not the key of"),
        ("--tls-key", Some(key[..100].into()), "no END line"),
        ("--tls-key", Some(section("PRIVATE KEY", "AAAA")), "not an RSA key"),
        ("--tls-key", Some(section("ENCRYPTED PRIVATE KEY", "AAAA")), "passphrase"),
        ("--tls-cert", Some(key.clone()), "no certificate"),
        ("--tls-cert", Some(section("CERTIFICATE", "?!")), "Base64"),
        ("--tls-cert", Some(section("CERTIFICATE", "AAAA")), "not valid X.509"),
        ("--tls-client-ca", Some(String::new()), "no certificate"),
        ("--tls-client-ca", Some(section("CERTIFICATE", "AAAA")), "certificate 1 is not valid"),
    ] {
        let path = contents.map_or(authority.path("missing"), |text| authority.save("bad", text));
        let mut command = command(BINARY, &folder.data_dir());
        assert_refuses(command.args(authority.flags(&[flag, &path])), 1, &[flag, &path, hint]);
    }
    for (flag, hint) in [
        ("--tls-cert=off", "--amqps needs --tls-cert"),
        ("--tls-key=off", "--amqps needs --tls-key"),
        ("--tls-client-cert=required", "needs --tls-client-ca"),
        ("--https-client-cert=optional", "needs --tls-client-ca"),
    ] {
        let mut command = command(BINARY, &folder.data_dir());
        assert_refuses(command.args(authority.flags(&[flag])), 1, &[hint]);
    }
    let mut command = command(BINARY, &folder.data_dir());
    assert_refuses(command.args(["--tls-cert", "cert.pem"]), 1, &["needs a TLS port"]);
    assert!(!folder.data_dir().exists());
}

#[test]
fn files_saved_on_windows_read_the_same() {
    let authority = Authority::new();
    let windows = |name| {
        format!("\u{feff}{}", fs::read_to_string(authority.path(name)).unwrap())
            .replace('\n', "\r\n")
    };
    authority.save("key.pem", windows("key.pem"));
    let stranger = fs::read_to_string(Authority::new().path("ca.pem")).unwrap();
    let bundle = authority.save("bundle.pem", stranger + &windows("ca.pem"));
    let wide = Vec::from_iter(windows("cert.pem").encode_utf16().flat_map(u16::to_le_bytes));
    authority.save("cert.pem", wide);
    let broker = authority.broker(1, &["--tls-client-ca", &bundle]);
    connect(&broker, &authority.trust(Some(&authority.issue("ann", vec![])))).declare("q", DURABLE);
}

fn presents(address: SocketAddr, authority: &Authority, holder: &Holder) -> bool {
    let mut client = Client::dial_tls(address, &authority.trust(None));
    let wire = client.wire();
    let tls = wire.tls.as_mut().unwrap();
    tls.complete_io(&mut wire.socket).unwrap();
    tls.peer_certificates().unwrap()[0] == *holder.certificate.der()
}

#[test]
fn sighup_renews_both_ports_or_neither_and_drops_no_connection() {
    let authority = Authority::new();
    let broker = authority.broker(2, &[]);
    let ports = [broker.amqps.unwrap(), broker.https.unwrap()];
    let mut old = connect(&broker, &authority.trust(None));

    let renewed = authority.renew();
    assert!(!ports.iter().any(|port| presents(*port, &authority, &renewed)));
    broker.signal(Signal::HUP);
    eventually("it reloads", || broker.log().contains("reloaded the certificates"));
    assert!(ports.iter().all(|port| presents(*port, &authority, &renewed)));

    let key = authority.save("key.pem", authority.issue("x", vec![]).key.serialize_pem());
    broker.signal(Signal::HUP);
    eventually("it declines", || broker.log().contains("kept the old certificates"));
    assert!(broker.log().contains(&key));
    assert!(ports.iter().all(|port| presents(*port, &authority, &renewed)));
    old.declare("q", DURABLE);
}

#[test]
fn sighup_does_not_stop_a_broker_without_tls() {
    let mut broker = Broker::start(1, &[]);
    broker.signal(Signal::HUP);
    eventually("it is ignored", || broker.log().contains("ignored SIGHUP"));
    broker.client().declare("q", DURABLE);
    broker.stop();
}

#[test]
fn each_port_demands_the_client_certificate_that_it_is_told_to() {
    let authority = Authority::new();
    let ca = authority.path("ca.pem");
    let (known, unknown) = (authority.issue("ann", vec![]), Authority::new().issue("ann", vec![]));
    let (all, known_or_none, only_known) = ([true; 3], [true, true, false], [true, false, false]);
    for (flags, amqps, https) in [
        (&[][..], only_known, all),
        (
            &["--tls-client-cert=optional", "--https-client-cert=required"],
            known_or_none,
            only_known,
        ),
    ] {
        let broker = authority.broker(1, &[&["--tls-client-ca", &ca], flags].concat());
        for (port, expected) in [(broker.amqps, amqps), (broker.https, https)] {
            let answers = [Some(&known), None, Some(&unknown)].map(|holder| {
                let mut client = Client::dial_tls(port.unwrap(), &authority.trust(holder));
                let wire = client.wire();
                wire.write_all(b"GET / HTTP/1.0\r\n\r\n")
                    .and_then(|()| wire.read_exact(&mut [0]))
                    .is_ok()
            });
            assert_eq!(answers, expected, "{flags:?}");
        }
    }
}
