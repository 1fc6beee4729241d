//! Reservations, which keep benchmarks off the GPUs of a job, across processes and users.

mod files;
mod pool;

pub use files::{Claim, ClaimError, ClaimGuard, Claims, Holder};
pub use pool::{GpuPool, PoolError, Reservation, available};
