//! Values for the unit tests of every module.

use super::Gpu;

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
