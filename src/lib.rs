//! NVIDIA GPU metrics for Prometheus, a one-second history, and benchmarks that find slow GPUs.
//!
//! This crate is mostly the `gpuvitals` program. Four of its parts are there for other programs too:
//!
//! - [`bench::GpuPool`] reserves GPUs, so that no benchmark runs beside a job.
//! - [`monitor::LoadMonitor`] keeps the latest readings, with rolling averages and peaks.
//! - [`tune`] searches a space of configurations for the best one.
//! - [`history::Reader`] answers questions about the stored history.
//!
//! [`model`] has the types that they share. An application that only reports its own counters needs
//! the small `gpuvitals-client` crate instead.

pub mod bench;
#[doc(hidden)]
pub mod cli;
pub mod history;
#[doc(hidden)]
pub mod internal;
pub mod model;
pub mod monitor;
pub mod tune;

mod apps;
mod child;
mod daemon;
mod doctor;
mod exposition;
mod health;
mod host;
mod import;
mod intercept;
mod on_demand;
mod probe;
mod report;
mod reservations;
mod web;
mod workloads;
