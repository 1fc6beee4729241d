//! Averages series over windows. The sums of hours or minutes answer where they can, and samples
//! are read where a window's edge cuts a minute.

use std::collections::BTreeMap;
use std::iter::successors;

use rusqlite::Connection;
use serde::{Deserialize, Serialize, Serializer};

use super::parts::{Finder, Part, Samples};
use crate::history::format::block::Column;
use crate::history::format::chunk::{ChunkReader, Summary};
use crate::history::format::minutes::MINUTE_MS;
use crate::history::format::weights::Sums;
use crate::history::series::StoredSeries;
use crate::history::{Error, Query, Reader, Result};
use crate::model::Storage;

/// One answer has at most this many windows, over all its series.
const WINDOW_LIMIT: usize = 200_000;
/// Utilization and power describe the second before they were read.
const UTILIZATION_LAG_MS: i64 = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Average {
    pub metric: String,
    pub series: Vec<SeriesAverage>,
    /// There is a warning if the windows cut through hours of which only the summary is left.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SeriesAverage {
    pub labels: BTreeMap<String, String>,
    pub windows: Vec<Window>,
}

/// A window sums up the samples in `(start, end]`, in Unix seconds. A gauge has the mean, the least
/// and the greatest. A counter has the increase, and the rate unless its first sample is all there
/// is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    #[serde(serialize_with = "seconds")]
    pub start: f64,
    #[serde(serialize_with = "seconds")]
    pub end: f64,
    pub count: u64,
    #[serde(serialize_with = "seconds")]
    pub covered_seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mean: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub increase: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<f64>,
}

fn seconds<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    match *value as i64 {
        whole if whole as f64 == *value => serializer.serialize_i64(whole),
        _ => serializer.serialize_f64(*value),
    }
}

impl Window {
    fn new((start, end): (i64, i64), sums: Sums, is_counter: bool) -> Self {
        let per_ms = sums.total / sums.covered_ms as f64;
        let of_gauge = |value| (!is_counter).then_some(value);
        Self {
            start: start as f64 / 1e3,
            end: end as f64 / 1e3,
            count: sums.count as u64,
            covered_seconds: sums.covered_ms as f64 / 1e3,
            // Rounding must not move the mean of a constant.
            mean: of_gauge(per_ms.max(sums.min).min(sums.max)),
            min: of_gauge(sums.min),
            max: of_gauge(sums.max),
            increase: is_counter.then_some(sums.total),
            rate: (is_counter && sums.covered_ms > 0)
                .then(|| sums.total / (sums.covered_ms as f64 / 1e3)),
        }
    }
}

/// A grid has windows of length `step` from `start` on. The last one stops at `end`.
#[derive(Clone, Copy)]
struct Grid {
    start: i64,
    end: i64,
    step: i64,
}

impl Grid {
    /// Makes a grid. What the query leaves open is taken from the data, and rounded outward to the
    /// step.
    fn new(
        (start, end): (Option<i64>, Option<i64>),
        step: Option<i64>,
        stored: (i64, i64),
    ) -> Self {
        let unit = step.unwrap_or(1000);
        let start = start.unwrap_or((stored.0 - 1).div_euclid(unit) * unit);
        let end = end.unwrap_or(stored.1 + (start - stored.1).rem_euclid(unit));
        Self {
            start,
            end,
            step: step.unwrap_or(end - start).max(1),
        }
    }

    fn window(&self, time: i64) -> (i64, i64) {
        let start = time - 1 - (time - 1 - self.start).rem_euclid(self.step);
        (start, self.end.min(start + self.step))
    }
}

impl Reader {
    pub fn average(&self, query: &Query) -> Result<Average> {
        let unnamed = || Error::Query("name a metric, such as gpu_power_watts".into());
        let (metric, range) = (query.metric.ok_or_else(unnamed)?, query.range());
        let step = query
            .step
            .map(|step| step.as_millis().clamp(1, 1 << 60) as i64);
        let db = &*self.db.unchecked_transaction()?;
        let (mut finder, mut gpu_id) = (Finder::default(), None);
        let limits = (range.0.unwrap_or(i64::MIN), range.1.unwrap_or(i64::MAX));
        let mut found = Vec::new();
        let mut stored = (i64::MAX, i64::MIN);
        for series in query.series(db)? {
            if gpu_id.replace(series.gpu_id) != Some(series.gpu_id) {
                finder.forget_blocks();
            }
            let parts = finder.parts(db, &series, limits)?;
            for Part { summary, .. } in &parts {
                stored = (
                    stored.0.min(summary.first_ms),
                    stored.1.max(summary.last_ms),
                );
            }
            found.extend((!parts.is_empty()).then_some((series, parts)));
        }
        let mut answer = Average {
            metric: metric.name.into(),
            series: Vec::new(),
            warning: None,
        };
        let (mut room, mut expired_until) = (WINDOW_LIMIT, None);
        let (mut chunks, mut column) = (ChunkReader::new(db), Column::default());
        for (series, parts) in found {
            let grid = Grid::new(range, step, stored);
            let mut tally = Tally {
                grid,
                excluded: match query.exclude_benchmarks {
                    true if metric.storage == Storage::Samples => {
                        benchmark_times(db, &series, grid)?
                    }
                    _ => Vec::new(),
                },
                windows: Vec::new(),
            };
            for part in &parts {
                if tally.add(part, &mut chunks, &mut column)?.is_none() {
                    expired_until = expired_until.max(Some(part.summary.last_ms));
                }
                if tally.windows.len() > room {
                    return Err(Error::Query(format!(
                        "the answer would have more than {WINDOW_LIMIT} windows; use a longer step, a shorter range, or `gpuvitals export`"
                    )));
                }
            }
            room -= tally.windows.len();
            let window = |(span, sums)| Window::new(span, sums, series.is_counter);
            let windows: Vec<Window> = tally.windows.into_iter().map(window).collect();
            if !windows.is_empty() {
                let labels = series.all_labels();
                answer.series.push(SeriesAverage { labels, windows });
            }
        }
        answer.warning = expired_until.map(|time| {
            let time = jiff::Timestamp::from_millisecond(time).unwrap_or_default();
            format!(
                "only hourly summaries are left up to {time:.0}, and hours that do not lie wholly in one window were left out; ask for whole hours of UTC"
            )
        });
        Ok(answer)
    }
}

