//! Writes and reads the table of benchmark results.

use std::path::Path;

use rusqlite::{Connection, Row, params};

use super::write_directly;
use crate::history::{Error, Reader, Result, series};
use crate::model::{BenchResult, Gpu, Timestamp, Verdict, catalogue};

/// This query selects the ids above `?1` of the results that verdicts rest on. Among results
/// measured under like conditions, those are the first ten healthy ones and the newest ten.
pub const BASELINE_AND_RECENT: &str = "SELECT id FROM (
      SELECT id, verdict,
        sum(verdict = 'healthy') OVER (alike ORDER BY id) AS healthy_so_far,
        row_number() OVER (alike ORDER BY id DESC) AS age
      FROM benchmark_log NOT INDEXED WHERE id > ?1
      WINDOW alike AS (PARTITION BY uuid, benchmark, driver_version, kernel_version,
        conditions ->> 'power_limit_watts', conditions ->> 'pcie_link', conditions ->> 'peer',
        iif(benchmark GLOB 'deep_*', config, NULL)))
    WHERE age <= 10 OR (verdict = 'healthy' AND healthy_so_far <= 10)";

pub fn add_benchmark_results(dir: &Path, gpus: &[Gpu], results: &[BenchResult]) -> Result<()> {
    write_directly(dir, |db| {
        for gpu in gpus {
            series::store_gpu(db, gpu)?;
        }
        results.iter().try_for_each(|result| add_result(db, result))
    })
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

#[doc(hidden)]
impl Reader {
    /// Gives the results stored since the call that returned `after`, oldest first, and the `after`
    /// for the next call. The first call passes 0. Of results measured under like conditions, it
    /// gives only those that verdicts need: the first ten healthy ones and the newest ten.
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

/// Reads a result, or gives `None` if only another release knows its metric or its verdict.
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
