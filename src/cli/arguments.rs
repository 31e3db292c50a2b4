//! The command line, with a flag made from each setting.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgMatches, Command, CommandFactory, FromArgMatches, Subcommand, value_parser};

use super::Reference;
use super::ctl::Ctl;
use crate::config::{CONFIG_VARIABLE, SETTINGS, Setting, Sources};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Serve,
    Salvage,
    ResetPassword(String),
    Tune,
    Ctl(ArgMatches),
    SampleConfig,
    Describe(Reference),
}

/// Returns what to do, and the file and flags to do it with.
pub(super) fn parse(
    arguments: impl IntoIterator<Item = impl Into<OsString> + Clone>,
) -> Result<(Action, Sources), clap::Error> {
    let matches = command().try_get_matches_from(arguments).map_err(without_usage)?;
    if matches.subcommand_name().is_some_and(Reference::has_subcommand) {
        return Ok((Action::Describe(Reference::from_arg_matches(&matches)?), Sources::default()));
    }
    let (name, matches) = matches.subcommand().unwrap_or(("serve", &matches));
    let action = match name {
        "salvage" => Action::Salvage,
        "reset-password" => {
            Action::ResetPassword(matches.get_one("user").cloned().unwrap_or_default())
        }
        "tune" => Action::Tune,
        "ctl" => return Ok((Action::Ctl(matches.clone()), Sources::default())),
        "sample-config" => Action::SampleConfig,
        _ => Action::Serve,
    };
    let flags = SETTINGS.iter().filter_map(|setting| {
        let value = matches.try_get_one::<String>(setting.key).ok()??;
        Some((setting, value.clone()))
    });
    let file = matches.try_get_one::<PathBuf>("config").ok().flatten().cloned();
    Ok((action, Sources { file, flags: flags.collect(), variables: Vec::new() }))
}

pub(super) fn command() -> Command {
    let serve = Command::new("serve").about("Run the broker (the default)");
    let salvage = Command::new("salvage")
        .about("Make a damaged data folder open again, keeping all that can still be read");
    let reset = Command::new("reset-password")
        .about("Set a user's password in a stopped broker's data folder, from a prompt or standard input")
        .arg(Arg::new("user").value_name("USER").required(true).help("Created as an administrator if absent"));
    let tune = Command::new("tune")
        .about("Inspect this host and print each finding with its fix, changing nothing");
    let sample = Command::new("sample-config")
        .about("Print a configuration file that explains every setting")
        .args(SETTINGS.iter().filter(|setting| setting.key == "data_dir").map(flag));
    let program = with_flags(Command::new("shardmq"), |_| true)
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .args_conflicts_with_subcommands(true)
        .args_override_self(true)
        .subcommand(with_flags(serve, |_| true))
        .subcommand(with_flags(salvage, |key| key == "data_dir"))
        .subcommand(with_flags(reset, |key| key == "data_dir"))
        .subcommand(with_flags(tune, |key| ["data_dir", "shards", "cores"].contains(&key)))
        .subcommand(Ctl::command())
        .subcommand(sample);
    Reference::augment_subcommands(program)
}

fn with_flags(command: Command, wanted: impl Fn(&str) -> bool) -> Command {
    let file = Arg::new("config").long("config").value_name("FILE").help("A TOML file of settings");
    command
        .arg(file.value_parser(value_parser!(PathBuf)))
        .args(SETTINGS.iter().filter(|setting| wanted(setting.key)).map(flag))
        .after_help(format!(
            "A flag such as --data-dir overrides the variable SHARDMQ_DATA_DIR, which overrides\n\
             the key data_dir in the file. {CONFIG_VARIABLE} can name the file."
        ))
}

/// clap is given no default or variable, because the file ranks between the two.
fn flag(setting: &'static Setting) -> Arg {
    let flag = Arg::new(setting.key).long(setting.flag()).value_name(setting.placeholder);
    let flag = flag.help_heading(setting.group);
    if setting.is_secret() {
        // A password that starts with a dash would otherwise be echoed as an unknown flag.
        flag.help(setting.help()).allow_hyphen_values(true)
    } else {
        let help = format!("{} [default: {}]", setting.help(), setting.default);
        flag.help(help).allow_negative_numbers(true)
    }
}

/// Keeps the complaint about a misspelt name down to the name and the nearest valid one.
fn without_usage(mut error: clap::Error) -> clap::Error {
    if matches!(error.kind(), ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand) {
        error.remove(ContextKind::Usage);
    }
    error
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    fn run(line: &str) -> Result<(Action, Config), String> {
        let (action, sources) = parse(line.split(' ')).map_err(|error| error.to_string())?;
        Ok((action, sources.load().map_err(|error| error.to_string())?))
    }

    #[test]
    fn no_subcommand_means_serve() {
        let expected = Ok((Action::Serve, Config { shards: Some(3), ..Config::default() }));
        assert_eq!(run("shardmq --shards 3"), expected);
        assert_eq!(run("shardmq serve --shards 1 --shards=3"), expected);
        assert_eq!(run("shardmq"), Ok((Action::Serve, Config::default())));
    }

    #[test]
    fn other_subcommands_take_only_the_flags_that_concern_them() {
        let config = Config { data_dir: "d".into(), ..Config::default() };
        assert_eq!(run("shardmq salvage --data-dir d"), Ok((Action::Salvage, config.clone())));
        assert_eq!(run("shardmq tune --data-dir d"), Ok((Action::Tune, config)));
        assert!(run("shardmq salvage --heartbeat 5").is_err());
    }

    #[test]
    fn a_flag_before_a_subcommand_is_refused_rather_than_lost() {
        assert!(run("shardmq --data-dir d salvage").unwrap_err().contains("salvage"));
    }

    #[test]
    fn a_misspelt_flag_or_subcommand_is_refused_with_the_nearest_one() {
        assert!(run("shardmq --memory_limit 1GiB").unwrap_err().contains("'--memory-limit'"));
        assert!(run("shardmq serv").unwrap_err().contains("'serve'"));
    }

    #[test]
    fn the_help_lists_settings_under_their_groups() {
        let help = run("shardmq serve --help").unwrap_err();
        let ports = help.split("\n\n").find(|section| section.starts_with("Ports:")).unwrap();
        assert!(ports.contains("--mqtts <") && !ports.contains("--tls-cert <"), "{ports}");
    }

    #[test]
    fn the_help_shows_every_default_but_the_password() {
        let help = run("shardmq serve --help").unwrap_err();
        for setting in SETTINGS {
            let flag = format!("--{} <", setting.flag());
            let entry = help.split_once(&flag).unwrap().1.split("  --").next().unwrap();
            assert_eq!(entry.contains(setting.default), !setting.is_secret(), "{entry}");
        }
    }
}
