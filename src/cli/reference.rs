//! The subcommands with which a program describes its own command line, to shells and to `man`.
//! The load generator has them too.

use std::error::Error;
use std::path::PathBuf;

use clap::{Command, Subcommand};
use clap_complete::Shell;

#[derive(Clone, Debug, PartialEq, Eq, Subcommand)]
pub enum Reference {
    /// Print a script that makes a shell complete these commands
    Completions { shell: Shell },
    /// Write a manual page for each of these commands into a folder
    Man { folder: PathBuf },
}

impl Reference {
    pub fn describe(&self, mut program: Command) -> Result<(), Box<dyn Error>> {
        match self {
            Self::Completions { shell } => {
                let (name, mut script) = (program.get_name().to_owned(), Vec::new());
                clap_complete::generate(*shell, &mut program, &name, &mut script);
                // For bash, clap_complete spells a dash in the program's name in two ways, and so
                // never finds the subcommands.
                let (stray, usual) = (name.replace('-', "__subcmd__"), name.replace('-', "__"));
                super::print(String::from_utf8_lossy(&script).replace(&stray, &usual))
            }
            Self::Man { folder } => std::fs::create_dir_all(folder)
                .and_then(|()| clap_mangen::generate_to(program, folder))
                .map_err(|error| format!("cannot write to {}: {error}", folder.display()).into()),
        }
    }
}
