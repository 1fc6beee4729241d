//! Keeps benchmarks off the GPUs that a job has reserved, across processes and users.
//!
//! Any thread may call this module, whose only locks are those on the claims' files. Its calls may
//! wait for the file system, and [`GpuPool::reserve`] waits up to ten seconds for a benchmark to
//! end.

mod files;
mod pool;

pub use files::{Claim, ClaimError, ClaimGuard, Claims, Holder};
pub use pool::{GpuPool, PoolError, Reservation, available};
