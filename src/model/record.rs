//! What sources hand to the daemon.

use std::borrow::Cow;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{BenchResult, Gpu, Metric, Moment, Occupancy, Timestamp, Usage, Uuid};

/// Where a source puts its records. A call returns promptly.
pub type Sink = Arc<dyn Fn(Record) + Send + Sync>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    Driver(DriverState),
    /// The selected GPUs, by index; it replaces the last list. A GPU that was lost stays in it.
    Inventory(Vec<Gpu>),
    Frame(Frame),
    Occupancy {
        gpu: Uuid,
        at: Moment,
        occupancy: Occupancy,
    },
    Event(Event),
    Benchmark(Box<BenchResult>),
    Run(AppRun),
    /// What workloads took since the last such record of their GPU.
    Usage(Vec<Usage>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DriverState {
    Up,
    /// `problem` is one line with the cause and the remedy.
    Down {
        problem: String,
    },
}

/// Label values, in the order of [`Metric::labels`].
pub type Labels = Vec<Cow<'static, str>>;

/// Labels that are cheap to copy, as a sample's are with every tick.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SharedLabels(Option<Arc<Labels>>);

impl From<Labels> for SharedLabels {
    fn from(labels: Labels) -> Self {
        Self((!labels.is_empty()).then(|| Arc::new(labels)))
    }
}

impl Deref for SharedLabels {
    type Target = [Cow<'static, str>];

    fn deref(&self) -> &Self::Target {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub metric: &'static Metric,
    pub labels: SharedLabels,
    pub value: f64,
}

impl Sample {
    /// A sample of a metric that has no labels of its own.
    pub fn new(metric: &'static Metric, value: f64) -> Self {
        Self::labelled(metric, Vec::new(), value)
    }

    pub fn labelled(metric: &'static Metric, labels: Labels, value: f64) -> Self {
        debug_assert_eq!(
            labels.len(),
            metric.labels.len(),
            "labels of {}",
            metric.name
        );
        Self {
            metric,
            labels: labels.into(),
            value,
        }
    }
}

/// All that one source knows of one GPU, or of the host, at one moment. It replaces that source's
/// previous frame, so a series that it leaves out is absent. It has no series twice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    pub source: Source,
    /// `None` for the host's series.
    pub gpu: Option<Uuid>,
    pub at: Moment,
    pub samples: Vec<Sample>,
}

impl Frame {
    /// The value of a metric that has no labels of its own.
    pub fn value(&self, metric: &'static Metric) -> Option<f64> {
        let sample = self.samples.iter().find(|sample| sample.metric == metric)?;
        Some(sample.value)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Source {
    /// Readings of a GPU that answered. These alone expire when no newer frame follows.
    Readings,
    /// What the probe counts, such as XIDs and failed reads. It outlives a GPU's readings.
    Probe,
    Apps,
    History,
    Workloads,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub time: Timestamp,
    pub gpu: Option<Uuid>,
    /// One lower-case word, such as `xid`.
    pub kind: String,
    pub code: Option<i64>,
    pub message: String,
}

/// The last push of one rank of an application's run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AppRun {
    pub app: String,
    pub run: String,
    pub rank: u32,
    pub sequence: u64,
    pub gpu: Option<Uuid>,
    pub first_seen: Timestamp,
    pub last_seen: Timestamp,
    pub ended: bool,
    /// The cumulative values, as JSON in the push format.
    pub statistics: String,
}
