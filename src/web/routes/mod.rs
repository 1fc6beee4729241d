//! Holds the machine-readable endpoints, which translate between HTTP and the host.

mod average;
pub mod metrics;
pub mod push;
