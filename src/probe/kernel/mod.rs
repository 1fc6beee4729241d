//! What the kernel tells of the GPUs without NVML.

pub mod kmsg;
pub mod pci;
