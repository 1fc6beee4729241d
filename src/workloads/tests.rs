use crate::model::Gpu;

pub fn gpu(index: u32) -> Gpu {
    Gpu {
        index,
        uuid: format!("GPU-{index}").as_str().into(),
        name: "Test GPU".into(),
        driver_version: "1".into(),
        pci_bus_id: None,
        minor: None,
    }
}
