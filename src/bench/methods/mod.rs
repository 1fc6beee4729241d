//! What each benchmark does on the GPU, and how its output is checked.

pub mod compute;
pub mod latency;
pub mod memory;
pub mod stress;
pub mod sweep;
pub mod transfer;
