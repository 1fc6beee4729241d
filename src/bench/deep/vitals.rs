//! Keeps what NVML showed of one GPU before, during and after the deep check's load.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Serialize, Serializer};

use crate::bench::Benchmark;
use crate::model::catalogue::readings::*;
use crate::model::{BenchResult, Frame, Gpu, Record, Source, Timestamp, Verdict};

/// A value is absent if the GPU does not have that reading.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Vitals {
    /// This much memory was free before the check.
    pub free_bytes: Option<f64>,
    pub swept_bytes: Option<u64>,
    pub power_watts: Mean,
    pub power_limit_watts: Option<f64>,
    pub sm_clock_hertz: Mean,
    /// Both temperatures are the highest that were read under load.
    pub temperature_celsius: Option<f64>,
    pub memory_temperature_celsius: Option<f64>,
    /// Each of these reasons held the clocks down at some time under load.
    pub throttled: BTreeSet<String>,
    /// The ECC errors of each type are counted from the first reading.
    pub ecc_errors: BTreeMap<String, f64>,
    pub xids: BTreeSet<i64>,
    #[serde(skip)]
    pub(super) is_loaded: bool,
    #[serde(skip)]
    ecc_totals: BTreeMap<String, f64>,
    /// The span runs from the first reading to the last.
    #[serde(skip)]
    span: Option<(Timestamp, Timestamp)>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Mean {
    sum: f64,
    count: u32,
}

impl Mean {
    fn add(&mut self, value: Option<f64>) {
        self.sum += value.unwrap_or_default();
        self.count += u32::from(value.is_some());
    }

    pub fn get(self) -> Option<f64> {
        (self.count > 0).then(|| self.sum / f64::from(self.count))
    }
}

impl Serialize for Mean {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.get().serialize(serializer)
    }
}

impl Vitals {
    pub(super) fn observe(&mut self, record: &Record) {
        match record {
            Record::Event(event) if event.kind == "xid" => self.xids.extend(event.code),
            Record::Frame(frame) if frame.source == Source::Readings => self.read(frame),
            _ => {}
        }
    }

    fn read(&mut self, frame: &Frame) {
        self.span.get_or_insert((frame.at.wall, frame.at.wall)).1 = frame.at.wall;
        self.free_bytes = self.free_bytes.or(frame.value(&MEMORY_FREE));
        self.power_limit_watts = frame.value(&POWER_LIMIT).or(self.power_limit_watts);
        for sample in &frame.samples {
            let label = || sample.labels[0].to_string();
            if sample.metric == &ECC_ERRORS {
                let first = *self.ecc_totals.entry(label()).or_insert(sample.value);
                let new = self.ecc_errors.entry(label()).or_default();
                *new = new.max(sample.value - first);
            } else if sample.metric == &THROTTLED && sample.value > 0.0 && self.is_loaded {
                self.throttled.insert(label());
            }
        }
        self.throttled.remove("idle");
        if self.is_loaded {
            self.power_watts.add(frame.value(&POWER));
            self.sm_clock_hertz.add(frame.value(&SM_CLOCK));
            for (highest, metric) in [
                (&mut self.temperature_celsius, &TEMPERATURE),
                (&mut self.memory_temperature_celsius, &MEMORY_TEMPERATURE),
            ] {
                *highest = frame
                    .value(metric)
                    .into_iter()
                    .chain(*highest)
                    .reduce(f64::max);
            }
        }
    }

    /// Makes the memory's result wrong if the load brought out uncorrectable ECC errors. They often
    /// end the run before it has a result.
    pub(super) fn blame_memory(&self, gpu: &Gpu, config: &str, results: &mut Vec<BenchResult>) {
        let errors = self.ecc_errors.get("uncorrectable");
        let errors = errors.filter(|&&count| count > 0.0 && self.swept_bytes.is_some());
        let Some((count, (started, finished))) = errors.zip(self.span) else {
            return;
        };
        results.retain(|result| Benchmark::of(result) != Some(Benchmark::DeepMemory));
        let wrong = BenchResult {
            started,
            finished,
            config: config.into(),
            verdict: Verdict::Wrong,
            reason: format!("the load brought out {count} uncorrectable ECC errors"),
            ..Benchmark::DeepMemory.result_on(gpu, None)
        };
        results.insert(0, wrong);
    }
}
