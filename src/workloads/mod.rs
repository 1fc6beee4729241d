//! Works out who holds each GPU, who uses it, and what each of them takes of it.
//!
//! Holders come from the `sources`: the kubelet, the job-mapping directory and reservations. Users
//! are NVML's `processes`, named by their `cgroup`. Reading any of these may block, so the daemon
//! does it on threads of their own and hands the results to the [`Accounting`], which does no I/O
//! and has no lock.

mod accounting;
mod attribution;
mod cgroup;
pub mod demo;
mod device;
mod listing;
mod meter;
mod processes;
mod series;
pub mod sources;
#[cfg(test)]
mod tests;

pub use accounting::Accounting;
pub use device::Device;
pub use listing::{Allocation, HolderSource, Listing, Origin};
pub use processes::{Owners, Processes};
pub use sources::Sources;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// This many workloads of one GPU, and as many processes, have series of their own.
    pub series: usize,
    pub by_process: bool,
}
