//! Reads what the kernel knows of the GPUs, without NVML.

pub mod kmsg;
pub mod pci;
