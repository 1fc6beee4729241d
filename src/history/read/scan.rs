//! Reads raw samples in order of series and time, an hour at a time.

use std::collections::VecDeque;

use rusqlite::Connection;

use super::parts::{Finder, Part};
use crate::history::format::block::Column;
use crate::history::format::chunk::ChunkReader;
use crate::history::format::codec::unscale;
use crate::history::series::StoredSeries;
use crate::history::{Error, HOUR_MS, Query, Reader, Result, hour_of};

#[derive(Default)]
pub struct Scan {
    waiting: VecDeque<StoredSeries>,
    parts: VecDeque<Part>,
    range: (i64, i64),
    pub series: Option<StoredSeries>,
    /// The column has those samples of the current hour that lie within the range.
    pub column: Column,
    /// This many samples of the current hour lie before the range.
    pub skipped: usize,
}

impl Scan {
    /// Starts a scan of the samples in `(start, end]`.
    pub fn new(series: Vec<StoredSeries>, range: (i64, i64)) -> Self {
        Self {
            waiting: series.into(),
            range,
            ..Self::default()
        }
    }

    /// Moves to the next hour that has samples, and gives false at the end.
    pub fn advance(&mut self, db: &Connection, finder: &Finder) -> Result<bool> {
        let (start, end) = self.range;
        let mut chunks = ChunkReader::new(db);
        self.column.clear();
        while self.column.times.is_empty() {
            let Some(first) = self.parts.front() else {
                self.series = self.waiting.pop_front();
                let Some(series) = &self.series else {
                    return Ok(false);
                };
                let hours = (start.div_euclid(HOUR_MS), hour_of(end) + 1);
                let whole = (
                    hours.0.saturating_mul(HOUR_MS),
                    hours.1.saturating_mul(HOUR_MS),
                );
                self.parts = finder.parts(db, series, whole)?.into();
                continue;
            };
            let hour = hour_of(first.summary.last_ms);
            let in_hour = |part: &mut Part| hour_of(part.summary.last_ms) == hour;
            while let Some(part) = self.parts.pop_front_if(in_hour) {
                let start = self.column.values.len();
                if let Some(scale) = part.read(&mut chunks, &mut self.column)? {
                    unscale(&mut self.column.values[start..], scale);
                }
            }
            // Parts overlap where the clock was set back.
            self.column.sort();
            self.skipped = self.column.times.partition_point(|&time| time <= start);
            if self.skipped > 0 || self.column.times.last() > Some(&end) {
                self.column.retain(|time| start < time && time <= end);
            }
        }
        Ok(true)
    }
}

impl Reader {
    /// Hands `each` the raw samples that a query selects, by metric, series and time. A query
    /// without a metric selects all metrics.
    pub fn export<E: From<Error>>(
        &self,
        query: &Query,
        mut each: impl FnMut(&StoredSeries, &Column) -> Result<(), E>,
    ) -> Result<(), E> {
        let (start, end) = query.range();
        let db = &*self.db.unchecked_transaction().map_err(Error::from)?;
        let range = (start.unwrap_or(i64::MIN), end.unwrap_or(i64::MAX));
        let mut scan = Scan::new(query.series(db)?, range);
        let finder = Finder::default();
        while scan.advance(db, &finder)?
            && let Some(series) = &scan.series
        {
            each(series, &scan.column)?;
        }
        Ok(())
    }
}
