//! Reads the time that a GPU was throttled, and the errors of its memory.

use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError};
use nvml_wrapper::{Device, FieldIdScheme};
use nvml_wrapper_sys::bindings::field_id::*;

use super::raw;
use super::samples::{MILLI, NANO, PLAIN, Readings};
use crate::model::catalogue::readings::*;
use crate::probe::Failure;

pub fn throttling(device: &Device, driver_version: &str, readings: &mut Readings) {
    readings.put(&POWER_LIMIT, MILLI.of(device.enforced_power_limit()));
    let mut reasons = vec![
        ("sw_power_cap", NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_POWER_CAP),
        ("sync_boost", NVML_FI_DEV_CLOCKS_EVENT_REASON_SYNC_BOOST),
    ];
    // These three came with driver 575 and moved with 580.82. Before and after, their first ids
    // succeed and give power smoothing settings.
    let major = driver_version
        .split('.')
        .next()
        .and_then(|major| major.parse::<u32>().ok());
    let moved = if device.nvml().field_id_scheme() == FieldIdScheme::V12 {
        0
    } else {
        18
    };
    if major >= Some(575) {
        reasons.extend([
            (
                "sw_thermal",
                NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN + moved,
            ),
            (
                "hw_thermal",
                NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN + moved,
            ),
            (
                "hw_power_brake",
                NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN + moved,
            ),
        ]);
    } else {
        reasons.push(("thermal", NVML_FI_DEV_PERF_POLICY_THERMAL));
    }
    let times = raw::fields(device, reasons.iter().map(|&(_, id)| (id, 0)));
    for ((reason, _), time) in reasons.into_iter().zip(times) {
        readings.put_by(&THROTTLED_SECONDS, reason, NANO.of(time));
    }
}

pub fn errors(device: &Device, readings: &mut Readings) {
    let enabled = device.is_ecc_enabled().map(|mode| mode.currently_enabled);
    readings.put(&ECC_ENABLED, PLAIN.of(enabled));
    let rows = raw::remapped_rows(device);
    let row = |position: usize| PLAIN.of(rows.map(|rows| rows[position]));
    let ids = [
        NVML_FI_DEV_RETIRED_SBE,
        NVML_FI_DEV_RETIRED_DBE,
        NVML_FI_DEV_RETIRED_PENDING,
        NVML_FI_DEV_GET_GPU_RECOVERY_ACTION,
    ];
    let fields = raw::fields(device, ids.map(|id| (id, 0)));
    // A GPU that remaps rows retires no pages, whatever the fields say.
    let pages = |position: usize| rows.map_or(fields[position], |_| Err(Failure::Unsupported));
    let kinds = [
        ("correctable", MemoryError::Corrected),
        ("uncorrectable", MemoryError::Uncorrected),
    ];
    for (position, (kind, error)) in kinds.into_iter().enumerate() {
        let total = |counter| PLAIN.of(device.total_ecc_errors(error, counter));
        readings.put_by(&ECC_ERRORS, kind, total(EccCounter::Volatile));
        readings.put_by(&ECC_LIFETIME_ERRORS, kind, total(EccCounter::Aggregate));
        readings.put_by(&REMAPPED_ROWS, kind, row(position));
        readings.put_by(&RETIRED_PAGES, kind, pages(position));
    }
    readings.put(&REMAP_PENDING, row(2));
    readings.put(&REMAP_FAILED, row(3));
    readings.put(&RETIREMENT_PENDING, pages(2));
    readings.put(&RECOVERY_ACTION, fields[3]);
}
