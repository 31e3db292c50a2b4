//! Logins against a real directory.

mod outages;
mod rights;
mod slapd;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use serde_json::json;
use shardmq::amqp::Method;

use crate::support::frames::{self, FRAME_MAX};
use crate::support::tls::Authority;
use crate::support::{BINARY, Broker, Client, PATIENCE, command, eventually};
use slapd::{ACCOUNT, ACCOUNT_PASSWORD, ODD, PEOPLE, Slapd};

const GROUPS: &str =
    concat!("--auth-ldap-groups=", env!("CARGO_MANIFEST_DIR"), "/tests/protocols/ldap/groups.toml");
const PATTERN: &str = "--auth-ldap-user-dn-pattern=uid=${username},ou=people,dc=example";
const CHAIN: &str = "--auth-backends=ldap,internal";

fn start_with(servers: &[SocketAddr], flags: &[&str]) -> Broker {
    let servers = Vec::from_iter(servers.iter().map(SocketAddr::to_string)).join(",");
    Broker::start(2, &[&["--auth-ldap-servers", &servers], flags].concat())
}

/// By the DN pattern, with local users too.
fn start(slapd: &Slapd, flags: &[&str]) -> Broker {
    start_with(&[slapd.plain], &[&[CHAIN, GROUPS, PATTERN], flags].concat())
}

const SEARCH: [&str; 3] = ["--auth-ldap-dn-lookup-base", PEOPLE, "--auth-ldap-dn-lookup-attribute"];
const WITH_ACCOUNT: [&str; 4] = [
    "--auth-ldap-dn-lookup-bind-user-dn",
    ACCOUNT,
    "--auth-ldap-dn-lookup-bind-password",
    ACCOUNT_PASSWORD,
];

/// Sends a whole AMQP handshake, and waits for nothing.
fn knock(mut client: Client, login: &[u8], vhost: &str) -> Client {
    let rest = [
        Method::ConnectionTuneOk { channel_max: 2047, frame_max: FRAME_MAX, heartbeat: 0 },
        Method::ConnectionOpen { virtual_host: vhost.as_bytes() },
    ];
    client.write(&[login, &frames::methods(0, &rest)].concat());
    client
}

fn knock_as(broker: &Broker, user: &str, password: &str, vhost: &str) -> Client {
    let login = Client::login("PLAIN", format!("\0{user}\0{password}").as_bytes());
    knock(Client::dial(broker.amqp), &login, vhost)
}

/// The connection with channel 1 open, or the code that it was refused with.
fn outcome(mut client: Client) -> Result<Client, u16> {
    let last = client.find(|it| it.name() == "connection.open-ok" || it.closed().is_some());
    last.expect("the broker hung up").closed().map_or(Ok(()), |closed| Err(closed.code))?;
    client.take_skipped();
    client.open_channel(1);
    Ok(client)
}

fn log_in(broker: &Broker, user: &str, password: &str) -> Result<Client, u16> {
    outcome(knock_as(broker, user, password, "/"))
}

/// Tries them side by side, since each refusal takes a while.
#[track_caller]
fn assert_refused(broker: &Broker, logins: &[(&str, &str)]) {
    let clients = logins.iter().map(|login| (login, knock_as(broker, login.0, login.1, "/")));
    for (login, client) in Vec::from_iter(clients) {
        assert_eq!(outcome(client).err(), Some(403), "{login:?}");
    }
}

#[track_caller]
fn await_log(broker: &Broker, text: &str) {
    eventually(&format!("the log says {text:?}"), || broker.log().contains(text));
}

/// The first bytes of the answer to a greeting in another protocol.
fn answer<const N: usize>(address: SocketAddr, greeting: &[u8]) -> [u8; N] {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), [0; N]);
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(greeting).and_then(|()| stream.read_exact(&mut answer)).unwrap();
    answer
}

/// A CONNECT of version 3.1.1, with a will.
fn mqtt_connect(user: &str, password: &str, will_topic: &str) -> Vec<u8> {
    let text = |text: &str| [&[0, text.len() as u8], text.as_bytes()].concat();
    let payload = [will_topic, will_topic, "gone", user, password].map(text).concat();
    let content = [&text("MQTT")[..], &[4, 0xC6, 0, 0], &payload].concat();
    [&[0x10, content.len() as u8], &content[..]].concat()
}

