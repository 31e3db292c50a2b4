//! `shardmq ctl` against the broker.

mod access;
mod messages;
mod reaching;
mod topology;

use std::io::Write;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use serde_json::Value;

use crate::support::{BINARY, Broker, command};

/// Each method takes words that are separated by single spaces. A `+` in one stands for a space.
struct Ctl {
    url: String,
}

impl Ctl {
    fn of(broker: &Broker) -> Self {
        Self { url: format!("http://{}", broker.http) }
    }

    fn command(&self, words: &str) -> Command {
        let mut command = command(BINARY, Path::new("unused"));
        command.arg("ctl").args(words.split(' ').map(|word| word.replace('+', " ")));
        command.env("SHARDMQ_CTL_URL", &self.url).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn output(&self, words: &str, input: &[u8]) -> Output {
        let mut child = self.command(words).stdin(Stdio::piped()).spawn().unwrap();
        // It may have no use for the input.
        _ = child.stdin.take().unwrap().write_all(input);
        child.wait_with_output().unwrap()
    }

    /// It must succeed, with nothing on standard error. Returns what it printed.
    #[track_caller]
    fn feed(&self, words: &str, input: impl AsRef<[u8]>) -> String {
        let output = self.output(words, input.as_ref());
        assert!(output.status.success() && output.stderr.is_empty(), "{words}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn run(&self, words: &str) -> String {
        self.feed(words, "")
    }

    #[track_caller]
    fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{words} --json"))).unwrap()
    }

    /// One field of each item.
    #[track_caller]
    fn each(&self, words: &str, field: &str) -> Value {
        self.json(words).as_array().unwrap().iter().map(|item| item[field].clone()).collect()
    }

    /// A table's rows, with one space between cells.
    #[track_caller]
    fn rows(&self, words: &str) -> Vec<String> {
        let row = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
        self.run(words).lines().skip(1).map(row).collect()
    }

    #[track_caller]
    fn fails_on(&self, words: &str, input: &str, status: i32, hint: &str) {
        let output = self.output(words, input.as_bytes());
        assert_eq!(output.status.code(), Some(status), "{words}: {output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(hint), "{words}: {output:?}");
    }

    #[track_caller]
    fn fails(&self, words: &str, status: i32, hint: &str) {
        self.fails_on(words, "", status, hint);
    }
}

fn start() -> (Broker, Ctl) {
    let broker = Broker::start(3, &[]);
    let ctl = Ctl::of(&broker);
    (broker, ctl)
}
