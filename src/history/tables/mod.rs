//! Writes and reads the plain tables: events, benchmark results, applications' runs and workloads.

mod benchmarks;
mod events;
mod runs;
pub mod workloads;

use std::path::Path;

pub use benchmarks::{BASELINE_AND_RECENT, add_benchmark_results, add_result};
pub use events::add_event;
pub use runs::{add_runs, store_run};
use rusqlite::Connection;

use super::{Result, database};

/// Writes in one transaction, beside a daemon or without one.
fn write_directly(dir: &Path, write: impl FnOnce(&Connection) -> Result<()>) -> Result<()> {
    let add = || {
        let db = database::open_to_write(dir)?;
        let transaction = db.unchecked_transaction()?;
        write(&db)?;
        transaction.commit()?;
        database::checkpoint(&db)
    };
    add().map_err(|error| error.at(dir))
}
