//! Makes values for the unit tests of every module.

use super::{Gpu, GpuSnapshot, Snapshot};

pub fn gpu(index: u32) -> Gpu {
    Gpu {
        index,
        uuid: format!("GPU-{index}").as_str().into(),
        name: "Model".into(),
        driver_version: "580".into(),
        pci_bus_id: None,
        minor: None,
    }
}

/// Makes a snapshot in which these GPUs are up and have no series yet.
pub fn snapshot(gpus: impl IntoIterator<Item = Gpu>) -> Snapshot {
    let gpus = gpus
        .into_iter()
        .map(|gpu| GpuSnapshot::new(gpu.into(), true))
        .collect();
    Snapshot {
        gpus,
        ..Snapshot::default()
    }
}
