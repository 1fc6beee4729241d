//! Tells the time on two clocks. Wall time stamps what is stored. Monotonic time drives expiry,
//! integrals and schedules, because wall clocks jump.

use std::ops::Add;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// A timestamp is wall time in milliseconds since the Unix epoch.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Timestamp(pub i64);

impl Timestamp {
    pub fn as_seconds(self) -> f64 {
        self.0 as f64 / 1e3
    }

    /// Gives the time since `earlier`, or `None` if that lies ahead.
    pub fn since(self, earlier: Self) -> Option<Duration> {
        let millis = self.0.checked_sub(earlier.0)?;
        u64::try_from(millis).ok().map(Duration::from_millis)
    }
}

/// A moment is one instant on both clocks. The monotonic clock is the host's, so the moments of a
/// child process compare with its parent's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moment {
    pub wall: Timestamp,
    pub monotonic: Duration,
}

impl Moment {
    /// Gives the monotonic time since `earlier`, or zero if that lies ahead.
    pub fn since(self, earlier: Self) -> Duration {
        self.monotonic.saturating_sub(earlier.monotonic)
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, time: Duration) -> Self {
        Self {
            wall: Timestamp(self.wall.0 + time.as_millis() as i64),
            monotonic: self.monotonic + time,
        }
    }
}

pub trait Clock: Send + Sync {
    fn now(&self) -> Moment;
}

/// Gives the silence after which a GPU counts as hung and its readings expire. It allows three
/// missed ticks, and some slack for a busy host.
pub fn stale_after(interval: Duration) -> Duration {
    interval * 3 + Duration::from_secs(2)
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Moment {
        let monotonic = clock_gettime(ClockId::Monotonic);
        Moment {
            wall: Timestamp(jiff::Timestamp::now().as_millisecond()),
            monotonic: Duration::new(monotonic.tv_sec as u64, monotonic.tv_nsec as u32),
        }
    }
}

/// A manual clock moves only when it is told to.
#[derive(Debug, Default)]
pub struct ManualClock(Mutex<Moment>);

impl ManualClock {
    pub fn set(&self, now: Moment) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = now;
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Moment {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Parses a duration with a unit, such as `100ms` or `90d`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let parse = || {
        let span: jiff::Span = text.parse().ok()?;
        let signed = span
            .to_duration(jiff::SpanRelativeTo::days_are_24_hours())
            .ok()?;
        Duration::try_from(signed).ok()
    };
    parse()
        .ok_or_else(|| "write a duration with its unit, such as 500ms, 30s, 5m, 6h or 90d".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_a_unit() {
        assert_eq!(parse_duration("100ms"), Ok(Duration::from_millis(100)));
        assert_eq!(parse_duration("1h30m"), Ok(Duration::from_secs(5400)));
        assert_eq!(parse_duration("2d"), Ok(Duration::from_secs(172_800)));
        for text in ["5", "-5s", "", "soon"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
