//! `export` and `import`.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use clap::Args;

use super::api::{Route, route};
use super::output::{self, while_spinning};
use super::{Context, Failure, Kind, Result, input};

fn definitions(cx: &Context) -> Route {
    route(&Vec::from_iter(["definitions"].into_iter().chain(cx.scope.as_deref())))
}

#[derive(Args)]
pub struct Export {
    /// Where to write them; - is standard output
    #[arg(default_value = "-")]
    file: PathBuf,
}

impl Export {
    pub fn run(self, cx: &Context) -> Result {
        // All of it arrives before the file is touched, so a failed request leaves the last export.
        let mut json = while_spinning("exporting", || cx.api.send("GET", &definitions(cx), b""))?;
        json.push(b'\n');
        if self.file == Path::new("-") {
            return output::write(&json);
        }
        // It holds the hashes of passwords.
        let file =
            OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&self.file);
        file.and_then(|mut file| file.write_all(&json)).map_err(|error| {
            Kind::Other.because(format!("cannot write {}: {error}", self.file.display()))
        })
    }
}

#[derive(Args)]
pub struct Import {
    /// The file; - is standard input
    file: PathBuf,
}

impl Import {
    pub fn run(self, cx: &Context) -> Result {
        let json = input::read(&self.file)?;
        let imported = while_spinning("importing", || cx.api.send("POST", &definitions(cx), &json));
        imported.map(drop).map_err(|Failure { kind, text }| {
            kind.because(format!("cannot import {}: {text}", self.file.display()))
        })
    }
}