#[test]
fn every_protocol_logs_in_through_the_directory_and_operators_see_it() {
    let slapd = Slapd::start();
    let broker = start(&slapd, &["--stomp=127.0.0.1:0", "--mqtt=127.0.0.1:0"]);
    let _open = log_in(&broker, "ANN", "secret").unwrap();
    let ann = broker.api().user("ann", "secret");
    let expected = json!({"name": "ann", "tags": ["administrator"], "is_internal_user": false, "auth_backend": "ldap"});
    assert_eq!(ann.get("/api/whoami"), expected);
    let connections = ann.get("/api/connections?columns=user,auth_backend");
    assert_eq!(connections, json!([{"user": "ann", "auth_backend": "ldap"}]));
    assert_eq!(broker.api().get("/api/whoami")["auth_backend"], "internal");
    assert_eq!(broker.api().user("ann", "wrong").status("/api/whoami"), 401);
    for (password, reply) in [("secret", b"CONNE"), ("wrong", b"ERROR")] {
        let code = if password == "secret" { 0 } else { 4 };
        let connect = mqtt_connect("ann", password, "t");
        assert_eq!(answer(broker.listener("mqtt"), &connect), [0x20, 2, 0, code]);
        let connect = format!("CONNECT\nlogin:ann\npasscode:{password}\n\n\0");
        assert_eq!(&answer(broker.listener("stomp"), connect.as_bytes()), reply);
    }
    let count = |name| broker.metric(&format!("shardmq_ldap_logins_{name}_total"));
    assert_eq!(["accepted", "refused", "failed"].map(count), [5, 3, 0]);
    let mut ctl = command(BINARY, &broker.data_dir());
    let status =
        ctl.env("SHARDMQ_CTL_URL", format!("http://{}", broker.http)).args(["ctl", "status"]);
    assert!(String::from_utf8(status.output().unwrap().stdout).unwrap().contains("ldap, internal"));
}

#[test]
fn names_are_escaped_and_an_empty_password_never_logs_in() {
    let slapd = Slapd::start();
    let as_user = ["--auth-ldap-user-bind-pattern=uid=${username},ou=people,dc=example"];
    let by_uid = [&SEARCH[..], &["uid"]].concat();
    for finding in
        [vec![PATTERN], [&by_uid[..], &WITH_ACCOUNT].concat(), [&by_uid[..], &as_user].concat()]
    {
        let broker = start_with(&[slapd.plain], &[&[CHAIN, GROUPS], &finding[..]].concat());
        assert!(log_in(&broker, ODD, "secret").is_ok());
        let names = ["an*", "*", "ann)(uid=ann", "\\61nn", "ann ", "", "ａnn", "nobody", "cy"];
        assert_refused(
            &broker,
            &[&names.map(|it| (it, "secret"))[..], &[("ann", ""), ("ann", "x")]].concat(),
        );
        assert_eq!(broker.metric("shardmq_ldap_logins_failed_total"), 0);
        assert!(!broker.log().contains("secret") && !broker.log().contains(ACCOUNT_PASSWORD));
    }
}

#[test]
fn a_name_that_several_entries_have_is_refused() {
    let slapd = Slapd::start();
    let broker = start_with(
        &[slapd.plain],
        &[&[CHAIN, GROUPS], &SEARCH[..], &["sn"], &WITH_ACCOUNT].concat(),
    );
    assert_refused(&broker, &[("twin", "secret")]);
    await_log(&broker, "several users of this name");
}

#[test]
fn ldaps_and_starttls_need_a_certificate_that_is_trusted_and_names_the_host() {
    let (slapd, stranger) = (Slapd::start(), Authority::new());
    let (good, bad) = (slapd.authority.path("ca.pem"), stranger.path("ca.pem"));
    for (mode, server) in
        [("--auth-ldap-use-ssl=true", slapd.secure), ("--auth-ldap-use-starttls=true", slapd.plain)]
    {
        let start = |host: &str, authorities: &[&str]| {
            let servers = format!("--auth-ldap-servers={host}:{}", server.port());
            Broker::start(1, &[&[CHAIN, GROUPS, PATTERN, mode, &servers], authorities].concat())
        };
        let trusting = |path| ["--auth-ldap-ssl-cacertfile", path];
        assert!(log_in(&start("127.0.0.1", &trusting(&good)), "ann", "secret").is_ok());
        if server == slapd.secure {
            assert!(log_in(&start("[::1]", &trusting(&good)), "ann", "secret").is_ok());
        }
        for broker in [start("127.0.0.1", &trusting(&bad)), start("localhost", &trusting(&good))] {
            assert_refused(&broker, &[("ann", "secret")]);
            await_log(&broker, "invalid peer certificate");
        }
    }
}

