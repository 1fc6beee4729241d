//! The vocabulary that every other module shares: metrics, records, GPU identity and time.

pub mod catalogue;
mod clock;
mod gpu;
mod readable;
mod record;
mod result;
mod selection;
mod workload;

pub use catalogue::{Kind, Metric, Scope, Storage, Unit};
pub use clock::{Clock, ManualClock, Moment, SystemClock, Timestamp, parse_duration, patience};
pub use gpu::{Gpu, Occupancy, Process, Uuid};
pub use readable::readable;
pub use record::{
    AppRun, DriverState, Event, Frame, Labels, Record, Sample, SharedLabels, Sink, Source,
};
pub use result::{BenchResult, Conditions, Verdict};
pub use selection::{Selection, SelectionError};
pub use workload::{Amounts, Usage, Workload, WorkloadKind};
