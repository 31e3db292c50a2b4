//! The real binary, on free ports and a temporary folder.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Client, PATIENCE, eventually};

pub const BINARY: &str = env!("CARGO_BIN_EXE_shardmq");

/// A command that has free ports, this data folder and none of the caller's settings. They are
/// given as variables, so that flags override them.
pub fn command(program: &str, data_dir: &Path) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if ["SHARDMQ_", "RABBITMQ_"].iter().any(|own| name.to_string_lossy().starts_with(own)) {
            command.env_remove(name);
        }
    }
    command.env("SHARDMQ_DATA_DIR", data_dir).env("SHARDMQ_LOG_FORMAT", "json");
    command.env("SHARDMQ_AMQP", "127.0.0.1:0").env("SHARDMQ_HTTP", "127.0.0.1:0");
    command.stdin(Stdio::null());
    command
}

/// Dropping it kills the process. It then shows the log if the test is failing, and fails the test
/// if the process had ended unasked.
pub struct Broker {
    pub amqp: SocketAddr,
    pub http: SocketAddr,
    pub amqps: Option<SocketAddr>,
    pub https: Option<SocketAddr>,
    process: Option<(Child, JoinHandle<()>)>,
    log: Arc<Mutex<String>>,
    folder: TempDir,
}

impl Broker {
    /// Returns once the broker accepts connections.
    pub fn start(shards: usize, flags: &[&str]) -> Self {
        let mut broker = Self::stopped();
        broker.restart(shards, flags);
        broker
    }

    /// Only a folder, to be filled before the first [`restart`](Self::restart).
    pub fn stopped() -> Self {
        let nowhere = SocketAddr::from(([127, 0, 0, 1], 0));
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        Self {
            amqp: nowhere,
            http: nowhere,
            amqps: None,
            https: None,
            process: None,
            log: Arc::default(),
            folder,
        }
    }

    /// Starts a stopped broker on the same folder. Its addresses change.
    pub fn restart(&mut self, shards: usize, flags: &[&str]) {
        let mut command = command(BINARY, &self.data_dir());
        command.args(["serve", "--shards", &shards.to_string()]).args(flags);
        self.launch(command);
    }

    /// Like [`restart`](Self::restart), with a [`command`] that runs the broker in its own way.
    pub fn launch(&mut self, mut command: Command) {
        assert!(self.process.is_none(), "the broker is still running");
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        let (log, (sender, lines)) = (self.log.clone(), mpsc::channel());
        let reader = thread::spawn(move || {
            for line in stderr.lines().map_while(Result::ok) {
                log.lock().unwrap().extend([&line, "\n"]);
                // Nobody listens once the broker is ready.
                let _ = sender.send(line);
            }
        });
        self.process = Some((child, reader));
        self.await_ready(&lines);
    }

    fn await_ready(&mut self, lines: &Receiver<String>) {
        loop {
            let line = lines.recv_timeout(PATIENCE).expect("the broker never became ready");
            let event: serde_json::Value = serde_json::from_str(&line).unwrap_or_default();
            let address = || event["address"].as_str().unwrap().parse().unwrap();
            match (event["message"].as_str(), event["protocol"].as_str()) {
                (Some("listening"), Some("amqp")) => self.amqp = address(),
                (Some("listening"), Some("http")) => self.http = address(),
                (Some("listening"), Some("amqps")) => self.amqps = Some(address()),
                (Some("listening"), Some("https")) => self.https = Some(address()),
                (Some("ready"), _) => return,
                _ => {}
            }
        }
    }

    /// Where it listens for a protocol, as the log names it.
    #[track_caller]
    pub fn listener(&self, protocol: &str) -> SocketAddr {
        let log = self.log();
        let lines = log.lines().filter(|line| line.contains("listening"));
        let mut events = lines.filter_map(|line| serde_json::from_str(line).ok());
        let is_it =
            |it: &serde_json::Value| it["message"] == "listening" && it["protocol"] == protocol;
        events.rfind(is_it).expect("no such port")["address"].as_str().unwrap().parse().unwrap()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub fn url(&self) -> String {
        format!("amqp://guest:guest@{}/%2f", self.amqp)
    }

    /// An open connection, with channel 1 open.
    pub fn client(&self) -> Client {
        Client::connect(self.amqp)
    }

    /// Everything logged so far, over all restarts.
    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("the broker is stopped").0.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid().cast_signed()).unwrap(), signal).unwrap();
    }

    /// Waits for the process to end and for the last of its log.
    pub fn wait(&mut self) -> ExitStatus {
        let (child, _) = self.process.as_mut().expect("the broker is stopped");
        eventually("the broker exits", || child.try_wait().unwrap().is_some());
        let (mut child, reader) = self.process.take().unwrap();
        reader.join().unwrap();
        child.wait().unwrap()
    }

    /// Sends SIGTERM, and checks that the broker exits with 0.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.wait().code(), Some(0));
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.wait();
    }

    /// The page at `/metrics`.
    pub fn metrics(&self) -> String {
        let mut stream = TcpStream::connect(self.http).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        let (head, page) = response.split_once("\r\n\r\n").unwrap();
        assert!(head.contains(" 200 "), "{head}");
        page.to_owned()
    }

    /// One sample, by its name and any labels as the page has them.
    #[track_caller]
    pub fn metric(&self, series: &str) -> i64 {
        let page = self.metrics();
        let value = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("{series} is not in\n{page}")).parse().unwrap()
    }

    #[track_caller]
    pub fn await_metric(&self, series: &str, value: i64) {
        eventually(&format!("{series} is {value}"), || self.metric(series) == value);
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        let mut died = None;
        if let Some((mut child, reader)) = self.process.take() {
            died = child.try_wait().unwrap();
            child.kill().unwrap();
            child.wait().unwrap();
            reader.join().unwrap();
        }
        let log = self.log();
        let crashed = died.is_some() || log.contains("panicked at");
        if thread::panicking() || crashed {
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(60)..].join("\n");
            eprintln!("---- the end of the broker's log ----\n{tail}");
        }
        assert!(thread::panicking() || !crashed, "the broker crashed: {died:?}");
    }
}
