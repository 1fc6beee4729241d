//! `gpuvitals run` replaces itself with a CUDA program, whose use of the GPU is then counted and
//! pushed.

use std::env;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::Context;
use gpuvitals_client::Options;
use rustix::process::Pid;

use crate::apps::as_name;
use crate::intercept::{self, relay};

#[derive(clap::Args, Debug)]
pub struct Args {
    /// The application's name in metrics and reports [default: the program's file name]
    #[arg(long, value_name = "NAME")]
    app: Option<String>,
    /// The name of this run [default: the Slurm step's, or a random one]
    #[arg(long, env = "GPUVITALS_RUN", value_name = "NAME")]
    run: Option<String>,
    /// Time every kernel and NCCL's communication too; this needs CUPTI, and slows each launch
    #[arg(long)]
    kernels: bool,
    /// The libcupti.so for --kernels, if the program loads none [default: the CUDA toolkit's]
    #[arg(long, env = "GPUVITALS_CUPTI", value_name = "FILE")]
    cupti: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (program, arguments) = args.command.split_first().context("name a program")?;
    let file_name = Path::new(program).file_name().unwrap_or_default();
    let app = args.app.unwrap_or(file_name.to_string_lossy().into());
    let mut options = Options::new(&as_name(&app));
    let given = args.run.filter(|run| !run.is_empty()).or_else(slurm_step);
    options.run = as_name(&given.unwrap_or(options.run));
    let variables = intercept::start(options, args.kernels, args.cupti).unwrap_or_else(|error| {
        eprintln!("gpuvitals: the program runs uncounted: {error:#}");
        Vec::new()
    });
    let error = Command::new(program).args(arguments).envs(variables).exec();
    eprintln!("error: cannot run {}: {error}", program.display());
    // A shell gives the same statuses.
    let is_missing = error.kind() == ErrorKind::NotFound;
    Ok(ExitCode::from(if is_missing { 127 } else { 126 }))
}

/// Names the Slurm step as the Python client does, so that the tasks of one step make one run.
fn slurm_step() -> Option<String> {
    let step = env::var("SLURM_STEP_ID").unwrap_or("batch".into());
    Some(format!("slurm-{}-{step}", env::var("SLURM_JOB_ID").ok()?))
}

#[derive(clap::Args, Debug)]
pub struct RelayArgs {
    #[arg(long)]
    pid: i32,
    #[arg(long)]
    app: String,
    #[arg(long)]
    run: String,
    folder: PathBuf,
}

/// Runs the relay, which is a hidden subcommand.
pub fn relay(args: RelayArgs) -> anyhow::Result<ExitCode> {
    let options = Options {
        run: args.run,
        ..Options::new(&args.app)
    };
    let program = Pid::from_raw(args.pid).context("the program has no process id")?;
    relay::run(&args.folder, program, &options)?;
    Ok(ExitCode::SUCCESS)
}
