//! Says what nvidia-smi's columns mean.

use super::cells::Reading;
use crate::model::catalogue::readings::*;
use crate::model::{Metric, Sample};

/// Where several names give one series, the first that a log has is used.
#[rustfmt::skip]
static READINGS: &[(&[&str], &Metric, Reading)] = &[
    (&["utilization.gpu"], &UTILIZATION, Reading::Percent),
    (&["utilization.memory"], &MEMORY_UTILIZATION, Reading::Percent),
    (&["utilization.encoder"], &ENCODER_UTILIZATION, Reading::Percent),
    (&["utilization.decoder"], &DECODER_UTILIZATION, Reading::Percent),
    (&["utilization.jpeg"], &JPEG_UTILIZATION, Reading::Percent),
    (&["utilization.ofa"], &OPTICAL_FLOW_UTILIZATION, Reading::Percent),
    (&["memory.used"], &MEMORY_USED, Reading::Mebibytes),
    (&["memory.free"], &MEMORY_FREE, Reading::Mebibytes),
    (&["memory.reserved"], &MEMORY_RESERVED, Reading::Mebibytes),
    (&["memory.total"], &MEMORY_TOTAL, Reading::Mebibytes),
    (&["temperature.gpu"], &TEMPERATURE, Reading::Celsius),
    (&["temperature.memory"], &MEMORY_TEMPERATURE, Reading::Celsius),
    (&["temperature.gpu.tlimit"], &TEMPERATURE_MARGIN, Reading::Celsius),
    (&["fan.speed"], &FAN_SPEED, Reading::Percent),
    (&["power.draw", "power.draw.average", "power.draw.instant"], &POWER, Reading::Watts),
    (&["enforced.power.limit", "power.limit"], &POWER_LIMIT, Reading::Watts),
    (&["clocks.current.sm", "clocks.sm"], &SM_CLOCK, Reading::Megahertz),
    (&["clocks.current.memory", "clocks.mem"], &MEMORY_CLOCK, Reading::Megahertz),
    (&["clocks.current.graphics", "clocks.gr"], &GRAPHICS_CLOCK, Reading::Megahertz),
    (&["pstate"], &PERFORMANCE_STATE, Reading::PState),
    (&["pcie.link.gen.gpucurrent", "pcie.link.gen.current"], &PCIE_GENERATION, Reading::Plain),
    (&["pcie.link.width.current"], &PCIE_WIDTH, Reading::Plain),
];

pub struct Value {
    pub place: usize,
    pub reading: Reading,
    /// The sample only names the series, and its value means nothing.
    pub sample: Sample,
}

/// A layout says which column of a log holds what.
pub struct Layout {
    pub width: usize,
    pub time: usize,
    pub index: Option<usize>,
    pub uuid: Option<usize>,
    /// The mark is a bus id or a serial number, which tells GPUs apart without naming them.
    pub mark: Option<usize>,
    /// nvidia-smi writes no host, but scripts that gather several hosts' logs add one.
    pub host: Option<usize>,
    pub values: Vec<Value>,
    pub unused: Vec<String>,
}

impl Layout {
    /// Reads a header. It gives `None` unless the cells are column names, with or without units,
    /// and one of them is `timestamp`.
    pub fn of_header(cells: &[&[u8]]) -> Option<Result<Self, String>> {
        let cells: Vec<_> = cells.iter().map(|c| String::from_utf8_lossy(c)).collect();
        let (names, units): (Vec<String>, Vec<&str>) = cells
            .iter()
            .map(|cell| cell.split_once('[').unwrap_or((cell, "")))
            .map(|(name, unit)| (name.trim().to_lowercase(), unit.trim_end_matches(']')))
            .unzip();
        let mut unused: Vec<Option<&String>> = names.iter().map(Some).collect();
        let mut find = |wanted: &[&str]| {
            let place = wanted
                .iter()
                .find_map(|w| names.iter().position(|n| n == w))?;
            unused[place] = None;
            Some(place)
        };
        let mut layout = Self {
            width: names.iter().rposition(|name| !name.is_empty())? + 1,
            time: find(&["timestamp"])?,
            index: find(&["index"]),
            uuid: find(&["uuid", "gpu_uuid"]),
            mark: find(&[
                "pci.bus_id",
                "gpu_bus_id",
                "pci.bus",
                "serial",
                "gpu_serial",
            ]),
            host: find(&["hostname", "host", "node"]),
            values: Vec::new(),
            unused: Vec::new(),
        };
        for &(wanted, metric, reading) in READINGS {
            let Some(place) = find(wanted) else { continue };
            if !reading.has_unit(units[place].as_bytes()) {
                let cell = &cells[place];
                return Some(Err(format!(
                    "the column {cell:?} is not in nvidia-smi's unit; import the log as it was written"
                )));
            }
            // Only the fan has a label, and nvidia-smi shows the first fan.
            let labels = metric.labels.iter().map(|_| "0".into()).collect();
            let sample = Sample::labelled(metric, labels, 0.0);
            layout.values.push(Value {
                place,
                reading,
                sample,
            });
        }
        let named = unused.into_iter().flatten().filter(|name| !name.is_empty());
        layout.unused = named.cloned().collect();
        Some(match layout.values.is_empty() {
            true => Err(
                "no column holds a reading; log some, such as utilization.gpu or power.draw".into(),
            ),
            false => Ok(layout),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Kind, Storage};

    #[test]
    fn every_column_is_a_stored_gauge() {
        for (_, metric, _) in READINGS {
            assert_eq!(
                (metric.kind, metric.storage),
                (Kind::Gauge, Storage::Samples)
            );
        }
    }
}
