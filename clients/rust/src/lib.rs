//! This crate has counters for a Rust application to bump, and a thread that pushes them to the
//! gpuvitals daemon.
//!
//! ```
//! use std::sync::Arc;
//! use gpuvitals_client::{GpuField, GpuStatistics};
//!
//! let gpu = Arc::new(GpuStatistics::default());
//! gpu.add(GpuField::AllocReuseCount, 1);
//! {
//!     let _copy = gpu.timer(GpuField::ToDevTime);
//! }
//! assert_eq!(gpu.get(GpuField::ToDevCount), 1);
//! println!("{gpu}");
//! ```

mod counter;
mod distributed;
mod gpu;
#[doc(hidden)]
pub mod push;
mod reporter;
mod uuid;

pub use counter::Timer;
pub use distributed::DistributedStats;
pub use gpu::{GpuStatistics, InstructionTimer};
pub use push::GpuField;
#[doc(hidden)]
pub use reporter::Link;
pub use reporter::{Options, Reporter};
pub use uuid::Uuid;
