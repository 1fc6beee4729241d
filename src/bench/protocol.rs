//! Defines what the parent and a benchmark's child process say to each other.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Benchmark;
use crate::apps::{GpuField, Values};
use crate::model::{BenchResult, Clock, Conditions, Gpu, SystemClock, Timestamp, Uuid};
use crate::tune::TuningStrategy;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub gpus: Vec<Uuid>,
    pub work: Work,
    /// If this is set, the run gives way to any other process on the GPUs.
    pub gives_way: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Work {
    /// The child runs short benchmarks on the first GPU. A second GPU is the other end of
    /// `peer_copy`.
    Benchmarks {
        tasks: Vec<Task>,
        strategy: TuningStrategy,
    },
    /// The child runs the deep check's memory sweeps and arithmetic on the first GPU, for this
    /// long.
    Load(Duration),
    /// The child runs the deep check's copies between each GPU and the host, and between every two
    /// GPUs.
    Links,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub benchmark: Benchmark,
    /// An earlier search found this configuration to be the best. Without one, the run searches.
    pub config: Option<String>,
    /// The kernel has given right output on this model before.
    pub proven: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Message {
    Started(Benchmark),
    /// A search has tried this configuration.
    Tried(String),
    Measured(Box<Measurement>),
    /// One part of the deep check has finished a round.
    Checked(Box<Round>),
    /// The deep check has taken this much memory to sweep.
    Sweeping {
        bytes: u64,
    },
    /// This GPU cannot run the benchmark.
    Unsupported {
        benchmark: Benchmark,
        reason: String,
    },
    /// The run has ended in order, and no message follows. The statistics count its own use of the
    /// GPU.
    Finished {
        statistics: Values<GpuField>,
    },
    Stopped(Stop),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    pub benchmark: Benchmark,
    pub started: Timestamp,
    pub finished: Timestamp,
    /// The error says how the output was wrong.
    pub value: Result<f64, String>,
    pub peak: Option<f64>,
    pub config: String,
    pub tuning_gain: Option<f64>,
    pub conditions: Conditions,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Round {
    pub gpu: Uuid,
    pub measurement: Measurement,
    /// Most of the output was wrong, on an architecture that the kernel has not been tried on.
    pub is_unproven: bool,
}

impl Measurement {
    /// Makes a measurement that started at `started` and ends now.
    pub fn new(benchmark: Benchmark, started: Timestamp, value: Result<f64, String>) -> Self {
        Self {
            benchmark,
            started,
            finished: SystemClock.now().wall,
            value,
            peak: None,
            config: String::new(),
            tuning_gain: None,
            conditions: Conditions::default(),
        }
    }

    /// Gives the result before any verdict. If the output was wrong, its reason says how.
    pub fn into_result(self, gpu: &Gpu) -> BenchResult {
        let value = self.value.as_ref().ok().copied();
        BenchResult {
            started: self.started,
            finished: self.finished,
            peak: self.peak,
            config: self.config,
            tuning_gain: self.tuning_gain,
            conditions: self.conditions,
            reason: self.value.err().unwrap_or_default(),
            ..self.benchmark.result_on(gpu, value)
        }
    }
}

/// A stop says why a run ended early.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Stop {
    #[error("{0}")]
    Skipped(Skip),
    #[error("the run hung and was killed; look for XIDs in the kernel log")]
    Hung,
    #[error("the run crashed ({0}); look for XIDs in the kernel log")]
    Crashed(String),
    #[error("{0}")]
    Failed(String),
}

impl Stop {
    pub const FAILURES: [&str; 3] = ["hung", "crashed", "error"];

    /// Gives the value of the `reason` label.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Skipped(skip) => skip.label(),
            Self::Hung => Self::FAILURES[0],
            Self::Crashed(_) => Self::FAILURES[1],
            Self::Failed(_) => Self::FAILURES[2],
        }
    }
}

/// A skip says why a GPU is left alone.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, thiserror::Error,
)]
pub enum Skip {
    #[error("it is in use, or was so lately")]
    Busy,
    #[error("another process is using it; wait for that to end, or pass --force")]
    Process,
    #[error("it is reserved; wait for the job, or end the reservation with `gpuvitals free`")]
    Reserved,
    #[error("a pod or a job holds it")]
    Held,
    #[error("it cannot be told whether a pod or a job holds it; see `gpuvitals doctor`")]
    HoldersUnknown,
    #[error("another benchmark is running on this host; try again in a minute")]
    OtherBenchmark,
    #[error("it cannot be told whether the GPU is idle; see `gpuvitals doctor`, or pass --force")]
    Unknown,
    #[error("it is split by MIG")]
    Mig,
    #[error("its compute mode is exclusive")]
    Exclusive,
    #[error("it drives a display")]
    Display,
    #[error("it is suspended")]
    Suspended,
    #[error("gpuvitals was told to stop")]
    Shutdown,
    #[error("the driver was released on request")]
    Released,
}

impl Skip {
    /// Gives the value of the `reason` label.
    pub fn label(self) -> &'static str {
        match self {
            Self::Busy => "busy",
            Self::Process => "process",
            Self::Reserved => "reserved",
            Self::Held => "held",
            Self::HoldersUnknown => "holders_unknown",
            Self::OtherBenchmark => "other_benchmark",
            Self::Unknown => "unknown",
            Self::Mig => "mig",
            Self::Exclusive => "exclusive",
            Self::Display => "display",
            Self::Suspended => "suspended",
            Self::Shutdown => "shutdown",
            Self::Released => "released",
        }
    }
}
