//! Reads a GPU's load, memory, temperature, power and clocks.

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{
    Clock, PerformanceState, TemperatureSensor, TemperatureThreshold,
};
use nvml_wrapper_sys::bindings::field_id::*;
use nvml_wrapper_sys::bindings::{NVML_POWER_SCOPE_MEMORY, NVML_POWER_SCOPE_MODULE};

use super::raw;
use super::samples::{MEGA, MILLI, PERCENT, PLAIN, Reading, Readings, either, nonzero};
use crate::model::catalogue::readings::*;
use crate::probe::Failure;

const MOST_FANS: u32 = 16;

const TEMPERATURE_LIMITS: [(&str, TemperatureThreshold, u32); 4] = [
    (
        "shutdown",
        TemperatureThreshold::Shutdown,
        NVML_FI_DEV_TEMPERATURE_SHUTDOWN_TLIMIT,
    ),
    (
        "slowdown",
        TemperatureThreshold::Slowdown,
        NVML_FI_DEV_TEMPERATURE_SLOWDOWN_TLIMIT,
    ),
    (
        "gpu_max",
        TemperatureThreshold::GpuMax,
        NVML_FI_DEV_TEMPERATURE_GPU_MAX_TLIMIT,
    ),
    (
        "memory_max",
        TemperatureThreshold::MemoryMax,
        NVML_FI_DEV_TEMPERATURE_MEM_MAX_TLIMIT,
    ),
];

pub fn utilization(device: &Device, readings: &mut Readings) {
    let rates = device
        .utilization_rates()
        .map(|rates| (rates.gpu, rates.memory))
        .map_err(Failure::from);
    readings.put(&UTILIZATION, PERCENT.of(rates.map(|rates| rates.0)));
    readings.put(&MEMORY_UTILIZATION, PERCENT.of(rates.map(|rates| rates.1)));
}

pub fn video(device: &Device, readings: &mut Readings) {
    let encoder = device
        .encoder_utilization()
        .map(|encoder| encoder.utilization);
    let decoder = device
        .decoder_utilization()
        .map(|decoder| decoder.utilization);
    readings.put(&ENCODER_UTILIZATION, PERCENT.of(encoder));
    readings.put(&DECODER_UTILIZATION, PERCENT.of(decoder));
    readings.put(&JPEG_UTILIZATION, PERCENT.of(raw::jpeg_utilization(device)));
    readings.put(
        &OPTICAL_FLOW_UTILIZATION,
        PERCENT.of(raw::optical_flow_utilization(device)),
    );
}

/// Gives the bytes that are used, free and reserved, and their total.
pub fn memory_sizes(device: &Device) -> [Reading; 4] {
    let new = device
        .memory_info()
        .map(|m| (m.used, m.free, Ok(m.reserved), m.total));
    let old =
        || raw::old_memory(device).map(|m| (m.used, m.free, Err(Failure::OldDriver), m.total));
    match either(new.map_err(Failure::from), old) {
        Ok((.., 0)) => [Err(Failure::Unsupported); 4],
        Ok((used, free, _, total)) if used.max(free) > total => [Err(Failure::Implausible); 4],
        Ok((used, free, reserved, total)) => {
            [Ok(used), Ok(free), reserved, Ok(total)].map(|size| PLAIN.of(size))
        }
        Err(failure) => [Err(failure); 4],
    }
}

pub fn memory(device: &Device, readings: &mut Readings) {
    let [used, free, reserved, total] = memory_sizes(device);
    readings.put(&MEMORY_USED, used);
    readings.put(&MEMORY_FREE, free);
    readings.put(&MEMORY_RESERVED, reserved);
    readings.put(&MEMORY_TOTAL, total);
    // NVML has no other sign of a GPU that shares the host's memory.
    match total {
        Ok(_) => readings.put(&MEMORY_UNIFIED, Ok(0.0)),
        Err(Failure::Unsupported) => readings.put(&MEMORY_UNIFIED, Ok(1.0)),
        Err(_) => {}
    }
}

pub fn temperature(device: &Device, readings: &mut Readings) {
    let die = device.temperature(TemperatureSensor::Gpu);
    readings.put(
        &TEMPERATURE,
        either(PLAIN.of(die), || raw::temperature(device)),
    );
    readings.put(
        &MEMORY_TEMPERATURE,
        nonzero(raw::field(device, NVML_FI_DEV_MEMORY_TEMP, 0)),
    );
}

