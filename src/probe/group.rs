//! Defines the groups of readings, and when each is read.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{Moment, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Group {
    Utilization,
    Memory,
    Temperature,
    Power,
    Clocks,
    Energy,
    Activity,
    Mig,
    Processes,
    Video,
    Sensors,
    Throttling,
    Pcie,
    Nvlink,
    Errors,
    Limits,
    Xid,
    KernelLog,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pace {
    Tick,
    /// The group is read with the tick, but never sooner than [`GPM_SPAN`] after its last read.
    Gpm,
    /// The group is read on the slow thread, which may block. The number is the seconds between
    /// reads, or the intervals if those are shorter.
    Every(u32),
    /// The group is not read. Its events arrive when they happen.
    Events,
}

/// GPM wants more than 100 ms between two samples.
pub(super) const GPM_SPAN: Duration = Duration::from_millis(150);
/// The slow thread wakes this often.
pub(super) const SLOW_STEP: Duration = Duration::from_secs(1);

impl Group {
    pub const ALL: &[Self] = &[
        Self::Utilization,
        Self::Memory,
        Self::Temperature,
        Self::Power,
        Self::Clocks,
        Self::Energy,
        Self::Activity,
        Self::Mig,
        Self::Processes,
        Self::Video,
        Self::Sensors,
        Self::Throttling,
        Self::Pcie,
        Self::Nvlink,
        Self::Errors,
        Self::Limits,
        Self::Xid,
        Self::KernelLog,
    ];

    /// These groups are enough to tell whether a GPU is in use.
    pub const USAGE: &[Self] = &[Self::Utilization, Self::Memory, Self::Processes];

    pub fn name(self) -> &'static str {
        self.row().0
    }

    pub(super) fn pace(self) -> Pace {
        self.row().1
    }

    fn row(self) -> (&'static str, Pace) {
        match self {
            Self::Utilization => ("utilization", Pace::Tick),
            Self::Memory => ("memory", Pace::Tick),
            Self::Temperature => ("temperature", Pace::Tick),
            Self::Power => ("power", Pace::Tick),
            Self::Clocks => ("clocks", Pace::Tick),
            Self::Energy => ("energy", Pace::Tick),
            Self::Activity => ("activity", Pace::Gpm),
            Self::Mig => ("mig", Pace::Gpm),
            Self::Processes => ("processes", Pace::Every(1)),
            Self::Video => ("video", Pace::Every(5)),
            Self::Sensors => ("sensors", Pace::Every(5)),
            Self::Throttling => ("throttling", Pace::Every(5)),
            Self::Pcie => ("pcie", Pace::Every(5)),
            Self::Nvlink => ("nvlink", Pace::Every(10)),
            Self::Errors => ("errors", Pace::Every(10)),
            Self::Limits => ("limits", Pace::Every(30)),
            Self::Xid => ("xid", Pace::Events),
            Self::KernelLog => ("kernel-log", Pace::Events),
        }
    }

    /// Gives the least time from one read to the next.
    pub(super) fn pause(self, interval: Duration) -> Duration {
        match self.pace() {
            // Idleness is judged from the processes, whatever the interval.
            _ if self == Self::Processes => Duration::ZERO,
            Pace::Tick | Pace::Events => Duration::ZERO,
            Pace::Gpm => GPM_SPAN,
            Pace::Every(steps) => (interval.min(SLOW_STEP) * steps)
                .max(interval)
                .saturating_sub(SLOW_STEP / 2),
        }
    }

    /// Gives the age at which the group's values are left out of the frames.
    pub(super) fn lifetime(self, interval: Duration) -> Duration {
        self.pause(interval) * 2 + SLOW_STEP * 5
    }
}

/// Gives the time until the next multiple of `step` on the wall clock. Timestamps on such a grid
/// line up between GPUs and hosts, and take no room in the history.
pub(super) fn next_tick(now: Moment, step: Duration) -> Duration {
    let next = on_grid(now, step).wall.0 + step.as_millis() as i64;
    Timestamp(next).since(now.wall).unwrap_or(step)
}

/// Gives `now` with the timestamp of its tick. It allows for a sleep that ends a little early by
/// the wall clock.
pub(super) fn on_grid(now: Moment, step: Duration) -> Moment {
    let step = (step.as_millis() as i64).max(1);
    let wall = Timestamp((now.wall.0 + step / 20).div_euclid(step) * step);
    Moment { wall, ..now }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_stay_on_the_grid_when_a_sleep_ends_early_or_late() {
        for (now, stamp, sleep) in [(7000, 7000, 1000), (6999, 7000, 1001), (7640, 7000, 360)] {
            let now = Moment::default() + Duration::from_millis(now);
            assert_eq!(on_grid(now, SLOW_STEP).wall, Timestamp(stamp));
            assert_eq!(next_tick(now, SLOW_STEP), Duration::from_millis(sleep));
        }
    }

    #[test]
    fn rare_groups_are_read_no_more_often_than_the_tick_and_processes_always() {
        let pause = |group: Group, interval| group.pause(Duration::from_millis(interval));
        assert_eq!(pause(Group::Limits, 100), Duration::from_millis(2500));
        assert_eq!(pause(Group::Limits, 1000), Duration::from_millis(29_500));
        assert_eq!(pause(Group::Limits, 60_000), Duration::from_millis(59_500));
        assert_eq!(pause(Group::Processes, 60_000), Duration::ZERO);
    }
}
