//! Defines what each benchmark does on the GPU, and how its output is checked.

pub mod compute;
pub mod latency;
pub mod memory;
mod method;
mod pattern;
pub mod stress;
pub mod sweep;
pub mod transfer;

pub use method::{Config, Method, Plan, Rate};