#[test]
fn a_certificate_may_name_a_user_of_the_directory() {
    let slapd = Slapd::start();
    let (authority, servers) = (&slapd.authority, format!("--auth-ldap-servers={}", slapd.plain));
    let ca = format!("--tls-client-ca={}", authority.path("ca.pem"));
    let flags = [CHAIN, GROUPS, PATTERN, &servers, &ca, "--tls-login-from=common_name"];
    let broker = authority.broker(1, &[&flags[..], &WITH_ACCOUNT].concat());
    let refusal = |name| {
        let config = authority.trust(Some(&authority.issue(name, vec![])));
        let client = Client::dial_tls(broker.amqps.unwrap(), &config);
        outcome(knock(client, &Client::login("EXTERNAL", b""), "/")).err()
    };
    // A group still lists the second, who has no entry.
    assert_eq!(["bob", "nobody"].map(refusal), [None, Some(403)]);
}

#[test]
fn settings_that_are_unsafe_or_incomplete_keep_the_broker_from_starting() {
    let (folder, files) = (Broker::stopped(), Authority::new());
    let groups = |name, text| format!("--auth-ldap-groups={}", files.save(name, text));
    let misspelt = groups("a", "[[group]]\ndn = '*'\ntag = ['management']");
    let bad_pattern = groups("b", "[[group]]\ndn = '*'\nvhosts = ['/']\nread = '('");
    let by_vhost = groups("c", "[[group]]\ndn = '*'\nvhosts = ['*']\nread = '^{vhost}'");
    let here = "--auth-ldap-servers=127.0.0.1:1";
    for (flags, hint) in [
        (&[CHAIN, GROUPS, PATTERN, "--auth-ldap-servers=ldap.invalid"][..], "in the clear"),
        (&[CHAIN, GROUPS, PATTERN, "--auth-ldap-servers=ldap://127.0.0.1"], "is not a host"),
        (&[CHAIN, GROUPS, PATTERN], "needs auth_ldap_servers"),
        (&[here, GROUPS, PATTERN], "does not name ldap"),
        (&[CHAIN, here, PATTERN], "needs auth_ldap_groups"),
        (&[CHAIN, here, GROUPS], "auth_ldap_user_dn_pattern"),
        (&[CHAIN, here, GROUPS, "--auth-ldap-user-dn-pattern=uid=ann"], "${username}"),
        (&[CHAIN, here, GROUPS, PATTERN, "--auth-ldap-group-filter=(cn=*)"], "${user_dn}"),
        (&[CHAIN, here, GROUPS, PATTERN, WITH_ACCOUNT[2], ACCOUNT_PASSWORD], "go together"),
        (&[CHAIN, here, PATTERN, &misspelt], "unknown field `tag`"),
        (&[CHAIN, here, PATTERN, &bad_pattern], "group 1: invalid pattern"),
        (&[CHAIN, here, PATTERN, &by_vhost], "cannot use {vhost}"),
    ] {
        let output = command(BINARY, &folder.data_dir()).arg("serve").args(flags).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && said.contains(hint), "{said}");
        assert!(!said.contains(ACCOUNT_PASSWORD), "{said}");
    }
    let mut help = command(BINARY, &folder.data_dir());
    help.env("SHARDMQ_AUTH_LDAP_DN_LOOKUP_BIND_PASSWORD", ACCOUNT_PASSWORD);
    let help = String::from_utf8(help.args(["serve", "--help"]).output().unwrap().stdout).unwrap();
    assert!(help.contains(WITH_ACCOUNT[2]) && !help.contains(ACCOUNT_PASSWORD));
}