/// Tells when benchmarks ran on the series' GPU. The spans `(start, end]` are in order, and do not
/// overlap.
fn benchmark_times(db: &Connection, series: &StoredSeries, grid: Grid) -> Result<Vec<(i64, i64)>> {
    let mut select = db.prepare_cached(
        "SELECT started_ms, finished_ms + ?1 FROM benchmark_log
         WHERE uuid = ?2 AND finished_ms > ?3 - ?1 AND started_ms < ?4 ORDER BY started_ms",
    )?;
    let mut spans: Vec<(i64, i64)> = Vec::new();
    let parameters = (UTILIZATION_LAG_MS, &series.uuid, grid.start, grid.end);
    for span in select.query_map(parameters, |row| row.try_into())? {
        let (start, end): (i64, i64) = span?;
        match spans.last_mut() {
            Some(last) if start <= last.1 => last.1 = last.1.max(end),
            // The clock may have been set back during a run.
            _ => spans.push((start, end.max(start))),
        }
    }
    Ok(spans)
}

/// A tally collects the windows of one series.
struct Tally {
    grid: Grid,
    excluded: Vec<(i64, i64)>,
    /// The windows are in order of time.
    windows: Vec<((i64, i64), Sums)>,
}

impl Tally {
    /// Gives the window of a sample at `time`, or `None` if the sample is left out. It also gives
    /// the time until which later samples have the same answer.
    fn place(&self, time: i64) -> (Option<(i64, i64)>, i64) {
        if time <= self.grid.start {
            return (None, self.grid.start);
        }
        if time > self.grid.end {
            return (None, i64::MAX);
        }
        let window = self.grid.window(time);
        let next = self.excluded.partition_point(|&(_, end)| end < time);
        match self.excluded.get(next) {
            Some(&(start, end)) if start < time => (None, end),
            Some(&(start, _)) => (Some(window), window.1.min(start)),
            None => (Some(window), window.1),
        }
    }

    fn count(&mut self, window: Option<(i64, i64)>, sums: Sums) {
        let Some(window) = window else { return };
        match self.windows.last_mut() {
            Some((last, so_far)) if *last == window => return so_far.add(sums),
            Some((last, _)) if *last > window => {}
            _ => return self.windows.push((window, sums)),
        }
        // The clock was set back.
        match self.windows.binary_search_by_key(&window, |known| known.0) {
            Ok(place) => self.windows[place].1.add(sums),
            Err(place) => self.windows.insert(place, (window, sums)),
        }
    }

    fn keeps_minutes_whole(&self, summary: &Summary) -> bool {
        let edges = successors(Some(self.place(summary.first_ms).1), |&edge| {
            Some(self.place(edge.saturating_add(1)).1)
        });
        let mut inner = edges.take_while(|&edge| edge < summary.last_ms);
        inner.all(|edge| edge % MINUTE_MS == 0)
    }

    /// Counts a part. It gives `None` if the part's samples were needed and have expired.
    fn add(
        &mut self,
        part: &Part,
        chunks: &mut ChunkReader,
        column: &mut Column,
    ) -> Result<Option<()>> {
        let Summary { weights, sums, .. } = part.summary;
        let (mut window, mut until) = self.place(part.summary.first_ms);
        if part.summary.last_ms <= until {
            self.count(window, sums);
            return Ok(Some(()));
        }
        if let Samples::Sealed(sealed) = &part.samples
            && sealed.has_minutes()
            && self.keeps_minutes_whole(&part.summary)
        {
            return chunks.minutes(sealed, |end, sums| {
                let time = end.min(part.summary.last_ms);
                if time > until {
                    (window, until) = self.place(time);
                }
                self.count(window, sums);
            });
        }
        column.clear();
        let Some(scale) = part.read(chunks, column)? else {
            return Ok(None);
        };
        let mut from = 0;
        while let Some(&time) = column.times.get(from) {
            let (window, until) = self.place(time);
            let later = &column.times[from + 1..];
            let to = from + 1 + later.partition_point(|&time| time <= until);
            if window.is_some() {
                self.count(window, weights.sum(column, scale, from..to));
            }
            from = to;
        }
        Ok(Some(()))
    }
}
