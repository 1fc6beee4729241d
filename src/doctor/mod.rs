//! Finds out what works on this host, what does not, and why.

mod finding;
mod gpus;
mod workloads;

pub use finding::Finding;
pub use gpus::check_gpus;
pub use workloads::check_workloads;
