//! Makes the NVML calls that nvml-wrapper lacks or gets wrong.
#![allow(unsafe_code)]

use std::mem::{size_of, zeroed};

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::*;

use super::samples::Reading;
use crate::model::Process;
use crate::probe::Failure;

/// Calls a function of a device, whose further arguments point to what it fills in. The library's
/// methods panic on a missing symbol, so this takes the field of the same name.
macro_rules! call {
    ($device:expr, $function:ident, $($argument:expr),*) => {{
        let function = nvml_sym($device.nvml().lib().$function.as_ref())?;
        // SAFETY: the handle is NVML's own, and each pointer is to a live value of the declared
        // type.
        nvml_try(unsafe { function($device.handle(), $($argument),*) })?
    }};
}

/// Makes one of NVML's structs with all bytes zero.
macro_rules! blank {
    ($type:ty) => {
        // SAFETY: NVML's structs hold only numbers and raw pointers.
        unsafe { zeroed::<$type>() }
    };
}

/// Gives the `version` member of a versioned struct.
fn version<T>(number: u32) -> u32 {
    size_of::<T>() as u32 | number << 24
}

/// Reads the values of `(field id, scope)` pairs in one call. The wrapper always sends scope 0,
/// which is link 0, and knows no signed values.
pub fn fields(device: &Device, wanted: impl IntoIterator<Item = (u32, u32)>) -> Vec<Reading> {
    let request = |(id, scope)| nvmlFieldValue_t {
        fieldId: id,
        scopeId: scope,
        // A driver may leave a field that it does not know untouched.
        nvmlReturn: nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED,
        ..blank!(nvmlFieldValue_t)
    };
    let mut values: Vec<nvmlFieldValue_t> = wanted.into_iter().map(request).collect();
    let mut fill = || -> Result<(), Failure> {
        call!(
            device,
            nvmlDeviceGetFieldValues,
            values.len() as i32,
            values.as_mut_ptr()
        );
        Ok(())
    };
    let filled = fill();
    values
        .iter()
        .map(|value| filled.and_then(|()| number(value)))
        .collect()
}

pub fn field(device: &Device, id: u32, scope: u32) -> Reading {
    fields(device, [(id, scope)])[0]
}

fn number(field: &nvmlFieldValue_t) -> Reading {
    nvml_try(field.nvmlReturn)?;
    let value = field.value;
    // SAFETY: every member is a number, for which any bits are valid, and all bytes are
    // initialised.
    unsafe {
        Ok(match field.valueType {
            // Driver 545 tags the memory temperature as a double.
            _ if field.fieldId == field_id::NVML_FI_DEV_MEMORY_TEMP => value.uiVal.into(),
            0 => value.dVal,
            1 => value.uiVal.into(),
            2 => value.ulVal as f64,
            3 => value.ullVal as f64,
            4 => value.sllVal as f64,
            5 => value.siVal.into(),
            6 => value.usVal.into(),
            _ => return Err(Failure::Implausible),
        })
    }
}

#[derive(Clone, Copy)]
pub enum Kind {
    Compute,
    Graphics,
    Mps,
}

/// Lists the processes of one kind. The wrapper first asks how many there are, which costs as much
/// as the list itself.
pub fn processes(device: &Device, kind: Kind) -> Result<Vec<Process>, Failure> {
    let list = |room: usize| -> Result<_, NvmlError> {
        let mut found = vec![blank!(nvmlProcessInfo_t); room];
        let (mut count, start) = (room as u32, found.as_mut_ptr());
        match kind {
            Kind::Compute => call!(
                device,
                nvmlDeviceGetComputeRunningProcesses_v3,
                &mut count,
                start
            ),
            Kind::Graphics => call!(
                device,
                nvmlDeviceGetGraphicsRunningProcesses_v3,
                &mut count,
                start
            ),
            Kind::Mps => call!(
                device,
                nvmlDeviceGetMPSComputeRunningProcesses_v3,
                &mut count,
                start
            ),
        }
        found.truncate(count as usize);
        Ok(found)
    };
    let found = match list(32) {
        Err(NvmlError::InsufficientSize(_)) => list(4096)?,
        found => found?,
    };
    let process = |found: nvmlProcessInfo_t| Process {
        pid: found.pid,
        // All ones stand for a size that the driver does not know, as under WSL.
        memory_bytes: Some(found.usedGpuMemory).filter(|&bytes| bytes != u64::MAX),
        gpu_instance: Some(found.gpuInstanceId).filter(|&id| id != u32::MAX),
        utilization_percent: None,
    };
    Ok(found.into_iter().map(process).collect())
}

