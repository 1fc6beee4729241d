//! `gpuvitals doctor`: what works on this host, what does not, and why.

use std::process::ExitCode;
use std::time::Duration;

use serde::Serialize;

use crate::cli::flags::probe::Disable;
use crate::cli::flags::workloads::SourceFlags;
use crate::cli::flags::{DataDir, RunDir};
use crate::cli::output::{Cell, Output};
use crate::daemon;
use crate::model::parse_duration;
use crate::probe::{
    Binding, Failure, GpuSurvey, Group, PciGpu, Survey, SurveyError, proc_dir, survey,
};
use crate::reservations::Claims;
use crate::workloads::sources::{job_mapping, kubelet};
use crate::workloads::{Listing, Origin, Processes, Sources};

#[derive(clap::Args, Debug)]
pub struct Args {
    /// How long to wait for the driver and the GPUs
    #[arg(long, env = "GPUVITALS_DOCTOR_TIMEOUT", value_name = "DURATION", default_value = "20s", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    disable: Disable,
    #[command(flatten)]
    sources: SourceFlags,
    #[command(flatten)]
    data_dir: DataDir,
    #[command(flatten)]
    run_dir: RunDir,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Finding {
    /// The GPUs that it holds for; none for the host.
    gpus: Vec<u32>,
    subject: String,
    status: &'static str,
    detail: String,
    /// The readings that it costs.
    readings: Vec<String>,
}

/// The statuses that make the command fail.
const FAULTS: [&str; 5] = ["down", "missing", "failing", "implausible", "lost"];

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let groups = args.disable.remaining();
    let mut findings = match survey(&groups, args.timeout) {
        Ok(survey) => explain(&survey),
        Err(SurveyError::Crashed(_)) => find_crash(&groups, args.timeout),
        Err(error) => vec![finding("driver", "down", error)],
    };
    let claims = args.run_dir.claims(&args.data_dir);
    findings.extend(workloads(args.sources.into(), claims, args.timeout));
    let rows = findings.iter().map(|finding| {
        let gpus: Vec<String> = finding.gpus.iter().map(u32::to_string).collect();
        let detail = match finding.readings.join(", ") {
            readings if readings.is_empty() => finding.detail.clone(),
            readings => format!("{readings}: {}", finding.detail),
        };
        [&gpus.join(","), &finding.subject, finding.status, &detail]
            .map(Cell::text)
            .into()
    });
    let json = serde_json::json!({ "findings": findings });
    args.output
        .print(&json, &["gpu", "subject", "status", "detail"], rows)?;
    let faulty = findings
        .iter()
        .any(|finding| FAULTS.contains(&finding.status));
    Ok(ExitCode::from(u8::from(faulty)))
}

fn finding(subject: impl ToString, status: &'static str, detail: impl ToString) -> Finding {
    Finding {
        gpus: Vec::new(),
        subject: subject.to_string(),
        status,
        detail: detail.to_string(),
        readings: Vec::new(),
    }
}

fn explain(survey: &Survey) -> Vec<Finding> {
    let mut findings = vec![match survey.gpus.first() {
        Some(seen) => finding(
            "driver",
            "ok",
            format!("version {}", seen.gpu.driver_version),
        ),
        None => finding(
            "driver",
            "missing",
            "NVML shows this process no GPU; give it the /dev/nvidia* devices",
        ),
    }];
    findings.extend(survey.gpus.iter().map(summary));
    if !survey.denied.is_empty() {
        let detail =
            "this process may not open it, as inside a job or container that was not given it";
        findings.push(Finding {
            gpus: survey.denied.clone(),
            ..finding("gpu", "denied", detail)
        });
    }
    findings.extend(survey.unlisted.iter().map(unlisted));
    if let Some(error) = &survey.kernel_log {
        let detail = format!(
            "/dev/kmsg: {error}; XIDs come from NVML alone; give the process that file and CAP_SYSLOG"
        );
        findings.push(finding(Group::KernelLog.name(), "denied", detail));
    }
    // GPUs of one kind lack the same readings, which is said once.
    for new in survey.gpus.iter().flat_map(gaps) {
        let same = |old: &&mut Finding| {
            (&old.subject, &old.detail, &old.readings) == (&new.subject, &new.detail, &new.readings)
        };
        match findings.iter_mut().find(same) {
            Some(old) => old.gpus.extend(new.gpus),
            None => findings.push(new),
        }
    }
    findings
}

