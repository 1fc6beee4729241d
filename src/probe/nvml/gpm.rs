//! Reads the activity of a board and of its MIG instances from GPM, NVML's performance monitor.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nvml_wrapper::Device;
use nvml_wrapper::enums::gpm::GpmMetricId::{self, *};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::gpm::{GpmSample, gpm_metrics_get};

use super::samples::{MEBI, PERCENT, PLAIN, Reading, Readings};
use super::{board, raw};
use crate::model::catalogue::readings::*;
use crate::model::{Labels, Metric, Unit};
use crate::probe::Failure;

const MOST_INSTANCES: u32 = 64;
/// The MIG mode is remembered for this long, because asking for it costs more than all the clocks
/// and temperatures.
const MODE_LIFETIME: Duration = Duration::from_secs(4);

/// Each row has a GPM value, its metric for the board, and its metric for an instance.
static METRICS: [(GpmMetricId, &Metric, Option<&Metric>); 10] = [
    (GraphicsUtil, &ENGINE_ACTIVITY, Some(&MIG_ENGINE_ACTIVITY)),
    (SmUtil, &SM_ACTIVITY, Some(&MIG_SM_ACTIVITY)),
    (SmOccupancy, &SM_OCCUPANCY, Some(&MIG_SM_OCCUPANCY)),
    (AnyTensorUtil, &TENSOR_ACTIVITY, Some(&MIG_TENSOR_ACTIVITY)),
    (Fp16Util, &FP16_ACTIVITY, Some(&MIG_FP16_ACTIVITY)),
    (Fp32Util, &FP32_ACTIVITY, Some(&MIG_FP32_ACTIVITY)),
    (Fp64Util, &FP64_ACTIVITY, Some(&MIG_FP64_ACTIVITY)),
    (DramBwUtil, &DRAM_ACTIVITY, Some(&MIG_DRAM_ACTIVITY)),
    (PcieTxPerSec, &PCIE_TRANSMIT, None),
    (PcieRxPerSec, &PCIE_RECEIVE, None),
];

/// GPM measures between two samples, so the last ones are kept here for the next read.
#[derive(Default)]
pub struct Activity<'a> {
    supported: bool,
    /// The MIG mode is kept with the time when it was asked for.
    partitioned: Option<(Instant, bool)>,
    board: Option<GpmSample<'a>>,
    /// The key is the instance's labels, since another instance may reuse its id after a
    /// repartition.
    instances: HashMap<Labels, GpmSample<'a>>,
}

impl<'a> Activity<'a> {
    pub fn of_board(&mut self, device: &Device<'a>, readings: &mut Readings) {
        let before = self.board.take();
        let sample = self.check(device).and_then(|()| Ok(device.gpm_sample()?));
        self.board = readings.need("gpu_*_activity_ratio", sample);
        for ((_, metric, _), value) in METRICS.iter().zip(compare(&before, &self.board)) {
            readings.put(metric, value);
        }
    }

    /// Reads each MIG instance. They are listed afresh, since a repartition makes handles invalid
    /// or gives them to other instances.
    pub fn of_instances(&mut self, device: &Device<'a>, readings: &mut Readings) {
        let mut before = std::mem::take(&mut self.instances);
        let enabled = match self.partitioned {
            Some((asked, on)) if asked.elapsed() < MODE_LIFETIME => Ok(on),
            _ => {
                is_partitioned(device).inspect(|&on| self.partitioned = Some((Instant::now(), on)))
            }
        };
        readings.put(&MIG_ENABLED, PLAIN.of(enabled));
        if enabled != Ok(true) {
            return;
        }
        let mut seen = Vec::new();
        for instance in readings
            .need(MIG_INFO.name, instances(device))
            .unwrap_or_default()
        {
            let Some((id, compute_id, labels)) = readings.need(MIG_INFO.name, describe(&instance))
            else {
                continue;
            };
            let info = labels
                .iter()
                .cloned()
                .chain([compute_id.to_string().into()]);
            readings.put_labelled(&MIG_INFO, info.collect(), Ok(1.0));
            if seen.contains(&id) {
                continue;
            }
            seen.push(id);
            let metrics = [
                &MIG_MEMORY_USED,
                &MIG_MEMORY_FREE,
                &MIG_MEMORY_RESERVED,
                &MIG_MEMORY_TOTAL,
            ];
            for (metric, size) in metrics.into_iter().zip(board::memory_sizes(&instance)) {
                readings.put_labelled(metric, labels.clone(), size);
            }
            let sample = self
                .check(device)
                .and_then(|()| Ok(device.gpm_mig_sample(id)?));
            let sample = readings.need("gpu_mig_*_activity_ratio", sample);
            for ((.., metric), value) in METRICS
                .iter()
                .zip(compare(&before.remove(&labels), &sample))
            {
                if let Some(metric) = metric {
                    readings.put_labelled(metric, labels.clone(), value);
                }
            }
            self.instances.extend(sample.map(|sample| (labels, sample)));
        }
    }

    fn check(&mut self, device: &Device) -> Result<(), Failure> {
        self.supported = self.supported || device.gpm_support()?;
        self.supported.then_some(()).ok_or(Failure::Unsupported)
    }
}

/// Gives the values of [`METRICS`] between two samples, or none if a sample is missing.
fn compare(before: &Option<GpmSample>, after: &Option<GpmSample>) -> Vec<Reading> {
    let (Some(before), Some(after)) = (before, after) else {
        return Vec::new();
    };
    let values = match gpm_metrics_get(after.nvml(), before, after, &METRICS.map(|row| row.0)) {
        Ok(values) => values,
        Err(error) => return vec![Err(error.into()); METRICS.len()],
    };
    let scale = |(row, value): (&(_, &Metric, _), Result<f64, NvmlError>)| match row.1.unit {
        // Further digits are noise that the history cannot compress.
        Unit::Ratio => PERCENT.of(value).map(|ratio| (ratio * 1e4).round() / 1e4),
        _ => MEBI.of(value).map(f64::round),
    };
    let numbers = values
        .into_iter()
        .map(|value| value.map(|value| value.value));
    METRICS.iter().zip(numbers).map(scale).collect()
}

pub fn is_partitioned(device: &Device) -> Result<bool, Failure> {
    Ok(device.mig_mode()?.current != 0)
}

/// Lists the MIG devices. NVML's count is the most that fit, and any slot may be empty.
pub fn instances<'a>(device: &Device<'a>) -> Result<Vec<Device<'a>>, Failure> {
    let slots = 0..device.mig_device_count()?.min(MOST_INSTANCES);
    slots
        .map(|slot| device.mig_device_by_index(slot))
        .filter(|found| !matches!(found, Err(NvmlError::NotFound)))
        .map(|found| Ok(found?))
        .collect()
}

/// Gives the ids of the GPU instance and of the compute instance, and the labels.
fn describe(instance: &Device) -> Result<(u32, u32, Labels), Failure> {
    let (id, compute_id) = raw::instance_ids(instance)?;
    // A name ends in `MIG 3g.40gb`, or in `MIG 1c.3g.40gb` for a part of that GPU instance.
    let name = instance.name()?;
    let profile = name
        .rsplit_once("MIG ")
        .map_or("unknown", |(_, profile)| profile);
    let profile = profile.split_once("c.").map_or(profile, |(_, whole)| whole);
    let labels = vec![
        id.to_string().into(),
        profile.to_owned().into(),
        instance.uuid()?.into(),
    ];
    Ok((id, compute_id, labels))
}
