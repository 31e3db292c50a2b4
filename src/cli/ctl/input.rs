//! What comes from the operator: passwords, files, and pairs of names and values.

use std::io::{self, IsTerminal, Read};
use std::path::Path;

use serde_json::Value;

use super::output::escaped;
use super::{Kind, Result};

pub type Pair = (String, Value);

/// `NAME=VALUE`, where the value is JSON if it can be, and otherwise text.
pub fn pair(text: &str) -> std::result::Result<Pair, &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    let (name, value) = pair.ok_or("expected NAME=VALUE")?;
    Ok((name.into(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}

pub fn object(pairs: &[Pair]) -> Value {
    pairs.iter().cloned().collect()
}

/// A file, or for `-` what is left of standard input.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = match path == Path::new("-") {
        true => io::stdin().read_to_end(&mut bytes).map(|_| bytes),
        false => std::fs::read(path),
    };
    read.map_err(|error| Kind::Usage.because(format!("cannot read {}: {error}", path.display())))
}

pub fn login_password(user: &str, from_stdin: bool) -> Result<String> {
    if from_stdin && !io::stdin().is_terminal() {
        return line();
    }
    if !from_stdin && user == "guest" {
        return Ok("guest".into());
    }
    if !from_stdin && !io::stderr().is_terminal() {
        let text = format!("no terminal to ask for the password of {user}; use --password-stdin");
        return Err(Kind::Usage.because(text));
    }
    prompt(&format!("Password of {user}: "))
}

pub fn new_password(user: &str) -> Result<String> {
    crate::cli::new_password::read()
        .map_err(|error| Kind::Usage.because(format!("no new password for {user}: {error}")))
}

fn prompt(text: &str) -> Result<String> {
    rpassword::prompt_password(escaped(text))
        .map_err(|error| Kind::Usage.because(format!("cannot ask for a password: {error}")))
}

fn line() -> Result<String> {
    match io::stdin().lines().next() {
        Some(Ok(line)) => Ok(line.trim_start_matches('\u{feff}').into()),
        Some(Err(error)) => Err(Kind::Usage.because(format!("cannot read the password: {error}"))),
        None => Err(Kind::Usage.because("standard input ended before the password to log in with")),
    }
}