/// Reads the memory on drivers before 510, whose `used` includes what is reserved.
pub fn old_memory(device: &Device) -> Result<nvmlMemory_t, Failure> {
    let mut memory = blank!(nvmlMemory_t);
    call!(device, nvmlDeviceGetMemoryInfo, &mut memory);
    Ok(memory)
}

/// Reads the temperature through the successor of the call that CUDA 13 deprecates.
pub fn temperature(device: &Device) -> Reading {
    let mut sensor = blank!(nvmlTemperature_t);
    sensor.version = version::<nvmlTemperature_t>(1);
    call!(device, nvmlDeviceGetTemperatureV, &mut sensor);
    Ok(sensor.temperature.into())
}

pub fn temperature_margin(device: &Device) -> Reading {
    let mut margin = blank!(nvmlMarginTemperature_t);
    margin.version = version::<nvmlMarginTemperature_t>(1);
    call!(device, nvmlDeviceGetMarginTemperature, &mut margin);
    Ok(margin.marginTemperature.into())
}

/// Reads the throttle reasons through the successor of the call that CUDA 13 deprecates.
pub fn clock_event_reasons(device: &Device) -> Result<u64, Failure> {
    let mut reasons = 0;
    call!(device, nvmlDeviceGetCurrentClocksEventReasons, &mut reasons);
    Ok(reasons)
}

pub fn jpeg_utilization(device: &Device) -> Result<u32, Failure> {
    let (mut percent, mut period) = (0, 0);
    call!(
        device,
        nvmlDeviceGetJpgUtilization,
        &mut percent,
        &mut period
    );
    Ok(percent)
}

pub fn optical_flow_utilization(device: &Device) -> Result<u32, Failure> {
    let (mut percent, mut period) = (0, 0);
    call!(
        device,
        nvmlDeviceGetOfaUtilization,
        &mut percent,
        &mut period
    );
    Ok(percent)
}

/// Gives the rows that were remapped after correctable and after uncorrectable errors, and then the
/// flags for a pending and for a failed remap.
pub fn remapped_rows(device: &Device) -> Result<[u32; 4], Failure> {
    let mut rows = [0; 4];
    let [correctable, uncorrectable, pending, failed] = &mut rows;
    call!(
        device,
        nvmlDeviceGetRemappedRows,
        correctable,
        uncorrectable,
        pending,
        failed
    );
    Ok(rows)
}

/// Gives the ids of a MIG device's GPU instance and compute instance.
pub fn instance_ids(device: &Device) -> Result<(u32, u32), Failure> {
    let (mut gpu, mut compute) = (0, 0);
    call!(device, nvmlDeviceGetGpuInstanceId, &mut gpu);
    call!(device, nvmlDeviceGetComputeInstanceId, &mut compute);
    Ok((gpu, compute))
}

pub fn is_licensed(device: &Device) -> Result<bool, Failure> {
    let mut licences = blank!(nvmlGridLicensableFeatures_t);
    call!(
        device,
        nvmlDeviceGetGridLicensableFeatures_v4,
        &mut licences
    );
    if licences.isGridLicenseSupported == 0 {
        return Err(Failure::Unsupported);
    }
    let features = licences.gridLicensableFeatures.iter();
    let mut listed = features.take(licences.licensableFeaturesCount as usize);
    Ok(listed.any(|feature| feature.featureState != 0))
}
