//! Writes dcgm-exporter's default metrics, with the names, units and labels of its releases 4.8.2
//! and 4.9.

use super::page::Page;
use super::{Names, Present};
use crate::model::catalogue::readings::*;
use crate::model::catalogue::workloads::ALLOCATION;
use crate::model::{Gpu, Kind, LiveSeries, Metric, WorkloadKind};

pub(super) struct Row {
    /// The metric has this name in 4.8, if it is a default there.
    pub old: Option<&'static str>,
    /// The metric has this name in 4.9, whose units are ours.
    pub new: &'static str,
    pub source: &'static Metric,
    /// If this is set, only the source's series with this value of their one label are written.
    pub only: Option<&'static str>,
    /// Where a GPU has series of this metric, they stand in for the source.
    pub under_mig: Option<&'static Metric>,
    pub old_unit: OldUnit,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OldUnit {
    Same,
    Megahertz,
    Percent,
    Millijoules,
    Mebibytes,
    /// The rate is in thousands of KiB a second, and is typed as a counter.
    NvlinkRate,
}

use OldUnit::*;

const fn row(old: &'static str, new: &'static str, source: &'static Metric, unit: OldUnit) -> Row {
    Row {
        old: if old.is_empty() { None } else { Some(old) },
        new,
        source,
        only: None,
        under_mig: None,
        old_unit: unit,
    }
}

#[rustfmt::skip]
pub(super) static ROWS: &[Row] = &[
    row("DCGM_FI_DEV_SM_CLOCK", "DCGM_FI_DEV_SM_CLOCK_HERTZ", &SM_CLOCK, Megahertz),
    row("DCGM_FI_DEV_MEM_CLOCK", "DCGM_FI_DEV_MEMORY_CLOCK_HERTZ", &MEMORY_CLOCK, Megahertz),
    row("DCGM_FI_DEV_MEMORY_TEMP", "DCGM_FI_DEV_MEMORY_TEMP_CELSIUS", &MEMORY_TEMPERATURE, Same),
    row("DCGM_FI_DEV_GPU_TEMP", "DCGM_FI_DEV_GPU_TEMP_CELSIUS", &TEMPERATURE, Same),
    row("DCGM_FI_DEV_POWER_USAGE", "DCGM_FI_DEV_BOARD_POWER_WATTS", &POWER, Same),
    row("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", "DCGM_FI_DEV_GPU_ENERGY_JOULES_TOTAL", &ENERGY, Millijoules),
    row("DCGM_FI_DEV_PCIE_REPLAY_COUNTER", "DCGM_FI_DEV_PCIE_REPLAY_TOTAL", &PCIE_REPLAYS, Same),
    row("DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_GPU_UTIL_RATIO", &UTILIZATION, Percent),
    row("DCGM_FI_DEV_MEM_COPY_UTIL", "DCGM_FI_DEV_MEMORY_UTIL_RATIO", &MEMORY_UTILIZATION, Percent),
    row("DCGM_FI_DEV_ENC_UTIL", "DCGM_FI_DEV_ENC_UTIL_RATIO", &ENCODER_UTILIZATION, Percent),
    row("DCGM_FI_DEV_DEC_UTIL", "DCGM_FI_DEV_DEC_UTIL_RATIO", &DECODER_UTILIZATION, Percent),
    row("DCGM_FI_DEV_XID_ERRORS", "DCGM_FI_DEV_XID_ERROR", &XID_LAST, Same),
    row("DCGM_FI_DEV_FB_FREE", "DCGM_FI_DEV_FB_FREE_BYTES", &MEMORY_FREE, Mebibytes).mig(&MIG_MEMORY_FREE),
    row("DCGM_FI_DEV_FB_USED", "DCGM_FI_DEV_FB_USED_BYTES", &MEMORY_USED, Mebibytes).mig(&MIG_MEMORY_USED),
    row("DCGM_FI_DEV_FB_RESERVED", "DCGM_FI_DEV_FB_RESERVED_BYTES", &MEMORY_RESERVED, Mebibytes).mig(&MIG_MEMORY_RESERVED),
    row("", "DCGM_FI_DEV_FB_CAPACITY_BYTES", &MEMORY_TOTAL, Same).mig(&MIG_MEMORY_TOTAL),
    row("DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL", "DCGM_FI_DEV_NVLINK_THROUGHPUT_BYTES_PER_SECOND", &NVLINK_THROUGHPUT, NvlinkRate),
    row("DCGM_FI_DEV_VGPU_LICENSE_STATUS", "DCGM_FI_DEV_VGPU_LICENSE_STATUS", &VGPU_LICENSED, Same),
    row("DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS", "DCGM_FI_DEV_ROW_REMAP_UNCORRECTABLE_TOTAL", &REMAPPED_ROWS, Same).only("uncorrectable"),
    row("DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS", "DCGM_FI_DEV_ROW_REMAP_CORRECTABLE_TOTAL", &REMAPPED_ROWS, Same).only("correctable"),
    row("DCGM_FI_DEV_ROW_REMAP_FAILURE", "DCGM_FI_DEV_ROW_REMAP_FAILED", &REMAP_FAILED, Same),
    row("DCGM_FI_PROF_GR_ENGINE_ACTIVE", "DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO", &ENGINE_ACTIVITY, Same).mig(&MIG_ENGINE_ACTIVITY),
    row("DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", "DCGM_FI_PROF_TENSOR_UTIL_RATIO", &TENSOR_ACTIVITY, Same).mig(&MIG_TENSOR_ACTIVITY),
    row("DCGM_FI_PROF_DRAM_ACTIVE", "DCGM_FI_PROF_DRAM_UTIL_RATIO", &DRAM_ACTIVITY, Same).mig(&MIG_DRAM_ACTIVITY),
    row("DCGM_FI_PROF_PCIE_TX_BYTES", "DCGM_FI_PROF_PCIE_TX_BYTES", &PCIE_TRANSMIT, Same),
    row("DCGM_FI_PROF_PCIE_RX_BYTES", "DCGM_FI_PROF_PCIE_RX_BYTES", &PCIE_RECEIVE, Same),
];

impl Row {
    const fn only(self, label: &'static str) -> Self {
        Self {
            only: Some(label),
            ..self
        }
    }

