//! The log, on standard error.

use std::io::{self, IsTerminal};

use crate::config::{Config, LogFormat};

pub(super) fn install(config: &Config) {
    // Reporting a failed write would panic, and a closed pipe must not stop the broker.
    let log = tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .log_internal_errors(false)
        .with_max_level(config.log_level)
        .with_target(false);
    match config.log_format {
        LogFormat::Json => log.json().flatten_event(true).init(),
        // Left alone, the subscriber uses colour unless NO_COLOR is set.
        LogFormat::Text if io::stderr().is_terminal() => log.init(),
        LogFormat::Text => log.with_ansi(false).init(),
    }
}
