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
        return line("the password to log in with");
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
    let password = if io::stdin().is_terminal() {
        let password = prompt(&format!("New password of {user}: "))?;
        if prompt("The same again: ")? != password {
            return Err(Kind::Usage.because("the two passwords differ"));
        }
        password
    } else {
        line("the new password")?
    };
    if password.is_empty() {
        return Err(Kind::Usage.because("the new password is empty; for none, use --no-password"));
    }
    Ok(password)
}

fn prompt(text: &str) -> Result<String> {
    rpassword::prompt_password(escaped(text))
        .map_err(|error| Kind::Usage.because(format!("cannot ask for a password: {error}")))
}

fn line(what: &str) -> Result<String> {
    match io::stdin().lines().next() {
        Some(Ok(line)) => Ok(line.trim_start_matches('\u{feff}').into()),
        Some(Err(error)) => Err(Kind::Usage.because(format!("cannot read {what}: {error}"))),
        None => Err(Kind::Usage.because(format!("standard input ended before {what}"))),
    }
}
