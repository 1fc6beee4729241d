//! The inside of a benchmark run: the only code that loads CUDA, always in a child process.

mod card;
mod compute;
mod device;
mod latency;
mod measure;
mod memory;
mod transfer;
mod watch;

use std::sync::Arc;

use cudarc::driver::DriverError;

use super::protocol::{Message, Request, Stop};
use crate::child::{self, Parent};
use device::Device;
use measure::Lab;
use watch::Watch;

#[derive(Debug, thiserror::Error)]
enum Fault {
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

/// The body of the child process.
pub fn run_child() -> std::io::Result<()> {
    let (parent, request) = Parent::connect::<Request>()?;
    let parent = Arc::new(parent);
    let last = run(&request, &parent)
        .unwrap_or_else(|fault| Message::Stopped(Stop::Failed(fault.to_string())));
    parent.send(&last);
    child::die()
}

fn run(request: &Request, parent: &Arc<Parent>) -> Result<Message, Fault> {
    let watch = Watch::start(request, parent.clone())?;
    let device = Device::open(&request.gpu, request.peer.as_ref(), || watch.used_bytes())?;
    watch.settle();
    let mut lab = Lab::new(device, &watch, parent, &request.strategy);
    for task in &request.tasks {
        parent.send(&Message::Started(task.benchmark));
        parent.send(&match lab.measure(task) {
            Ok(measurement) => Message::Measured(Box::new(measurement)),
            Err(Fault::Unsupported(reason)) => Message::Unsupported {
                benchmark: task.benchmark,
                reason,
            },
            Err(fault) => return Err(fault),
        });
    }
    // A job that arrived since the last look would have spoilt the last result.
    watch.look();
    Ok(Message::Finished {
        statistics: lab.into_statistics(),
    })
}
