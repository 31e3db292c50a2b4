//! One run, as a process of its own: it inherits nothing from earlier runs, and can always be ended.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use humantime::format_duration;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};

use super::Comparison;
use super::results::Outcome;
use super::selection::{Target, Trial, find};
use crate::usage::BrokerProcess;

/// A broker is quiet if it uses at most one of the kernel's 10 ms ticks in this time.
const QUIET_WINDOW: Duration = Duration::from_millis(250);
const QUIET_CPU: Duration = Duration::from_millis(15);

const POLL_EVERY: Duration = Duration::from_millis(50);

pub struct Runner<'a> {
    comparison: &'a Comparison,
    processes: Vec<BrokerProcess>,
    stop: &'a AtomicBool,
}

impl<'a> Runner<'a> {
    pub fn new(comparison: &'a Comparison, all: &[Target], stop: &'a AtomicBool) -> Result<Self> {
        let processes = all.iter().filter_map(|target| target.pid).map(BrokerProcess::new);
        Ok(Self { comparison, processes: processes.collect::<Result<_>>()?, stop })
    }

    /// Waits for all the brokers, since one that is still cleaning up takes the core and the disk
    /// from the next. Returns whether they went quiet in time.
    pub fn wait_for_quiet(&mut self) -> bool {
        if self.processes.is_empty() || self.comparison.settle.is_zero() {
            return true;
        }
        let began = Instant::now();
        while began.elapsed() < self.comparison.settle && !self.stop.load(Relaxed) {
            let before = Vec::from_iter(self.processes.iter_mut().map(BrokerProcess::cpu));
            sleep(QUIET_WINDOW);
            if self.processes.iter_mut().zip(before).all(|(it, was)| it.cpu() <= was + QUIET_CPU) {
                return true;
            }
        }
        false
    }

    pub fn run(&self, trial: &Trial, target: &Target) -> Result<Outcome> {
        let mut child = self.command(trial, target)?.spawn().context("cannot start a run")?;
        let limit = trial.length.saturating_add(self.comparison.overtime);
        if !wait(&mut child, limit, || self.stop.load(Relaxed))? {
            // Asked first, so that it can delete its queues.
            kill_process(Pid::from_child(&child), Signal::TERM)?;
            if !wait(&mut child, self.comparison.timeout, || false)? {
                child.kill()?;
                child.wait()?;
            }
            return Ok(Outcome::TimedOut(format!("not over after {}", format_duration(limit))));
        }
        // A report is one short line, so the pipe has held all of it.
        let output = child.wait_with_output()?;
        let report = || serde_json::from_slice(&output.stdout).context("the run gave no report");
        let error = String::from_utf8_lossy(&output.stderr);
        let why = error.trim().trim_start_matches("error: ");
        match output.status.code() {
            Some(0) => report().map(Outcome::Passed),
            Some(1) => report().map(Outcome::Faults),
            Some(2) => bail!("{why}"),
            Some(3) => Ok(Outcome::Refused(why.into())),
            _ => bail!("the run ended with {}. {}", output.status, error.trim()),
        }
    }

    fn command(&self, trial: &Trial, target: &Target) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        let url = target.url(trial.protocol).context("the broker lacks the protocol")?;
        command.args(&trial.arguments).arg("--json").env("AMQP_URL", url);
        match find(&self.comparison.consume_urls, &target.broker.name).filter(|_| trial.linked) {
            Some(url) => command.env("AMQP_CONSUME_URL", url),
            None => command.env_remove("AMQP_CONSUME_URL"),
        };
        command.arg(format!("--timeout={}", format_duration(self.comparison.timeout)));
        command.args(self.comparison.cores.iter().map(|core| format!("--cores={core}")));
        if let Some(authority) = &self.comparison.ca {
            command.arg("--ca").arg(authority);
        }
        command.args(target.pid.map(|pid| format!("--broker-pid={pid}")));
        // In its own group, a Ctrl-C reaches it once, through this process. Twice would end it at once.
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(command)
    }
}

/// Processes that are suspended until this is dropped.
pub struct Frozen(Vec<Pid>);

impl Frozen {
    pub fn new(pids: impl Iterator<Item = i32>) -> Result<Self> {
        let mut frozen = Self(Vec::new());
        for pid in pids.filter_map(Pid::from_raw) {
            match kill_process(pid, Signal::STOP) {
                // A broker that has died is reported by its own runs.
                Ok(()) | Err(Errno::SRCH) => frozen.0.push(pid),
                Err(error) => bail!("cannot suspend process {pid}: {error}"),
            }
        }
        Ok(frozen)
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        self.0.iter().for_each(|pid| _ = kill_process(*pid, Signal::CONT));
    }
}

/// Returns whether the child has exited.
fn wait(child: &mut Child, limit: Duration, give_up: impl Fn() -> bool) -> Result<bool> {
    let began = Instant::now();
    while child.try_wait()?.is_none() {
        if began.elapsed() >= limit || give_up() {
            return Ok(false);
        }
        sleep(POLL_EVERY);
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use rustix::process::{WaitOptions, waitpid};

    use super::*;

    #[test]
    fn a_frozen_process_stops_and_then_goes_on() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let pid = Pid::from_child(&child);
        let frozen = Frozen::new([pid.as_raw_pid()].into_iter()).unwrap();
        assert!(waitpid(Some(pid), WaitOptions::UNTRACED).unwrap().unwrap().1.stopped());
        drop(frozen);
        assert!(child.wait().unwrap().success());
    }
}
