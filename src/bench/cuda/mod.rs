//! A thin layer over the CUDA driver. Only a benchmark's child process calls it.

pub mod device;
pub mod properties;
