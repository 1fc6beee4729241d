//! Runs inside a benchmark's child process, which is the only place where benchmarks load CUDA.
//!
//! The main thread does all the work on the GPU, while the thread of `guard` watches for other
//! users.

mod guard;
mod links;
mod load;
mod round;
mod session;

use std::sync::Arc;

use guard::Guard;
use session::Session;

use super::protocol::{Message, Request, Stop, Task, Work};
use crate::apps::{GpuField, Values};
use crate::bench::cuda::RunError;
use crate::child::{self, Parent};
use crate::tune::TuningStrategy;

/// Runs the child process from its start to its end.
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
    let mut statistics = Values::default();
    match &request.work {
        Work::Benchmarks { tasks, strategy } => {
            statistics = measure(guard, peers.first(), tasks, strategy, parent)?;
        }
        Work::Load(duration) => load::run(guard, *duration, parent)?,
        Work::Links => links::run(&guards, parent)?,
    }
    // A job that arrived since the last check would have spoilt the last result.
    guard.check();
    Ok(Message::Finished { statistics })
}

/// Runs the short benchmarks, and gives the run's own use of the GPU.
fn measure(
    guard: &Guard,
    peer: Option<&Guard>,
    tasks: &[Task],
    strategy: &TuningStrategy,
    parent: &Parent,
) -> Result<Values<GpuField>, RunError> {
    let mut device = guard.open_device()?;
    if let Some(peer) = peer {
        device.reach(peer.uuid())?;
    }
    guard.settle();
    let mut session = Session::new(device, guard, parent, strategy);
    for task in tasks {
        parent.send(&Message::Started(task.benchmark));
        parent.send(&match session.measure(task) {
            Ok(measurement) => Message::Measured(Box::new(measurement)),
            Err(RunError::Unsupported(reason)) => Message::Unsupported {
                benchmark: task.benchmark,
                reason,
            },
            Err(error) => return Err(error),
        });
    }
    Ok(session.into_statistics())
}
