//! Lists the metrics that the probe reads from NVML, and those that it counts itself.

use super::Unit::*;
use super::{Metric, Storage, counter, gauge};

/// The series of a MIG GPU instance have these labels. Its compute instances share its memory and
/// activity, so there is one series, with the UUID of the first of them.
const INSTANCE: &[&str] = &["gpu_instance", "profile", "mig_uuid"];

/// Each bit in NVML's throttle reasons has a value of the `reason` label.
pub const THROTTLE_BITS: [(&str, u64); 9] = [
    ("idle", 0x1),
    ("applications_clocks", 0x2),
    ("sw_power_cap", 0x4),
    ("hw_slowdown", 0x8),
    ("sync_boost", 0x10),
    ("sw_thermal", 0x20),
    ("hw_thermal", 0x40),
    ("hw_power_brake", 0x80),
    ("display_clocks", 0x100),
];

const fn share(name: &'static str, help: &'static str) -> Metric {
    gauge(name, Ratio, help).within(0.0, 1.0)
}

const fn flag(name: &'static str, help: &'static str) -> Metric {
    gauge(name, None, help).within(0.0, 1.0)
}

const fn bytes(name: &'static str, help: &'static str) -> Metric {
    gauge(name, Bytes, help).within(0.0, 1e13)
}

const fn rate(name: &'static str, help: &'static str) -> Metric {
    gauge(name, BytesPerSecond, help).within(0.0, 1e14)
}

const fn degrees(name: &'static str, help: &'static str) -> Metric {
    gauge(name, Celsius, help).within(-40.0, 150.0)
}

const fn watts(name: &'static str, help: &'static str) -> Metric {
    gauge(name, Watts, help).within(0.0, 10_000.0)
}

const fn clock(name: &'static str, help: &'static str) -> Metric {
    gauge(name, Hertz, help).within(0.0, 2e10)
}

/// Makes a counter whose range ends below the all-ones patterns that a failing GPU answers with.
const fn count(name: &'static str, help: &'static str) -> Metric {
    counter(name, None, help).within(0.0, 4e9)
}

const fn link_bytes(name: &'static str, help: &'static str) -> Metric {
    counter(name, Bytes, help).by(&["link"]).within(0.0, 1e20)
}

