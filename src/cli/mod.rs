//! The `shardmq` command: its arguments, its log, and a function for each subcommand.

mod arguments;
mod ctl;
mod logging;
mod new_password;
mod panics;
mod reference;
mod serve;
mod tune;

use std::error::Error;
use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use arguments::Action;
pub use reference::Reference;

use crate::{config, server};

type Outcome = Result<(), Box<dyn Error>>;

/// The status for a bad flag or setting, as clap uses it.
const USAGE: u8 = 2;

pub fn main() -> ExitCode {
    panics::make_fatal();
    let (action, mut sources) =
        arguments::parse(std::env::args_os()).unwrap_or_else(|error| error.exit());
    // These have no use for the broker's variables, and must not fail on them.
    if !matches!(action, Action::Ctl(_) | Action::SampleConfig | Action::Describe(_)) {
        sources.variables = std::env::vars_os().collect();
    }
    let config = match sources.load() {
        Ok(config) => config,
        Err(error) => return fail(&error, USAGE.into()),
    };
    logging::install(&config);
    let outcome = match action {
        Action::Serve => serve::run(config),
        Action::Salvage => server::salvage(&config).map_err(Box::from).and_then(print),
        Action::ResetPassword(user) => {
            server::reset_password(&config.data_dir, &user, new_password::read).and_then(print)
        }
        Action::Tune => tune::run(&config),
        Action::Ctl(matches) => return ctl::main(&matches),
        Action::SampleConfig => print(config::sample(&sources.flags)),
        Action::Describe(reference) => reference.describe(arguments::command()),
    };
    outcome.map_or_else(|error| fail(&*error, ExitCode::FAILURE), |()| ExitCode::SUCCESS)
}

/// A reader that stops early, such as `head`, is no failure.
fn print(report: impl Display) -> Outcome {
    match writeln!(io::stdout(), "{}", report.to_string().trim_end()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn fail(error: &dyn Error, status: ExitCode) -> ExitCode {
    // With standard error gone, the status is all that can be said.
    let _ = writeln!(io::stderr(), "error: {error}");
    status
}
