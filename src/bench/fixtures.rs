//! Makes results for this module's tests.

use std::sync::atomic::{AtomicI64, Ordering};

use super::Benchmark;
pub use crate::model::fixtures::gpu;
use crate::model::{BenchResult, Timestamp};

/// Gives a healthy result that is later than all before it.
pub fn result(index: u32, benchmark: Benchmark, value: f64) -> BenchResult {
    static TIME: AtomicI64 = AtomicI64::new(0);
    let (gpu, time) = (gpu(index), Timestamp(TIME.fetch_add(1, Ordering::Relaxed)));
    BenchResult {
        started: time,
        finished: time,
        ..benchmark.result_on(&gpu, Some(value))
    }
}
