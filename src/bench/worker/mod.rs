//! The inside of a benchmark run: the only code that loads CUDA, always in a child process.

pub mod guard;
pub mod links;
pub mod load;
pub mod session;

use std::collections::BTreeMap;
use std::sync::Arc;

use cudarc::driver::DriverError;
use cudarc::driver::sys::CUresult;
use guard::Guard;
use session::Session;

use super::Benchmark;
use super::cuda::device::Device;
use super::cuda::properties::Properties;
use super::protocol::{Measurement, Message, Request, Round, Stop, Task, Work};
use crate::child::{self, Parent};
use crate::model::{Conditions, Timestamp};
use crate::tune::TuningStrategy;

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// The GPU computed or moved something else than it was asked to.
    #[error("{0}")]
    Wrong(String),
    /// Most of a tensor kernel's output was wrong, as it would be if this architecture laid its
    /// operands out otherwise than the kernel does.
    #[error("{0}")]
    Garbled(String),
    /// This card cannot run the benchmark.
    #[error("{0}")]
    Unsupported(String),
    #[error("CUDA failed with {:?} ({}); see `gpuvitals doctor` and the kernel log", .0.0, .0.0 as u32)]
    Cuda(#[from] DriverError),
    #[error("{0}")]
    Other(String),
}

impl RunError {
    pub fn is_out_of_memory(&self) -> bool {
        matches!(
            self,
            Self::Cuda(DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY))
        )
    }
}

/// The message for one round of the deep check. Wrong output is a result; any other fault is not.
fn round(
    guard: &Guard,
    properties: &Properties,
    benchmark: Benchmark,
    started: Timestamp,
    conditions: &Conditions,
    outcome: Result<f64, RunError>,
) -> Result<Message, RunError> {
    let is_unproven = matches!(outcome, Err(RunError::Garbled(_))) && !properties.is_proven();
    let value = match outcome {
        Err(RunError::Wrong(how) | RunError::Garbled(how)) => Err(how),
        other => Ok(other?),
    };
    Ok(Message::Checked(Box::new(Round {
        gpu: guard.uuid().clone(),
        measurement: Measurement {
            conditions: conditions.clone(),
            ..Measurement::new(benchmark, started, value)
        },
        is_unproven,
    })))
}

/// The body of the child process.
pub fn run_child() -> std::io::Result<()> {
    let (parent, request) = Parent::connect::<Request>()?;
    let parent = Arc::new(parent);
    let last = run(&request, &parent)
        .unwrap_or_else(|error| Message::Stopped(Stop::Failed(error.to_string())));
    parent.send(&last);
    child::die()
}

fn run(request: &Request, parent: &Arc<Parent>) -> Result<Message, RunError> {
    let guards = Guard::start(request, parent.clone())?;
    let Some((guard, peers)) = guards.split_first() else {
        return Err(RunError::Other("the run was given no GPU".into()));
    };
    let mut statistics = BTreeMap::new();
    match &request.work {
        Work::Benchmarks { tasks, strategy } => {
            statistics = measure(guard, peers.first(), tasks, strategy, parent)?;
        }
        Work::Load(duration) => load::run(guard, *duration, parent)?,
        Work::Links => links::run(&guards, parent)?,
    }
    // A job that arrived since the last look would have spoilt the last result.
    guard.look();
    Ok(Message::Finished { statistics })
}

/// Runs the short benchmarks, and gives the run's own use of the GPU.
fn measure(
    guard: &Guard,
    peer: Option<&Guard>,
    tasks: &[Task],
    strategy: &TuningStrategy,
    parent: &Parent,
) -> Result<BTreeMap<String, u64>, RunError> {
    let mut device = Device::open(guard)?;
    if let Some(peer) = peer {
        device.reach(peer.uuid())?;
    }
    guard.settle();
    let mut lab = Session::new(device, guard, parent, strategy);
    for task in tasks {
        parent.send(&Message::Started(task.benchmark));
        parent.send(&match lab.measure(task) {
            Ok(measurement) => Message::Measured(Box::new(measurement)),
            Err(RunError::Unsupported(reason)) => Message::Unsupported {
                benchmark: task.benchmark,
                reason,
            },
            Err(error) => return Err(error),
        });
    }
    Ok(lab.into_statistics())
}
