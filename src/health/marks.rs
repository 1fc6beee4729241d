//! Finds a few words for each thing on the host that needs attention, as the status page shows
//! them.

use std::time::Duration;

use crate::model::catalogue::readings::*;
use crate::model::catalogue::{bench, history};
use crate::model::{DriverState, GpuSnapshot, HARDWARE_XIDS, Snapshot, Timestamp, Verdict};

/// For this long, an XID that points to the hardware marks its GPU.
const XID_MEMORY: Duration = Duration::from_hours(24);

/// Gives a sentence for each thing that is wrong with the host itself.
pub fn host_problems(snapshot: &Snapshot) -> Vec<String> {
    let mut problems = Vec::new();
    if let Some(DriverState::Down { problem }) = &snapshot.driver {
        problems.push(format!("The driver is down: {problem}"));
    }
    for missing in snapshot.samples.all(&MISSING_DEVICE) {
        let address = &missing.labels[0];
        problems.push(format!(
            "The driver does not list the GPU at {address}. Run gpuvitals doctor."
        ));
    }
    if snapshot.samples.value(&history::UP) == Some(0.0) {
        problems.push("The history cannot be written. The log has the cause.".into());
    }
    problems
}

/// Says what the GPU is doing, if it answers.
pub fn activity(gpu: &GpuSnapshot) -> Option<&'static str> {
    let is_set = |metric| gpu.samples.is_set(metric, &[]);
    let is_held = gpu.workloads.iter().any(|state| !state.holds.is_empty());
    gpu.is_up.then(|| match gpu.samples.value(&UTILIZATION) {
        _ if is_set(&bench::RUNNING) => "benchmarking",
        _ if is_set(&SUSPENDED) => "asleep",
        Some(0.0) if is_held => "held, idle",
        Some(0.0) => "idle",
        Some(_) => "busy",
        None if is_set(&MIG_ENABLED) => "MIG",
        None => "up",
    })
}

pub fn marks(gpu: &GpuSnapshot, now: Timestamp) -> Vec<String> {
    let samples = &gpu.samples;
    let judged = |verdict| gpu.results.iter().any(|result| result.verdict == verdict);
    let throttled = |reason| samples.is_set(&THROTTLED, &[reason]);
    let is_hot = throttled("sw_thermal") || throttled("hw_thermal");
    let is_braked = throttled("hw_power_brake") || throttled("hw_slowdown") && !is_hot;
    let lanes = samples
        .value(&PCIE_WIDTH)
        .zip(samples.value(&PCIE_WIDTH_MAX));
    // An idle GPU may narrow its link, and one without a bridge has all its NVLinks down.
    let is_narrow =
        samples.is_set(&UTILIZATION, &[]) && lanes.is_some_and(|(now, most)| now < most);
    let has_link = |state| samples.all(&NVLINK_UP).any(|link| link.value == state);
    let needs_reset = [&RECOVERY_ACTION, &REMAP_PENDING, &RETIREMENT_PENDING];
    let needs_reset = needs_reset
        .into_iter()
        .any(|flag| samples.is_set(flag, &[]));
    let signs = [
        (!gpu.is_up, "down"),
        (judged(Verdict::Wrong), "wrong results"),
        (judged(Verdict::Slow), "slow"),
        (
            samples.is_set(&ECC_ERRORS, &["uncorrectable"]),
            "uncorrectable ECC",
        ),
        (samples.is_set(&REMAP_FAILED, &[]), "row remap failed"),
        (needs_reset, "needs a reset"),
        (is_hot, "throttled by heat"),
        (is_braked, "hardware slowdown"),
        (is_narrow, "narrow PCIe link"),
        (has_link(0.0) && has_link(1.0), "NVLink down"),
    ];
    let signs = signs
        .into_iter()
        .filter(|(shows, _)| *shows)
        .map(|(_, text)| text.into());
    let xids = samples.all(&XID_TIMESTAMP).filter(|xid| {
        let (code, seen) = (
            xid.labels[0].parse(),
            Timestamp((xid.value * 1e3).round() as i64),
        );
        code.is_ok_and(|code| HARDWARE_XIDS.contains(&code))
            && now.since(seen).unwrap_or_default() < XID_MEMORY
    });
    let xids = xids.map(|xid| format!("XID {}", xid.labels[0]));
    let faults = gpu
        .faults
        .iter()
        .map(|fault| fault.labels()[0].replace('_', " "));
    signs.chain(xids).chain(faults).collect()
}
