//! Makes the metrics of the pool, and of each GPU's schedule and results.

use std::sync::Arc;

use super::per_gpu::Schedule;
use crate::bench::Baselines;
use crate::model::catalogue::bench;
use crate::model::{BenchResult, Gpu, GpuSnapshot, Metric, Sample, Uuid, Verdict};
use crate::reservations::{self, Claim, GpuPool};

pub fn of_pool(
    gpus: &[Gpu],
    claims: Option<&[Claim]>,
    free_bytes: impl Fn(&Gpu) -> Option<f64>,
) -> Vec<Sample> {
    let available = claims.map(|claims| reservations::available(gpus, claims) as f64);
    let values = present([
        (&bench::DEVICES, Some(gpus.len() as f64)),
        (&bench::AVAILABLE, available),
        (
            &bench::MEMORY_BUDGET,
            GpuPool::memory_budget(gpus.iter().map(free_bytes)),
        ),
    ]);
    values
        .map(|(metric, value)| Sample::new(metric, value))
        .collect()
}

/// `Shown` is what the benchmarks add to one GPU's part of a snapshot.
pub struct Shown {
    results: Arc<[BenchResult]>,
    has_small_loss: bool,
    pub is_running: bool,
    samples: Arc<Vec<Sample>>,
}

impl Shown {
    pub fn of(gpu: &Uuid, schedule: &Schedule, baselines: &Baselines, is_running: bool) -> Self {
        let mut samples = vec![Sample::new(&bench::RUNNING, f64::from(is_running))];
        let skips =
            (schedule.skips.iter()).map(|(skip, count)| (&bench::SKIPS, skip.label(), count));
        let failures =
            (schedule.failures.iter()).map(|(&reason, count)| (&bench::FAILURES, reason, count));
        samples.extend(skips.chain(failures).map(|(metric, reason, &count)| {
            Sample::labelled(metric, vec![reason.into()], count as f64)
        }));
        for (benchmark, result) in baselines.latest(gpu) {
            let allowed_loss = baselines.allowed_loss(benchmark, gpu);
            describe(benchmark.name(), result, allowed_loss, &mut samples);
        }
        Self {
            results: baselines
                .latest(gpu)
                .map(|(_, result)| result.clone())
                .collect(),
            has_small_loss: baselines.has_small_loss(gpu),
            is_running,
            samples: Arc::new(samples),
        }
    }

    pub fn add_to(&self, gpu: &mut GpuSnapshot) {
        gpu.results = self.results.clone();
        gpu.has_small_loss = self.has_small_loss;
        gpu.samples.add(self.samples.clone());
    }
}

fn present<const N: usize>(
    values: [(&'static Metric, Option<f64>); N],
) -> impl Iterator<Item = (&'static Metric, f64)> {
    values
        .into_iter()
        .filter_map(|(metric, value)| Some((metric, value?)))
}

fn describe(
    benchmark: &'static str,
    result: &BenchResult,
    allowed_loss: Option<f64>,
    samples: &mut Vec<Sample>,
) {
    let values = present([
        (result.metric, result.value),
        (&bench::PEAK_SHARE, result.peak_share()),
        (&bench::TUNING_GAIN, result.tuning_gain),
        (&bench::ALLOWED_LOSS, allowed_loss),
        (
            &bench::HEALTHY,
            Some(f64::from(result.verdict == Verdict::Healthy)),
        ),
        (&bench::TIMESTAMP, Some(result.finished.as_seconds())),
    ]);
    samples.extend(
        values.map(|(metric, value)| Sample::labelled(metric, vec![benchmark.into()], value)),
    );
    if !result.config.is_empty() {
        samples.push(Sample::labelled(
            &bench::CONFIG,
            vec![benchmark.into(), result.config.clone().into()],
            1.0,
        ));
    }
}
