//! Provides a lock-free counter that can be reset without taking anything back from the daemon.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

#[derive(Debug, Default)]
pub(super) struct Counter {
    total: AtomicU64,
    total_at_reset: AtomicU64,
}

/// `Since` says how far back a reading goes.
#[derive(Clone, Copy)]
pub(super) enum Since {
    Start,
    Reset,
}

impl Counter {
    #[inline]
    pub fn add(&self, amount: u64) {
        self.total.fetch_add(amount, Relaxed);
    }

    #[inline]
    pub fn add_time(&self, time: Duration) {
        self.add(time.as_nanos() as u64);
    }

    pub fn get(&self, since: Since) -> u64 {
        let before = match since {
            Since::Start => 0,
            Since::Reset => self.total_at_reset.load(Relaxed),
        };
        // The daemon refuses a whole push for one value over 2^63.
        (self.total.load(Relaxed).saturating_sub(before)).min(i64::MAX as u64)
    }

    pub fn seconds(&self, since: Since) -> f64 {
        self.get(since) as f64 / 1e9
    }

    pub fn reset(&self) {
        self.total_at_reset.store(self.total.load(Relaxed), Relaxed);
    }
}

/// A timer adds the time from its making to its drop. That is the host's time, so for work that a
/// stream does later, synchronize before the drop.
#[derive(Debug)]
#[must_use = "a timer measures until it is dropped; bind it, as in `let _timer = …`"]
pub struct Timer<'a> {
    time: &'a Counter,
    count: Option<&'a Counter>,
    started: Instant,
}

impl<'a> Timer<'a> {
    #[inline]
    pub(super) fn start(time: &'a Counter, count: Option<&'a Counter>) -> Self {
        Self {
            time,
            count,
            started: Instant::now(),
        }
    }
}

impl Drop for Timer<'_> {
    #[inline]
    fn drop(&mut self) {
        self.time.add_time(self.started.elapsed());
        if let Some(count) = self.count {
            count.add(1);
        }
    }
}
