//! Bad input, browsers and slow clients.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use serde_json::json;
use socket2::{Domain, Socket, Type};

use crate::support::frames::{DURABLE, TRANSIENT};
use crate::support::{Broker, Http, PATIENCE, Response, eventually};

#[test]
fn unknown_paths_and_methods_are_refused_in_json() {
    let broker = Broker::start(1, &[]);
    broker.api().send("GET", "/other", b"").refused(404, "Not Found");
    broker.api().send("PUT", "/metrics", b"").refused(405, "Not Allowed");
}

#[test]
fn stopping_does_not_wait_for_a_silent_client() {
    let mut broker = Broker::start(1, &[]);
    let mut silent = TcpStream::connect(broker.http).unwrap();
    // Connections are accepted in order, so the answer shows that the first one is held.
    broker.metrics();
    broker.stop();
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_bad_body_is_refused_with_its_cause() {
    let broker = Broker::start(1, &[]);
    let nested =
        |depth| format!(r#"{{"arguments":{{"a":{}{}}}}}"#, "[".repeat(depth), "]".repeat(depth));
    for (body, reason) in [
        (r#"{"durable": 3}"#, "durable: expected true or false"),
        ("{\n\"durable\": tru}", "line 2"),
        ("{} {}", "trailing characters"),
        ("[]", "expected a JSON object"),
        (
            r#"{"arguments": {"a": 18446744073709551615}}"#,
            "arguments: 18446744073709551615 does not fit",
        ),
        (&format!(r#"{{"arguments": {{"{}": 1}}}}"#, "k".repeat(256)), "a key of 256 bytes"),
        (&nested(64), "nested more than 64 deep"),
        (&nested(100_000), "recursion limit"),
    ] {
        broker.api().send("PUT", "/api/queues/%2F/q", body.as_bytes()).refused(400, reason);
    }
    for (method, path, limit) in
        [("PUT", "/api/users/u", 1 << 20), ("POST", "/api/definitions", 128 << 20)]
    {
        let response = Response::read(broker.api().begin(method, path, limit + 1));
        response.refused(400, &format!("limit of {limit} bytes"));
    }
    assert_eq!(broker.api().header("X-Long", &"x".repeat(70_000)).status("/api/whoami"), 431);
}

#[test]
fn a_failed_login_is_slowed_and_its_password_is_not_logged() {
    let mut broker = Broker::start(1, &[]);
    for user in ["guest", "nobody"] {
        let began = Instant::now();
        assert_eq!(broker.api().user(user, "hunter2").status("/api/whoami"), 401);
        assert!(began.elapsed() >= shardmq::auth::FAILED_LOGIN_DELAY);
    }
    let challenge = Http::anonymous(broker.http).send("GET", "/api/whoami", b"");
    assert!(challenge.header("www-authenticate").unwrap().starts_with("Basic "));
    broker.stop();
    assert!(broker.log().contains("login refused") && !broker.log().contains("hunter2"));
}

#[test]
fn a_page_from_another_site_cannot_use_the_credentials_that_a_browser_remembers() {
    let broker = Broker::start(1, &[]);
    let (api, own) = (broker.api(), format!("http://{}", broker.http));
    let file = json!({"vhosts": [{"name": "planted"}]});
    for (header, value) in [
        ("Origin", "https://site.example"),
        ("Origin", "http://127.0.0.1:1"),
        ("Origin", "null"),
        ("Sec-Fetch-Site", "cross-site"),
        ("Sec-Fetch-Site", "same-site"),
    ] {
        let response = api.header(header, value).request("POST", "/api/definitions", &file);
        response.refused(403, "another site");
        assert_eq!(response.header("access-control-allow-origin"), None);
    }
    assert_eq!(api.status("/api/vhosts/planted"), 404);
    api.header("Origin", &own).post("/api/definitions", file.clone());
    api.header("Sec-Fetch-Site", "same-origin").post("/api/definitions", file);
}

#[test]
fn a_rebound_host_name_gets_nothing_without_a_real_password() {
    let broker = Broker::start(1, &["--http-hosts", "mq.example, other.example"]);
    let under =
        |host: &str| broker.api().header("Host", host).header("Origin", &format!("http://{host}"));
    for host in ["site.example:15672", "localhost.site.example", "127.0.0.1.site.example"] {
        for path in ["/api/whoami", "/metrics"] {
            under(host).send("GET", path, b"").refused(403, "add it to http_hosts");
        }
    }
    for host in ["localhost:15672", "[::1]:15672", "MQ.example"] {
        under(host).get("/api/whoami");
    }
    broker.api().put("/api/users/ann", json!({"password": "secret", "tags": "management"}));
    under("site.example").user("ann", "secret").get("/api/whoami");
}

#[test]
fn stalled_clients_lose_their_places_and_never_hold_up_messages() {
    let broker = Broker::start(2, &[]);
    let (api, mut client) = (broker.api(), broker.client());
    api.put("/api/queues/%2F/q", json!({}));
    api.put("/api/global-parameters/big", json!({"value": "x".repeat(1_000_000)}));

    // One that asks for far more than the sockets hold, and reads none of it.
    let mut deaf = TcpStream::connect(broker.http).unwrap();
    let request = "GET /api/global-parameters HTTP/1.1\r\nHost: localhost\r\n\
        Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n\r\n";
    deaf.write_all(request.repeat(64).as_bytes()).unwrap();
    let bodiless = api.begin("POST", "/api/definitions", 100);
    let headless = Vec::from_iter((0..72).map(|_| {
        let mut socket = TcpStream::connect(broker.http).unwrap();
        socket.write_all(b"GET /api/who").unwrap();
        socket
    }));
    client.publish("", "q", TRANSIENT, b"through");
    assert_eq!(client.get("q", true).unwrap().text(), "through");

    api.post("/api/definitions", json!({}));
    Response::read(bodiless).refused(408, "too slowly");
    headless[0].set_read_timeout(Some(PATIENCE)).unwrap();
    (&headless[0]).read_to_end(&mut Vec::new()).unwrap();
    eventually("the deaf client is dropped", || deaf.write_all(b"\r\n").is_err());
}

#[test]
fn a_silent_client_gives_its_place_to_one_that_waits() {
    let broker = Broker::start(1, &[]);
    let silent = Vec::from_iter((0..64).map(|_| TcpStream::connect(broker.http).unwrap()));
    broker.api().get("/api/whoami");
    let is_open = |mut socket: &TcpStream| {
        socket.set_nonblocking(true).unwrap();
        socket.read(&mut [0]).is_err()
    };
    // Had it waited for them to time out, they would have gone together.
    let open = silent.iter().filter(|socket| is_open(socket)).count();
    assert!((32..64).contains(&open), "{open}");
}

#[test]
fn a_client_that_is_slow_with_its_body_gives_its_place_to_one_that_waits() {
    let broker = Broker::start(1, &[]);
    let slow = Vec::from_iter((0..64).map(|_| broker.api().begin("PUT", "/api/vhosts/v", 100)));
    assert_eq!(broker.api().status("/api/vhosts/v"), 404);
    // Had it waited for them to time out, each would have been told 408.
    let is_cut = |mut socket: &TcpStream| {
        socket.set_nonblocking(true).unwrap();
        matches!(socket.read(&mut [0]), Ok(0))
    };
    assert!(slow.iter().any(is_cut));
}

#[test]
fn the_answer_to_a_get_is_not_cut_to_make_room() {
    let broker = Broker::start(1, &[]);
    let (api, mut client) = (broker.api(), broker.client());
    client.declare("q", DURABLE);
    // More than the sockets hold.
    (0..16).for_each(|_| client.publish("", "q", TRANSIENT, &[b'a'; 1 << 20]));
    assert_eq!(client.depth("q"), 16);
    let get = br#"{"count": 16, "ackmode": "ack_requeue_false", "encoding": "auto"}"#;
    let mut getter = api.begin("POST", "/api/queues/%2F/q/get", get.len());
    getter.write_all(get).unwrap();
    getter.peek(&mut [0]).unwrap();
    let _slow = Vec::from_iter((0..63).map(|_| api.begin("PUT", "/api/vhosts/v", 100)));
    assert_eq!(api.status("/api/vhosts/v"), 404);
    assert_eq!(Response::read(getter).json().as_array().unwrap().len(), 16);
}

#[test]
fn a_proxy_on_this_machine_does_not_lend_its_clients_loopback() {
    let broker = Broker::start(1, &[]);
    broker.api().put("/api/users/ann", json!({"password": "secret", "tags": "monitoring"}));
    for header in ["Forwarded", "X-Forwarded-For", "X-Real-IP", "Via"] {
        let relayed = Http::anonymous(broker.http).header(header, "127.0.0.1");
        assert_eq!(relayed.user("guest", "guest").status("/api/whoami"), 401);
        assert_eq!(relayed.status("/metrics/per-object"), 401);
        assert_eq!(relayed.user("ann", "secret").status("/metrics/per-object"), 200);
        assert_eq!(relayed.header("Host", "site.example").status("/metrics"), 403);
    }
}

#[test]
fn clients_that_keep_their_connections_open_give_way_to_more() {
    let broker = Broker::start(1, &[]);
    let (mut kept, mut closed) = (Vec::new(), 0);
    for _ in 0..72 {
        let mut socket = TcpStream::connect(broker.http).unwrap();
        socket.write_all(b"GET /api/version HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        let lines = BufReader::new(&socket).lines().map(Result::unwrap);
        closed +=
            lines.take_while(|it| !it.is_empty()).filter(|it| it == "connection: close").count();
        kept.push(socket);
    }
    assert!((1..=10).contains(&closed), "{closed}");
}

#[test]
fn guest_is_refused_from_any_address_but_loopback() {
    let table = std::fs::read_to_string("/proc/net/fib_trie").unwrap();
    let pairs = table.lines().zip(table.lines().skip(1));
    let local = pairs.filter(|pair| pair.1.ends_with("/32 host LOCAL"));
    let mut own = local.filter_map(|pair| pair.0.rsplit(' ').next()?.parse::<IpAddr>().ok());
    let Some(own) = own.find(|address| !address.is_loopback()) else {
        return eprintln!("this machine has no other address to come from");
    };
    let broker = Broker::start(1, &[]);
    broker.api().put("/api/users/ann", json!({"password": "guest", "tags": "management"}));
    for (login, status) in [("Z3Vlc3Q6Z3Vlc3Q=", 401), ("YW5uOmd1ZXN0", 200)] {
        let mut socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::new(own, 0).into()).unwrap();
        socket.connect(&broker.http.into()).unwrap();
        let headers = format!("X-Forwarded-For: 127.0.0.1\r\nAuthorization: Basic {login}");
        write!(socket, "GET /api/whoami HTTP/1.0\r\n{headers}\r\n\r\n").unwrap();
        assert_eq!(Response::read(socket.into()).status, status);
    }
}

#[test]
fn the_http_thread_sleeps_once_its_clients_have_gone() {
    let broker = Broker::start(1, &[]);
    broker.api().put("/api/vhosts/v", json!({}));
    let wakes = || {
        let tasks = std::fs::read_dir(format!("/proc/{}/task", broker.pid())).unwrap();
        let mut all = tasks.flat_map(|task| std::fs::read_to_string(task?.path().join("status")));
        let status = all.find(|status| status.starts_with("Name:\thttp\n")).unwrap();
        status.lines().find(|line| line.starts_with("voluntary_ctxt")).unwrap().to_owned()
    };
    eventually("it does not wake for two seconds", || {
        let before = wakes();
        std::thread::sleep(Duration::from_secs(2));
        wakes() == before
    });
}

#[test]
fn the_deepest_parameter_that_is_accepted_can_be_read_back() {
    let mut broker = Broker::start(1, &[]);
    let nested = |depth| json!({"value": (0..depth).fold(json!(0), |inner, _| json!([inner]))});
    let path = "/api/global-parameters/deep";
    broker.api().request("PUT", path, &nested(65)).refused(400, "nested more than 64");
    broker.api().put(path, nested(64));
    broker.api().post("/api/definitions", broker.api().get("/api/definitions"));
    broker.kill();
    broker.restart(1, &[]);
    assert_eq!(broker.api().get(path)["value"], nested(64)["value"]);
}
