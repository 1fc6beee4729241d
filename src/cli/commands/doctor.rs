//! `gpuvitals doctor` prints what works on this host, what does not, and why.

use std::process::ExitCode;
use std::time::Duration;

use crate::cli::flags::probe::Disable;
use crate::cli::flags::workloads::SourceFlags;
use crate::cli::flags::{DataDir, RootFs, RunDir};
use crate::cli::output::{Cell, Output};
use crate::doctor::{self, Finding};
use crate::model::parse_duration;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// How long to wait for the driver and the GPUs
    #[arg(
        long,
        env = "GPUVITALS_DOCTOR_TIMEOUT",
        value_name = "DURATION",
        default_value = "20s"
    )]
    #[arg(value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    disable: Disable,
    #[command(flatten)]
    sources: SourceFlags,
    #[command(flatten)]
    rootfs: RootFs,
    #[command(flatten)]
    data_dir: DataDir,
    #[command(flatten)]
    run_dir: RunDir,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let rootfs = &args.rootfs.rootfs;
    let mut findings = doctor::check_gpus(rootfs, &args.disable.remaining(), args.timeout);
    let claims = args.run_dir.claims(&args.data_dir);
    findings.extend(doctor::check_workloads(
        args.sources.under(rootfs),
        claims,
        args.timeout,
    ));
    let rows = findings.iter().map(|finding| {
        let gpus: Vec<String> = finding.gpus.iter().map(u32::to_string).collect();
        let detail = match finding.readings.join(", ") {
            readings if readings.is_empty() => finding.detail.clone(),
            readings => format!("{readings}: {}", finding.detail),
        };
        [
            &gpus.join(","),
            &finding.subject,
            finding.status.label(),
            &detail,
        ]
        .map(Cell::text)
        .into()
    });
    let json = serde_json::json!({ "findings": findings });
    args.output
        .print(&json, &["gpu", "subject", "status", "detail"], rows)?;
    let faulty = findings.iter().any(Finding::is_failure);
    Ok(ExitCode::from(u8::from(faulty)))
}
