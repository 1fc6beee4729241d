//! Checks the driver, the GPUs and their readings.

use std::path::Path;
use std::time::Duration;

use super::finding::{Finding, Status, finding};
use crate::probe::{Binding, Failure, GpuSurvey, Group, PciGpu, Survey, SurveyError, survey};

pub fn check_gpus(rootfs: &Path, groups: &[Group], timeout: Duration) -> Vec<Finding> {
    match survey(rootfs, groups, timeout) {
        Ok(survey) => explain(&survey),
        Err(SurveyError::Crashed(_)) => find_crash(rootfs, groups, timeout),
        Err(error) => vec![finding("driver", Status::Down, error)],
    }
}

fn explain(survey: &Survey) -> Vec<Finding> {
    let mut findings = vec![match survey.gpus.first() {
        Some(seen) => finding(
            "driver",
            Status::Ok,
            format!("version {}", seen.gpu.driver_version),
        ),
        None => finding(
            "driver",
            Status::Missing,
            "NVML shows this process no GPU; give it the /dev/nvidia* devices",
        ),
    }];
    findings.extend(survey.gpus.iter().map(summary));
    if !survey.denied.is_empty() {
        let detail =
            "this process may not open it, as inside a job or container that was not given it";
        findings.push(Finding {
            gpus: survey.denied.clone(),
            ..finding("gpu", Status::Denied, detail)
        });
    }
    findings.extend(survey.unlisted.iter().map(unlisted));
    if let Some(error) = &survey.kernel_log {
        let detail = format!(
            "/dev/kmsg: {error}; XIDs come from NVML alone; give the process that file and CAP_SYSLOG"
        );
        findings.push(finding(Group::KernelLog.name(), Status::Denied, detail));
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
        Some(trouble) => (Status::Down, trouble.clone()),
        None if seen.stalled => (
            Status::Failing,
            "a rarely read group does not answer; find it with --probe.disable".into(),
        ),
        None if seen.occupancy.suspended => (
            Status::Suspended,
            "it was left asleep, and is read when it wakes".into(),
        ),
        None => (Status::Ok, format!("{count} series")),
    };
    Finding {
        gpus: vec![seen.gpu.index],
        ..finding("gpu", status, format!("{}: {detail}", title.trim()))
    }
}

/// Gives a finding for each group and cause of missing readings.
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
            ..finding(group.name(), Status::Unread(failure), detail)
        }
    };
    causes.into_iter().map(explain).collect()
}

fn unlisted(gpu: &PciGpu) -> Finding {
    let (status, detail) = match &gpu.binding {
        Binding::Nvidia => (Status::Missing, "on the PCI bus, but the driver could not start it; look for RmInitAdapter in `dmesg`, then power-cycle the host".into()),
        Binding::Unbound => (Status::Missing, "on the PCI bus, but no driver has taken it; look for NVRM lines in `dmesg`".into()),
        Binding::Hidden => (Status::Hidden, "not given to this container or job".into()),
        Binding::Taken(driver) => (Status::Hidden, format!("bound to {driver}")),
    };
    finding(&gpu.pci_bus_id, status, detail)
}

/// Reads each group alone, to name those in which NVML crashes.
fn find_crash(rootfs: &Path, groups: &[Group], timeout: Duration) -> Vec<Finding> {
    let crashes = |groups: &[Group]| {
        matches!(
            survey(rootfs, groups, timeout),
            Err(SurveyError::Crashed(_))
        )
    };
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
                    finding(group.name(), Status::Failing, detail)
                }),
        );
    }
    if findings.is_empty() {
        findings.push(finding(
            "driver",
            Status::Down,
            "NVML crashes; reinstall the driver, or try another version",
        ));
    }
    findings
}
