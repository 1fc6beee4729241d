//! Lists the metrics that say who holds and who uses each GPU. These series end with their
//! workload, and the history keeps workloads in a table of their own.

use super::Unit::*;
use super::{Metric, Storage, Unit, counter, gauge};

const WORKLOAD: &[&str] = &["kind", "workload", "namespace", "container"];
const PROCESS: &[&str] = &[
    "kind",
    "workload",
    "namespace",
    "container",
    "pid",
    "process",
];

const fn level(name: &'static str, unit: Unit, help: &'static str) -> Metric {
    gauge(name, unit, help).by(WORKLOAD).stored(Storage::None)
}

const fn total(name: &'static str, unit: Unit, help: &'static str) -> Metric {
    counter(name, unit, help).by(WORKLOAD).stored(Storage::None)
}

metrics! {
    INFO = level("gpu_workload_info", None, "A workload that holds or uses the GPU. Always 1.").by(&["kind", "workload", "namespace", "container", "pod"]);
    ALLOCATION = level("gpu_workload_allocation_info", None, "A workload that holds the GPU, or one of its MIG instances. Always 1.").by(&["kind", "workload", "namespace", "container", "gpu_instance"]);
    PROCESSES = level("gpu_workload_processes", None, "The workload's processes on the GPU.");
    MEMORY_USED = level("gpu_workload_memory_used_bytes", Bytes, "Memory that the workload's processes have allocated.");
    HELD = total("gpu_workload_held_seconds_total", Seconds, "Time for which the workload has held the GPU, or a part of it.");
    BUSY = total("gpu_workload_busy_seconds_total", Seconds, "The workload's part of the GPU's busy time; an estimate if the GPU is shared.");
    ENERGY = total("gpu_workload_energy_joules_total", Joules, "The workload's part of the board's energy; an estimate if the GPU is shared.");
    UNATTRIBUTED_ENERGY = total("gpu_unattributed_energy_joules_total", Joules, "The board's energy that went to no workload, since gpuvitals started.").by(&[]);
    PROCESS_MEMORY_USED = level("gpu_process_memory_used_bytes", Bytes, "Memory that the process has allocated. Only with --workloads.processes.").by(PROCESS);
    PROCESS_UTILIZATION = level("gpu_process_utilization_ratio", Ratio, "Share of the last second in which the process ran a kernel. Only with --workloads.processes.").by(PROCESS);
    SOURCE_UP = level("gpuvitals_workload_source_up", None, "1 if this source of workloads, such as kubelet or proc, can be read in full, else 0.").of_host().by(&["source"]);
}
