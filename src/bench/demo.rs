//! Makes up the demo's benchmark results. No value here was measured, but the real rules give the
//! verdicts.

use super::methods::Method;
use super::{Baselines, Benchmark, verdict};
use crate::model::{BenchResult, Gpu, Timestamp};

/// This GPU's arithmetic is a third slower than that of the others.
const SLOW_GPU: u32 = 5;

pub fn results(gpus: &[Gpu], healthy: bool, now: Timestamp) -> Vec<BenchResult> {
    let mut baselines = Baselines::default();
    let mut results = Vec::new();
    // The slow one comes last, when it has siblings to be compared with.
    let (slow, sound): (Vec<&Gpu>, Vec<&Gpu>) = gpus.iter().partition(|gpu| gpu.index == SLOW_GPU);
    for gpu in sound.into_iter().chain(slow) {
        for benchmark in Benchmark::ALL {
            let (value, peak, config) = match benchmark.method() {
                Some(Method::Rate(rate)) => rate.demo,
                Some(&Method::Latency { demo_seconds, .. }) => (demo_seconds, None, ""),
                None => continue,
            };
            let ailing =
                !healthy && gpu.index == SLOW_GPU && peak.is_some() && !benchmark.is_memory();
            let share = if ailing {
                0.67
            } else {
                1.0 - 0.002 * f64::from(gpu.index)
            };
            let result = BenchResult {
                started: now,
                finished: now,
                peak,
                config: config.into(),
                tuning_gain: peak.map(|_| 1.2),
                ..benchmark.result_on(gpu, Some(value * share))
            };
            let references = baselines.references(benchmark, &result);
            let judged = verdict::judge(benchmark, Some(&result), result.clone(), references);
            baselines.add(judged.clone());
            results.push(judged);
        }
    }
    results
}
