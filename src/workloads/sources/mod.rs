//! The sources that say which workload holds which GPU.

pub mod job_mapping;
pub mod kubelet;
