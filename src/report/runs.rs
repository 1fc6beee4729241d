//! Sums up what the ranks of an application's run did together.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Context;
use serde::Serialize;

use super::usage::Entry;
use crate::apps::{Push, Summary, limits};
use crate::history::{Period, UsageLog};
use crate::model::{AppRun, Timestamp, Uuid};

#[derive(Serialize)]
pub struct Run {
    pub app: String,
    pub run: String,
    pub ranks: usize,
    pub gpus: BTreeSet<Uuid>,
    /// Both times are in Unix seconds.
    pub first_seen: f64,
    pub last_seen: f64,
    pub ended: bool,
    #[serde(flatten)]
    pub summary: Summary,
    #[serde(flatten, serialize_with = "Entry::serialize_figures")]
    pub entry: Entry,
}

fn silence(rank: &AppRun, now: Timestamp) -> Duration {
    now.since(rank.last_seen).unwrap_or_default()
}

impl Run {
    pub fn of(
        ranks: &[AppRun],
        now: Timestamp,
        top: usize,
        log: &UsageLog,
        period: &Period,
    ) -> anyhow::Result<Self> {
        let AppRun { app, run, .. } = &ranks[0];
        let pushes = ranks
            .iter()
            .map(|rank| Push::from_json(rank.statistics.as_bytes()));
        let pushes = pushes.collect::<Result<Vec<Push>, _>>().with_context(|| {
            format!("cannot read the run {run:?} of {app:?}; if a newer release stored it, upgrade gpuvitals")
        })?;
        let mut summary = Summary::of(&pushes);
        summary.instructions.truncate(top);
        summary.instructions.shrink_to_fit();
        let first_seen = ranks
            .iter()
            .map(|rank| rank.first_seen)
            .min()
            .unwrap_or(now);
        let last_seen = ranks.iter().map(|rank| rank.last_seen).max().unwrap_or(now);
        let gpus: BTreeSet<Uuid> = ranks.iter().filter_map(|rank| rank.gpu.clone()).collect();
        let used = log.within(&Period {
            start: first_seen.max(period.start),
            end: last_seen.min(period.end),
            gpus: Some(gpus.iter().filter(|gpu| period.has(gpu)).cloned().collect()),
        })?;
        let (first_seen, last_seen) = (first_seen.as_seconds(), last_seen.as_seconds());
        Ok(Self {
            app: app.clone(),
            run: run.clone(),
            ranks: ranks.len(),
            gpus,
            first_seen,
            last_seen,
            entry: Entry::of_run(app, run, (first_seen, last_seen), &used),
            // Only a running daemon marks a silent rank as ended.
            ended: ranks
                .iter()
                .all(|rank| rank.ended || silence(rank, now) >= limits::SILENCE),
            summary,
        })
    }
}
