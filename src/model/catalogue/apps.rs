//! Lists the metrics that applications push. Where one figure is a part of another, the two are
//! separate metrics, so that a sum over any label counts nothing twice.

use super::Unit::*;
use super::{Metric, Storage, Unit, counter, gauge};

const fn total(name: &'static str, unit: Unit, help: &'static str) -> Metric {
    counter(name, unit, help).of_host().by(&["app"])
}

const fn level(name: &'static str, unit: Unit, help: &'static str) -> Metric {
    gauge(name, unit, help).of_host().by(&["app"])
}

const RESULT: &[&str] = &["app", "result"];
const DIRECTION: &[&str] = &["app", "direction"];
const INSTRUCTION: &[&str] = &["app", "instruction"];

metrics! {
    RANKS = level("gpu_app_running_ranks", None, "Ranks whose run has not ended.");
    INIT = level("gpu_app_init_seconds", Seconds, "Time that CUDA or its libraries last took to start.").by(&["app", "stage"]);
    EXECUTED = total("gpu_app_executed_instructions_total", None, "GPU instructions executed.");
    ALLOCATIONS = total("gpu_app_allocations_total", None, "Allocations that succeeded, failed or reused freed memory.").by(RESULT);
    ALLOCATION_TIME = total("gpu_app_allocation_seconds_total", Seconds, "Time in allocations that succeeded or failed.").by(RESULT);
    ATTEMPTS = total("gpu_app_allocation_attempts_total", None, "Allocations asked of the driver, whatever their result.");
    ATTEMPT_TIME = total("gpu_app_allocation_attempt_seconds_total", Seconds, "Time in allocations asked of the driver, whatever their result.");
    DEALLOCATIONS = total("gpu_app_deallocations_total", None, "Allocations given back to the driver.");
    DEALLOCATION_TIME = total("gpu_app_deallocation_seconds_total", Seconds, "Time in giving allocations back.");
    MEMSETS = total("gpu_app_memsets_total", None, "Requests to zero or fill memory.");
    MEMSET_TIME = total("gpu_app_memset_seconds_total", Seconds, "Time in zeroing or filling memory.");
    TRANSFERS = total("gpu_app_transfers_total", None, "Copies between host and GPU, without those for evictions.").by(DIRECTION);
    TRANSFER_TIME = total("gpu_app_transfer_seconds_total", Seconds, "Time in copies between host and GPU, without those for evictions.").by(DIRECTION);
    TRANSFERRED = total("gpu_app_transferred_bytes_total", Bytes, "Data copied between host and GPU.").by(DIRECTION);
    DEVICE_COPIES = total("gpu_app_device_copies_total", None, "Copies within a GPU, or from one GPU to another.");
    DEVICE_COPIED = total("gpu_app_device_copied_bytes_total", Bytes, "Data copied within a GPU, or from one GPU to another.");
    DEVICE_COPY_TIME = total("gpu_app_device_copy_seconds_total", Seconds, "Time in copies within a GPU, or from one GPU to another.");
    SHADOW_TRANSFERS = total("gpu_app_shadow_transfers_total", None, "Copies into and out of the shadow buffer on the host.").by(DIRECTION);
    SHADOW_TRANSFER_TIME = total("gpu_app_shadow_transfer_seconds_total", Seconds, "Time in copies into and out of the shadow buffer on the host.").by(DIRECTION);
    EVICTIONS = total("gpu_app_evictions_total", None, "Objects evicted from GPU memory.");
    EVICTION_TIME = total("gpu_app_eviction_seconds_total", Seconds, "Time in evictions, with the allocations that they retry.");
    SINGLE_EVICTIONS = total("gpu_app_single_victim_evictions_total", None, "Evictions in which one object freed enough memory.");
    SINGLE_EVICTION_TIME = total("gpu_app_single_victim_eviction_seconds_total", Seconds, "Time in evictions in which one object freed enough memory.");
    EVICTION_COPY_TIME = total("gpu_app_eviction_copy_seconds_total", Seconds, "Time in copying evicted objects.");
    FORCED_EVICTION_TIME = total("gpu_app_forced_eviction_seconds_total", Seconds, "Time in clearing all lazily freed or all unpinned memory.").by(&["app", "memory"]);
    PRECISION_CONVERSIONS = total("gpu_app_precision_conversions_total", None, "Conversions between single and double precision.").by(DIRECTION);
    PRECISION_CONVERSION_TIME = total("gpu_app_precision_conversion_seconds_total", Seconds, "Time in conversions between single and double precision.").by(DIRECTION);
    SPARSE_CONVERSIONS = total("gpu_app_sparse_conversions_total", None, "Conversions of a matrix to, from or between sparse formats.").by(DIRECTION);
    SPARSE_CONVERSION_TIME = total("gpu_app_sparse_conversion_seconds_total", Seconds, "Time in conversions of a matrix to, from or between sparse formats.").by(DIRECTION);
    INSTRUCTION_CALLS = total("gpu_app_instruction_calls_total", None, "Calls of one instruction.").by(INSTRUCTION).stored(Storage::None);
    INSTRUCTION_TIME = total("gpu_app_instruction_seconds_total", Seconds, "Time in one instruction.").by(INSTRUCTION).stored(Storage::None);
    COMPUTATION_TIME = total("gpu_app_computation_seconds_total", Seconds, "Time that the ranks spent computing.");
    COMMUNICATION_TIME = total("gpu_app_communication_seconds_total", Seconds, "Time that the ranks spent communicating.");
    SYNCHRONIZATIONS = total("gpu_app_synchronizations_total", None, "Synchronizations that the ranks took part in.");
    COMMUNICATED = total("gpu_app_communicated_bytes_total", Bytes, "Data transferred between the ranks.");
    EFFICIENCY = level("gpu_app_parallel_efficiency_ratio", Ratio, "Computation over computation plus communication, in the newest run.").within(0.0, 1.0);
    LOAD_BALANCE = level("gpu_app_load_balance_ratio", Ratio, "Load balance of the newest run: as reported, or mean over greatest computation time.");
    ALLOCATED = level("gpu_app_memory_allocated_bytes", Bytes, "Memory that the running ranks' allocators have handed out.");
    ALLOCATED_PEAK = level("gpu_app_memory_allocated_peak_bytes", Bytes, "The most that each running rank's allocator has handed out, summed.");
    RESERVED = level("gpu_app_memory_reserved_bytes", Bytes, "Memory that the running ranks' allocators hold from the driver.");
    INACTIVE_SPLIT = level("gpu_app_memory_inactive_split_bytes", Bytes, "Free memory in fragments that the running ranks' allocators cannot give back.");
    MEMORY_LIMIT = level("gpu_app_memory_limit_bytes", Bytes, "Memory that the running ranks' allocators may take.");
}
