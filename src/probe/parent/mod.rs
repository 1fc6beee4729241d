//! Keeps the probe's child process running, and turns its messages into records.

mod gpu_state;
mod inventory;
pub mod recorder;
pub mod supervisor;
pub mod survey;
pub mod xid_counts;
