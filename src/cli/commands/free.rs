//! `gpuvitals free` ends a job's reservation.

use std::process::ExitCode;

use super::reserve::job_id;
use crate::cli::flags::{DataDir, RunDir};
use crate::reservations::GpuPool;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// The id that `gpuvitals reserve --job` was given
    #[arg(long, env = "GPUVITALS_JOB", value_name = "ID", value_parser = job_id)]
    job: String,
    #[command(flatten)]
    data_dir: DataDir,
    #[command(flatten)]
    run_dir: RunDir,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // This must work while the driver is down, so it does not look for GPUs.
    let pool = GpuPool::new(Vec::new(), args.run_dir.claims(&args.data_dir));
    // Slurm drains a node whose epilog fails, and runs the epilog of a job whose prolog never ran.
    if !pool.free(&args.job)? {
        eprintln!("job {:?} had no reservation", args.job);
    }
    Ok(ExitCode::SUCCESS)
}
