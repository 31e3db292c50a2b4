//! TLS and the scenarios of the extensions, against the real broker.

use std::io::{BufRead, BufReader, Lines, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Stdio};

use serde_json::Value;
use shardmq_loadgen::SCENARIOS;
use tempfile::TempDir;

pub struct Broker {
    process: Child,
    pub url: String,
    http: String,
    _log: Lines<BufReader<ChildStderr>>,
    _folder: TempDir,
}

impl Broker {
    pub fn start() -> Self {
        Self::start_for("amqp", &[])
    }

    pub fn start_for(protocol: &str, flags: &[&str]) -> Self {
        // Cargo names only this package's programs. Testing the workspace builds the broker too.
        let program = Path::new(env!("CARGO_BIN_EXE_shardmq-loadgen")).with_file_name("shardmq");
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut command = Command::new(program);
        command.args(["serve", "--shards=2", "--amqp=127.0.0.1:0", "--http=127.0.0.1:0"]);
        command.args(flags);
        command.env_clear().env("SHARDMQ_DATA_DIR", folder.path().join("data"));
        command.env("SHARDMQ_LOG_FORMAT", "json").stderr(Stdio::piped());
        let mut process = command.spawn().expect("run `cargo build` or `cargo test --workspace`");
        let mut log = BufReader::new(process.stderr.take().unwrap()).lines();
        let events = log.by_ref().map_while(Result::ok);
        let events = events.filter_map(|line| serde_json::from_str::<Value>(&line).ok());
        let ours = |event: &Value| event["protocol"] == protocol || event["protocol"] == "http";
        let listening = Vec::from_iter(events.filter(ours).take(2));
        let [url, http] = [protocol, "http"].map(|name| {
            let event = listening.iter().find(|it| it["protocol"] == name);
            event.expect("it never listened")["address"].as_str().unwrap().to_owned()
        });
        Self { process, url: format!("{protocol}://{url}"), http, _log: log, _folder: folder }
    }

    /// Creates something through the management API.
    pub fn put(&self, path: &str, body: Value) {
        let (mut socket, body) = (TcpStream::connect(&self.http).unwrap(), body.to_string());
        let request = format!(
            "PUT /api/{path} HTTP/1.1\r\nHost: {}\r\nAuthorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
            self.http,
            body.len()
        );
        socket.write_all(request.as_bytes()).unwrap();
        let answer = std::io::read_to_string(socket).unwrap();
        assert!(answer.starts_with("HTTP/1.1 201"), "{path}: {answer}");
    }

    pub fn report(&self, flags: &str) -> Value {
        let output = crate::loadgen(&self.url, flags);
        assert!(output.status.success(), "{flags}: {output:?}");
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(report["cleanup_error"], Value::Null, "{flags}");
        report
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

#[test]
fn every_extension_accounts_for_every_message() {
    let broker = Broker::start();
    let names = SCENARIOS.iter().map(|scenario| scenario.name);
    for name in names.skip_while(|it| *it != "queue-ttl").take_while(|it| *it != "delay-park") {
        let (smaller, deliveries) = match name {
            "dead-maxlen" => ("", 1000),
            "cc" => ("", 10_000),
            "reject-publish" => ("--prefetch 50 --queue-arg x-max-length-bytes=25600", 2000),
            "priority" => ("--prefetch 50 --backlog 200", 2000),
            "delay-lateness" => ("--delay 1ms..20ms --rate 20000", 2000),
            _ => ("", 2000),
        };
        let report = broker.report(&format!("{name} {smaller} --count 2000"));
        let [delivered, refused] =
            ["delivered", "refused"].map(|key| report[key].as_u64().unwrap());
        assert_eq!(delivered + refused, deliveries, "{name}");
        assert_eq!(refused > 0, name == "reject-publish", "{name}");
    }
}

#[test]
fn short_delays_pass_the_long_ones_that_an_earlier_run_parked() {
    let broker = Broker::start();
    assert_eq!(broker.report("delay-park --count 5000")["confirmed"], 5000);
    for _ in 0..2 {
        assert_eq!(broker.report("delay-parked --delay 1ms..20ms --count 50")["delivered"], 50);
    }
}

#[test]
fn runs_and_comparisons_go_over_tls_to_a_broker_that_is_trusted() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, text: String| {
        let path = folder.path().join(name);
        std::fs::write(&path, text).unwrap();
        path.to_str().unwrap().to_owned()
    };
    let new = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let own = new();
    let (ca, key) = (file("cert", own.cert.pem()), file("key", own.signing_key.serialize_pem()));
    let flags = ["--amqps=127.0.0.1:0", "--tls-cert", &ca, "--tls-key", &key];
    let broker = Broker::start_for("amqps", &flags);
    for flags in ["pipe-0 --count 5000", "pipe-64k --count 300", "pipe-1k --size 5MiB --count 4"] {
        let report = broker.report(&format!("{flags} --ca {ca}"));
        assert_eq!(report["delivered"].to_string(), flags.rsplit(' ').next().unwrap());
    }

    let stranger = format!("--ca {}", file("stranger", new().cert.pem()));
    for (flags, complaint) in [("", "needs --ca"), (&*stranger, "invalid peer certificate")] {
        let output = crate::loadgen(&broker.url, flags);
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(complaint), "{output:?}");
    }

    let mut compare = Command::new(env!("CARGO_BIN_EXE_shardmq-loadgen"));
    compare.args(["compare", "pipe-1k", "--rounds=1", "--warmup=10ms", "--duration=50ms"]);
    compare.args(["--ca", &ca, "--broker", &format!("shardmq={}", broker.url), "--out"]);
    let output = compare.arg(folder.path()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}
