//! Decides when a GPU may be benchmarked. The rules are pure functions of what was seen of the GPU,
//! and of a monotonic time.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::bench::IDLE_MEMORY_BYTES;
use crate::bench::protocol::{Skip, Stop};
use crate::model::Occupancy;

/// NVML's utilisation still shows a run for up to this long after its end.
const UTILIZATION_LAG: Duration = Duration::from_secs(2);
/// A GPU that stays unavailable for one reason counts a skip this often.
const COUNT_EVERY: Duration = Duration::from_secs(60);
const FIRST_BACK_OFF: Duration = Duration::from_secs(600);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub every: Duration,
    pub idle_for: Duration,
    /// The probe reads the GPUs this often.
    pub interval: Duration,
}

impl Timing {
    /// This value of `every` turns the schedule off.
    pub const NEVER: Duration = Duration::MAX;

    /// Gives the time between two checks of whether a run can start. Checks are rare, but frequent
    /// compared with the waits for a run.
    pub fn pause(self) -> Duration {
        let least = self.interval.min(Duration::from_secs(1));
        (self.idle_for.min(self.every) / 4).clamp(least, Duration::from_secs(5))
    }

    /// Gives the age beyond which what was seen counts as unknown.
    pub fn stale_after(self) -> Duration {
        (3 * self.interval).max(Duration::from_secs(10))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub utilization: Option<f64>,
    pub memory_used_bytes: Option<f64>,
}

impl Load {
    fn obstacle(self) -> Result<(), Skip> {
        match self.utilization.zip(self.memory_used_bytes) {
            None => Err(Skip::Unknown),
            Some((utilization, memory))
                if utilization > 0.0 || memory > IDLE_MEMORY_BYTES as f64 =>
            {
                Err(Skip::Busy)
            }
            Some(_) => Ok(()),
        }
    }
}

fn obstacle(occupancy: &Occupancy) -> Result<(), Skip> {
    let flags = [
        (Some(occupancy.suspended), Skip::Suspended),
        (occupancy.mig, Skip::Mig),
        (occupancy.exclusive, Skip::Exclusive),
        (occupancy.display, Skip::Display),
        (
            occupancy
                .processes
                .as_ref()
                .map(|processes| !processes.is_empty()),
            Skip::Busy,
        ),
    ];
    match flags.iter().find(|(flag, _)| *flag == Some(true)) {
        Some(&(_, skip)) => Err(skip),
        None if flags.iter().any(|(flag, _)| flag.is_none()) => Err(Skip::Unknown),
        None => Ok(()),
    }
}

/// `Evidence` follows one kind of sign that a GPU is idle.
#[derive(Clone, Copy, Debug)]
struct Evidence {
    seen: Duration,
    /// Nothing has been in the way since this time, or else the error says what is in the way.
    clear_since: Result<Duration, Skip>,
}

impl Evidence {
    const NONE: Self = Self {
        seen: Duration::ZERO,
        clear_since: Err(Skip::Unknown),
    };

    fn at(self, now: Duration, timing: Timing) -> Result<Duration, Skip> {
        if now > self.seen + timing.stale_after() {
            Err(Skip::Unknown)
        } else {
            self.clear_since
        }
    }

    fn observe(&mut self, at: Duration, obstacle: Result<(), Skip>, timing: Timing) {
        let clear_since = obstacle.map(|()| self.at(at, timing).unwrap_or(at));
        *self = Self {
            seen: at,
            clear_since,
        };
    }
}

/// A schedule says when one GPU is due, and whether it is idle.
#[derive(Clone, Debug)]
pub struct Schedule {
    timing: Timing,
    due: Duration,
    load: Evidence,
    occupancy: Evidence,
    /// What is seen before this time may be our own run.
    own_until: Duration,
    failures_in_a_row: u32,
    counted: Option<(Skip, Duration)>,
    pub skips: BTreeMap<Skip, u64>,
    pub failures: BTreeMap<&'static str, u64>,
}

impl Schedule {
    /// Makes a schedule for a GPU whose last result has this `age`. `jitter`, from 0 to 1, keeps
    /// hosts out of step.
    pub fn new(timing: Timing, now: Duration, age: Option<Duration>, jitter: f64) -> Self {
        let rest = age.map_or(Duration::ZERO, |age| timing.every.saturating_sub(age));
        Self {
            timing,
            due: rest
                .max(timing.idle_for + timing.interval)
                .saturating_add(now + (timing.idle_for / 2).mul_f64(jitter)),
            load: Evidence::NONE,
            occupancy: Evidence::NONE,
            own_until: Duration::ZERO,
            failures_in_a_row: 0,
            counted: None,
            skips: BTreeMap::new(),
            failures: Stop::FAILURES
                .into_iter()
                .map(|reason| (reason, 0))
                .collect(),
        }
    }

