//! NVIDIA GPU metrics for Prometheus, a one-second history, and benchmarks that find slow GPUs.
//!
//! Sources produce [`model::Record`]s and know nothing of where they go; `daemon` wires them to
//! the monitor and the history.

pub mod apps;
pub mod bench;
pub mod child;
pub mod cli;
pub mod daemon;
pub mod exposition;
pub mod health;
pub mod history;
pub mod import;
pub mod intercept;
pub mod model;
pub mod monitor;
pub mod probe;
pub mod reservations;
pub mod tune;
pub mod web;
pub mod workloads;
