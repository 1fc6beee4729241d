//! Reserves and frees GPUs in the pool that jobs and benchmarks share.

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::files::{Claim, ClaimError, ClaimGuard, Claims, Holder};
use crate::model::{Gpu, Selection, SelectionError};

/// A benchmark gives way within 300 ms, unless the driver holds on to its process.
const TIMEOUT: Duration = Duration::from_secs(10);
const BUDGET_SHARE: f64 = 0.9;

#[derive(Debug, thiserror::Error)]
pub enum PoolError {
    #[error(transparent)]
    Selection(#[from] SelectionError),
    #[error(transparent)]
    Claim(#[from] ClaimError),
}

/// A pool has GPUs that can be reserved, across processes and users.
///
/// A reservation keeps benchmarks away. It does not keep other reservations away, since jobs may
/// share a GPU.
#[derive(Clone, Debug)]
pub struct GpuPool {
    gpus: Vec<Gpu>,
    claims: Claims,
}

/// Dropping a reservation frees its GPUs, unless they were reserved for a job.
#[derive(Debug)]
pub struct Reservation {
    pub held: ClaimGuard,
    /// The flag is false if a killed benchmark is still stuck in the driver.
    pub clear: bool,
}

impl GpuPool {
    pub fn new(gpus: Vec<Gpu>, claims: Claims) -> Self {
        Self { gpus, claims }
    }

    pub fn device_count(&self) -> usize {
        self.gpus.len()
    }

    /// Counts the GPUs that nobody has reserved.
    pub fn available_count(&self) -> Result<usize, ClaimError> {
        Ok(available(&self.gpus, &self.claims.all()?))
    }

    /// Gives the bytes that an application can count on getting on every GPU, from each one's free
    /// bytes. It gives `None` if those of one GPU are unknown.
    pub fn memory_budget(free_bytes: impl IntoIterator<Item = Option<f64>>) -> Option<f64> {
        let free: Vec<f64> = free_bytes.into_iter().collect::<Option<_>>()?;
        Some((free.into_iter().reduce(f64::min)? * BUDGET_SHARE).floor())
    }

    /// Reserves GPUs for this process, or else for `job` until [`Self::free`] or a reboot. It
    /// returns when no benchmark is left on them, or after ten seconds.
    pub fn reserve(
        &self,
        selection: &Selection,
        job: Option<&str>,
    ) -> Result<Reservation, PoolError> {
        let gpus = selection
            .resolve(&self.gpus)?
            .into_iter()
            .map(|gpu| gpu.uuid);
        let holder = job.map_or(Ok(Holder::Process), Holder::job)?;
        let held = self.claims.publish(holder, gpus.collect())?;
        let start = Instant::now();
        loop {
            let mut claims = self.claims.list().into_iter().flatten();
            let clear =
                !claims.any(|claim| claim.is_benchmark() && claim.touches(&held.claim.gpus));
            if clear || start.elapsed() > TIMEOUT {
                return Ok(Reservation { held, clear });
            }
            sleep(Duration::from_millis(10));
        }
    }

    /// Ends all reservations of `job`, and says whether it had any.
    pub fn free(&self, job: &str) -> Result<bool, ClaimError> {
        let holder = Holder::job(job)?;
        let claims = self.claims.list().into_iter().flatten();
        let own: Vec<Claim> = claims.filter(|claim| claim.holder == holder).collect();
        own.iter().try_for_each(Claim::remove)?;
        Ok(!own.is_empty())
    }
}

pub fn available(gpus: &[Gpu], claims: &[Claim]) -> usize {
    let available = |gpu: &&Gpu| !claims.iter().any(|claim| claim.reserves(&gpu.uuid));
    gpus.iter().filter(available).count()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::gpu;

    fn pool() -> (tempfile::TempDir, GpuPool) {
        let dir = tempfile::tempdir().unwrap();
        let pool = GpuPool::new((0..4).map(gpu).collect(), Claims::new([dir.path().into()]));
        (dir, pool)
    }

    #[test]
    fn overlapping_reservations_each_hold_their_gpus() {
        let (_dir, pool) = pool();
        let some = pool.reserve(&"0-1".parse().unwrap(), None).unwrap();
        pool.reserve(&"1,2".parse().unwrap(), Some("../a job"))
            .unwrap();
        assert_eq!(
            (pool.device_count(), pool.available_count().unwrap()),
            (4, 1)
        );
        drop(some);
        assert_eq!(pool.available_count().unwrap(), 2);
        assert!(!pool.free("another").unwrap());
        assert!(pool.free("../a job").unwrap());
        assert_eq!(pool.available_count().unwrap(), 4);
    }

    #[test]
    fn a_list_with_a_missing_gpu_reserves_nothing() {
        let (_dir, pool) = pool();
        assert!(pool.reserve(&"3-4".parse().unwrap(), Some("job")).is_err());
        assert_eq!(pool.available_count().unwrap(), 4);
    }

    #[test]
    fn the_budget_follows_the_fullest_gpu_and_needs_all_of_them() {
        assert_eq!(
            GpuPool::memory_budget([Some(5000.0), Some(1000.0)]),
            Some(900.0)
        );
        assert_eq!(GpuPool::memory_budget([Some(5000.0), None]), None);
        assert_eq!(GpuPool::memory_budget([]), None);
    }
}
