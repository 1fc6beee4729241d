//! A driver whose readings keep changing and which keeps failing, and the account of what it gave.

use gpuvitals::model::{Clock, SystemClock};
use rustix::process::Signal;

use crate::support::daemon::Daemon;
use crate::support::nvml::{LOST, Nvml};

pub const GPUS: u32 = 4;
/// The GPUs below this one are busy. It is idle, so it is benchmarked.
pub const IDLE_GPU: u32 = 3;
pub const AILING_GPU: u32 = 2;
/// A sample has the time of its tick, and a loaded machine may read it this much later.
const LATEST_READ_MS: i64 = 10_000;

pub struct Reading {
    pub metric: &'static str,
    path: &'static str,
    unit: &'static str,
    /// From a busy GPU's step to the number that nvidia-smi would show, and from that to base units.
    shown: fn(u32) -> u32,
    stored: fn(f64) -> f64,
}

pub const READINGS: [Reading; 5] = [
    Reading {
        metric: "gpu_energy_joules_total",
        path: "energy",
        unit: "J",
        shown: |step| 1000 + step * 7,
        stored: |joules| joules,
    },
    Reading {
        metric: "gpu_power_watts",
        path: "gpu_power_readings/average_power_draw",
        unit: "W",
        shown: |step| 70 + step * 37 % 601,
        stored: |watts| watts,
    },
    Reading {
        metric: "gpu_temperature_celsius",
        path: "temperature/gpu_temp",
        unit: "C",
        shown: |step| 30 + step * 11 % 59,
        stored: |degrees| degrees,
    },
    Reading {
        metric: "gpu_utilization_ratio",
        path: "utilization/gpu_util",
        unit: "%",
        shown: |step| 1 + step * 13 % 97,
        stored: |percent| percent / 100.0,
    },
    Reading {
        metric: "gpu_memory_used_bytes",
        path: "fb_memory_usage/used",
        unit: "MiB",
        shown: |step| 100 + step * 101 % 80_021,
        stored: |mebibytes| mebibytes * 1_048_576.0,
    },
];

impl Reading {
    fn at(&self, step: usize, gpu: u32) -> u32 {
        (self.shown)(step as u32 + gpu * 100_003)
    }
}

/// For each step, the times just before and just after it took effect.
#[derive(Default)]
pub struct Steps(Vec<(i64, i64)>);

impl Steps {
    /// Gives every busy GPU new values. Now and then the ailing one's temperature is garbage.
    pub fn take(&mut self, nvml: &Nvml) {
        let (step, before) = (self.0.len(), SystemClock.now().wall.0);
        nvml.change(|values| {
            for (gpu, reading) in
                (0..IDLE_GPU).flat_map(|gpu| READINGS.iter().map(move |r| (gpu, r)))
            {
                let is_garbage = (gpu, reading.unit, step % 16) == (AILING_GPU, "C", 15);
                let number = if is_garbage {
                    65_535
                } else {
                    reading.at(step, gpu)
                };
                let path = format!("{gpu}/{}", reading.path);
                values.insert(path, format!("{number} {}", reading.unit));
            }
        });
        self.0.push((before, SystemClock.now().wall.0));
    }

    /// The first sample that the driver did not give at its time, or not in this order.
    pub fn stranger(
        &self,
        reading: &Reading,
        gpu: u32,
        samples: &[(i64, f64)],
    ) -> Option<(i64, f64)> {
        let mut step = 0;
        samples.iter().copied().find(|&(time, value)| {
            // A tick that wakes early is stamped ahead, by less than its interval.
            let in_force = self.0.partition_point(|&(_, after)| after < time - 100);
            let last = self
                .0
                .partition_point(|&(before, _)| before < time + LATEST_READ_MS);
            let mut possible = step.max(in_force.saturating_sub(1))..last;
            let found =
                possible.find(|&step| (reading.stored)(reading.at(step, gpu).into()) == value);
            found.map(|found| step = found).is_none()
        })
    }
}

#[derive(Clone, Copy)]
pub enum Fault {
    OfGpu(&'static str),
    OfDriver(&'static str),
    Xid,
    Release,
}

/// The probe lives through these.
pub const MILD: [Fault; 4] = [
    Fault::OfGpu("hang"),
    Fault::Xid,
    Fault::OfGpu(LOST),
    Fault::OfGpu("error 999"),
];
/// Each of these costs a probe.
pub const GRAVE: [Fault; 4] = [
    Fault::OfDriver("crash"),
    Fault::OfGpu("wedge"),
    Fault::Release,
    Fault::OfGpu("latch 15"),
];

impl Fault {
    pub fn begin(self, nvml: &Nvml, daemon: &Daemon) {
        match self {
            Self::OfGpu(fault) => nvml.set(AILING_GPU, "fault", fault),
            Self::OfDriver(fault) => nvml.set_driver("fault", fault),
            Self::Xid => {
                nvml.xid(AILING_GPU, 13);
                nvml.log_xid(AILING_GPU, 31);
            }
            Self::Release => daemon.signal(Signal::USR1),
        }
    }

    pub fn end(self, nvml: &Nvml, daemon: &Daemon) {
        nvml.change(|values| values.retain(|path, _| !path.ends_with("fault")));
        if let Self::Release = self {
            daemon.signal(Signal::USR2);
        }
    }
}

#[test]
fn a_sample_that_is_altered_stale_early_out_of_order_or_of_another_gpu_is_a_stranger() {
    let steps = Steps(
        (0..100)
            .map(|step| (step * 1000, step * 1000 + 1))
            .collect(),
    );
    let power = &READINGS[1];
    let given = |step| f64::from(power.at(step, 0));
    let sound = [(500, given(0)), (900, given(1)), (50_500, given(50))];
    assert_eq!(steps.stranger(power, 0, &sound), None);
    assert_eq!(steps.stranger(power, 1, &sound), Some(sound[0]));
    for (place, wrong) in [
        (2, (50_500, given(50) + 0.001)),
        (2, (50_500, given(49))),
        (2, (50_500, given(70))),
        (2, (950, given(0))),
    ] {
        let mut samples = sound;
        samples[place] = wrong;
        assert_eq!(steps.stranger(power, 0, &samples), Some(wrong));
    }
}
