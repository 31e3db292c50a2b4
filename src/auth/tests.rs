use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::*;
use crate::amqp::{Fault, ReplyCode, TableBuf, Value};
use crate::catalog::{HashAlgorithm, PasswordHash, Reader, Stored, User, Writer};

fn catalog(stored: Stored) -> Reader {
    Writer::<()>::new(1, stored).1
}

fn plain(reader: &Reader, user: &str, password: &str, peer: &str) -> Result<Identity, Fault> {
    let credentials = Credentials::parse(b"PLAIN", format!("\0{user}\0{password}").as_bytes())?;
    let (peer, backends) = (peer.parse().unwrap(), &[crate::config::AuthBackend::Internal]);
    let login = Login { credentials: &credentials, peer, backends, unix_ms: 0 };
    login.begin(&reader.enter()).map(Option::unwrap)
}

#[test]
fn a_hash_in_rabbitmqs_form_accepts_its_password_from_anywhere() {
    for (algorithm, hash) in [
        (HashAlgorithm::Sha256, "kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR"),
        (
            HashAlgorithm::Sha512,
            "kI3GChuNuIYf8lRbCCxZjgjKwsY19ns6+uFO0zcXRBGA/XGJPYD8OWMy7EB8TaOmAzjP2azv84GbINYwX2cDWb4DHnc=",
        ),
        (HashAlgorithm::Md5, "kI3GChNpte2FApYFXScl+0dIluk="),
    ] {
        let password = PasswordHash { algorithm, bytes: STANDARD.decode(hash).unwrap().into() };
        let user = User { name: "ann".into(), password, ..User::default() };
        assert!(!format!("{user:?}").contains("144, 141"));
        let reader = catalog(Stored::new("/", user));
        assert_eq!(&*plain(&reader, "ann", "test12", "192.0.2.1").unwrap().user, "ann");
        assert!(plain(&reader, "ann", "test13", "192.0.2.1").is_err());
    }
}

#[test]
fn a_user_without_a_hash_cannot_log_in() {
    let reader = catalog(Stored::new("/", User { name: "ann".into(), ..User::default() }));
    assert!(plain(&reader, "ann", "", "127.0.0.1").is_err());
}

#[test]
fn after_too_many_guesses_the_right_password_is_refused_too_unless_it_was_in_use_there() {
    let seed = Seed { user: "bob".into(), password: "secret".into(), ..Seed::default() };
    let (reader, [known, unknown]) = (catalog(seed.stored()), ["198.51.100.1", "198.51.100.2"]);
    assert!(plain(&reader, "bob", "secret", known).is_ok());
    for (peer, guess) in [known, unknown].iter().flat_map(|it| (0..10).map(move |n| (it, n))) {
        assert!(plain(&reader, "bob", &guess.to_string(), peer).is_err());
    }
    assert!(plain(&reader, "bob", "secret", known).is_ok());
    assert_eq!(plain(&reader, "bob", "secret", unknown), plain(&reader, "bob", "0", unknown));
    assert!(plain(&reader, "bob", "secret", "198.51.100.3").is_ok());
}

#[test]
fn a_directorys_password_is_no_guess_at_a_local_user_who_has_none() {
    use crate::config::AuthBackend::{Internal, LdapThenInternal};
    let reader = catalog(Stored::new("/", User { name: "ann".into(), ..User::default() }));
    let (peer, backends) = ("198.51.100.4".parse().unwrap(), &[Internal, LdapThenInternal]);
    // More than either allowance, all waiting for the directory at once.
    for number in 0..200 {
        let credentials = &Credentials::new(b"ann", number.to_string().as_bytes());
        let login = Login { credentials, peer, backends, unix_ms: 0 };
        assert_eq!(login.begin(&reader.enter()), Ok(None));
    }
}

#[test]
fn guest_is_accepted_from_loopback_only() {
    let reader = catalog(Seed::default().stored());
    for peer in ["127.0.0.1", "127.1.2.3", "::1", "::ffff:127.0.0.1"] {
        assert!(plain(&reader, "guest", "guest", peer).is_ok(), "{peer}");
    }
    for peer in ["192.0.2.1", "::ffff:192.0.2.1", "2001:db8::1"] {
        assert!(plain(&reader, "guest", "guest", peer).is_err(), "{peer}");
    }
}

#[test]
fn every_refusal_reads_the_same() {
    let reader = catalog(Seed::default().stored());
    for (user, password, peer) in
        [("guest", "no", "::1"), ("no", "guest", "::1"), ("guest", "guest", "192.0.2.1")]
    {
        assert_eq!(
            plain(&reader, user, password, peer).unwrap_err().to_string(),
            "ACCESS_REFUSED - Login was refused using authentication mechanism PLAIN. \
             For details see the broker logfile."
        );
    }
}

#[test]
fn both_mechanisms_yield_the_name_and_the_password() {
    let table = TableBuf::new().with("PASSWORD", Value::Binary(b"p")).with("LOGIN", "u".into());
    for (mechanism, response) in [("AMQPLAIN", table.as_table().as_bytes()), ("PLAIN", b"\0u\0p")] {
        let credentials = Credentials::parse(mechanism.as_bytes(), response).unwrap();
        assert_eq!((credentials.user, credentials.password), (b"u".into(), b"p".into()));
    }
}

#[test]
fn a_malformed_response_or_an_unknown_mechanism_is_an_error() {
    let code =
        |mechanism, response| Credentials::parse(mechanism, response).err().map(|fault| fault.code);
    for response in [&b""[..], b"\0u", b"\0u\0p\0", b"other\0u\0p", b"\x05LOGINS\0\0\0\x01u"] {
        assert_eq!(code(b"AMQPLAIN", response), Some(ReplyCode::SyntaxError));
    }
    for response in [&b""[..], b"\0u", b"\0u\0p\0", b"other\0u\0p"] {
        assert_eq!(code(b"PLAIN", response), Some(ReplyCode::SyntaxError));
    }
    assert_eq!(code(b"EXTERNAL", b""), Some(ReplyCode::CommandInvalid));
}

#[test]
fn an_identity_opens_only_a_vhost_that_exists_and_claims_only_its_own_name() {
    let seed = Seed { user: "ann".into(), password: "secret".into(), vhost: "shop".into() };
    let reader = catalog(seed.stored());
    assert!(plain(&reader, "guest", "guest", "::1").is_err());
    let identity = plain(&reader, "ann", "secret", "::1").unwrap();
    let open = |vhost| Access::open(&reader.enter(), &identity, vhost).map(|opened| opened.0);
    assert_eq!(open(b"/").unwrap_err().to_string(), "NOT_ALLOWED - vhost / not found");
    let access = open(b"shop").unwrap();
    assert!(access.publishes_freely());
    assert_eq!(access.check_user_id(b"ann"), Ok(()));
    assert_eq!(
        access.check_user_id(b"bob").unwrap_err().to_string(),
        "PRECONDITION_FAILED - user_id property set to 'bob' but authenticated user was 'ann'"
    );
}
