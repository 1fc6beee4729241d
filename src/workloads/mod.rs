//! Who holds each GPU, who uses it, and what each of them takes of it.
//!
//! Holders come from the `kubelet`, the `job_mapping` directory and reservations. Users are NVML's
//! `processes`, named by their `cgroup`. Reading any of these may block, so the daemon does it on
//! threads of their own and hands the results to the [`Accounting`], which does no I/O.

mod accounting;
mod attribution;
mod cgroup;
pub mod demo;
mod device;
mod meter;
mod processes;
mod series;
pub mod sources;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

pub use accounting::Accounting;
pub use device::Device;
pub use processes::{Owners, Processes};

use crate::model::{Gpu, Workload};

/// The sources that need a flag.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    pub kubelet_socket: Option<PathBuf>,
    pub job_mapping_dir: Option<PathBuf>,
    pub container_log_dir: PathBuf,
}

impl Sources {
    /// Reads the kubelet and the job-mapping directory, where they are configured, as one listing.
    pub fn read_within(&self, timeout: Duration) -> Listing {
        let Self {
            kubelet_socket,
            job_mapping_dir,
            ..
        } = self.clone();
        Listing::within(timeout, move || {
            let pods = kubelet_socket.map(|socket| sources::kubelet::read(&socket));
            let jobs = job_mapping_dir.map(|dir| sources::job_mapping::read(&dir));
            let (mut holds, mut problem) = (Vec::new(), None);
            for listing in pods.into_iter().chain(jobs) {
                holds.extend(listing.holds.into_iter().flatten());
                problem = problem.or(listing.problem);
            }
            let holds = Some(holds);
            Listing { holds, problem }
        })
    }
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
pub struct Allocation {
    pub workload: Arc<Workload>,
    pub device: Device,
}

/// One read of a source.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listing {
    /// `None` if nothing could be read.
    pub holds: Option<Vec<Allocation>>,
    /// Why there may be holders beside these: one line with the cause and the remedy.
    pub problem: Option<String>,
}

impl Listing {
    /// Reads on a thread of its own, since a directory may be on a file system that hangs.
    pub fn within(timeout: Duration, read: impl FnOnce() -> Self + Send + 'static) -> Self {
        let (sender, answer) = mpsc::channel();
        thread::spawn(move || sender.send(read()));
        let late = |_| Self::failed("reading it does not finish; check its file system".into());
        answer.recv_timeout(timeout).unwrap_or_else(late)
    }

    /// Whether a workload holds this GPU, which MIG does not split.
    pub fn holds(&self, gpu: &Gpu) -> bool {
        let mut holds = self.holds.iter().flatten();
        holds.any(|hold| hold.device.locate(gpu, &Vec::new()).is_some())
    }

    pub fn whole(holds: Vec<Allocation>) -> Self {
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
