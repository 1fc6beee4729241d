//! The hidden subcommand that is one benchmark run.

use std::process::ExitCode;

#[derive(clap::Args, Debug)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<ExitCode> {
    crate::bench::run_child()?;
    Ok(ExitCode::SUCCESS)
}
