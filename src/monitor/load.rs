//! Follows one GPU's recent load: its averages, its peaks and its busy time.

use std::time::Duration;

use super::window::{Recent, Window};
use crate::health::hang::Stall;
use crate::model::catalogue::{derived, readings};
use crate::model::{Frame, Metric, Moment, Sample, Unit};

pub(super) struct Tracked {
    pub reading: &'static Metric,
    pub average: &'static Metric,
    pub peak: Option<&'static Metric>,
}

pub(super) static TRACKED: [Tracked; 4] = [
    Tracked {
        reading: &readings::UTILIZATION,
        average: &derived::UTILIZATION_AVERAGE,
        peak: None,
    },
    Tracked {
        reading: &readings::MEMORY_USED,
        average: &derived::MEMORY_USED_AVERAGE,
        peak: Some(&derived::MEMORY_USED_PEAK),
    },
    Tracked {
        reading: &readings::TEMPERATURE,
        average: &derived::TEMPERATURE_AVERAGE,
        peak: Some(&derived::TEMPERATURE_PEAK),
    },
    Tracked {
        reading: &readings::POWER,
        average: &derived::POWER_AVERAGE,
        peak: Some(&derived::POWER_PEAK),
    },
];

#[derive(Debug, Default)]
pub(super) struct Load {
    recent: Box<[Recent; TRACKED.len()]>,
    last: Option<Moment>,
    busy_microseconds: u64,
    pub stall: Stall,
}

impl Load {
    /// Takes in a frame of readings and adds the busy time to it. A reading stands for the time
    /// since the one before it, unless that was `stale_after` ago or more: nobody saw that time.
    pub fn add(&mut self, frame: &mut Frame, interval: Duration, stale_after: Duration) {
        let since_last = self.last.replace(frame.at).map(|last| frame.at.since(last));
        let seen = since_last.filter(|&time| time < stale_after);
        self.stall.observe(frame, seen);
        for (tracked, recent) in TRACKED.iter().zip(self.recent.iter_mut()) {
            if let Some(value) = frame.value(tracked.reading) {
                recent.add(frame.at.monotonic, value, seen.unwrap_or(interval));
            }
        }
        if let Some(utilization) = frame.value(&readings::UTILIZATION) {
            let busy = utilization * seen.unwrap_or_default().as_micros() as f64;
            self.busy_microseconds += busy.round() as u64;
            // Whole milliseconds take less room in the history.
            let seconds = (self.busy_microseconds / 1000) as f64 / 1e3;
            frame.samples.push(Sample::new(&derived::BUSY, seconds));
        }
    }

    pub fn average(&self, reading: &Metric, window: Window, now: Moment) -> Option<f64> {
        let mean = self.recent(reading)?.mean(window, now.monotonic)?;
        // Further digits are rounding noise, and only lengthen the page.
        let scale = match reading.unit {
            Unit::Bytes => 1.0,
            _ => 1e6,
        };
        Some((mean * scale).round() / scale)
    }

    pub fn peak(&self, reading: &Metric, now: Moment) -> Option<f64> {
        self.recent(reading)?.peak(Window::OneMinute, now.monotonic)
    }

    /// Adds the averages and the peaks.
    pub fn add_samples(&self, now: Moment, samples: &mut Vec<Sample>) {
        for tracked in &TRACKED {
            for window in Window::ALL {
                samples.extend(
                    self.average(tracked.reading, window, now)
                        .map(|value| Sample {
                            metric: tracked.average,
                            labels: window.labels(),
                            value,
                        }),
                );
            }
            let peak = tracked.peak.zip(self.peak(tracked.reading, now));
            samples.extend(peak.map(|(metric, value)| Sample::new(metric, value)));
        }
    }

    fn recent(&self, reading: &Metric) -> Option<&Recent> {
        let position = TRACKED.iter().position(|row| row.reading == reading)?;
        Some(&self.recent[position])
    }
}
