//! Limits a rate with a token bucket. Any thread may ask, and nobody waits for a token.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

pub struct RateLimit {
    interval: Duration,
    burst: u32,
    /// The bucket will be full again at this time.
    full: Mutex<Option<Instant>>,
}

impl RateLimit {
    pub fn new(interval: Duration, burst: u32) -> Self {
        Self {
            interval,
            burst,
            full: Mutex::default(),
        }
    }

    pub fn allows(&self, now: Instant) -> bool {
        let mut full = self.full.lock().unwrap_or_else(PoisonError::into_inner);
        let owed = full.map_or(Duration::ZERO, |full| full - now) + self.interval;
        let allowed = owed <= self.interval.saturating_mul(self.burst);
        if allowed {
            *full = now.checked_add(owed).or(*full);
        }
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_and_then_one_request_an_interval() {
        let (limit, start) = (RateLimit::new(Duration::from_secs(10), 2), Instant::now());
        let seconds = [0, 0, 0, 9, 10, 10, 500, 500, 500];
        let allowed = seconds.map(|second| limit.allows(start + Duration::from_secs(second)));
        assert_eq!(allowed.map(u8::from), [1, 1, 0, 0, 1, 0, 1, 1, 0]);
    }
}
