//! GPUs and results for this module's tests.

use std::sync::atomic::{AtomicI64, Ordering};

use super::Benchmark;
use crate::model::{BenchResult, Gpu, Timestamp};

pub fn gpu(index: u32) -> Gpu {
    Gpu {
        index,
        uuid: format!("GPU-{index}").as_str().into(),
        name: "Model".into(),
        driver_version: "580".into(),
        pci_bus_id: None,
        minor: None,
    }
}

/// A healthy result, later than all before it.
pub fn result(index: u32, benchmark: Benchmark, value: f64) -> BenchResult {
    static TIME: AtomicI64 = AtomicI64::new(0);
    let (gpu, time) = (gpu(index), Timestamp(TIME.fetch_add(1, Ordering::Relaxed)));
    BenchResult {
        started: time,
        finished: time,
        ..benchmark.result_on(&gpu, Some(value))
    }
}
