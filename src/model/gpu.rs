//! Describes which GPU is which, and what runs on it.

pub use gpuvitals_client::Uuid;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    /// The index is NVML's, as nvidia-smi shows it. It becomes the `gpu` label.
    pub index: u32,
    pub uuid: Uuid,
    /// The name is the product's, such as `NVIDIA H100 80GB HBM3`.
    pub name: String,
    pub driver_version: String,
    pub pci_bus_id: Option<String>,
    /// The minor number is the `N` of `/dev/nvidiaN`.
    pub minor: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    /// The id comes from NVML, and may belong to another PID namespace than ours.
    pub pid: u32,
    pub memory_bytes: Option<u64>,
    /// A process has a GPU instance only under MIG.
    pub gpu_instance: Option<u32>,
    /// The utilization covers the last second. It is read only where processes share a GPU.
    pub utilization_percent: Option<u32>,
}

/// A GPU's occupancy lists what may stand in the way of a benchmark. `None` means unknown. A
/// feature that the GPU does not have is known to be off.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Occupancy {
    /// The list has each compute, graphics and MPS process once.
    pub processes: Option<Vec<Process>>,
    pub mig: Option<bool>,
    /// The compute mode is not the default one, so a context of ours could lock a job out.
    pub exclusive: Option<bool>,
    pub display: Option<bool>,
    /// The GPU is in runtime suspend and was left asleep.
    pub suspended: bool,
}
