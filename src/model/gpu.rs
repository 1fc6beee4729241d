//! Who a GPU is, and who is on it.

pub use gpuvitals_client::Uuid;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    /// NVML's index, as nvidia-smi shows it. This is the `gpu` label.
    pub index: u32,
    pub uuid: Uuid,
    /// The product name, such as `NVIDIA H100 80GB HBM3`.
    pub name: String,
    pub driver_version: String,
    pub pci_bus_id: Option<String>,
    /// The `N` of `/dev/nvidiaN`.
    pub minor: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    /// The id as NVML gives it, which may be from another PID namespace than ours.
    pub pid: u32,
    pub memory_bytes: Option<u64>,
    /// Under MIG.
    pub gpu_instance: Option<u32>,
    /// In the last second. It is read only where processes share a GPU.
    pub utilization_percent: Option<u32>,
}

/// What stands in the way of a benchmark. `None` means unknown. A feature that the GPU does not
/// have is known to be off.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Occupancy {
    /// Compute, graphics and MPS processes, each once.
    pub processes: Option<Vec<Process>>,
    pub mig: Option<bool>,
    /// The compute mode is not the default one, so a context of ours could lock a job out.
    pub exclusive: Option<bool>,
    pub display: Option<bool>,
    /// The GPU is in runtime suspend and was left asleep.
    pub suspended: bool,
}
