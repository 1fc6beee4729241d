//! Defines a question to the history.

use std::time::Duration;

use rusqlite::Connection;

use crate::history::series::{self, StoredSeries};
use crate::history::{Error, Period, Reader, Result};
use crate::model::{Metric, Scope, Selection, Timestamp, Uuid};

/// The default asks for every metric of every GPU, over all that is stored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Query {
    /// An average needs a metric. An export without one gives all metrics.
    pub metric: Option<&'static Metric>,
    pub gpus: Selection,
    /// Samples after this time are taken.
    pub start: Option<Timestamp>,
    /// Samples up to and including this time are taken.
    pub end: Option<Timestamp>,
    /// An average has windows of this length, in whole milliseconds, or else a single window.
    pub step: Option<Duration>,
    /// If this is set, samples that were taken while a benchmark of ours ran are left out.
    pub exclude_benchmarks: bool,
}

impl Query {
    /// Gives the start and the end in milliseconds, where the query limits them.
    pub(crate) fn range(&self) -> (Option<i64>, Option<i64>) {
        // No sample lies further out, and the length of a range within this cannot overflow.
        let within = |time: Timestamp| time.0.clamp(-(1 << 60), 1 << 60);
        (self.start.map(within), self.end.map(within))
    }

    /// Finds the series of the chosen GPUs and metric.
    pub(crate) fn series(&self, db: &Connection) -> Result<Vec<StoredSeries>> {
        let (metric, selection) = (self.metric, &self.gpus);
        let mut all = series::list(db, metric.map(|metric| metric.name))?;
        if selection.is_all() {
            return Ok(all);
        }
        if let Some(Metric { name, .. }) = metric.filter(|metric| metric.scope == Scope::Host) {
            return Err(Error::Query(format!(
                "{name} belongs to the host, not to a GPU; leave out the GPU list"
            )));
        }
        let gpus = series::select_gpus(db, selection)?;
        all.retain(|series| gpus.contains(&series.gpu_id));
        Ok(all)
    }
}

#[doc(hidden)]
impl Reader {
    /// Gives the query's range and GPUs as a period.
    pub fn period(&self, query: &Query) -> Result<Period> {
        let (start, end) = query.range();
        let selection = &query.gpus;
        let uuid = |id| {
            let select = "SELECT coalesce(uuid, '') FROM gpus WHERE id = ?";
            let uuid: String = self.db.query_row(select, [id], |row| row.get(0))?;
            Ok(uuid.as_str().into())
        };
        let uuids = || -> Result<Vec<Uuid>> {
            let ids = series::select_gpus(&self.db, selection)?;
            ids.into_iter().map(uuid).collect()
        };
        Ok(Period {
            start: Timestamp(start.unwrap_or(i64::MIN)),
            end: Timestamp(end.unwrap_or(i64::MAX)),
            gpus: (!selection.is_all()).then(uuids).transpose()?,
        })
    }
}
