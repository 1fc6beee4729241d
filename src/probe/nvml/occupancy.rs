//! Reads which processes are on a GPU, and the modes that keep a benchmark off it.

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::ComputeMode;
use nvml_wrapper::error::NvmlError;

use super::gpm::{instances, is_partitioned};
use super::raw::{self, Kind};
use super::samples::{Readings, either};
use crate::model::{Clock, Occupancy, Process, SystemClock};
use crate::probe::Failure;

pub fn read(device: &Device, readings: &mut Readings) -> Occupancy {
    let mut mode = |name, on: Result<bool, Failure>| readings.need(name, either(on, || Ok(false)));
    let exclusive = device
        .compute_mode()
        .map(|mode| mode != ComputeMode::Default);
    let mig = mode("MIG mode", is_partitioned(device));
    let exclusive = mode("compute mode", exclusive.map_err(Failure::from));
    let display = mode("display", device.is_display_active().map_err(Failure::from));
    let processes = match processes(device) {
        // Under MIG only a privileged user may ask the board.
        Err(Failure::Denied) if mig == Some(true) => instances(device).and_then(|instances| {
            let lists: Result<Vec<_>, _> = instances.iter().map(processes).collect();
            Ok(lists?.concat())
        }),
        Ok(mut shared) if shared.len() > 1 && mig != Some(true) => {
            add_utilization(device, &mut shared);
            Ok(shared)
        }
        listed => listed,
    };
    Occupancy {
        processes: readings.need("processes", processes),
        mig,
        exclusive,
        display,
        suspended: false,
    }
}

fn processes(device: &Device) -> Result<Vec<Process>, Failure> {
    let mut all = raw::processes(device, Kind::Compute)?;
    for kind in [Kind::Graphics, Kind::Mps] {
        let mut more = either(raw::processes(device, kind), || Ok(Vec::new()))?;
        more.retain(|process| all.iter().all(|other| other.pid != process.pid));
        all.append(&mut more);
    }
    Ok(all)
}

/// Gives each process its utilization, if the driver reports that.
fn add_utilization(device: &Device, processes: &mut [Process]) {
    // NVML stamps its samples with the wall clock, in microseconds.
    let since = (SystemClock.now().wall.0 - 1000).max(0) as u64 * 1000;
    let samples = match device.process_utilization_stats(since) {
        Ok(samples) => samples,
        // Only processes that were active have samples.
        Err(NvmlError::NotFound) => Vec::new(),
        Err(_) => return,
    };
    for process in processes {
        let own = samples.iter().filter(|sample| sample.pid == process.pid);
        let own = own
            .map(|sample| sample.sm_util)
            .filter(|&percent| percent <= 100);
        let count = own.clone().count().max(1) as u32;
        process.utilization_percent = Some(own.sum::<u32>().div_ceil(count));
    }
}
