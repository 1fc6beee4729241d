//! Who is on a GPU, and the modes that keep a benchmark off it.

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::ComputeMode;

use super::activity::{instances, is_partitioned};
use super::raw::{self, Kind};
use super::sheet::{Sheet, either};
use crate::model::{Occupancy, Process};
use crate::probe::Failure;

pub fn read(device: &Device, sheet: &mut Sheet) -> Occupancy {
    let mut mode = |name, on: Result<bool, Failure>| sheet.need(name, either(on, || Ok(false)));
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
        listed => listed,
    };
    Occupancy {
        processes: sheet.need("processes", processes),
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
