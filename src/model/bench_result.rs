//! Describes the outcome of one benchmark on one GPU.

use serde::{Deserialize, Serialize};

use super::{Metric, Timestamp, Uuid};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BenchResult {
    pub gpu: Uuid,
    /// The model is the GPU's product name.
    pub model: String,
    pub driver_version: String,
    /// The benchmark is named as in the `benchmark` label, such as `memory_copy`.
    pub benchmark: String,
    /// The version changes whenever the benchmark's code does, so that like is compared with like.
    pub kernel_version: String,
    pub started: Timestamp,
    pub finished: Timestamp,
    /// The metric gives `value` its unit. Its only label is `benchmark`.
    pub metric: &'static Metric,
    /// There is no value when the benchmark's output was wrong.
    pub value: Option<f64>,
    /// The peak is the GPU's theoretical limit, in the unit of `value`.
    pub peak: Option<f64>,
    /// The configuration that won the search is written as `block=256,unroll=4`.
    pub config: String,
    /// The gain is the tuned result over the untuned one, in the search that chose `config`.
    pub tuning_gain: Option<f64>,
    pub conditions: Conditions,
    pub verdict: Verdict,
    /// The reason explains the verdict.
    pub reason: String,
}

impl BenchResult {
    pub fn peak_share(&self) -> Option<f64> {
        Some(self.value? / self.peak?)
    }
}

/// The conditions describe the GPU while a benchmark was measured. They are stored as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Conditions {
    pub sm_clock_hertz: Option<f64>,
    pub max_sm_clock_hertz: Option<f64>,
    pub memory_clock_hertz: Option<f64>,
    pub power_limit_watts: Option<f64>,
    /// The link is given as the best generation and width that the GPU and its slot share.
    pub pcie_link: Option<(u32, u32)>,
    /// The peer is the other end of a copy between GPUs.
    pub peer: Option<Uuid>,
    pub throttle_reasons: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Healthy,
    Slow,
    Wrong,
}

impl Verdict {
    pub const ALL: [Self; 3] = [Self::Healthy, Self::Slow, Self::Wrong];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Slow => "slow",
            Self::Wrong => "wrong",
        }
    }
}
