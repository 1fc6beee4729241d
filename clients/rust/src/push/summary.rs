//! Sums up what the ranks of one run say together.

use std::collections::BTreeMap;

use serde::Serialize;

use super::fields::DistributedField::{CommunicationTime, ComputationTime, LoadBalanceRatio};
use super::fields::{AllocatorField, CopyField, DistributedField, GpuField};
use super::message::{Instruction, Push};
use super::values::Values;

/// A summary has the sums over the ranks. Ranks start side by side, so an init time is the slowest
/// rank's.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Summary {
    pub parallel_efficiency: Option<f64>,
    pub gpu_statistics: Values<GpuField>,
    #[serde(skip_serializing_if = "Values::is_empty")]
    pub copies: Values<CopyField>,
    /// The load balance among these values is the whole run's, and no sum.
    pub distributed: Values<DistributedField>,
    pub allocator: Values<AllocatorField>,
    /// The slowest instruction comes first.
    pub instructions: Vec<Instruction>,
}

impl Summary {
    pub fn of(ranks: &[Push]) -> Self {
        let mut summary = Self::default();
        let mut instructions = BTreeMap::<&str, Instruction>::new();
        for rank in ranks {
            summary.gpu_statistics.add_all(&rank.gpu_statistics);
            summary.copies.add_all(&rank.copies);
            summary.distributed.add_all(&rank.distributed);
            summary.allocator.add_all(&rank.allocator);
            for each in &rank.instructions {
                let sum = instructions.entry(&each.name).or_default();
                sum.name.clone_from(&each.name);
                sum.count.0 += each.count.0;
                sum.seconds.0 += each.seconds.0;
            }
        }
        for field in [GpuField::InitTime, GpuField::LibrariesInitTime] {
            let times = ranks
                .iter()
                .filter_map(|rank| rank.gpu_statistics.get(field));
            summary.gpu_statistics.set(field, times.reduce(f64::max));
        }
        summary.parallel_efficiency = parallel_efficiency(ranks.iter());
        summary
            .distributed
            .set(LoadBalanceRatio, load_balance(ranks.iter()));
        summary.instructions = instructions.into_values().collect();
        summary
            .instructions
            .sort_by(|a, b| b.seconds.0.total_cmp(&a.seconds.0));
        summary
    }
}

/// Gives the efficiency of the summed times of those ranks that report both times.
pub fn parallel_efficiency<'a>(ranks: impl Iterator<Item = &'a Push>) -> Option<f64> {
    let times = ranks.filter_map(|rank| {
        let stats = &rank.distributed;
        stats.get(ComputationTime).zip(stats.get(CommunicationTime))
    });
    let (computation, all) = times.fold((0.0, 0.0), |(computation, all), times| {
        (computation + times.0, all + (times.0 + times.1))
    });
    (all > 0.0).then(|| computation / all)
}

/// Gives the mean of what the ranks report, or else their mean computation time over the greatest.
pub fn load_balance<'a>(ranks: impl Iterator<Item = &'a Push> + Clone) -> Option<f64> {
    let values = |field| {
        ranks
            .clone()
            .filter_map(move |rank| rank.distributed.get(field))
    };
    mean(values(LoadBalanceRatio)).or_else(|| {
        let greatest = values(ComputationTime).reduce(f64::max)?;
        let mean = mean(values(ComputationTime))?;
        (greatest > 0.0).then(|| mean / greatest)
    })
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    // A running mean of equal values is exactly that value.
    let counted = values.zip(1u32..);
    let running = counted.reduce(|(mean, _), (value, n)| (mean + (value - mean) / f64::from(n), n));
    running.map(|(mean, _)| mean)
}
