//! Turns one GPU's successive readings into ticks.

use std::time::Duration;

use super::attribution::{Part, Tick};
use crate::model::catalogue::readings::*;
use crate::model::{Frame, Metric, Moment};

/// These throttle reasons take speed from a job that wants it.
const THROTTLING: [&str; 5] = [
    "sw_power_cap",
    "hw_slowdown",
    "sw_thermal",
    "hw_thermal",
    "hw_power_brake",
];

#[derive(Debug, Default)]
pub struct Meter {
    last: Option<Moment>,
    /// The pair has the board's last energy counter, and tells whether the last tick had it.
    energy: Option<(f64, bool)>,
    /// The board has used this much energy since the first tick.
    pub joules: Option<f64>,
}

impl Meter {
    /// Makes the tick that ends with `frame`. It covers the time since the last tick, or no time if
    /// that is `longest` or more, since nobody saw what happened then.
    pub fn tick(&mut self, frame: &Frame, longest: Duration) -> Tick {
        let since = self.last.replace(frame.at).map(|last| frame.at.since(last));
        let seen = since.filter(|&time| time < longest);
        let seconds = seen.unwrap_or_default().as_secs_f64();
        let (joules, is_of_tick) = match (frame.value(&ENERGY), &mut self.energy) {
            (Some(now), energy) => match energy.replace((now, true)) {
                None => (Some(0.0), true),
                // The driver was loaded again.
                Some((before, _)) if now < before => (Some(now), false),
                Some((before, is_recent)) => (Some(now - before), is_recent && seen.is_some()),
            },
            (None, Some((_, is_recent))) => (None, std::mem::take(is_recent)),
            // GPUs before Volta have no counter.
            (None, None) => (frame.value(&POWER).map(|watts| watts * seconds), true),
        };
        if let Some(joules) = joules {
            *self.joules.get_or_insert(0.0) += joules;
        }
        let reasons = frame
            .samples
            .iter()
            .filter(|sample| sample.metric == &THROTTLED);
        let active =
            reasons.map(|reason| reason.value > 0.0 && THROTTLING.contains(&&*reason.labels[0]));
        Tick {
            seconds,
            joules: joules.filter(|_| is_of_tick),
            throttled: active.reduce(|a, b| a || b),
            parts: parts(frame),
        }
    }
}

/// Gives the GPU's parts. A MIG instance is as large a part of the GPU as it has of the memory.
fn parts(frame: &Frame) -> Vec<Part> {
    let of = |metric: &'static Metric| {
        frame
            .samples
            .iter()
            .filter(move |sample| sample.metric == metric)
    };
    let partitioned: f64 = of(&MIG_MEMORY_TOTAL).map(|sample| sample.value).sum();
    if partitioned == 0.0 {
        return vec![Part {
            instance: None,
            size: 1.0,
            utilization: frame.value(&UTILIZATION),
        }];
    }
    // Only a privileged user is told the board's memory under MIG.
    let whole = frame
        .value(&MEMORY_TOTAL)
        .unwrap_or_default()
        .max(partitioned);
    let instances = of(&MIG_MEMORY_TOTAL).map(|memory| {
        let activity = of(&MIG_ENGINE_ACTIVITY).find(|sample| sample.labels == memory.labels);
        Part {
            instance: memory.labels[0].parse().ok(),
            size: memory.value / whole,
            utilization: activity.map(|sample| sample.value),
        }
    });
    instances.collect()
}
