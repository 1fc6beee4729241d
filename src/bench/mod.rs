//! Runs CUDA benchmarks that find slow GPUs, and judges their results. [`GpuPool`] reserves GPUs,
//! so that no benchmark runs beside a job.
//!
//! CUDA can hang or crash, so only a child process loads it. A result takes this way:
//!
//! 1. `schedule` follows the probe's records, and plans a run on a GPU that is idle and due.
//! 2. `runner` claims the GPU, starts the child, and sends it a request of `protocol`.
//! 3. In the child, `worker` tunes and measures each benchmark of the `suite`. Their `methods`
//!    launch the `kernels` through `cuda`, and check the output.
//! 4. `runner` gets the measurements back, and has a second child repeat those that look bad.
//! 5. `verdict` judges each result against the GPU's own baseline and against its siblings.
//! 6. The caller stores the results and hands them to `schedule`, which adds them to snapshots.
//!
//! `gpuvitals bench` starts at step 2. For the deep check, `deep` takes the runner's place.
//!
//! # Threads and locks
//!
//! `schedule` and `verdict` have no thread or lock and never block, so a caller may keep them
//! behind a lock of its own. `runner` starts no thread either, but blocks its caller for the whole
//! run. It reads the claims and asks its observer many times a second, and kills the child when it
//! must give way or has fallen silent. Claim files keep a second run off the host, across
//! processes.
//!
//! `deep` starts a thread and a child for each GPU. The threads share one lock, and neither wait
//! nor take another while they hold it.
//!
//! In the child, the main thread makes every CUDA call, and any of them may block for ever. A
//! second thread watches NVML, and ends the process when somebody else uses the GPU. The only lock
//! between the two is that of the pipe.

mod cuda;
pub(crate) mod deep;
#[doc(hidden)]
pub mod demo;
#[cfg(test)]
mod fixtures;
mod methods;
mod protocol;
mod runner;
mod schedule;
mod suite;
mod verdict;
mod worker;

#[doc(hidden)]
pub use protocol::{Message, Skip, Stop};
#[doc(hidden)]
pub use runner::{RunObserver, RunOutcome, Runner, Settings, choose_peer};
#[doc(hidden)]
pub use schedule::{PlannedRun, Scheduler, Timing};
#[doc(hidden)]
pub use suite::Benchmark;
#[doc(hidden)]
pub use verdict::Baselines;
#[doc(hidden)]
pub use worker::run_child;

pub use crate::reservations::{ClaimError, Claims, GpuPool, PoolError, Reservation};

/// An idle GPU shows a few MiB in use, and the smallest CUDA context takes about 100.
const IDLE_MEMORY_BYTES: u64 = 64 << 20;

fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let upper = *values.get(values.len() / 2)?;
    Some(upper.midpoint(values[(values.len() - 1) / 2]))
}
