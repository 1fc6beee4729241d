//! Reads what the page takes from the history.

use std::collections::HashMap;
use std::time::Duration;

use super::chart::{CHARTS, Chart};
use super::view::View;
use crate::history::{Query, Reader, Result, Window};
use crate::model::{Event, Metric, Selection, Timestamp, Uuid};

pub const XIDS: u32 = 10;

/// A choice among fixed ranges bounds the cost of a page.
#[derive(Clone, Copy, PartialEq)]
pub struct Range {
    pub name: &'static str,
    pub seconds: i64,
    /// Whole hours are answered from summaries, also when the samples have expired.
    pub step: i64,
}

const fn range(name: &'static str, seconds: i64, step: i64) -> Range {
    Range {
        name,
        seconds,
        step,
    }
}

pub static RANGES: [Range; 6] = [
    range("5m", 300, 2),
    range("1h", 3600, 30),
    range("6h", 6 * 3600, 180),
    range("24h", 86_400, 720),
    range("7d", 7 * 86_400, 3600),
    range("30d", 30 * 86_400, 6 * 3600),
];

impl Range {
    /// Gives the start and the end in Unix seconds. They lie on the grid of steps, so that a line
    /// keeps its shape as it moves.
    pub fn span(&self, now: Timestamp) -> (i64, i64) {
        let end = (now.0.div_euclid(self.step * 1000) + 1) * self.step;
        (end - self.seconds, end)
    }
}

#[derive(Default)]
pub struct Past {
    lines: HashMap<(Uuid, &'static Metric), Vec<Window>>,
    pub xids: Vec<Event>,
}

impl Past {
    pub fn read(reader: &Reader, view: &View, range: &Range) -> Result<Self> {
        let only = view.gpus.first().filter(|_| view.is_close_up);
        let only = only.map(|state| &state.gpu.uuid);
        let mut past = Self {
            xids: reader.recent_xids(only, XIDS)?,
            ..Self::default()
        };
        let (start, end) = range.span(view.now);
        for Chart { metric, .. } in CHARTS.iter().filter(|chart| chart.is_on(view)) {
            let query = Query {
                metric: Some(metric),
                gpus: only.map(Selection::only).unwrap_or_default(),
                start: Some(Timestamp(start * 1000)),
                end: Some(Timestamp(end * 1000)),
                step: Some(Duration::from_secs(range.step as u64)),
                ..Query::default()
            };
            for series in reader.average(&query)?.series {
                if let Some(uuid) = series.labels.get("uuid") {
                    let key = (uuid.as_str().into(), *metric);
                    past.lines.insert(key, series.windows);
                }
            }
        }
        Ok(past)
    }

    pub fn line(&self, gpu: &Uuid, metric: &'static Metric) -> &[Window] {
        self.lines
            .get(&(gpu.clone(), metric))
            .map_or(&[], |line| line)
    }
}
