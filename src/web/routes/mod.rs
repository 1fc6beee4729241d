//! The machine-readable endpoints, which translate between HTTP and the host.

pub mod average;
pub mod metrics;
pub mod push;
pub mod readers;
