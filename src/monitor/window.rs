//! Keeps rolling means and peaks in a fixed space, whatever the sampling interval.

use std::sync::LazyLock;
use std::time::Duration;

use crate::model::SharedLabels;

/// A window says how far back an average looks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    OneMinute,
    FiveMinutes,
    FifteenMinutes,
}

impl Window {
    pub const ALL: [Self; 3] = [Self::OneMinute, Self::FiveMinutes, Self::FifteenMinutes];

    pub(super) fn labels(self) -> SharedLabels {
        static ALL: LazyLock<[SharedLabels; 3]> =
            LazyLock::new(|| ["1m", "5m", "15m"].map(|name| vec![name.into()].into()));
        ALL[self as usize].clone()
    }

    /// Gives the number of the bucket that holds a monotonic time.
    fn slot(self, time: Duration) -> u64 {
        let bucket_seconds = match self {
            Self::OneMinute => 1,
            Self::FiveMinutes => 5,
            Self::FifteenMinutes => 15,
        };
        time.as_secs() / bucket_seconds
    }
}

/// Each window is divided into this many buckets. The newest is still filling, so a mean spans up
/// to one bucket less than its window.
const BUCKETS: u64 = 60;
/// A peak looks one bucket further, so that scrapes a whole window apart miss nothing.
const KEPT: u64 = BUCKETS + 1;

#[derive(Clone, Copy, Debug)]
struct Bucket {
    slot: u64,
    integral: f64,
    seconds: f64,
    peak: f64,
}

impl Bucket {
    const fn empty(slot: u64) -> Self {
        Self {
            slot,
            integral: 0.0,
            seconds: 0.0,
            peak: f64::NEG_INFINITY,
        }
    }
}

/// `Recent` covers the last 15 minutes of one series, with a ring of buckets for each window.
#[derive(Debug)]
pub(super) struct Recent([[Bucket; KEPT as usize]; Window::ALL.len()]);

impl Default for Recent {
    fn default() -> Self {
        Self([[Bucket::empty(0); _]; _])
    }
}

impl Recent {
    pub fn add(&mut self, time: Duration, value: f64, weight: Duration) {
        for (window, ring) in Window::ALL.into_iter().zip(&mut self.0) {
            let slot = window.slot(time);
            let bucket = &mut ring[(slot % KEPT) as usize];
            if bucket.slot != slot {
                *bucket = Bucket::empty(slot);
            }
            bucket.integral += value * weight.as_secs_f64();
            bucket.seconds += weight.as_secs_f64();
            bucket.peak = bucket.peak.max(value);
        }
    }

    pub fn mean(&self, window: Window, now: Duration) -> Option<f64> {
        let (integral, seconds) = self
            .newest(window, BUCKETS, now)
            .fold((0.0, 0.0), |(integral, seconds), bucket| {
                (integral + bucket.integral, seconds + bucket.seconds)
            });
        (seconds > 0.0).then(|| integral / seconds)
    }

    pub fn peak(&self, window: Window, now: Duration) -> Option<f64> {
        let peaks = self.newest(window, KEPT, now).map(|bucket| bucket.peak);
        peaks.reduce(f64::max).filter(|peak| peak.is_finite())
    }

    fn newest(&self, window: Window, count: u64, now: Duration) -> impl Iterator<Item = &Bucket> {
        let slot = window.slot(now);
        let ring = self.0[window as usize].iter();
        ring.filter(move |bucket| bucket.slot + count > slot)
    }
}
