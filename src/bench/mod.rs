//! CUDA benchmarks that find slow GPUs: the kernels, the run, its schedule and its verdicts.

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
pub use runner::active_run::RunObserver;
#[doc(hidden)]
pub use runner::{RunOutcome, Runner, Settings, choose_peer};
#[doc(hidden)]
pub use schedule::per_gpu::Timing;
#[doc(hidden)]
pub use schedule::{PlannedRun, Scheduler};
#[doc(hidden)]
pub use suite::Benchmark;
#[doc(hidden)]
pub use verdict::baselines::Baselines;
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
