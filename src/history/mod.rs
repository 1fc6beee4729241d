//! Everything that touches SQLite: one daemon writes, guests add to it, and anyone reads.
//!
//! Frames gather in a `batch`, are committed as packed rows of the `head`, and are sealed into a
//! `chunk` for each GPU and hour, with a summary for each series. `sql/migrations` has the schema.

mod average;
mod batch;
mod block;
mod chunk;
mod codec;
mod database;
mod error;
mod head;
mod import;
mod minutes;
mod query;
mod reader;
mod recent;
mod retention;
mod scan;
mod series;
mod spool;
mod sql;
mod tables;
mod usage;
mod virtual_table;
mod weights;
mod writer;

pub use average::{Average, SeriesAverage, Window};
pub use block::Column;
pub use error::{Error, Result};
pub use query::Query;
pub use reader::Reader;
pub use retention::Retention;
pub use series::Series;
pub use spool::{Imported, Spool};
pub use sql::{Sql, SqlValue};
pub use tables::{add_benchmark_results, add_runs};
pub use usage::{Period, UsageLog, Used};
pub use writer::Writer;

const HOUR_MS: i64 = 3_600_000;

/// The hour that holds a time. Like a window, an hour includes its end and not its start.
fn hour_of(time_ms: i64) -> i64 {
    time_ms.saturating_sub(1).div_euclid(HOUR_MS)
}