fn summary(seen: &GpuSurvey) -> Finding {
    let title = format!("{} {}", seen.gpu.name, seen.gpu.uuid);
    let count = seen
        .readings
        .as_ref()
        .map_or(0, |frame| frame.samples.len());
    let (status, detail) = match &seen.trouble {
        Some(trouble) => ("down", trouble.clone()),
        None if seen.stalled => (
            "failing",
            "a rarely read group does not answer; find it with --probe.disable".into(),
        ),
        None if seen.occupancy.suspended => (
            "suspended",
            "it was left asleep, and is read when it wakes".into(),
        ),
        None => ("ok", format!("{count} series")),
    };
    Finding {
        gpus: vec![seen.gpu.index],
        ..finding("gpu", status, format!("{}: {detail}", title.trim()))
    }
}

/// One finding for each group and cause.
fn gaps(seen: &GpuSurvey) -> Vec<Finding> {
    let mut causes: Vec<((Group, Failure), Vec<String>)> = Vec::new();
    for (group, gap) in &seen.gaps {
        let cause = (*group, gap.failure);
        match causes.iter_mut().find(|(other, _)| *other == cause) {
            Some((_, readings)) => readings.push(gap.reading.clone()),
            None => causes.push((cause, vec![gap.reading.clone()])),
        }
    }
    let explain = |((group, failure), readings): ((Group, Failure), _)| {
        let detail = match failure {
            Failure::Unsupported if seen.occupancy.mig == Some(true) => {
                "not offered by this GPU, or not with MIG on".into()
            }
            Failure::Unsupported => failure.to_string(),
            _ => format!("{failure}; {}", failure.remedy()),
        };
        Finding {
            gpus: vec![seen.gpu.index],
            readings,
            ..finding(group.name(), failure.reason(), detail)
        }
    };
    causes.into_iter().map(explain).collect()
}

fn unlisted(card: &PciGpu) -> Finding {
    let (status, detail) = match &card.binding {
        Binding::Nvidia => ("missing", "on the PCI bus, but the driver could not start it; look for RmInitAdapter in `dmesg`, then power-cycle the host".into()),
        Binding::Unbound => ("missing", "on the PCI bus, but no driver has taken it; look for NVRM lines in `dmesg`".into()),
        Binding::Hidden => ("hidden", "not given to this container or job".into()),
        Binding::Taken(driver) => ("hidden", format!("bound to {driver}")),
    };
    finding(&card.pci_bus_id, status, detail)
}

/// Reads each group alone, to name those in which NVML crashes.
fn find_crash(groups: &[Group], timeout: Duration) -> Vec<Finding> {
    let crashes =
        |groups: &[Group]| matches!(survey(groups, timeout), Err(SurveyError::Crashed(_)));
    let mut findings = Vec::new();
    if !crashes(&[Group::Utilization]) {
        findings.extend(
            groups
                .iter()
                .filter(|&&group| crashes(&[group]))
                .map(|group| {
                    let detail = format!(
                        "NVML crashes in this group; pass --probe.disable {}, or change the driver",
                        group.name()
                    );
                    finding(group.name(), "failing", detail)
                }),
        );
    }
    if findings.is_empty() {
        findings.push(finding(
            "driver",
            "down",
            "NVML crashes; reinstall the driver, or try another version",
        ));
    }
    findings
}

/// One finding for each source of workloads.
fn workloads(sources: Sources, claims: Claims, timeout: Duration) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut check = |origin: Origin, read: Box<dyn FnOnce() -> Listing + Send>| {
        let Listing { holds, problem } = Listing::within(timeout, read);
        let (status, detail) = match (origin, problem) {
            (Origin::Proc, None) => ("ok", "processes can be traced to their workloads".into()),
            (Origin::Proc, Some(problem)) => ("hidden", problem),
            (_, None) => (
                "ok",
                format!("devices held: {}", holds.unwrap_or_default().len()),
            ),
            (_, Some(problem)) => (
                "failing",
                format!("no benchmark will run on schedule: {problem}"),
            ),
        };
        findings.push(finding(origin.label(), status, detail));
    };
    let logs = sources.container_log_dir;
    let unnamed = (sources.kubelet_socket.as_ref()).and_then(|_| std::fs::read_dir(&logs).err());
    let unnamed = unnamed.map(|error| {
        format!("{logs:?}: {error}; on a shared GPU, processes are known only by their pod's UID; mount that directory")
    });
    check(
        Origin::Proc,
        Box::new(|| Processes::new(proc_dir(), logs).listing()),
    );
    check(
        Origin::Reservations,
        Box::new(move || daemon::reservations(&claims).0),
    );
    if let Some(socket) = sources.kubelet_socket {
        check(Origin::Kubelet, Box::new(move || kubelet::read(&socket)));
    }
    if let Some(dir) = sources.job_mapping_dir {
        check(
            Origin::JobMapping,
            Box::new(move || job_mapping::read(&dir)),
        );
    }
    findings.extend(unnamed.map(|detail| finding("container_logs", "hidden", detail)));
    findings
}
