//! Defines the vocabulary that every other module shares: metrics, records, GPU identity and time.

mod bench_result;
pub mod catalogue;
mod clock;
mod fault;
#[cfg(test)]
pub mod fixtures;
mod gpu;
mod labels;
mod readable;
mod record;
mod selection;
mod snapshot;
mod workload;
mod xid;

#[doc(hidden)]
pub use bench_result::{BenchResult, Conditions, Verdict};
pub use catalogue::{Kind, Metric, Scope, Storage, Unit};
pub use clock::{Clock, Moment, SystemClock, Timestamp};
#[doc(hidden)]
pub use clock::{ManualClock, parse_duration, stale_after};
#[doc(hidden)]
pub use fault::Fault;
pub use gpu::{Gpu, Uuid};
#[doc(hidden)]
pub use gpu::{Occupancy, Process};
pub use labels::{Labels, SharedLabels};
#[doc(hidden)]
pub use readable::readable;
#[doc(hidden)]
pub use record::{AppRun, Event, Sink};
pub use record::{DriverState, Frame, Record, Sample, Source};
pub use selection::{Selection, SelectionError};
#[doc(hidden)]
pub use snapshot::{GpuSnapshot, LiveSeries, Samples, Snapshot, WorkloadState};
#[doc(hidden)]
pub use workload::{Amounts, Usage, Workload, WorkloadKind};
#[doc(hidden)]
pub use xid::{HARDWARE_XIDS, xid_meaning};
