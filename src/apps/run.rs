//! One run of an application: the last values of each rank, and what they say together.

use std::collections::BTreeMap;

use super::fields::DistributedField::{CommunicationTime, ComputationTime, LoadBalanceRatio};
use super::push::Push;
use crate::model::{AppRun, Moment, Timestamp};

#[derive(Debug)]
pub(super) struct Rank {
    /// The highest value of each counter and the last of each gauge; instructions are sorted by name.
    pub last: Push,
    pub first_seen: Timestamp,
    pub heard: Moment,
    pub ended: bool,
    pub unsaved: bool,
}

impl Rank {
    pub fn instruction(&self, name: &str) -> Result<usize, usize> {
        let instructions = &self.last.instructions;
        instructions.binary_search_by(|known| known.name.as_str().cmp(name))
    }

    /// The rank as the history stores it.
    pub fn record(&self) -> Option<AppRun> {
        Some(AppRun {
            app: self.last.app.clone(),
            run: self.last.run.clone(),
            rank: self.last.rank,
            sequence: self.last.sequence,
            gpu: self.last.gpu.clone(),
            first_seen: self.first_seen,
            last_seen: self.heard.wall,
            ended: self.ended,
            statistics: serde_json::to_string(&self.last).ok()?,
        })
    }
}

#[derive(Debug)]
pub(super) struct Run {
    pub ranks: BTreeMap<u32, Rank>,
    /// Higher for a run that began later.
    pub order: u64,
    pub heard: Moment,
}

impl Run {
    pub fn is_distributed(&self) -> bool {
        let mut ranks = self.ranks.values();
        ranks.any(|rank| !rank.last.distributed.is_empty())
    }

    /// Over the summed ranks that report both times.
    pub fn parallel_efficiency(&self) -> Option<f64> {
        let times = self.ranks.values().filter_map(|rank| {
            let stats = &rank.last.distributed;
            stats.get(ComputationTime).zip(stats.get(CommunicationTime))
        });
        let (computation, all) = times.fold((0.0, 0.0), |(computation, all), times| {
            (computation + times.0, all + (times.0 + times.1))
        });
        (all > 0.0).then(|| computation / all)
    }

    /// The mean of what the ranks report, or else their mean computation time over the greatest.
    pub fn load_balance(&self) -> Option<f64> {
        let values = |field| {
            let ranks = self.ranks.values();
            ranks.filter_map(move |rank| rank.last.distributed.get(field))
        };
        mean(values(LoadBalanceRatio)).or_else(|| {
            let greatest = values(ComputationTime).reduce(f64::max)?;
            let mean = mean(values(ComputationTime))?;
            (greatest > 0.0).then(|| mean / greatest)
        })
    }
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    // A running mean of equal values is exactly that value.
    let counted = values.zip(1u32..);
    let running = counted.reduce(|(mean, _), (value, n)| (mean + (value - mean) / f64::from(n), n));
    running.map(|(mean, _)| mean)
}
