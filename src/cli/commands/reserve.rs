//! `gpuvitals reserve` keeps benchmarks off some GPUs.

use std::ffi::OsString;
use std::io::{IsTerminal, stdin};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};
use std::time::Duration;

use anyhow::Context;
use clap::ArgGroup;
use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::flags::{DataDir, RootFs, RunDir};
use crate::model::Selection;
use crate::probe;
use crate::reservations::GpuPool;

#[derive(clap::Args, Debug)]
#[command(group = ArgGroup::new("holder").required(true))]
pub struct Args {
    /// GPUs by index, range or UUID, such as 0,2-3, as nvidia-smi shows them to this process
    #[arg(value_name = "LIST", allow_negative_numbers = true)]
    gpus: Selection,
    /// Keep the reservation until `gpuvitals free --job ID` or a reboot
    #[arg(long, env = "GPUVITALS_JOB", value_name = "ID", value_parser = job_id, group = "holder")]
    job: Option<String>,
    #[command(flatten)]
    rootfs: RootFs,
    #[command(flatten)]
    data_dir: DataDir,
    #[command(flatten)]
    run_dir: RunDir,
    /// Keep the reservation while this command runs, and exit as it does
    #[arg(last = true, group = "holder")]
    command: Vec<OsString>,
}

pub fn job_id(text: &str) -> Result<String, &'static str> {
    match text.len() {
        1..=256 => Ok(text.into()),
        _ => Err("a job's id has 1 to 256 bytes"),
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // Claims name UUIDs, since a cgroup renumbers the GPUs that it leaves visible.
    let gpus = probe::survey(&args.rootfs.rootfs, &[], Duration::from_secs(20))?.inventory();
    let pool = GpuPool::new(gpus, args.run_dir.claims(&args.data_dir));
    let reservation = pool.reserve(&args.gpus, args.job.as_deref())?;
    if !reservation.clear {
        eprintln!(
            "warning: a benchmark on these GPUs has not ended yet; if it is stuck in the driver, the GPU needs a reset"
        );
    }
    let Some((program, arguments)) = args.command.split_first() else {
        return Ok(ExitCode::SUCCESS);
    };
    reservation.held.keep_across_exec()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    let status = runtime.block_on(run_to_end(Command::new(program).args(arguments)));
    let status = status.with_context(|| format!("cannot run {}", program.display()))?;
    // A shell reports a death by a signal in the same way.
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(ExitCode::from(code.unwrap_or(1) as u8))
}

/// Runs a command to its end, and passes on the signals that are meant for it.
async fn run_to_end(command: &mut Command) -> std::io::Result<ExitStatus> {
    let listen = |which: Signal| {
        Ok::<_, std::io::Error>((which, signal(SignalKind::from_raw(which.as_raw()))?))
    };
    // A handler would undo what `nohup` or a shell's `&` has arranged for the command.
    let ignored = ignored_signals()?;
    let meant = [
        Signal::TERM,
        Signal::HUP,
        Signal::USR1,
        Signal::USR2,
        Signal::INT,
        Signal::QUIT,
    ];
    let heeded = meant
        .into_iter()
        .filter(|which| ignored >> (which.as_raw() - 1) & 1 == 0);
    let listeners: Vec<_> = heeded.map(listen).collect::<Result<_, _>>()?;
    let (_, mut child_changed) = listen(Signal::CHILD)?;
    let mut child = command.spawn()?;
    let pid = Pid::from_child(&child);
    for (which, mut listener) in listeners {
        // A terminal sends these to the command by itself.
        if !(stdin().is_terminal() && [Signal::INT, Signal::QUIT].contains(&which)) {
            tokio::spawn(async move {
                while listener.recv().await.is_some() && kill_process(pid, which).is_ok() {}
            });
        }
    }
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        child_changed.recv().await;
    }
}

/// Gives the signals that this process ignores, as a mask in which bit 0 stands for signal 1.
fn ignored_signals() -> std::io::Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    Ok(mask
        .and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok())
        .unwrap_or(0))
}
