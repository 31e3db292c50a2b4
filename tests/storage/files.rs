//! Looking into a data folder, and running the commands that are expected to exit.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use crate::support::{BINARY, Broker, command, eventually};

/// The files whose names end like this, in order of name.
pub fn files(broker: &Broker, ending: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(broker.data_dir()).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| name(path).ends_with(ending)).collect();
    paths.sort();
    paths
}

pub fn name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

pub fn contents(broker: &Broker) -> BTreeMap<PathBuf, Vec<u8>> {
    files(broker, "").into_iter().map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

/// The disk space that the folder takes. A running broker may remove a file at any time.
pub fn used_bytes(broker: &Broker) -> usize {
    let blocks = files(broker, "").into_iter().flat_map(fs::metadata).map(|file| file.blocks());
    blocks.sum::<u64>() as usize * 512
}

pub fn free_bytes(folder: &Path) -> u64 {
    let stats = rustix::fs::statvfs(folder).unwrap();
    stats.f_bavail * stats.f_frsize
}

/// Runs a subcommand on the broker's folder, and returns its exit status and all that it printed.
/// One that starts to serve is killed, and has the status -1.
#[track_caller]
pub fn run(broker: &Broker, subcommand: &str) -> (i32, String) {
    let output = tempfile::NamedTempFile::new().unwrap();
    let sink = || Stdio::from(File::options().append(true).open(output.path()).unwrap());
    let printed = || fs::read_to_string(output.path()).unwrap();
    let mut command = command(BINARY, &broker.data_dir());
    let mut child = command.arg(subcommand).stdout(sink()).stderr(sink()).spawn().unwrap();
    eventually("the command exits or serves", || {
        child.try_wait().unwrap().is_some() || printed().contains("\"ready\"")
    });
    child.kill().unwrap();
    (child.wait().unwrap().code().unwrap_or(-1), printed())
}

/// Checks that the broker refuses its folder and changes nothing in it, and returns the reason.
#[track_caller]
pub fn refusal(broker: &Broker) -> String {
    let before = contents(broker);
    let (status, printed) = run(broker, "serve");
    assert_eq!(status, 1, "{printed}");
    assert!(contents(broker) == before, "a refused folder was changed:\n{printed}");
    printed
}
