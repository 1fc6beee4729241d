//! For Rust applications: counters to bump, and a thread that pushes them to the daemon.
//!
//! ```
//! use std::sync::Arc;
//! use gpuvitals::client::{GpuField, GpuStatistics};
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
mod reporter;

pub use counter::Timer;
pub use distributed::DistributedStats;
pub use gpu::{GpuStatistics, InstructionTimer};
pub(crate) use reporter::Link;
pub use reporter::{Options, Reporter};

pub use crate::apps::GpuField;