pub fn power(device: &Device, readings: &mut Readings) {
    readings.put(&POWER, MILLI.of(device.power_usage()));
}

/// Reads the energy. It has a group of its own, because this call alone takes milliseconds.
pub fn energy(device: &Device, readings: &mut Readings) {
    readings.put(&ENERGY, MILLI.of(device.total_energy_consumption()));
}

pub fn clocks(device: &Device, readings: &mut Readings) {
    readings.put(&SM_CLOCK, MEGA.of(device.clock_info(Clock::SM)));
    readings.put(&MEMORY_CLOCK, MEGA.of(device.clock_info(Clock::Memory)));
    readings.put(&GRAPHICS_CLOCK, MEGA.of(device.clock_info(Clock::Graphics)));
    readings.put(&VIDEO_CLOCK, MEGA.of(device.clock_info(Clock::Video)));
    let state = match device.performance_state() {
        Ok(PerformanceState::Unknown) => Err(Failure::Unsupported),
        state => PLAIN.of(state.map(|state| state.as_c())),
    };
    readings.put(&PERFORMANCE_STATE, state);
    let reasons = device
        .current_throttle_reasons()
        .map(|reasons| reasons.bits());
    let reasons = either(reasons.map_err(Failure::from), || {
        raw::clock_event_reasons(device)
    });
    if let Some(reasons) = readings.need(THROTTLED.name, reasons) {
        for (reason, bit) in THROTTLE_BITS {
            readings.put_by(&THROTTLED, reason, Ok((reasons & bit != 0).into()));
        }
    }
}

/// Reads the values that change all the time, but are not worth a call each tick.
pub fn sensors(device: &Device, readings: &mut Readings) {
    readings.put(&TEMPERATURE_MARGIN, raw::temperature_margin(device));
    let watts = |scope| nonzero(MILLI.of(raw::field(device, NVML_FI_DEV_POWER_AVERAGE, scope)));
    readings.put(&MEMORY_POWER, watts(NVML_POWER_SCOPE_MEMORY));
    readings.put(&MODULE_POWER, watts(NVML_POWER_SCOPE_MODULE));
    // Drivers that cannot count the fans can still read the first.
    for fan in 0..device.num_fans().unwrap_or(1).clamp(1, MOST_FANS) {
        readings.put_by(
            &FAN_SPEED,
            fan.to_string(),
            PERCENT.of(device.fan_speed(fan)),
        );
    }
}

pub fn limits(device: &Device, readings: &mut Readings) {
    for (limit, threshold, margin) in TEMPERATURE_LIMITS {
        let degrees = nonzero(PLAIN.of(device.temperature_threshold(threshold)));
        readings.put_by(&TEMPERATURE_LIMIT, limit, degrees);
        readings.put_by(
            &TEMPERATURE_MARGIN_LIMIT,
            limit,
            raw::field(device, margin, 0),
        );
    }
    let range = device.power_management_limit_constraints();
    let range = range
        .map(|range| (range.min_limit, range.max_limit))
        .map_err(Failure::from);
    readings.put(&POWER_LIMIT_MIN, MILLI.of(range.map(|range| range.0)));
    readings.put(&POWER_LIMIT_MAX, MILLI.of(range.map(|range| range.1)));
    readings.put(
        &POWER_LIMIT_DEFAULT,
        MILLI.of(device.power_management_limit_default()),
    );
    readings.put(
        &POWER_LIMIT_REQUESTED,
        MILLI.of(device.power_management_limit()),
    );
    readings.put(
        &SM_CLOCK_MAX,
        nonzero(MEGA.of(device.max_clock_info(Clock::SM))),
    );
    readings.put(
        &MEMORY_CLOCK_MAX,
        nonzero(MEGA.of(device.max_clock_info(Clock::Memory))),
    );
    readings.put(
        &PCIE_GENERATION_MAX,
        nonzero(PLAIN.of(device.max_pcie_link_gen())),
    );
    readings.put(
        &PCIE_WIDTH_MAX,
        nonzero(PLAIN.of(device.max_pcie_link_width())),
    );
    readings.put(&VGPU_LICENSED, PLAIN.of(raw::is_licensed(device)));
}
