//! The command line of the load generator.

use std::ffi::OsString;
use std::io::Write;
use std::ops::ControlFlow;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, anyhow};
use clap::builder::PossibleValuesParser;
use clap::{CommandFactory, Parser, Subcommand};
use indicatif::ProgressBar;
use shardmq::cli::Reference;
use shardmq_loadgen::{Comparison, Options, Refusal, SCENARIOS, Scenario, Workload, run};
use signal_hook::consts::{SIGINT, SIGTERM};

/// Loads an AMQP 0-9-1, MQTT or STOMP broker, and checks every delivery for loss, duplication,
/// order and damage.
///
/// Exits with 1 if it finds a fault, with 2 if it cannot run, and with 3 if the broker refuses the set-up.
#[derive(Parser)]
#[command(name = "shardmq-loadgen", version, args_override_self = true)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// A named set of flags, which any others override
    #[arg(value_parser = PossibleValuesParser::new(SCENARIOS.iter().map(|it| it.name)))]
    scenario: Option<String>,
    /// List the scenarios with their flags
    #[arg(long)]
    list: bool,
    /// Print the report as one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    workload: Workload,
}

#[derive(Subcommand)]
enum Command {
    Compare(Box<Comparison>),
    #[command(flatten)]
    Describe(Reference),
}

/// Parses twice: once to find the scenario, then with its flags ahead of the user's.
fn parse() -> Cli {
    let cli = Cli::parse();
    let Some(scenario) = cli.scenario.as_deref().and_then(Scenario::named) else {
        return cli;
    };
    let mut arguments: Vec<_> = std::env::args_os().collect();
    arguments.splice(1..1, scenario.flags.split_whitespace().map(OsString::from));
    Cli::parse_from(arguments)
}

fn execute(cli: &Cli) -> Result<ExitCode> {
    let mut out = std::io::stdout();
    if cli.list {
        SCENARIOS.iter().try_for_each(|it| writeln!(out, "{:<24}{}", it.name, it.flags))?;
        return Ok(ExitCode::SUCCESS);
    }
    if let Some(Command::Describe(reference)) = &cli.command {
        reference.describe(Cli::command()).map_err(|error| anyhow!("{error}"))?;
        return Ok(ExitCode::SUCCESS);
    }
    // The first signal ends the run in good order, and a second ends it at once.
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, stop.clone())?;
        signal_hook::flag::register(signal, stop.clone())?;
    }
    if let Some(Command::Compare(comparison)) = &cli.command {
        let verdict = comparison.perform(&stop)?;
        write!(out, "{}", verdict.table)?;
        return Ok(if verdict.faultless { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    }
    let spinner = ProgressBar::new_spinner();
    let report = run(&cli.options, &cli.workload, |progress| {
        spinner.set_message(progress.to_string());
        spinner.tick();
        if stop.load(Ordering::Relaxed) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    });
    spinner.finish_and_clear();
    let report = report?;
    if cli.json {
        let mut json = serde_json::to_value(&report)?;
        json["scenario"] = cli.scenario.clone().into();
        writeln!(out, "{json}")?;
    } else {
        write!(out, "{report}")?;
    }
    Ok(if report.faults.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn main() -> ExitCode {
    execute(&parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(if error.is::<Refusal>() { 3 } else { 2 })
    })
}
