//! URLs, TLS, variables and completions.

use std::net::TcpListener;

use super::Ctl;
use crate::support::frames::*;
use crate::support::tls::Authority;
use crate::support::{BINARY, Broker, Client, command};

#[test]
fn a_bad_url_is_bad_usage_and_a_silent_port_is_no_connection() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    let ctl = Ctl { url: format!("http://{address}") };
    ctl.fails("status --timeout 50ms", 3, &address.to_string());
    ctl.fails(&format!("status --url amqp://{address}"), 2, "http://HOST:15672");
    ctl.fails("status --ca ca.pem", 2, "https://");
    let with_password = Ctl { url: format!("http://ann:hunter2@{address}") };
    with_password.fails("status", 2, "no user or password");
    for words in ["status", "--help"] {
        let output = with_password.output(words, b"");
        assert!(
            !String::from_utf8([output.stdout, output.stderr].concat())
                .unwrap()
                .contains("hunter2")
        );
    }
}

#[test]
fn a_failure_says_what_was_missing_or_wrong() {
    let (broker, ctl) = super::start();
    ctl.fails("get jobs", 5, "not found: queue 'jobs' in vhost '/'");
    ctl.fails("-V shop list queues", 5, "not found: vhost 'shop'");
    ctl.fails_on("-u ann --password-stdin status", "wrong\n", 4, "the user or the password");
    ctl.fails(&format!("status --url http://{}", broker.amqp), 3, "no answer");
    // A port that is held and does not listen.
    let held = shardmq::host::bind(([127, 0, 0, 1], 0).into(), "http").unwrap();
    ctl.fails(&format!("status --url http://{}", held.address()), 3, "start the broker");
}

#[test]
fn https_needs_trust_in_both_directions_and_shows_tls_connections() {
    let authority = Authority::new();
    let (ca, holder) = (authority.path("ca.pem"), authority.issue("ann", vec![]));
    let broker = authority.broker(4, &["--tls-client-ca", &ca, "--https-client-cert=required"]);
    let ctl = Ctl { url: format!("https://{}", broker.https.unwrap()) };
    let both = authority.save("ann.pem", holder.certificate.pem() + &holder.key.serialize_pem());
    ctl.fails(&format!("status --cert {both}"), 3, "certificate");
    ctl.fails(&format!("status --ca {ca}"), 3, "no answer");
    ctl.fails(&format!("status --ca {ca} --cert {ca}"), 2, "--cert-key");

    // Wherever each arrives, it moves to the shard of the queue that it consumes from.
    let _consumers = [(); 4].map(|()| {
        let client = Client::dial_tls(broker.amqps.unwrap(), &authority.trust(Some(&holder)));
        let mut client = client.opened(FRAME_MAX, 0);
        client.declare("q", DURABLE);
        client.call(1, consume("q", "", PLAIN));
        client
    });
    let list = |what| ctl.rows(&format!("--ca {ca} --cert {both} list {what}"));
    let shard = &list("queues --columns shard")[0];
    let columns = "connections --columns shard,ssl_protocol,ssl_cipher,peer_cert_subject";
    assert_eq!(list(columns), vec![format!("{shard} tlsv1.3 aes_128_gcm CN=ann,O=Tests"); 4]);
}

#[test]
fn the_broker_and_the_client_ignore_each_other_s_variables() {
    let mut broker = Broker::stopped();
    let mut serve = command(BINARY, &broker.data_dir());
    serve.env("SHARDMQ_CTL_USER", "ann").arg("--shards=1");
    broker.launch(serve);
    let output = Ctl::of(&broker).command("status").env("SHARDMQ_SHARDS", "many").output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn each_shell_is_told_of_the_innermost_commands() {
    for shell in ["bash", "zsh", "fish"] {
        let output =
            command(BINARY, "unused".as_ref()).args(["completions", shell]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stdout).contains("set-topic"), "{shell}");
    }
}
