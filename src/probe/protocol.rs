//! Defines what the probe child and its parent say to each other.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Failure, Group, Options, PciGpu};
use crate::model::{Gpu, Moment, Occupancy, Sample, Uuid};

#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    pub options: Options,
    /// These GPUs were selected earlier, and stay selected under another index.
    pub known: Vec<Uuid>,
    /// For a survey, the child reads only once, does not wait for a tick, and reports unsupported
    /// readings too.
    pub survey: bool,
}

impl Request {
    pub fn wants(&self, gpu: &Gpu) -> bool {
        self.options.selection.contains(gpu) || self.known.contains(&gpu.uuid)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// NVML did not start. The text gives the cause and the remedy.
    Refused(String),
    Attached {
        count: u32,
        driver_version: String,
    },
    PciGpus(Vec<PciGpu>),
    /// The message concerns the GPU with this index.
    Gpu(u32, GpuMessage),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum GpuMessage {
    Identified(Gpu),
    /// The GPU could not be identified, or gave no readings.
    Down(Failure),
    /// The tick thread has read these groups.
    Tick(Moment, Vec<Report>),
    /// The tick left the GPU unread, because it is suspended or may soon be.
    Resting {
        at: Moment,
        suspended: bool,
    },
    /// The slow thread has read these groups, and the GPU's occupancy.
    Slow(Moment, Vec<Report>, Occupancy),
    /// The subscription to XIDs has succeeded or failed.
    Listening(Result<(), Failure>),
    Xid(u32),
}

/// A report has one read of one group.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub group: Group,
    pub took: Duration,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub samples: Vec<Sample>,
    /// The bare values may stand in for `samples` on the way to the parent; see `delta`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Gap>,
}

/// A gap is a reading that has no value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    /// A reading is named by its metric, with a label where the metric has several kinds of value.
    pub reading: String,
    pub failure: Failure,
}
