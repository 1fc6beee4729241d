//! Keeps the history in SQLite. One daemon writes to it, commands such as `import` and `bench` add
//! to it, and anyone may read it.
//!
//! Frames gather in a batch, are committed as packed rows of the head, and are sealed into a chunk
//! for each GPU and hour, with a summary for each series. `sql/migrations` has the schema.

mod database;
mod error;
mod format;
mod import;
mod locate;
mod read;
mod reader;
mod series;
mod tables;
mod write;

pub use error::{Error, Result};
pub use format::block::Column;
#[doc(hidden)]
pub use import::staging::{Imported, Staging};
#[doc(hidden)]
pub use locate::locate;
pub use read::average::{Average, SeriesAverage, Window};
pub use read::query::Query;
pub use read::query_text::QueryText;
#[doc(hidden)]
pub use read::sql::{Sql, SqlValue};
pub use reader::Reader;
pub use series::StoredSeries;
#[doc(hidden)]
pub use tables::workloads::{GpuUsage, Period, UsageLog};
#[doc(hidden)]
pub use tables::{add_benchmark_results, add_runs};
#[doc(hidden)]
pub use write::retention::Retention;
#[doc(hidden)]
pub use write::writer::Writer;

const HOUR_MS: i64 = 3_600_000;

/// Gives the hour that holds a time. Like a window, an hour includes its end and not its start.
fn hour_of(time_ms: i64) -> i64 {
    time_ms.saturating_sub(1).div_euclid(HOUR_MS)
}
