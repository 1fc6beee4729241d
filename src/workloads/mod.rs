//! Who holds each GPU, who uses it, and what each of them takes of it.
//!
//! Holders come from the `kubelet`, the `job_mapping` directory and reservations. Users are NVML's
//! `processes`, named by their `cgroup`. Reading any of these may block, so the daemon does it on
//! threads of their own and hands the results to the [`Tracker`], which does no I/O.

mod cgroup;
pub mod demo;
mod device;
pub mod job_mapping;
pub mod kubelet;
mod meter;
mod processes;
mod series;
mod split;
#[cfg(test)]
mod tests;
mod tracker;

use std::path::PathBuf;
use std::sync::Arc;

pub use device::Device;
pub use processes::{Owners, Processes};
pub use tracker::Tracker;

use crate::model::Workload;

/// The sources that need a flag.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    pub kubelet_socket: Option<PathBuf>,
    pub job_mapping_dir: Option<PathBuf>,
    pub container_log_dir: PathBuf,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How many workloads, and how many processes, of one GPU have series of their own.
    pub series: usize,
    pub by_process: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Kubelet,
    JobMapping,
    Reservations,
    Proc,
}

impl Origin {
    /// The `source` label.
    pub fn label(self) -> &'static str {
        match self {
            Self::Kubelet => "kubelet",
            Self::JobMapping => "job_mapping",
            Self::Reservations => "reservations",
            Self::Proc => "proc",
        }
    }
}

/// A device that a workload was given, whether it uses it or not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    pub workload: Arc<Workload>,
    pub device: Device,
}

/// One read of a source.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listing {
    /// `None` if nothing could be read.
    pub holds: Option<Vec<Hold>>,
    /// Why there may be holders beside these: one line with the cause and the remedy.
    pub problem: Option<String>,
}

impl Listing {
    pub fn whole(holds: Vec<Hold>) -> Self {
        Self {
            holds: Some(holds),
            problem: None,
        }
    }

    pub fn failed(problem: String) -> Self {
        Self {
            holds: None,
            problem: Some(problem),
        }
    }
}
