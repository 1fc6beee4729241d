//! Writes and reads the table of applications' runs, which has a row for each rank.

use std::path::Path;

use rusqlite::{Connection, OptionalExtension, Row};

use super::write_directly;
use crate::history::{Error, Period, Reader, Result};
use crate::model::{AppRun, Timestamp};

/// Stores ranks of runs, and replaces any that are stored already.
pub fn add_runs(dir: &Path, runs: &[AppRun]) -> Result<()> {
    write_directly(dir, |db| runs.iter().try_for_each(|run| store_run(db, run)))
}

pub fn store_run(db: &Connection, run: &AppRun) -> Result<()> {
    db.prepare_cached(
        "INSERT INTO run_log VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
         ON CONFLICT DO UPDATE SET sequence = ?4, uuid = ?5, first_seen_ms = ?6,
           last_seen_ms = ?7, ended = ?8, statistics = ?9",
    )?
    .execute((
        &run.app,
        &run.run,
        run.rank,
        run.sequence as i64,
        run.gpu.as_ref().map(|uuid| uuid.as_str()),
        run.first_seen.0,
        run.last_seen.0,
        run.ended,
        &run.statistics,
    ))?;
    Ok(())
}

#[doc(hidden)]
impl Reader {
    /// Gives the ranks of runs that were last seen at or after `since`, oldest first.
    pub fn runs(&self, since: Timestamp) -> Result<Vec<AppRun>> {
        let mut select = self.db.prepare_cached(
            "SELECT * FROM run_log WHERE last_seen_ms >= ? ORDER BY last_seen_ms",
        )?;
        let runs = select.query_map([since.0], read_run)?;
        Ok(runs.collect::<Result<_, _>>()?)
    }

    /// Gives `visit` all the ranks of each run that has one within the period, a run at a time.
    /// `names` are the only application and the only run to look at, if any.
    pub fn visit_runs<E: From<Error>>(
        &self,
        period: &Period,
        names: [Option<&str>; 2],
        mut visit: impl FnMut(&[AppRun]) -> Result<(), E>,
    ) -> Result<(), E> {
        let select = self.db.prepare(
            "SELECT * FROM run_log WHERE (app, run) IN (
               SELECT app, run FROM run_log WHERE last_seen_ms > ?1 AND first_seen_ms <= ?2
                 AND app = coalesce(?3, app) AND run = coalesce(?4, run)
                 AND (?5 IS NULL OR uuid IN (SELECT value FROM json_each(?5))))
             ORDER BY app, run, rank",
        );
        let mut select = select.map_err(Error::from)?;
        let gpus = (period.gpus.as_ref()).map(|gpus| serde_json::json!(gpus).to_string());
        let within = (period.start.0, period.end.0, names[0], names[1], gpus);
        let mut ranks: Vec<AppRun> = Vec::new();
        for rank in select.query_map(within, read_run).map_err(Error::from)? {
            let rank = rank.map_err(Error::from)?;
            if (ranks.last()).is_some_and(|last| (&last.app, &last.run) != (&rank.app, &rank.run)) {
                visit(&std::mem::take(&mut ranks))?;
            }
            ranks.push(rank);
        }
        if ranks.is_empty() {
            Ok(())
        } else {
            visit(&ranks)
        }
    }

    pub fn run(&self, app: &str, run: &str, rank: u32) -> Result<Option<AppRun>> {
        let mut select = self
            .db
            .prepare_cached("SELECT * FROM run_log WHERE app = ? AND run = ? AND rank = ?")?;
        Ok(select.query_row((app, run, rank), read_run).optional()?)
    }
}

fn read_run(row: &Row) -> rusqlite::Result<AppRun> {
    let uuid: Option<String> = row.get("uuid")?;
    Ok(AppRun {
        app: row.get("app")?,
        run: row.get("run")?,
        rank: row.get("rank")?,
        sequence: row.get::<_, i64>("sequence")? as u64,
        gpu: uuid.as_deref().map(Into::into),
        first_seen: Timestamp(row.get("first_seen_ms")?),
        last_seen: Timestamp(row.get("last_seen_ms")?),
        ended: row.get("ended")?,
        statistics: row.get("statistics")?,
    })
}
