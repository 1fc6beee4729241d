//! The plain tables: events, benchmark results and application runs.

pub mod events;
pub mod workloads;
use std::path::Path;

use rusqlite::{Connection, OptionalExtension, Row, params};

use super::{Error, Period, Reader, Result, database, series};
use crate::model::{AppRun, BenchResult, Event, Gpu, Timestamp, Verdict, catalogue};

/// The ids above `?1` of the results that verdicts rest on: of each kind, the first ten healthy
/// ones and the newest ten.
pub const BASELINE_AND_RECENT: &str = "SELECT id FROM (
      SELECT id, verdict,
        sum(verdict = 'healthy') OVER (alike ORDER BY id) AS healthy_so_far,
        row_number() OVER (alike ORDER BY id DESC) AS age
      FROM benchmark_log NOT INDEXED WHERE id > ?1
      WINDOW alike AS (PARTITION BY uuid, benchmark, driver_version, kernel_version,
        conditions ->> 'power_limit_watts', conditions ->> 'pcie_link', conditions ->> 'peer'))
    WHERE age <= 10 OR (verdict = 'healthy' AND healthy_so_far <= 10)";

pub fn add_benchmark_results(dir: &Path, gpus: &[Gpu], results: &[BenchResult]) -> Result<()> {
    as_guest(dir, |db| {
        for gpu in gpus {
            series::store_gpu(db, gpu)?;
        }
        results.iter().try_for_each(|result| add_result(db, result))
    })
}

/// A rank that is stored already is replaced.
pub fn add_runs(dir: &Path, runs: &[AppRun]) -> Result<()> {
    as_guest(dir, |db| runs.iter().try_for_each(|run| store_run(db, run)))
}

/// Writes in one transaction, beside a daemon or without one.
fn as_guest(dir: &Path, write: impl FnOnce(&Connection) -> Result<()>) -> Result<()> {
    let add = || {
        let db = database::open_to_write(dir)?;
        let transaction = db.unchecked_transaction()?;
        write(&db)?;
        transaction.commit()?;
        database::checkpoint(&db)
    };
    add().map_err(|error| error.at(dir))
}

pub fn add_event(db: &Connection, event: &Event) -> Result<()> {
    let uuid = event.gpu.as_ref().map(|uuid| uuid.as_str());
    db.prepare_cached("INSERT INTO event_log VALUES (NULL, ?, ?, ?, ?, ?)")?
        .execute((event.time.0, uuid, &event.kind, event.code, &event.message))?;
    Ok(())
}

pub fn add_result(db: &Connection, result: &BenchResult) -> Result<()> {
    let gpu_id = series::gpu_id(db, result.gpu.as_str(), None)?;
    let labels = vec![result.benchmark.clone().into()];
    series::id(db, gpu_id, result.metric, &labels)?;
    db.execute(
        "INSERT INTO benchmark_log VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        params![
            result.gpu.as_str(),
            result.model,
            result.driver_version,
            result.benchmark,
            result.kernel_version,
            result.started.0,
            result.finished.0,
            result.metric.name,
            result.value,
            result.peak,
            result.config,
            result.tuning_gain,
            serde_json::json!(result.conditions).to_string(),
            result.verdict.as_str(),
            result.reason,
        ],
    )?;
    Ok(())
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

impl Reader {
    /// The ranks of runs that were last seen at or after `since`, oldest first.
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

    /// The results stored since the call that returned `after`, oldest first, and the `after` for
    /// the next call. Start from 0. Of results measured under like conditions, only those that
    /// verdicts need are given: the first 10 healthy ones and the newest 10.
    pub fn benchmark_results(&self, after: i64) -> Result<(Vec<BenchResult>, i64)> {
        // The daemon keeps asking, and the windows below take time to set up even for no rows.
        let any = "SELECT 1 FROM benchmark_log WHERE id > ?";
        if !self.db.prepare_cached(any)?.exists([after])? {
            return Ok((Vec::new(), after));
        }
        let select =
            format!("SELECT * FROM benchmark_log WHERE id IN ({BASELINE_AND_RECENT}) ORDER BY id");
        let mut select = self.db.prepare_cached(&select)?;
        let (mut results, mut last) = (Vec::new(), after);
        let mut rows = select.query([after])?;
        while let Some(row) = rows.next()? {
            results.extend(read_result(row)?);
            last = row.get("id")?;
        }
        Ok((results, last))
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

/// `None` for a result of a benchmark that only another release knows.
fn read_result(row: &Row) -> Result<Option<BenchResult>> {
    let text = |column: &str| row.get::<_, String>(column);
    let verdict = text("verdict")?;
    let verdict = Verdict::ALL.into_iter().find(|v| v.as_str() == verdict);
    let Some((metric, verdict)) = catalogue::find(&text("metric")?).zip(verdict) else {
        return Ok(None);
    };
    let conditions = serde_json::from_str(&text("conditions")?);
    Ok(Some(BenchResult {
        gpu: text("uuid")?.as_str().into(),
        model: text("model")?,
        driver_version: text("driver_version")?,
        benchmark: text("benchmark")?,
        kernel_version: text("kernel_version")?,
        started: Timestamp(row.get("started_ms")?),
        finished: Timestamp(row.get("finished_ms")?),
        metric,
        value: row.get("value")?,
        peak: row.get("peak")?,
        config: text("config")?,
        tuning_gain: row.get("tuning_gain")?,
        conditions: conditions.map_err(|error| Error::Damaged(error.to_string()))?,
        verdict,
        reason: text("reason")?,
    }))
}