    const fn mig(self, metric: &'static Metric) -> Self {
        Self {
            under_mig: Some(metric),
            ..self
        }
    }

    /// Gives the series to write. Board values appear once, so that sums are right under MIG too.
    fn series<'a>(&self, present: &'a Present) -> impl Iterator<Item = &'a LiveSeries<'a>> {
        let instances = self.under_mig.map_or(&[][..], |mig| present.family(mig));
        let only = self.only;
        let boards = present.family(self.source).iter().filter(move |board| {
            only.is_none_or(|label| board.labels[0] == label)
                && !instances.iter().any(|instance| instance.gpu == board.gpu)
        });
        boards.chain(instances)
    }
}

impl OldUnit {
    /// Converts a value from its base unit. DCGM's values in these units are whole numbers.
    fn convert(self, value: f64) -> f64 {
        match self {
            Same => value,
            Megahertz => (value / 1e6).round(),
            Percent => (value * 100.0).round(),
            Millijoules => (value * 1e3).round(),
            Mebibytes => (value / 1_048_576.0).floor(),
            NvlinkRate => (value / 1_024_000.0).floor(),
        }
    }

    pub fn name(self) -> Option<&'static str> {
        match self {
            Same => None,
            Megahertz => Some("MHz"),
            Percent => Some("percent"),
            Millijoules => Some("mJ"),
            Mebibytes => Some("MiB"),
            NvlinkRate => Some("1000 KiB/s"),
        }
    }
}

