//! `EXTERNAL`.

use rcgen::SanType;
use shardmq::amqp::Method;

use super::dial;
use crate::support::Client;
use crate::support::tls::Authority;

const PASSWORD: &str = "--default-pass=unused";

/// The mechanisms on offer, and the code that `EXTERNAL` is refused with, if it is.
fn try_external(mut client: Client) -> (String, Option<u16>) {
    // The response names a user too, which must count for nothing.
    client.write(&Client::login("EXTERNAL", b"ann"));
    let start = client.expect("connection.start");
    let Method::ConnectionStart { mechanisms, .. } = start.method() else { unreachable!() };
    let offered = String::from_utf8_lossy(mechanisms).into();
    (offered, client.receive().unwrap().closed().map(|closed| closed.code))
}

#[test]
fn external_is_off_until_it_is_asked_for() {
    let authority = Authority::new();
    let ca = authority.path("ca.pem");
    let broker = authority.broker(1, &["--tls-client-ca", &ca, "--default-user=CN=ann", PASSWORD]);
    let holder = authority.issue("ann", vec![]);
    let outcome = try_external(dial(&broker, &authority.trust(Some(&holder))));
    assert_eq!(outcome, ("PLAIN AMQPLAIN".into(), Some(403)));
}

#[test]
fn external_is_offered_only_for_a_verified_certificate_and_admits_only_its_user() {
    let authority = Authority::new();
    let ca = authority.path("ca.pem");
    let flags = ["--tls-client-cert=optional", "--tls-login-from=common_name"];
    let broker = authority.broker(
        1,
        &[&flags[..], &["--tls-client-ca", &ca, "--default-user=ann", PASSWORD]].concat(),
    );
    let with = |name: Option<&str>| {
        let holder = name.map(|name| authority.issue(name, vec![]));
        try_external(dial(&broker, &authority.trust(holder.as_ref())))
    };
    assert_eq!(with(Some("ann")), ("PLAIN AMQPLAIN EXTERNAL".into(), None));
    assert_eq!(with(Some("bob")), ("PLAIN AMQPLAIN EXTERNAL".into(), Some(403)));
    assert_eq!(with(None), ("PLAIN AMQPLAIN".into(), Some(403)));
    assert_eq!(try_external(Client::dial(broker.amqp)), ("PLAIN AMQPLAIN".into(), Some(503)));
}

#[test]
fn the_user_is_named_by_the_field_that_is_chosen() {
    let authority = Authority::new();
    let alternatives = vec![
        SanType::DnsName("one.example".try_into().unwrap()),
        SanType::Rfc822Name("ann@example.org".try_into().unwrap()),
        SanType::DnsName("two.example".try_into().unwrap()),
        SanType::URI("spiffe://example/ann".try_into().unwrap()),
        SanType::IpAddress([10, 0, 0, 7].into()),
        SanType::OtherName((vec![1, 3, 6, 1, 4, 1, 311, 20, 2, 3], "ann@corp".into())),
    ];
    let config = authority.trust(Some(&authority.issue("#Zoë, Ann ", alternatives)));
    for (from, index, user, refusal) in [
        ("distinguished_name", "0", r"CN=\#Zo\C3\AB\, Ann\ ,O=Tests", None),
        ("common_name", "0", "#Zoë, Ann ", None),
        ("dns", "1", "two.example", None),
        ("dns", "0", "two.example", Some(403)),
        ("dns", "2", "two.example", Some(403)),
        ("email", "0", "ann@example.org", None),
        ("uri", "0", "spiffe://example/ann", None),
        ("ip", "0", "10.0.0.7", None),
        ("other_name", "0", "ann@corp", None),
    ] {
        let ca = authority.path("ca.pem");
        let login = ["--tls-login-from", from, "--tls-login-san-index", index];
        let broker = authority.broker(
            1,
            &[&login[..], &["--tls-client-ca", &ca, "--default-user", user, PASSWORD]].concat(),
        );
        assert_eq!(try_external(dial(&broker, &config)).1, refusal, "{from} {index}");
    }
}
