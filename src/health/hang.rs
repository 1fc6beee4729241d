//! Detects a hung job. A kernel that waits for a lost rank keeps its GPU fully utilized, while
//! memory traffic stops and the power falls and stays flat.

use std::time::Duration;

use crate::model::catalogue::readings::*;
use crate::model::{Frame, GpuSnapshot, Metric, Workload};

/// The signs must last this long. With the seconds in which readings settle, that is under a
/// minute.
const LASTING: Duration = Duration::from_secs(40);
/// A GPU has worked if it was busy for this long, with pauses of less than [`MEMORY`] in between.
const LEAST_WORK: Duration = Duration::from_secs(5);
const MEMORY: Duration = Duration::from_mins(10);
/// The working power is a mean over about this time.
const RECENT_SECONDS: f64 = 30.0;
/// The power must fall below the first share of the working power, and vary by no more than the
/// second share of itself.
const MOST_POWER: f64 = 0.75;
const MOST_VARIATION: f64 = 0.1;
/// Where GPM reports them, these show a kernel that computes without touching memory.
const ARITHMETIC: [&Metric; 4] = [
    &TENSOR_ACTIVITY,
    &FP16_ACTIVITY,
    &FP32_ACTIVITY,
    &FP64_ACTIVITY,
];
const MOST_ARITHMETIC: f64 = 0.0005;

/// A `Stall` follows the signs of a hang in one GPU's readings. Its times are monotonic.
#[derive(Debug, Default)]
pub struct Stall {
    work: Option<Work>,
    /// The tuple has the start of the present stall, and its least and greatest power.
    flat: Option<(Duration, f64, f64)>,
}

#[derive(Debug)]
struct Work {
    watts: f64,
    time: Duration,
    last: Duration,
}

impl Stall {
    /// Takes a frame of readings that stands for `span`, or for an unknown time after a gap.
    pub fn observe(&mut self, frame: &Frame, span: Option<Duration>) {
        let (now, flat) = (frame.at.monotonic, self.flat.take());
        let values = [&UTILIZATION, &MEMORY_UTILIZATION, &POWER].map(|metric| frame.value(metric));
        let ([Some(busy), Some(traffic), Some(watts)], Some(span)) = (values, span) else {
            return;
        };
        let arithmetic: f64 = ARITHMETIC.iter().filter_map(|unit| frame.value(unit)).sum();
        if busy >= 0.99 && traffic == 0.0 && arithmetic <= MOST_ARITHMETIC {
            let wider = flat.map(|(start, low, high)| (start, low.min(watts), high.max(watts)));
            let still = wider.filter(|(_, low, high)| high - low <= MOST_VARIATION * high);
            self.flat = still.or(Some((now, watts, watts)));
            // However long a hang lasts, the work before it is not forgotten.
            self.work.iter_mut().for_each(|work| work.last = now);
            return;
        }
        self.work.take_if(|work| now > work.last + MEMORY);
        if busy >= 0.5 {
            let work = self.work.get_or_insert(Work {
                watts,
                time: Duration::ZERO,
                last: now,
            });
            (work.time, work.last) = (work.time + span, now);
            let memory = work.time.as_secs_f64().min(RECENT_SECONDS);
            work.watts += (watts - work.watts) * (span.as_secs_f64() / memory).min(1.0);
        }
    }

    /// Tells whether the GPU has shown every sign of a hang for long enough.
    pub fn is_lasting(&self, now: Duration) -> bool {
        let (Some(work), Some((start, _, watts))) = (&self.work, self.flat) else {
            return false;
        };
        work.time >= LEAST_WORK && watts < MOST_POWER * work.watts && now >= start + LASTING
    }
}

/// Tells whether the job on `gpu` hangs. The job is also on every other GPU of `all` where one of
/// its workloads has a process. While one of those does anything else, such as writing a
/// checkpoint, the others may rightly wait for it.
pub fn is_hung(gpu: &GpuSnapshot, all: &[GpuSnapshot]) -> bool {
    let is_in_job = |other: &&GpuSnapshot| users(gpu).any(|own| users(other).any(|its| its == own));
    gpu.is_stalled && all.iter().filter(is_in_job).all(|other| other.is_stalled)
}

fn users(gpu: &GpuSnapshot) -> impl Iterator<Item = &Workload> {
    let using = gpu
        .workloads
        .iter()
        .filter(|state| state.processes > Some(0.0));
    using.map(|state| &*state.workload)
}