/// A spelling has the names of the labels for the host and for the driver's version.
type Spelling = (&'static str, &'static str);
const OLD: Spelling = ("Hostname", "DCGM_FI_DRIVER_VERSION");
const NEW: Spelling = ("hostname", "DCGM_FI_SYSTEM_DRIVER_VERSION");

pub(super) fn write(
    page: &mut Page,
    present: &Present,
    names: &[Names],
    hostname: &str,
) -> prometheus::Result<()> {
    let mut family = |row: &Row, name: &'static str, unit: OldUnit, spellings: &[Spelling]| {
        for series in row.series(present) {
            let Some(gpu) = series.gpu else { continue };
            let holders = |kind| holders(present, series, kind);
            // Like dcgm-exporter, this names only one of the pods that share a device, and writes a
            // series for each job.
            let pod = holders(WorkloadKind::Pod).next();
            let mut jobs = holders(WorkloadKind::Job).map(|job| job.label("workload"));
            for job in [jobs.next().unwrap_or_default()].into_iter().chain(jobs) {
                identify(page, present, gpu, series);
                for (host, driver) in spellings {
                    page.label(host, hostname);
                    page.label(driver, &gpu.driver_version);
                }
                if let Some(pod) = pod {
                    page.label("container", pod.label("container"));
                    page.label("namespace", pod.label("namespace"));
                    page.label("pod", pod.label("workload"));
                }
                page.label("hpc_job", job);
                if series.metric == &XID_LAST {
                    describe_xid(page, series);
                }
                page.end_series(unit.convert(series.value));
            }
        }
        let kind = match unit {
            NvlinkRate => Kind::Counter,
            _ => row.source.kind,
        };
        let help = row.source.help;
        let help = match (unit.name(), row.only) {
            (Some(unit), _) => format!("{help} In {unit}."),
            (_, Some(label)) => format!("{help} Only {label}."),
            _ => help.into(),
        };
        page.end_family(name, kind, &help)
    };
    for row in ROWS {
        let old = row.old.filter(|_| names.contains(&Names::Dcgm48));
        let new = Some(row.new).filter(|_| names.contains(&Names::Dcgm49));
        if old.is_some() && old == new {
            // One series with both releases' labels serves both, and counts once in a sum.
            family(row, row.new, Same, &[OLD, NEW])?;
            continue;
        }
        if let Some(name) = old {
            family(row, name, row.old_unit, &[OLD])?;
        }
        if let Some(name) = new {
            family(row, name, Same, &[NEW])?;
        }
    }
    Ok(())
}

/// Gives the workloads of one kind that hold the GPU or the MIG instance of a series.
fn holders<'a>(
    present: &'a Present,
    series: &'a LiveSeries,
    kind: WorkloadKind,
) -> impl Iterator<Item = &'a LiveSeries<'a>> {
    let index = |series: &LiveSeries| series.gpu.map(|gpu| gpu.index);
    present.family(&ALLOCATION).iter().filter(move |hold| {
        index(hold) == index(series)
            && hold.label("kind") == kind.label()
            && hold.label("gpu_instance") == series.label("gpu_instance")
    })
}

fn identify(page: &mut Page, present: &Present, gpu: &Gpu, series: &LiveSeries) {
    page.label("gpu", present.index(gpu));
    page.label("UUID", gpu.uuid.as_str());
    page.label("pci_bus_id", gpu.pci_bus_id.as_deref().unwrap_or_default());
    // dcgm-exporter numbers this by index, not by the device file's minor.
    page.label("device", present.device(gpu));
    page.label("modelName", &gpu.name);
    page.label("GPU_I_PROFILE", series.label("profile"));
    page.label("GPU_I_ID", series.label("gpu_instance"));
}

fn describe_xid(page: &mut Page, series: &LiveSeries) {
    page.label("err_code", &series.value.to_string());
    if series.value == 0.0 {
        page.label("err_msg", "No Error");
    } else {
        page.label("err_msg", series.label("meaning"));
    }
}
