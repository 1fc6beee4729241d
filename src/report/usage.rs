//! Sums up what workloads and runs took of their GPUs.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};

use crate::history::GpuUsage;
use crate::model::{Amounts, Uuid, Workload};

/// A held GPU that was idle for this share of the time is unused.
const UNUSED: f64 = 0.95;

/// A figure that is not known is `None`.
#[derive(Serialize)]
pub struct Figures {
    pub gpu_hours: Option<f64>,
    pub held_seconds: Option<f64>,
    pub busy_seconds: Option<f64>,
    pub utilization: Option<f64>,
    pub idle_hours: Option<f64>,
    /// The peak is the most memory that was used on any one GPU.
    pub peak_memory_bytes: Option<f64>,
    pub energy_joules: Option<f64>,
    pub throttled_seconds: Option<f64>,
    /// The map says how often each XID code came.
    pub xids: BTreeMap<i64, u64>,
}

impl Figures {
    /// Gives the figures of whole GPUs, whatever workloads were on them.
    fn of_gpus(all: &[GpuUsage]) -> Self {
        let figures = Self::of(all);
        let time = figures.busy_seconds.zip(figures.gpu_hours);
        Self {
            utilization: time.and_then(|(busy, hours)| ratio(busy, hours * 3600.0)),
            held_seconds: None,
            ..figures
        }
    }

    fn of(all: &[GpuUsage]) -> Self {
        let mut sum = Amounts::default();
        all.iter().for_each(|used| sum.add(&used.usage.amounts));
        // Workloads that share a GPU have seen the same events.
        let events: BTreeMap<_, _> = all.iter().flat_map(|used| &used.xids).collect();
        let mut xids = BTreeMap::new();
        events
            .into_values()
            .for_each(|&code| *xids.entry(code).or_default() += 1);
        // Further digits are rounding noise.
        let round = |value: f64| (value * 1e3).round() / 1e3;
        let hours = |seconds| round(seconds) / 3600.0;
        let any = |value| (!all.is_empty()).then_some(value);
        Self {
            gpu_hours: any(hours(sum.gpu_seconds)),
            held_seconds: any(round(sum.held_seconds)),
            busy_seconds: sum.busy_seconds.map(round),
            utilization: sum
                .busy_seconds
                .and_then(|busy| ratio(busy, sum.measured_seconds)),
            idle_hours: sum.idle_seconds.map(hours),
            peak_memory_bytes: sum.peak_memory_bytes,
            energy_joules: sum.energy_joules.map(round),
            throttled_seconds: sum.throttled_seconds.map(round),
            xids,
        }
    }
}

fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| (part / whole * 1e6).round() / 1e6)
}

/// An entry describes a workload on some of its GPUs.
#[derive(Serialize)]
pub struct Entry {
    pub kind: &'static str,
    pub name: String,
    pub namespace: String,
    pub container: String,
    pub gpus: Vec<Uuid>,
    #[serde(skip)]
    pub indices: Vec<u32>,
    /// Both times are in Unix seconds.
    pub first_seen: f64,
    pub last_seen: f64,
    #[serde(flatten)]
    pub figures: Figures,
    /// The workload held the GPUs with these indices, and hardly used them.
    pub unused_gpus: Vec<u32>,
    /// Each GPU has an entry of its own only when the workload was asked for by name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub by_gpu: Vec<Entry>,
}

impl Entry {
    /// Gives an entry for each workload. With a `name`, it gives only the workloads of that name,
    /// with the detail of each GPU.
    pub fn list(all: &[GpuUsage], name: Option<&str>) -> Vec<Self> {
        let workloads = all.chunk_by(|a, b| a.usage.workload == b.usage.workload);
        let chosen =
            workloads.filter(|own| name.is_none_or(|name| is_called(&own[0].usage.workload, name)));
        let entry = |own: &[GpuUsage]| Self {
            by_gpu: name.map_or(Vec::new(), |_| own.chunks(1).map(Self::of).collect()),
            ..Self::of(own)
        };
        chosen.map(entry).collect()
    }

    fn of(own: &[GpuUsage]) -> Self {
        let mut whole = own[0].usage.clone();
        own[1..].iter().for_each(|used| whole.add(&used.usage));
        let unused = own.iter().filter(|GpuUsage { usage, .. }| {
            let Amounts {
                held_seconds,
                idle_seconds,
                gpu_seconds,
                ..
            } = usage.amounts;
            held_seconds > 0.0 && idle_seconds >= Some(UNUSED * gpu_seconds)
        });
        Self {
            kind: whole.workload.kind.label(),
            name: whole.workload.name.clone(),
            namespace: whole.workload.namespace.clone(),
            container: whole.workload.container.clone(),
            gpus: own.iter().map(|used| used.usage.gpu.clone()).collect(),
            indices: own.iter().filter_map(|used| used.index).collect(),
            first_seen: whole.start.as_seconds(),
            last_seen: whole.end.as_seconds(),
            figures: Figures::of(own),
            unused_gpus: unused.filter_map(|used| used.index).collect(),
            by_gpu: Vec::new(),
        }
    }

    /// Makes the entry of an application's run, whose namespace is the application.
    pub fn of_run(app: &str, run: &str, seen: (f64, f64), all: &[GpuUsage]) -> Self {
        let mut indices: Vec<u32> = all.iter().filter_map(|used| used.index).collect();
        indices.sort_unstable();
        indices.dedup();
        Self {
            kind: "run",
            name: run.into(),
            namespace: app.into(),
            container: String::new(),
            gpus: Vec::new(),
            indices,
            first_seen: seen.0,
            last_seen: seen.1,
            figures: Figures::of_gpus(all),
            unused_gpus: Vec::new(),
            by_gpu: Vec::new(),
        }
    }

    /// Writes the figures, or nothing for a run on whose GPUs nothing was recorded.
    pub fn serialize_figures<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let known = Some(&self.figures).filter(|figures| figures.gpu_hours.is_some());
        known.serialize(serializer)
    }
}

/// Tells whether `text` is the workload's name, alone or as `namespace/name`.
fn is_called(workload: &Workload, text: &str) -> bool {
    workload.name == text || text.split_once('/') == Some((&workload.namespace, &workload.name))
}