metrics! {
    UTILIZATION = share("gpu_utilization_ratio", "Share of the last sample period in which a kernel ran.");
    MEMORY_UTILIZATION = share("gpu_memory_utilization_ratio", "Share of the last sample period in which memory was read or written.");
    ENCODER_UTILIZATION = share("gpu_encoder_utilization_ratio", "Utilization of the video encoders.");
    DECODER_UTILIZATION = share("gpu_decoder_utilization_ratio", "Utilization of the video decoders.");
    JPEG_UTILIZATION = share("gpu_jpeg_utilization_ratio", "Utilization of the JPEG decoders.");
    OPTICAL_FLOW_UTILIZATION = share("gpu_optical_flow_utilization_ratio", "Utilization of the optical flow accelerator.");

    MEMORY_USED = bytes("gpu_memory_used_bytes", "Memory allocated, without what the driver reserves.");
    MEMORY_FREE = bytes("gpu_memory_free_bytes", "Memory that can still be allocated.");
    MEMORY_RESERVED = bytes("gpu_memory_reserved_bytes", "Memory that the driver and the firmware reserve.");
    MEMORY_TOTAL = bytes("gpu_memory_total_bytes", "Memory installed.").within(1.0, 1e13);
    MEMORY_UNIFIED = flag("gpu_memory_unified", "1 if the GPU has no memory of its own and uses the host's, else 0.").stored(Storage::None);
    BAR1_USED = bytes("gpu_bar1_used_bytes", "Mapped part of the BAR1 window, through which the host and peers reach GPU memory.");
    BAR1_TOTAL = bytes("gpu_bar1_total_bytes", "Size of the BAR1 window.").stored(Storage::None);

    TEMPERATURE = degrees("gpu_temperature_celsius", "Temperature of the GPU die.");
    MEMORY_TEMPERATURE = degrees("gpu_memory_temperature_celsius", "Temperature of the memory.");
    TEMPERATURE_LIMIT = degrees("gpu_temperature_limit_celsius", "Temperature at which a limit is reached: shutdown, slowdown, gpu_max or memory_max.").by(&["limit"]).stored(Storage::None);
    TEMPERATURE_MARGIN = degrees("gpu_temperature_margin_celsius", "Degrees left below the highest operating temperature; nvidia-smi's T.Limit.");
    TEMPERATURE_MARGIN_LIMIT = degrees("gpu_temperature_margin_limit_celsius", "Margin at which a limit is reached: shutdown, slowdown, gpu_max or memory_max.").by(&["limit"]).stored(Storage::None);
    FAN_SPEED = share("gpu_fan_speed_ratio", "Speed that a fan is told to run at, over its rated speed.").by(&["fan"]).within(0.0, 2.0);

    POWER = watts("gpu_power_watts", "Power that the board draws.");
    MEMORY_POWER = watts("gpu_memory_power_watts", "Power that the memory draws.");
    MODULE_POWER = watts("gpu_module_power_watts", "Power of the whole module, CPU included. Each GPU of a module shows the same value.");
    POWER_LIMIT = watts("gpu_power_limit_watts", "Power limit in force.");
    POWER_LIMIT_REQUESTED = watts("gpu_power_limit_requested_watts", "Power limit set through the driver.").stored(Storage::None);
    POWER_LIMIT_DEFAULT = watts("gpu_power_limit_default_watts", "Power limit after a boot.").stored(Storage::None);
    POWER_LIMIT_MIN = watts("gpu_power_limit_min_watts", "Lowest power limit that can be set.").stored(Storage::None);
    POWER_LIMIT_MAX = watts("gpu_power_limit_max_watts", "Highest power limit that can be set.").stored(Storage::None);
    ENERGY = counter("gpu_energy_joules_total", Joules, "Energy used since the driver was loaded.").within(0.0, 1e13);
    SUSPENDED = flag("gpu_suspended", "1 while the GPU is in runtime suspend and is left unread, else 0. Only for GPUs that may suspend.");

    SM_CLOCK = clock("gpu_sm_clock_hertz", "Clock of the multiprocessors.");
    MEMORY_CLOCK = clock("gpu_memory_clock_hertz", "Clock of the memory.");
    GRAPHICS_CLOCK = clock("gpu_graphics_clock_hertz", "Clock of the graphics engine.");
    VIDEO_CLOCK = clock("gpu_video_clock_hertz", "Clock of the video engines.").stored(Storage::None);
    SM_CLOCK_MAX = clock("gpu_sm_clock_max_hertz", "Highest clock of the multiprocessors.").stored(Storage::None);
    MEMORY_CLOCK_MAX = clock("gpu_memory_clock_max_hertz", "Highest clock of the memory.").stored(Storage::None);
    PERFORMANCE_STATE = gauge("gpu_performance_state", None, "P-state, from 0, the fastest, to 15.").within(0.0, 15.0);
    THROTTLED = flag("gpu_throttled", "1 while this reason holds the clocks down, else 0. The reason idle is no fault.").by(&["reason"]);
    THROTTLED_SECONDS = counter("gpu_throttled_seconds_total", Seconds, "Time for which this reason held the clocks down, since the driver was loaded.").by(&["reason"]).within(0.0, 1e9);

    ECC_ENABLED = flag("gpu_ecc_enabled", "1 if ECC is on, else 0.").stored(Storage::None);
    ECC_ERRORS = count("gpu_ecc_errors_total", "ECC errors since the driver was loaded: correctable or uncorrectable.").by(&["type"]).within(0.0, 1e15);
    ECC_LIFETIME_ERRORS = count("gpu_ecc_lifetime_errors_total", "ECC errors in the life of the GPU: correctable or uncorrectable.").by(&["type"]).within(0.0, 1e15);
    REMAPPED_ROWS = count("gpu_remapped_rows_total", "Memory rows replaced after correctable or uncorrectable errors.").by(&["type"]);
    REMAP_PENDING = flag("gpu_row_remap_pending", "1 if a row will be replaced at the next reset, else 0.");
    REMAP_FAILED = flag("gpu_row_remap_failed", "1 if a row could ever not be replaced, else 0.");
    RETIRED_PAGES = count("gpu_retired_pages_total", "Memory pages retired after correctable or uncorrectable errors.").by(&["type"]);
    RETIREMENT_PENDING = flag("gpu_page_retirement_pending", "1 if a page will be retired at the next reset, else 0.");
    RECOVERY_ACTION = gauge("gpu_recovery_action", None, "What the driver asks for: 0 nothing, 1 reset, 2 reboot, 3 drain peer-to-peer traffic, 4 drain and reset.").within(0.0, 15.0);

    PCIE_GENERATION = gauge("gpu_pcie_link_generation", None, "PCIe generation now. An idle GPU may lower it.").within(1.0, 10.0);
    PCIE_GENERATION_MAX = gauge("gpu_pcie_link_generation_max", None, "Best PCIe generation of this GPU in this slot.").within(1.0, 10.0).stored(Storage::None);
    PCIE_WIDTH = gauge("gpu_pcie_link_width", None, "PCIe lanes in use.").within(1.0, 32.0);
    PCIE_WIDTH_MAX = gauge("gpu_pcie_link_width_max", None, "Most PCIe lanes that the GPU can use.").within(1.0, 32.0).stored(Storage::None);
    PCIE_REPLAYS = count("gpu_pcie_replays_total", "PCIe packets that had to be sent again.");
    PCIE_TRANSMIT = rate("gpu_pcie_transmit_bytes_per_second", "PCIe traffic from the GPU: the mean since the last reading on Hopper and later, else a 20 ms sample.");
    PCIE_RECEIVE = rate("gpu_pcie_receive_bytes_per_second", "PCIe traffic to the GPU: the mean since the last reading on Hopper and later, else a 20 ms sample.");

    NVLINK_UP = flag("gpu_nvlink_up", "1 if the link is active or asleep, 0 if it is down.").by(&["link"]);
    NVLINK_TRANSMIT = link_bytes("gpu_nvlink_transmit_bytes_total", "Data sent over the link.");
    NVLINK_RECEIVE = link_bytes("gpu_nvlink_receive_bytes_total", "Data received over the link.");
    NVLINK_THROUGHPUT = rate("gpu_nvlink_throughput_bytes_per_second", "Data sent and received over all links, between the last two readings.");
    NVLINK_ERRORS = count("gpu_nvlink_errors_total", "Errors of the link: replay, recovery and crc, or from Blackwell on recovery, receive and symbol.").by(&["link", "type"]).within(0.0, 1e15);

    ENGINE_ACTIVITY = share("gpu_engine_activity_ratio", "Share of time in which the graphics and compute engine was active.");
    SM_ACTIVITY = share("gpu_sm_activity_ratio", "Share of the multiprocessors that were busy.");
    SM_OCCUPANCY = share("gpu_sm_occupancy_ratio", "Resident warps over the most that fit.");
    TENSOR_ACTIVITY = share("gpu_tensor_activity_ratio", "Share of time in which the tensor cores were active.");
    FP16_ACTIVITY = share("gpu_fp16_activity_ratio", "Share of time in which the FP16 units were active, tensor cores aside.");
    FP32_ACTIVITY = share("gpu_fp32_activity_ratio", "Share of time in which the FP32 units were active, tensor cores aside.");
    FP64_ACTIVITY = share("gpu_fp64_activity_ratio", "Share of time in which the FP64 units were active, tensor cores aside.");
    DRAM_ACTIVITY = share("gpu_dram_activity_ratio", "Memory bandwidth in use over its theoretical peak.");

    MIG_ENABLED = flag("gpu_mig_enabled", "1 if MIG is on, else 0.").stored(Storage::None);
    MIG_INFO = flag("gpu_mig_info", "A MIG device, as a job sees it. Always 1.").by(&["gpu_instance", "profile", "mig_uuid", "compute_instance"]).stored(Storage::None);
    MIG_MEMORY_USED = bytes("gpu_mig_memory_used_bytes", "Memory allocated in a MIG instance.").by(INSTANCE);
    MIG_MEMORY_FREE = bytes("gpu_mig_memory_free_bytes", "Memory that can still be allocated in a MIG instance.").by(INSTANCE);
    MIG_MEMORY_RESERVED = bytes("gpu_mig_memory_reserved_bytes", "Memory that the driver reserves in a MIG instance.").by(INSTANCE).stored(Storage::None);
    MIG_MEMORY_TOTAL = bytes("gpu_mig_memory_total_bytes", "Memory of a MIG instance.").by(INSTANCE).within(1.0, 1e13);
    MIG_ENGINE_ACTIVITY = share("gpu_mig_engine_activity_ratio", "Engine activity of a MIG instance.").by(INSTANCE);
    MIG_SM_ACTIVITY = share("gpu_mig_sm_activity_ratio", "Multiprocessor activity of a MIG instance.").by(INSTANCE);
    MIG_SM_OCCUPANCY = share("gpu_mig_sm_occupancy_ratio", "Warp occupancy of a MIG instance.").by(INSTANCE);
    MIG_TENSOR_ACTIVITY = share("gpu_mig_tensor_activity_ratio", "Tensor core activity of a MIG instance.").by(INSTANCE);
    MIG_FP16_ACTIVITY = share("gpu_mig_fp16_activity_ratio", "FP16 activity of a MIG instance.").by(INSTANCE);
    MIG_FP32_ACTIVITY = share("gpu_mig_fp32_activity_ratio", "FP32 activity of a MIG instance.").by(INSTANCE);
    MIG_FP64_ACTIVITY = share("gpu_mig_fp64_activity_ratio", "FP64 activity of a MIG instance.").by(INSTANCE);
    MIG_DRAM_ACTIVITY = share("gpu_mig_dram_activity_ratio", "Memory bandwidth use of a MIG instance.").by(INSTANCE);
    VGPU_LICENSED = flag("gpu_vgpu_licensed", "1 if the virtual GPU holds a licence, else 0.").stored(Storage::None);

    XID_ERRORS = count("gpu_xid_errors_total", "XID errors since gpuvitals started. The codes of hardware faults start at 0.").by(&["xid"]).stored(Storage::None);
    XID_TIMESTAMP = gauge("gpu_xid_timestamp_seconds", Seconds, "Unix time at which this XID was last seen.").by(&["xid", "meaning"]).stored(Storage::None);
    XID_LAST = gauge("gpu_xid_last_code", None, "The latest XID, or 0 before the first. It stays after the GPU has recovered.").by(&["meaning"]).stored(Storage::None);
    READ_FAILURES = count("gpu_read_failures_total", "Readings left out, by reason: denied, failing, implausible, stalled or lost.").by(&["group", "reason"]).stored(Storage::None);
    READS = count("gpuvitals_reads_total", "Times that a group of readings was read, over all GPUs.").of_host().by(&["group"]).stored(Storage::None);
    READ_SECONDS = counter("gpuvitals_read_seconds_total", Seconds, "Time spent reading a group, over all GPUs.").of_host().by(&["group"]).stored(Storage::None);
    PROBE_CRASHES = count("gpuvitals_probe_crashes_total", "Times that the process which holds NVML died.").of_host().stored(Storage::None);
    MISSING_DEVICE = flag("gpuvitals_missing_device_info", "An NVIDIA GPU that is on the PCI bus but that NVML does not list. Always 1.").of_host().by(&["pci_bus_id"]).stored(Storage::None);
}
