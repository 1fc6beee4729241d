//! Keeps the history within its limits. Chunks of raw samples go first, and the rows of the plain
//! tables outlive them.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use crate::history::tables::BASELINE_AND_RECENT;
use crate::history::{Result, database};
use crate::model::Timestamp;

/// Commits wait while retention works, so it works in short turns.
const TURN: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    /// The size limits the file and its write-ahead log together.
    pub size_bytes: u64,
    /// The time limits the age of raw samples only.
    pub time: Option<Duration>,
}

impl Default for Retention {
    fn default() -> Self {
        Self {
            size_bytes: 2 << 30,
            time: None,
        }
    }
}

impl Retention {
    pub const LEAST_BYTES: u64 = 256 << 10;

    /// Gives the write-ahead log's share of the size.
    pub fn log_bytes(&self) -> u64 {
        (self.size_bytes / 4).min(4 << 20)
    }

    /// Gives the size at which the head is sealed early. That also bounds the memory of sealing and
    /// of queries.
    pub fn head_bytes(&self) -> u64 {
        (self.size_bytes / 8).min(6 << 20)
    }

    /// Deletes what is over the limits for one turn, and tells whether there may be more to do.
    pub fn enforce(
        &self,
        db: &Connection,
        dir: &Path,
        now: Timestamp,
        uptime_ms: i64,
    ) -> Result<bool> {
        // A running import has unfinished chunks, and relies on those that it has read.
        let _no_import = match File::open(database::import_lock(dir)) {
            Ok(file) => match database::try_lock(file)? {
                None => return Ok(false),
                lock => lock,
            },
            Err(_) => None,
        };
        let started = Instant::now();
        let mut worked = false;
        while self.delete_some(db, now, uptime_ms)? {
            worked = true;
            database::shrink(db, 4096)?;
            if started.elapsed() > TURN {
                return Ok(true);
            }
        }
        if worked {
            database::checkpoint(db)?;
        }
        Ok(false)
    }

    /// Deletes a little. It gives false if the history is within its limits, or nothing more can
    /// go.
    fn delete_some(&self, db: &Connection, now: Timestamp, uptime_ms: i64) -> Result<bool> {
        if delete_chunks(db, "uptime_ms IS NULL", 64)? {
            return Ok(true);
        }
        // Age must be reached on both clocks: the wall clock alone may have jumped.
        if let Some(time) = self.time {
            let age = i64::try_from(time.as_millis()).unwrap_or(i64::MAX);
            let (wall, uptime) = (now.0.saturating_sub(age), uptime_ms.saturating_sub(age));
            let expired = format!("uptime_ms < {uptime} AND last_ms < {wall}");
            if delete_chunks(db, &expired, 64)? {
                return Ok(true);
            }
        }
        let pages = |pragma| {
            let mut select = db.prepare_cached(pragma)?;
            select.query_row([], |row| row.get::<_, i64>(0))
        };
        let bytes = pages("PRAGMA page_count")? * pages("PRAGMA page_size")?;
        let excess = (bytes as u64).saturating_sub(self.size_bytes - self.log_bytes());
        if excess == 0 {
            return Ok(false);
        }
        let free_pages = pages("PRAGMA freelist_count")?;
        if free_pages > 0 {
            database::shrink(db, 4096)?;
            // A file that was vacuumed by hand may be unable to shrink.
            return Ok(pages("PRAGMA freelist_count")? < free_pages);
        }
        let chunks = (excess >> 18).clamp(1, 64);
        Ok(delete_chunks(db, "true", chunks)? || delete_oldest_plain_rows(db)?)
    }
}

fn delete_chunks(db: &Connection, condition: &str, limit: u64) -> Result<bool> {
    let chosen =
        format!("SELECT id FROM chunks WHERE {condition} ORDER BY uptime_ms LIMIT {limit}");
    // Looking first spares the write lock.
    Ok(db.prepare(&chosen)?.exists([])?
        && db.execute(&format!("DELETE FROM chunks WHERE id IN ({chosen})"), [])? > 0)
}

/// As a last resort, deletes the oldest twentieth of the summaries, events, runs, workloads or
/// benchmark results. It picks whichever take most room, so that a flood of one kind costs the
/// others nothing.
fn delete_oldest_plain_rows(db: &Connection) -> Result<bool> {
    let tables = [
        ("summaries", "hour"),
        ("event_log", "id"),
        ("run_log", "last_seen_ms"),
        ("workload_log", "slot"),
        ("benchmark_log", "id"),
    ];
    let mut largest = (0, tables[0]);
    for (table, age) in tables {
        // Placements go with the rows that refer to them.
        let size = "SELECT sum(pgsize) FROM dbstat WHERE aggregate = TRUE AND name IN (
            SELECT name FROM sqlite_schema
            WHERE tbl_name IN (?1, iif(?1 = 'workload_log', 'placements', '')))";
        let bytes: i64 = db.query_row(size, [table], |row| row.get(0))?;
        largest = largest.max((bytes, (table, age)));
    }
    let (table, age) = largest.1;
    let spare = match table {
        "benchmark_log" => format!("id NOT IN ({})", BASELINE_AND_RECENT.replace("?1", "0")),
        _ => "true".into(),
    };
    let delete = format!(
        "DELETE FROM {table} WHERE {spare} AND {age} <= (
           SELECT {age} FROM {table} WHERE {spare} ORDER BY {age}
           LIMIT 1 OFFSET (SELECT count(*) / 20 FROM {table} WHERE {spare}))"
    );
    let deleted = largest.0 > 16 << 10 && db.execute(&delete, [])? > 0;
    if deleted && table == "workload_log" {
        let unused =
            "DELETE FROM placements WHERE id NOT IN (SELECT placement_id FROM workload_log)";
        db.execute(unused, [])?;
    }
    Ok(deleted)
}
