//! Defines the records that sources hand to the daemon.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    BenchResult, Gpu, Labels, Metric, Moment, Occupancy, SharedLabels, Timestamp, Usage, Uuid,
};

/// A source puts its records into a sink. A call returns promptly.
pub type Sink = Arc<dyn Fn(Record) + Send + Sync>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    Driver(DriverState),
    /// An inventory lists the selected GPUs by index, and replaces the last list. A GPU that was
    /// lost stays in it.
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
    /// Usage says what workloads took since the last such record of their GPU.
    Usage(Vec<Usage>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DriverState {
    Up,
    /// The problem is one line with the cause and the remedy.
    Down {
        problem: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub metric: &'static Metric,
    pub labels: SharedLabels,
    pub value: f64,
}

impl Sample {
    /// Makes a sample of a metric that has no labels of its own.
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

/// A frame has all that one source knows of one GPU, or of the host, at one moment. It replaces
/// that source's previous frame, so a series that it leaves out is absent. It has no series twice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    pub source: Source,
    /// A frame of the host's series has no GPU.
    pub gpu: Option<Uuid>,
    pub at: Moment,
    pub samples: Vec<Sample>,
}

impl Frame {
    /// Gives the value of a metric that has no labels of its own.
    pub fn value(&self, metric: &'static Metric) -> Option<f64> {
        let sample = self.samples.iter().find(|sample| sample.metric == metric)?;
        Some(sample.value)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Source {
    /// Readings come from a GPU that answered. They alone expire when no newer frame follows.
    Readings,
    /// The probe counts things such as XIDs and failed reads. Its counts outlive a GPU's readings.
    Probe,
    Apps,
    History,
    Workloads,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub time: Timestamp,
    pub gpu: Option<Uuid>,
    /// The kind is one lower-case word, such as `xid`.
    pub kind: String,
    pub code: Option<i64>,
    pub message: String,
}

/// An `AppRun` holds the last push of one rank of an application's run.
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
    /// The statistics are the cumulative values, as JSON in the push format.
    pub statistics: String,
}
