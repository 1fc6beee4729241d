//! The vocabulary that every other module shares: metrics, records, GPU identity and time.

mod bench_result;
pub mod catalogue;
mod clock;
#[cfg(test)]
pub mod fixtures;
mod gpu;
mod readable;
mod record;
mod selection;
mod workload;

pub use bench_result::{BenchResult, Conditions, Verdict};
pub use catalogue::{Kind, Metric, Scope, Storage, Unit};
pub use clock::{Clock, ManualClock, Moment, SystemClock, Timestamp, parse_duration, stale_after};
pub use gpu::{Gpu, Occupancy, Process, Uuid};
pub use readable::readable;
pub use record::{
    AppRun, DriverState, Event, Frame, Labels, Record, Sample, SharedLabels, Sink, Source,
};
pub use selection::{Selection, SelectionError};
pub use workload::{Amounts, Usage, Workload, WorkloadKind};
