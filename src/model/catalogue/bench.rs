//! Lists the metrics of benchmark results, of the scheduler and of the pool.

use super::Unit::*;
use super::{Metric, Storage, Unit, counter, gauge};

const fn of_result(name: &'static str, unit: Unit, help: &'static str) -> Metric {
    gauge(name, unit, help)
        .by(&["benchmark"])
        .stored(Storage::None)
}

const fn of_pool(name: &'static str, unit: Unit, help: &'static str) -> Metric {
    gauge(name, unit, help).of_host().stored(Storage::None)
}

metrics! {
    BANDWIDTH = of_result("gpu_bench_bandwidth_bytes_per_second", BytesPerSecond, "Bytes read plus bytes written a second, in the last run.").stored(Storage::Results);
    FLOPS = of_result("gpu_bench_flops_per_second", FlopsPerSecond, "Floating-point operations a second, in the last run.").stored(Storage::Results);
    LATENCY = of_result("gpu_bench_latency_seconds", Seconds, "Time of one operation, in the last run.").stored(Storage::Results);
    PEAK_SHARE = of_result("gpu_bench_peak_ratio", Ratio, "The last result over the card's theoretical peak.");
    TUNING_GAIN = of_result("gpu_bench_tuning_gain_ratio", Ratio, "The tuned result over the untuned one, in the last search.");
    HEALTHY = of_result("gpu_bench_healthy", None, "1 if the last result was healthy, 0 if it was slow or wrong.");
    ALLOWED_LOSS = of_result("gpu_bench_allowed_loss_ratio", Ratio, "The loss against its own baseline that is a warning if it repeats, as learnt from the card's first ten runs.");
    CONFIG = of_result("gpu_bench_config_info", None, "The configuration behind the last result. Always 1.").by(&["benchmark", "config"]);
    TIMESTAMP = of_result("gpu_bench_timestamp_seconds", Seconds, "Unix time at which the last result was measured.");
    RUNNING = gauge("gpu_bench_running", None, "1 while a benchmark runs on the GPU, else 0.").stored(Storage::None);
    SKIPS = counter("gpu_bench_skips_total", None, "Times that a run was due and did not start, or gave way.").by(&["reason"]).stored(Storage::None);
    FAILURES = counter("gpu_bench_failures_total", None, "Runs that hung, crashed or ended in a CUDA error.").by(&["reason"]).stored(Storage::None);
    DEVICES = of_pool("gpuvitals_devices", None, "GPUs in the pool.");
    AVAILABLE = of_pool("gpuvitals_pool_available_devices", None, "GPUs in the pool that are not reserved.");
    MEMORY_BUDGET = of_pool("gpuvitals_pool_memory_budget_bytes", Bytes, "The least free memory of any GPU in the pool, times 0.9.");
}
