//! The broker with all of its ports, and the load generator's processes.

use std::fmt;
use std::io::{Seek, read_to_string};
use std::path::Path;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::MIB;
use crate::support::tls::Authority;
use crate::support::{BINARY, Broker, command};

pub const SHARDS: usize = 4;
pub const MEMORY_LIMIT: usize = 128 * MIB;

pub struct Rig {
    pub broker: Broker,
    pub authority: Authority,
    binary: String,
    runs: AtomicU64,
    deliveries: AtomicU64,
    names: AtomicU64,
}

impl Rig {
    pub fn start() -> Self {
        let binary = std::env::var("SHARDMQ").unwrap_or(BINARY.into());
        let (mut broker, authority) = (Broker::stopped(), Authority::new());
        let mut command = command(&binary, &broker.data_dir());
        command.args([format!("--shards={SHARDS}"), format!("--memory-limit={MEMORY_LIMIT}")]);
        // On a busy machine, a client may not get to its handshake in the usual time.
        command.args(authority.flags(&["--handshake-timeout=2m"]));
        let ports = ["mqtt", "mqtts", "stomp", "stomps", "ws", "wss"];
        command.args(ports.map(|port| format!("--{port}=127.0.0.1:0")));
        broker.launch(command);
        let (runs, deliveries, names) = Default::default();
        Self { broker, authority, binary, runs, deliveries, names }
    }

    /// One that has not been used, so that whatever the broker remembers by name adds up.
    pub fn name(&self, prefix: &str) -> String {
        format!("{prefix}-{}", self.names.fetch_add(1, Relaxed))
    }

    /// Starts the load generator. `line` is a scheme, such as `mqtt+wss`, and then its flags.
    pub fn load(&self, line: &str) -> Load<'_> {
        let (scheme, flags) = line.split_once(' ').unwrap();
        let address = self.broker.listener(scheme.rsplit('+').next().unwrap());
        let mut command = Command::new(Path::new(&self.binary).with_file_name("shardmq-loadgen"));
        command.env_clear().args(flags.split(' ')).args(["--json", "--timeout=2m", "--warmup=0s"]);
        command.args([format!("--url={scheme}://{address}"), "--ca".into()]);
        let output = tempfile::tempfile().unwrap();
        command.arg(self.authority.path("ca.pem"));
        command.stdout(output.try_clone().unwrap()).stderr(output.try_clone().unwrap());
        let process = command.spawn().expect("shardmq-loadgen is built beside shardmq");
        Load { rig: self, line: line.into(), process, output }
    }
}

impl fmt::Display for Rig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [runs, deliveries] = [&self.runs, &self.deliveries].map(|it| it.load(Relaxed));
        let connections = self.broker.metric("rabbitmq_connections_opened_total");
        let cpu = self.broker.cpu_time();
        write!(f, "{deliveries} deliveries checked in {runs} runs, {connections} connections, ")?;
        write!(f, "{cpu:.0?} of the broker's CPU")
    }
}

/// Dropping it kills the process, with whatever it has in flight.
pub struct Load<'a> {
    rig: &'a Rig,
    line: String,
    process: Child,
    output: std::fs::File,
}

impl Load<'_> {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    /// Waits for its end, at which its ledger must balance.
    pub fn finish(mut self) {
        let status = self.process.wait().unwrap();
        self.output.rewind().unwrap();
        let (output, line) = (read_to_string(&self.output).unwrap(), &self.line);
        assert!(status.success(), "{line}: {status}\n{output}");
        let report: Value = serde_json::from_str(&output).unwrap();
        assert_eq!(report["cleanup_error"], Value::Null, "{line}");
        self.rig.runs.fetch_add(1, Relaxed);
        self.rig.deliveries.fetch_add(report["delivered"].as_u64().unwrap(), Relaxed);
    }

    /// Has it stop publishing, drain and clean up.
    pub fn interrupt(self) {
        self.signal(Signal::INT);
        self.finish();
    }
}

impl Drop for Load<'_> {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}
