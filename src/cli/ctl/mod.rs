//! `shardmq ctl`: a client of the management API, which knows nothing else of the broker.

mod access;
mod api;
mod definitions;
mod failure;
mod input;
mod links;
mod listing;
mod messages;
mod moving;
mod output;
mod policies;
mod route;
mod status;
mod table;
mod topology;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::builder::NonEmptyStringValueParser;
use clap::{ArgMatches, Args, FromArgMatches, Parser, Subcommand};

use api::Api;
use failure::{Failure, Kind, Result};
use output::Output;

const EXIT_STATUS: &str = "Exit status: 0 done, 1 failed, 2 bad usage, 3 cannot connect, \
                           4 login or access refused, 5 not found, 6 conflict.";

/// Manage a running broker through its HTTP API
#[derive(Parser)]
#[command(name = "ctl", after_help = EXIT_STATUS)]
pub(super) struct Ctl {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
#[command(next_help_heading = "Common options")]
struct Common {
    /// The virtual host [default: /, but all of them for lists, export and import]
    #[arg(long, short = 'V', global = true, env = "SHARDMQ_CTL_VHOST", value_parser = name())]
    vhost: Option<String>,
    /// Print JSON for scripts, in place of tables
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    connection: api::Options,
}

#[derive(Subcommand)]
enum Command {
    /// Show the broker's totals, rates and alarms
    Status,
    /// List queues, connections, users and more
    List(listing::List),
    /// Make a queue, an exchange or a virtual host, unless it exists
    #[command(subcommand)]
    Declare(topology::Declare),
    /// Delete a queue, an exchange or a virtual host
    #[command(subcommand)]
    Delete(topology::Delete),
    /// Bind a queue or an exchange to an exchange
    Bind(topology::Binding),
    /// Remove the binding that the same words would make
    Unbind(topology::Binding),
    /// Publish one message
    Publish(messages::Publish),
    /// Show which queues a message would reach, and why, without publishing it
    Route(route::Route),
    /// Take messages out of a queue and print them
    Get(messages::Get),
    /// Print a queue's first messages, leaving them as they are
    Peek(messages::Peek),
    /// Drop all of a queue's ready messages
    Purge(messages::Purge),
    /// Move messages to another queue, or through an exchange
    Move(moving::Move),
    /// Send dead letters back to the queues that they died in
    Replay(moving::Source),
    /// Close a client's connection
    Close(access::Close),
    /// Add, change and delete users
    #[command(subcommand)]
    Users(access::Users),
    /// Say what users may do in a virtual host
    #[command(subcommand)]
    Permissions(access::Permissions),
    /// Set and clear policies
    #[command(subcommand)]
    Policies(policies::Policies),
    /// Set and clear the limits of a virtual host or a user
    #[command(subcommand)]
    Limits(policies::Limits),
    /// Set, watch and restart shovels
    #[command(subcommand)]
    Shovels(links::Shovels),
    /// Set upstreams, and watch and restart federation links
    #[command(subcommand)]
    Federation(links::Federation),
    /// Write the definitions as JSON
    Export(definitions::Export),
    /// Add the definitions in a file from shardmq or RabbitMQ
    Import(definitions::Import),
}

/// What every command works with.
struct Context {
    api: Api,
    output: Output,
    /// The virtual host, if one was named.
    scope: Option<String>,
}

impl Context {
    fn vhost(&self) -> &str {
        self.scope.as_deref().unwrap_or("/")
    }
}

/// An empty name would leave a shorter path, which is some other route.
fn name() -> NonEmptyStringValueParser {
    NonEmptyStringValueParser::new()
}

pub(super) fn main(matches: &ArgMatches) -> ExitCode {
    let ctl = Ctl::from_arg_matches(matches).unwrap_or_else(|error| error.exit());
    let Err(Failure { kind, text }) = run(ctl) else { return ExitCode::SUCCESS };
    if kind != Kind::ReaderLeft {
        // With standard error gone, the status is all that can be said.
        _ = writeln!(io::stderr(), "error: {}", output::escaped(&text));
    }
    ExitCode::from(kind as u8)
}

fn run(Ctl { command, common }: Ctl) -> Result {
    let api = Api::new(common.connection)?;
    let cx = &Context { api, output: Output { json: common.json }, scope: common.vhost };
    match command {
        Command::Status => status::show(cx),
        Command::List(list) => list.run(cx),
        Command::Declare(declare) => declare.run(cx),
        Command::Delete(delete) => delete.run(cx),
        Command::Bind(binding) => binding.add(cx),
        Command::Unbind(binding) => binding.remove(cx),
        Command::Publish(publish) => publish.run(cx),
        Command::Route(route) => route.run(cx),
        Command::Get(get) => get.run(cx),
        Command::Peek(peek) => peek.run(cx),
        Command::Purge(purge) => purge.run(cx),
        Command::Move(transfer) => transfer.run(cx),
        Command::Replay(source) => source.replay(cx),
        Command::Close(close) => close.run(cx),
        Command::Users(users) => users.run(cx),
        Command::Permissions(permissions) => permissions.run(cx),
        Command::Policies(policies) => policies.run(cx),
        Command::Limits(limits) => limits.run(cx),
        Command::Shovels(shovels) => shovels.run(cx),
        Command::Federation(federation) => federation.run(cx),
        Command::Export(export) => export.run(cx),
        Command::Import(import) => import.run(cx),
    }
}
