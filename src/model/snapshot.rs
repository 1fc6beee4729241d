//! Describes the whole host at one moment, as `/metrics` and the status page both show it.
//!
//! A snapshot shares its parts with the sources that made them, so taking one copies little.

use std::borrow::Cow;
use std::sync::Arc;

use super::{BenchResult, DriverState, Fault, Frame, Gpu, Metric, Moment, Sample, Uuid, Workload};

#[derive(Clone, Default)]
pub struct Snapshot {
    pub at: Moment,
    /// The driver's state is unknown until the probe has first tried it.
    pub driver: Option<DriverState>,
    /// The host's own series belong to no GPU.
    pub samples: Samples,
    /// The selected GPUs are listed by index, lost ones included.
    pub gpus: Vec<GpuSnapshot>,
}

#[derive(Clone)]
pub struct GpuSnapshot {
    pub gpu: Arc<Gpu>,
    /// The GPU is up while its readings are fresh.
    pub is_up: bool,
    /// The GPU has shown every sign of a hung job for long enough.
    pub is_stalled: bool,
    /// A benchmark has twice lost more than the GPU's own noise allows.
    pub has_small_loss: bool,
    /// Only the last result of each benchmark is kept.
    pub results: Arc<[BenchResult]>,
    pub workloads: Arc<[WorkloadState]>,
    pub faults: Vec<Fault>,
    pub samples: Samples,
}

/// A workload's state says what it has of one GPU. Its totals count from when it got its series.
#[derive(Clone, Debug, PartialEq)]
pub struct WorkloadState {
    pub workload: Arc<Workload>,
    /// The list has each MIG instance that the workload holds, or `None` for the whole GPU.
    pub holds: Vec<Option<u32>>,
    pub processes: Option<f64>,
    pub memory_bytes: Option<f64>,
    pub held_seconds: Option<f64>,
    pub busy_seconds: Option<f64>,
    pub energy_joules: Option<f64>,
}

/// `Samples` gathers the present values of the series of one GPU, or of the host.
#[derive(Clone, Default)]
pub struct Samples(Vec<Arc<dyn AsRef<[Sample]> + Send + Sync>>);

impl AsRef<[Sample]> for Frame {
    fn as_ref(&self) -> &[Sample] {
        &self.samples
    }
}

impl Samples {
    pub fn add(&mut self, part: Arc<impl AsRef<[Sample]> + Send + Sync + 'static>) {
        self.0.push(part);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Sample> {
        self.0.iter().flat_map(|part| (**part).as_ref())
    }

    pub fn all(&self, metric: &'static Metric) -> impl Iterator<Item = &Sample> {
        self.iter().filter(move |sample| sample.metric == metric)
    }

    /// Gives the value of a metric that has no labels of its own.
    pub fn value(&self, metric: &'static Metric) -> Option<f64> {
        Some(self.all(metric).next()?.value)
    }

    /// Tells whether the series whose labels start with these is above 0.
    pub fn is_set(&self, metric: &'static Metric, labels: &[&str]) -> bool {
        self.all(metric).any(|sample| {
            let mut pairs = sample.labels.iter().zip(labels);
            sample.value > 0.0 && pairs.all(|(own, wanted)| own == wanted)
        })
    }
}

/// A live series is one series with its present value.
#[derive(Clone, Copy, Debug)]
pub struct LiveSeries<'a> {
    pub metric: &'static Metric,
    /// The host's series have no GPU.
    pub gpu: Option<&'a Gpu>,
    /// The label values come in the order of [`Metric::labels`].
    pub labels: &'a [Cow<'static, str>],
    pub value: f64,
}

impl LiveSeries<'_> {
    /// Gives the value of one of the metric's own labels, which is empty if it has no such label.
    pub fn label(&self, name: &str) -> &str {
        let position = self.metric.labels.iter().position(|own| *own == name);
        position.map_or("", |position| &self.labels[position])
    }
}

impl GpuSnapshot {
    /// Makes the snapshot of a GPU of which nothing else is known yet.
    pub fn new(gpu: Arc<Gpu>, is_up: bool) -> Self {
        Self {
            gpu,
            is_up,
            is_stalled: false,
            has_small_loss: false,
            results: Arc::default(),
            workloads: Arc::default(),
            faults: Vec::new(),
            samples: Samples::default(),
        }
    }
}

impl Snapshot {
    pub fn gpu_mut(&mut self, uuid: &Uuid) -> Option<&mut GpuSnapshot> {
        self.gpus.iter_mut().find(|state| state.gpu.uuid == *uuid)
    }

    /// Gives every series that has a value: the host's, and then each GPU's.
    pub fn series(&self) -> Vec<LiveSeries<'_>> {
        let gpus = self
            .gpus
            .iter()
            .map(|state| (Some(&*state.gpu), &state.samples));
        let mut all = Vec::new();
        for (gpu, samples) in [(None, &self.samples)].into_iter().chain(gpus) {
            for part in &samples.0 {
                all.extend((**part).as_ref().iter().map(|sample| LiveSeries {
                    metric: sample.metric,
                    gpu,
                    labels: &sample.labels,
                    value: sample.value,
                }));
            }
        }
        all
    }
}
