//! Checks the sources of workloads.

use std::time::Duration;

use super::finding::{Finding, Status, finding};
use crate::reservations::Claims;
use crate::workloads::sources::{kubelet, reservations};
use crate::workloads::{Listing, Origin, Processes, Sources};

/// Gives one finding for each source.
pub fn check_workloads(sources: Sources, claims: Claims, timeout: Duration) -> Vec<Finding> {
    let logs = sources.container_log_dir;
    let has_pods =
        (sources.holders.iter()).any(|(source, _)| source.origin == kubelet::SOURCE.origin);
    let unnamed = std::fs::read_dir(&logs).err().filter(|_| has_pods).map(|error| {
        let detail = format!("{logs:?}: {error}; on a shared GPU, processes are known only by their pod's UID; mount that directory");
        finding("container_logs", Status::Hidden, detail)
    });
    let mut findings = vec![
        check(Origin::PROC, timeout, || {
            Processes::new(sources.proc_dir, logs).listing()
        }),
        check(Origin::RESERVATIONS, timeout, move || {
            reservations::read(&claims).0
        }),
    ];
    for (source, path) in sources.holders {
        findings.push(check(source.origin, timeout, move || (source.read)(&path)));
    }
    findings.extend(unnamed);
    findings
}

fn check(
    origin: Origin,
    timeout: Duration,
    read: impl FnOnce() -> Listing + Send + 'static,
) -> Finding {
    let Listing { holds, problem } = Listing::within(timeout, read);
    let (status, detail) = match (origin, problem) {
        (Origin::PROC, None) => (
            Status::Ok,
            "processes can be traced to their workloads".into(),
        ),
        (Origin::PROC, Some(problem)) => (Status::Hidden, problem),
        (_, None) => (
            Status::Ok,
            format!("devices held: {}", holds.unwrap_or_default().len()),
        ),
        (_, Some(problem)) => (
            Status::Failing,
            format!("no benchmark will run on schedule: {problem}"),
        ),
    };
    finding(origin.0, status, detail)
}