    pub fn observe_load(&mut self, at: Duration, load: Load) {
        if at > self.own_until {
            self.load.observe(at, load.obstacle(), self.timing);
        }
    }

    pub fn observe_occupancy(&mut self, at: Duration, occupancy: &Occupancy) {
        if at > self.own_until {
            self.occupancy.observe(at, obstacle(occupancy), self.timing);
        }
    }

    /// Forgets what was seen, because it no longer holds.
    pub fn forget(&mut self) {
        (self.load, self.occupancy) = (Evidence::NONE, Evidence::NONE);
    }

    /// Counts a reservation as use, so that the wait for idleness starts when it ends.
    pub fn observe_reservation(&mut self, at: Duration) {
        self.occupancy.clear_since = self.occupancy.clear_since.map(|_| at);
    }

    /// Tells whether the GPU has been seen again since our last run on it, or should have been.
    pub fn has_settled(&self, now: Duration) -> bool {
        self.load.seen.min(self.occupancy.seen) > self.own_until
            || self.own_until.is_zero()
            || now > self.own_until + self.timing.stale_after()
    }

    pub fn idleness(&self, now: Duration) -> Result<(), Skip> {
        let since = self
            .occupancy
            .at(now, self.timing)?
            .max(self.load.at(now, self.timing)?);
        if now < since + self.timing.idle_for {
            Err(Skip::Busy)
        } else {
            Ok(())
        }
    }

    /// Gives the time for which a run has been due, if it is.
    pub fn overdue(&self, now: Duration) -> Option<Duration> {
        now.checked_sub(self.due)
            .filter(|_| self.timing.every != Timing::NEVER)
    }

    pub fn is_backing_off(&self) -> bool {
        self.failures_in_a_row > 0
    }

    /// Brings the next run forward, unless the GPU is backing off.
    pub fn make_due(&mut self, now: Duration) {
        if !self.is_backing_off() {
            self.due = self.due.min(now);
        }
    }

    /// Notes that a run is due and cannot start, and tells whether that was counted as a skip.
    pub fn skip(&mut self, now: Duration, reason: Skip) -> bool {
        let again = COUNT_EVERY.min(self.timing.every);
        let counts = !self
            .counted
            .is_some_and(|(last, at)| last == reason && now < at + again);
        if counts {
            self.counted = Some((reason, now));
            *self.skips.entry(reason).or_default() += 1;
        }
        counts
    }

    /// Notes the end of a run of ours that used this GPU, as its subject or as the peer.
    pub fn used(&mut self, now: Duration, stop: Option<&Stop>) {
        self.own_until = now + UTILIZATION_LAG;
        for evidence in [&mut self.load, &mut self.occupancy] {
            evidence.seen = self.own_until;
            // The run itself watched for other users.
            if stop.is_some() {
                evidence.clear_since = Err(Skip::Busy);
            }
        }
    }

