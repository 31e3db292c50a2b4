//! The limit on wrong passwords, which all protocols share.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::support::{Broker, PATIENCE, eventually};

fn knock(broker: &Broker, user: &str, password: &str) -> TcpStream {
    let mut stream = TcpStream::connect(broker.listener("stomp")).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    write!(stream, "CONNECT\nlogin:{user}\npasscode:{password}\n\n\0").unwrap();
    stream
}

fn is_admitted(mut stream: TcpStream) -> bool {
    let mut answer = [0; 5];
    stream.read_exact(&mut answer).unwrap();
    &answer == b"CONNE"
}

#[test]
fn parallel_guesses_are_cut_off_and_lock_out_no_other_client() {
    let broker = Broker::start(4, &["--stomp=127.0.0.1:0"]);
    for user in ["victim", "regular", "neighbour"] {
        let (api, all) = (broker.api(), json!({"configure": ".*", "write": ".*", "read": ".*"}));
        api.put(&format!("/api/users/{user}"), json!({"password": "right", "tags": "management"}))
            .success();
        api.put(&format!("/api/permissions/%2F/{user}"), all).success();
    }
    assert!(is_admitted(knock(&broker, "regular", "right")));
    let mut numbers = 0..;
    let mut barrage = |user| {
        let guesses =
            numbers.by_ref().take(20).map(|it: u32| knock(&broker, user, &it.to_string()));
        assert!(!Vec::from_iter(guesses).into_iter().any(is_admitted));
    };
    barrage("regular");
    barrage("victim");
    eventually("guesses go unchecked", || broker.log().contains("too many wrong passwords"));
    assert!(broker.log().contains(r#""user":"victim""#), "a name is quoted once");
    assert!(["regular", "neighbour"].iter().all(|it| is_admitted(knock(&broker, it, "right"))));
}
