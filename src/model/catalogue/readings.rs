//! What the probe reads from NVML.

use super::{Unit::*, counter, gauge};

metrics! {
    UTILIZATION = gauge("gpu_utilization_ratio", Ratio, "Share of the last sample period in which a kernel ran.").within(0.0, 1.0);
    MEMORY_UTILIZATION = gauge("gpu_memory_utilization_ratio", Ratio, "Share of the last sample period in which memory was read or written.").within(0.0, 1.0);
    MEMORY_USED = gauge("gpu_memory_used_bytes", Bytes, "Memory allocated, without what the driver reserves.").within(0.0, 1e13);
    MEMORY_FREE = gauge("gpu_memory_free_bytes", Bytes, "Memory that can still be allocated.").within(0.0, 1e13);
    MEMORY_TOTAL = gauge("gpu_memory_total_bytes", Bytes, "Memory installed.").within(1.0, 1e13);
    TEMPERATURE = gauge("gpu_temperature_celsius", Celsius, "Temperature of the GPU die.").within(-40.0, 150.0);
    POWER = gauge("gpu_power_watts", Watts, "Power that the board draws.").within(0.0, 5000.0);
    SM_CLOCK = gauge("gpu_sm_clock_hertz", Hertz, "Clock of the multiprocessors.").within(0.0, 1e10);
    ENERGY = counter("gpu_energy_joules_total", Joules, "Energy used since the driver was loaded.").within(0.0, 1e13);
}
