//! `gpuvitals completions` prints a script that teaches a shell the subcommands and flags.

use std::io::{Write, stdout};
use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

use crate::cli::Cli;

#[derive(clap::Args, Debug)]
pub struct Args {
    shell: Shell,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // The generators offer hidden subcommands too, so those are left out here.
    let all = Cli::command();
    let public = all.get_subcommands().filter(|one| !one.is_hide_set());
    let mut command = clap::Command::new("gpuvitals")
        .version(env!("CARGO_PKG_VERSION"))
        .args(all.get_arguments())
        .subcommands(public);
    // They also panic when they cannot write.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "gpuvitals", &mut script);
    stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
