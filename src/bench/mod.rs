//! CUDA benchmarks that find slow GPUs: the kernels, the run, its schedule and its verdicts.

mod claims;
mod cuda;
pub mod deep;
pub mod demo;
mod examine;
mod ledger;
mod pool;
mod protocol;
#[cfg(test)]
mod samples;
mod schedule;
mod scheduler;
mod suite;
mod turn;
mod verdict;

pub use claims::{Claim, ClaimError, Claims, Held, Holder};
pub use cuda::run_child;
pub use examine::{Examination, Examiner, Settings, choose_peer};
pub use ledger::Ledger;
pub use pool::{GpuPool, PoolError, Reservation};
pub use protocol::{Message, Skip, Stop};
pub use schedule::Timing;
pub use scheduler::{Appointment, Scheduler};
pub use suite::Benchmark;
pub use turn::Onlooker;

/// An idle GPU shows a few MiB in use, and the smallest CUDA context takes about 100.
const IDLE_MEMORY_BYTES: u64 = 64 << 20;

fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let upper = *values.get(values.len() / 2)?;
    Some(upper.midpoint(values[(values.len() - 1) / 2]))
}
