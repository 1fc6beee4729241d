//! What the probe child and its parent say to each other.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Failure, Group, Options, PciGpu};
use crate::model::{Gpu, Moment, Occupancy, Sample, Uuid};

#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    pub options: Options,
    /// GPUs that were selected earlier, and stay so under another index.
    pub known: Vec<Uuid>,
    /// Read only once, without waiting for a tick, and report unsupported readings too.
    pub survey: bool,
}

impl Request {
    pub fn wants(&self, gpu: &Gpu) -> bool {
        self.options.selection.contains(gpu) || self.known.contains(&gpu.uuid)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// NVML did not start: the cause and the remedy.
    Refused(String),
    Attached {
        count: u32,
        driver_version: String,
    },
    Cards(Vec<PciGpu>),
    /// News of the GPU with this index.
    Gpu(u32, GpuMessage),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum GpuMessage {
    Identified(Gpu),
    /// The GPU could not be identified, or gave no readings.
    Down(Failure),
    /// What was read with one tick.
    Tick(Moment, Vec<Report>),
    /// The tick left the GPU unread, because it is suspended or may soon be.
    Resting {
        at: Moment,
        suspended: bool,
    },
    /// What was read beside the tick.
    Slow(Moment, Vec<Report>, Occupancy),
    /// Whether XIDs will be heard.
    Listening(Result<(), Failure>),
    Xid(u32),
}

/// One read of one group.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub group: Group,
    pub took: Duration,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub samples: Vec<Sample>,
    /// Stands for `samples` on the way to the parent; see `delta`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Gap>,
}

/// A reading that has no value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    /// The metric's name, with a label where the metric has several kinds of value.
    pub reading: String,
    pub failure: Failure,
}
