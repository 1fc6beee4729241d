//! Parses the command line and runs the subcommand, each of which has a file in `commands`.

mod commands;
mod flags;
mod output;

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{Parser, Subcommand};
use commands::*;

use crate::bench::run_child as run_bench_child;
use crate::probe::run_child as run_probe_child;

/// NVIDIA GPU metrics for Prometheus, a one-second history, and benchmarks that find slow GPUs.
#[derive(Parser)]
#[command(name = "gpuvitals", version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: serve::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon (the default)
    Serve(Box<serve::Args>),
    /// Average a metric over the history
    Average(average::Args),
    /// Query the history with read-only SQL
    Sql(sql::Args),
    /// Add nvidia-smi and SystemDS logs to the history
    Import(import::Args),
    /// Write the history's raw samples as CSV or OpenMetrics
    Export(export::Args),
    /// List workloads and application runs with what they took of the GPUs, or show one in detail
    Report(report::Args),
    /// Benchmark GPUs now; exit 1 if one is slow or wrong, 2 if the benchmarks could not run
    Bench(bench::Args),
    /// Keep benchmarks off some GPUs, while a command runs or until `free`
    Reserve(reserve::Args),
    /// Run a CUDA program, and report its allocations and copies without changing it
    Run(run::Args),
    /// End a job's reservation
    Free(free::Args),
    /// Run a tuning strategy on a recorded search space
    Tune(tune::Args),
    /// Say what works on this host, what does not, and why
    Doctor(doctor::Args),
    /// Exit 0 if this host's daemon answers, whatever the GPUs do
    Health(health::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    #[command(hide = true)]
    Probe,
    #[command(hide = true)]
    BenchRun,
    #[command(hide = true)]
    RunRelay(run::RelayArgs),
}

/// Runs the command line, whose first word is the program's name.
pub fn main(words: impl IntoIterator<Item = std::ffi::OsString>) -> ExitCode {
    let cli = match Cli::try_parse_from(words) {
        Ok(cli) => cli,
        Err(help)
            if matches!(
                help.kind(),
                ErrorKind::DisplayHelp | ErrorKind::DisplayVersion
            ) =>
        {
            help.exit()
        }
        Err(error) => {
            eprintln!("{}", one_line(&error));
            return ExitCode::from(2);
        }
    };
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        // Reporting that stderr is closed, on stderr, would panic.
        .log_internal_errors(false)
        .init();
    let command = cli
        .command
        .unwrap_or_else(|| Command::Serve(Box::new(cli.serve)));
    // For `bench`, the status 1 is a verdict on a GPU, so its errors need another.
    let failure = if matches!(command, Command::Bench(_)) {
        2
    } else {
        1
    };
    let outcome = match command {
        Command::Serve(args) => serve::run(*args),
        Command::Average(args) => average::run(args),
        Command::Sql(args) => sql::run(args),
        Command::Import(args) => import::run(args),
        Command::Export(args) => export::run(args),
        Command::Report(args) => report::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Reserve(args) => reserve::run(args),
        Command::Run(args) => run::run(args),
        Command::RunRelay(args) => run::relay(args),
        Command::Free(args) => free::run(args),
        Command::Tune(args) => tune::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Health(args) => health::run(args),
        Command::Completions(args) => completions::run(args),
        Command::Probe => run_probe_child()
            .map(|never| match never {})
            .map_err(Into::into),
        Command::BenchRun => run_bench_child()
            .map(|()| ExitCode::SUCCESS)
            .map_err(Into::into),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(failure)
    })
}

/// Puts clap's message and tips on one line, without the usage text, so that a log shows them
/// whole.
fn one_line(error: &clap::Error) -> String {
    let text = error.render().to_string();
    let paragraphs = text
        .split("\n\n")
        .filter(|part| !part.starts_with("Usage:") && !part.starts_with("For more"));
    let parts: Vec<String> = paragraphs
        .map(|part| part.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    format!("{} (see --help)", parts.join("; "))
}
