//! The daemon's side of the probe: it keeps the child running, and turns its messages into records.

pub mod gpu_state;
pub mod inventory;
pub mod recorder;
pub mod supervisor;
pub mod survey;
pub mod xid_counts;