    /// Notes the end of this GPU's own run, and sets the time of the next.
    pub fn ran(&mut self, now: Duration, stop: Option<&Stop>, jitter: f64) {
        self.counted = None;
        let every = self.timing.every;
        let wait = match stop {
            None => {
                self.failures_in_a_row = 0;
                every.mul_f64(0.9 + 0.2 * jitter)
            }
            Some(&Stop::Skipped(reason)) => {
                self.skip(now, reason);
                COUNT_EVERY.min(every)
            }
            Some(failure) => {
                *self.failures.entry(failure.label()).or_default() += 1;
                self.failures_in_a_row += 1;
                let doubled = FIRST_BACK_OFF.min(every) * (1 << self.failures_in_a_row.min(20));
                doubled.min(LONGEST_BACK_OFF.max(every))
            }
        };
        self.due = now + wait;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Process;

    const TIMING: Timing = Timing {
        every: at(6 * 3600),
        idle_for: at(120),
        interval: at(1),
    };
    const IDLE: Load = Load {
        utilization: Some(0.0),
        memory_used_bytes: Some(4e6),
    };
    const BUSY: Load = Load {
        utilization: Some(0.01),
        ..IDLE
    };

    const fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    fn vacant() -> Occupancy {
        Occupancy {
            processes: Some(vec![]),
            mig: Some(false),
            exclusive: Some(false),
            display: Some(false),
            suspended: false,
        }
    }

    fn see(
        schedule: &mut Schedule,
        seconds: std::ops::RangeInclusive<u64>,
        load: Load,
        occupancy: &Occupancy,
    ) {
        for second in seconds {
            schedule.observe_load(at(second), load);
            schedule.observe_occupancy(at(second), occupancy);
        }
    }

    fn idle_until(second: u64) -> Schedule {
        let mut schedule = Schedule::new(TIMING, at(0), None, 0.0);
        see(&mut schedule, 1..=second, IDLE, &vacant());
        schedule
    }

    #[test]
    fn one_sign_of_use_or_doubt_restarts_the_wait() {
        let process = Process::default();
        for (load, occupancy, reason) in [
            (BUSY, vacant(), Skip::Busy),
            (
                Load {
                    memory_used_bytes: Some(3e8),
                    ..IDLE
                },
                vacant(),
                Skip::Busy,
            ),
            (
                Load {
                    utilization: None,
                    ..IDLE
                },
                vacant(),
                Skip::Unknown,
            ),
            (
                Load {
                    memory_used_bytes: None,
                    ..IDLE
                },
                vacant(),
                Skip::Unknown,
            ),
            (
                IDLE,
                Occupancy {
                    processes: Some(vec![process]),
                    ..vacant()
                },
                Skip::Busy,
            ),
            (
                IDLE,
                Occupancy {
                    processes: None,
                    ..vacant()
                },
                Skip::Unknown,
            ),
            (
                IDLE,
                Occupancy {
                    display: None,
                    ..vacant()
                },
                Skip::Unknown,
            ),
            (
                IDLE,
                Occupancy {
                    display: Some(true),
                    ..vacant()
                },
                Skip::Display,
            ),
            (
                IDLE,
                Occupancy {
                    exclusive: Some(true),
                    ..vacant()
                },
                Skip::Exclusive,
            ),
            (
                Load::default(),
                Occupancy {
                    mig: Some(true),
                    ..vacant()
                },
                Skip::Mig,
            ),
            (
                Load::default(),
                Occupancy {
                    suspended: true,
                    ..Occupancy::default()
                },
                Skip::Suspended,
            ),
        ] {
            let mut schedule = idle_until(200);
            assert_eq!(schedule.idleness(at(200)), Ok(()));
            see(&mut schedule, 201..=201, load, &occupancy);
            assert_eq!(schedule.idleness(at(201)), Err(reason));
            see(&mut schedule, 202..=321, IDLE, &vacant());
            assert_eq!(schedule.idleness(at(321)), Err(Skip::Busy));
            assert_eq!(schedule.idleness(at(322)), Ok(()));
        }
    }

    #[test]
    fn a_gap_in_the_readings_or_a_reservation_is_not_idleness() {
        let mut schedule = idle_until(200);
        assert_eq!(schedule.idleness(at(215)), Err(Skip::Unknown));
        see(&mut schedule, 216..=220, IDLE, &vacant());
        assert_eq!(schedule.idleness(at(220)), Err(Skip::Busy));

        let mut schedule = idle_until(200);
        schedule.observe_reservation(at(200));
        assert_eq!(schedule.idleness(at(201)), Err(Skip::Busy));
    }

    #[test]
    fn our_own_run_is_no_use_unless_it_gave_way() {
        for (stop, idleness) in [
            (None, Ok(())),
            (Some(Stop::Skipped(Skip::Process)), Err(Skip::Busy)),
        ] {
            let mut schedule = idle_until(200);
            schedule.used(at(230), stop.as_ref());
            see(&mut schedule, 201..=231, BUSY, &vacant());
            assert!(!schedule.has_settled(at(232)));
            see(&mut schedule, 233..=233, IDLE, &vacant());
            assert!(schedule.has_settled(at(233)));
            assert_eq!(schedule.idleness(at(233)), idleness);
        }
    }

    #[test]
    fn a_restart_keeps_the_period_and_jitter_spreads_it() {
        let due = |age: Option<u64>, jitter| {
            Schedule::new(TIMING, at(0), age.map(at), jitter)
                .due
                .as_secs()
        };
        assert_eq!(
            [
                due(None, 0.0),
                due(None, 1.0),
                due(Some(3600), 0.0),
                due(Some(99_999), 0.0)
            ],
            [121, 181, 5 * 3600, 121]
        );
        let next = |jitter| {
            let mut schedule = idle_until(1);
            schedule.ran(at(0), None, jitter);
            schedule.due.as_secs()
        };
        assert_eq!([next(0.0), next(1.0)], [19_440, 23_760]);
    }

    #[test]
    fn failures_back_off_up_to_a_day_and_cannot_be_hastened() {
        let mut schedule = idle_until(1);
        let minutes = [(); 9].map(|()| {
            schedule.ran(at(0), Some(&Stop::Hung), 0.5);
            schedule.make_due(at(0));
            schedule.due.as_secs() / 60
        });
        assert_eq!(minutes, [20, 40, 80, 160, 320, 640, 1280, 1440, 1440]);
        assert_eq!(schedule.failures["hung"], 9);
    }

    #[test]
    fn a_lasting_obstacle_counts_once_a_minute() {
        let mut schedule = idle_until(1);
        for second in 0..180 {
            schedule.skip(at(second), Skip::Busy);
        }
        schedule.skip(at(180), Skip::Reserved);
        assert_eq!(
            schedule.skips,
            BTreeMap::from([(Skip::Busy, 3), (Skip::Reserved, 1)])
        );
    }
}
