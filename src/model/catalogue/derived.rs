//! Lists the metrics that the monitor works out from the records that it sees.

use super::Unit::*;
use super::{Metric, Storage, Unit, counter, gauge};

const fn current(name: &'static str, unit: Unit, help: &'static str) -> Metric {
    gauge(name, unit, help).stored(Storage::None)
}

const fn average(name: &'static str, unit: Unit, help: &'static str) -> Metric {
    current(name, unit, help).by(&["window"])
}

metrics! {
    DRIVER_UP = current("gpuvitals_driver_up", None, "1 if the NVIDIA driver answers, else 0.").of_host();
    BUILD = current("gpuvitals_build_info", None, "The version of gpuvitals. Always 1.").of_host().by(&["version"]);
    UP = current("gpu_up", None, "1 if the GPU's readings are fresh, 0 if it is hung or lost.");
    INFO = current("gpu_info", None, "What the GPU is and where it sits. Always 1.").by(&["name", "driver_version", "pci_bus_id", "minor"]);
    FAULT = current("gpu_fault", None, "1 while a warning lasts: job_hang or small_loss. The alert rules cover faults of the hardware.").by(&["fault", "severity", "action"]);
    SAMPLE_TIMESTAMP = current("gpu_sample_timestamp_seconds", Seconds, "Unix time at which the GPU last answered.");
    BUSY = counter("gpu_busy_seconds_total", Seconds, "Utilization integrated over time, since gpuvitals started.");
    UTILIZATION_AVERAGE = average("gpu_utilization_average_ratio", Ratio, "Mean utilization over the last 1m, 5m or 15m.");
    MEMORY_USED_AVERAGE = average("gpu_memory_used_average_bytes", Bytes, "Mean memory allocated over the last 1m, 5m or 15m.");
    TEMPERATURE_AVERAGE = average("gpu_temperature_average_celsius", Celsius, "Mean temperature over the last 1m, 5m or 15m.");
    POWER_AVERAGE = average("gpu_power_average_watts", Watts, "Mean power over the last 1m, 5m or 15m.");
    MEMORY_USED_PEAK = current("gpu_memory_used_peak_bytes", Bytes, "Most memory allocated in the last minute.");
    TEMPERATURE_PEAK = current("gpu_temperature_peak_celsius", Celsius, "Highest temperature in the last minute.");
    POWER_PEAK = current("gpu_power_peak_watts", Watts, "Highest power in the last minute.");
}
