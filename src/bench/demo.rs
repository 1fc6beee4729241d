//! The demo's benchmark results. No value here was measured; the verdicts are the real rules'.

use super::Benchmark::{self, *};
use super::{Baselines, verdict};
use crate::model::{BenchResult, Gpu, Timestamp};

/// Its arithmetic is a third slower than that of the others.
const SLOW_GPU: u32 = 5;

/// Round figures, with a peak and a configuration where the real benchmark has them.
fn model(benchmark: Benchmark) -> (f64, Option<f64>, &'static str) {
    match benchmark {
        MemoryCopy | MemoryTriad | MemoryRead => (
            1.8e12,
            Some(2e12),
            "threads=512,blocks_per_sm=8,unroll=4,streaming=1",
        ),
        Fp32 => (48e12, Some(50e12), "threads=256,blocks_per_sm=4,chains=4"),
        Fp64 => (24e12, Some(25e12), "threads=256,blocks_per_sm=4,chains=4"),
        TensorMma => (300e12, Some(500e12), "threads=256,blocks_per_sm=2,tiles=8"),
        TensorWgmma => (450e12, Some(500e12), "threads=256,blocks_per_sm=1,passes=4"),
        HostToDevice | DeviceToHost => (50e9, None, "pieces=1,streams=1"),
        PeerCopy => (300e9, None, "pieces=1,streams=1"),
        ContextStart => (0.3, None, ""),
        Launch => (3e-6, None, ""),
        Allocate | Free => (1e-4, None, ""),
        Memset => (2e-5, None, ""),
        DeepMemory | DeepFp32 | DeepFp64 | DeepTf32 | DeepFp16 | DeepBf16 | DeepFp8 | DeepInt8
        | DeepHostCopy | DeepPeerCopy => unreachable!("the demo runs no deep check"),
    }
}

pub fn results(gpus: &[Gpu], healthy: bool, now: Timestamp) -> Vec<BenchResult> {
    let mut baselines = Baselines::default();
    let mut results = Vec::new();
    // The slow one comes last, when it has siblings to be compared with.
    let (slow, sound): (Vec<&Gpu>, Vec<&Gpu>) = gpus.iter().partition(|gpu| gpu.index == SLOW_GPU);
    for gpu in sound.into_iter().chain(slow) {
        for benchmark in Benchmark::ALL {
            let (value, peak, config) = model(benchmark);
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
