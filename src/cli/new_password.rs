//! Asking for a password to set.

use std::io::{self, IsTerminal};

/// Asks twice at a terminal, without echo. Otherwise it is the first line of standard input.
pub(super) fn read() -> io::Result<String> {
    let password = if io::stdin().is_terminal() {
        let password = rpassword::prompt_password("New password: ")?;
        if rpassword::prompt_password("Once more: ")? != password {
            return Err(io::Error::other("the two passwords differ"));
        }
        password
    } else {
        let line = io::stdin().lines().next().transpose()?;
        let line =
            line.ok_or_else(|| io::Error::other("standard input ended before a password"))?;
        line.trim_start_matches('\u{feff}').into()
    };
    if password.is_empty() {
        return Err(io::Error::other("the password is empty"));
    }
    Ok(password)
}
