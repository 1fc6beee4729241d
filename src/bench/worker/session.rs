//! One benchmark from start to end: warm up, search unless the best configuration is known, measure.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use super::RunError;
use super::guard::Guard;
use crate::bench::cuda::device::Device;
use crate::bench::methods::{compute, latency, memory, transfer};
use crate::bench::protocol::{Measurement, Message, Task};
use crate::bench::{Benchmark, median, verdict};
use crate::child::Parent;
use crate::model::{Clock, SystemClock};
use crate::tune::{Budget, Search, Space, TuningStrategy};

/// Device time to wake the link before the first transfer, and the clocks before the first kernel.
const WARM_UP_SECONDS: f64 = 0.1;
/// Under lasting load a card's power control hunts: an H100's tensor rate swings by 15% within
/// seconds. A short burst from rest repeats, so that is what is measured.
const REST_AFTER_SEARCH: Duration = Duration::from_millis(800);
/// For each sample: the control steps in after some 50 ms of tensor work.
const REST_BEFORE_TENSOR: Duration = Duration::from_millis(60);
const TRIAL_SECONDS: f64 = 0.004;
const SAMPLE_SECONDS: f64 = 0.01;
/// A result is the median of this many.
const SAMPLES: usize = 5;
const SEARCH_EVALUATIONS: usize = 40;
const SEARCH_TIME: Duration = Duration::from_secs(30);

/// A benchmark's configurations, and the one that somebody would write without measuring.
pub struct Plan {
    space: Space,
    untuned: usize,
}

impl Plan {
    pub fn new(
        parameters: &[(&str, &[i64])],
        allowed: impl Fn(&[i64]) -> bool,
        untuned: &str,
    ) -> Result<Self, RunError> {
        let space = Space::product(parameters, allowed)
            .map_err(|error| RunError::Unsupported(error.to_string()))?;
        let untuned = space
            .find(untuned)
            .ok_or_else(|| RunError::Unsupported(format!("the card cannot run {untuned}")))?;
        Ok(Self { space, untuned })
    }

    fn config(&self, row: usize) -> Config<'_> {
        Config {
            space: &self.space,
            row,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Config<'a> {
    space: &'a Space,
    row: usize,
}

impl Config<'_> {
    pub fn get(self, parameter: &str) -> u32 {
        self.space
            .number(self.row, parameter)
            .expect("a benchmark asks only for its own parameters") as u32
    }

    fn describe(self) -> String {
        self.space.describe(self.row)
    }
}

pub struct Session<'a> {
    device: Device,
    rounds: compute::Rounds,
    /// Whether the last rate was a transfer's.
    warm: Option<bool>,
    guard: &'a Guard,
    parent: &'a Parent,
    strategy: &'a TuningStrategy,
}

impl<'a> Session<'a> {
    pub fn new(
        device: Device,
        guard: &'a Guard,
        parent: &'a Parent,
        strategy: &'a TuningStrategy,
    ) -> Self {
        Self {
            device,
            rounds: compute::Rounds::new(),
            warm: None,
            guard,
            parent,
            strategy,
        }
    }

    pub fn into_statistics(self) -> BTreeMap<String, u64> {
        self.device.statistics
    }

    pub fn measure(&mut self, task: &Task) -> Result<Measurement, RunError> {
        let benchmark = task.benchmark;
        if let Some(reason) = self.device.properties.refusal(benchmark.module()) {
            return Err(RunError::Unsupported(reason.into()));
        }
        let mut measurement = Measurement::new(benchmark, SystemClock.now().wall, Ok(0.0));
        let value = if benchmark.is_latency() {
            self.median_of(&mut measurement, |lab| {
                latency::sample(&mut lab.device, benchmark, SAMPLE_SECONDS)
            })
        } else {
            self.rate(task, &mut measurement)
        };
        measurement.value = match value {
            Ok(value) => Ok(value),
            Err(RunError::Garbled(how)) if !task.proven && !self.device.properties.is_proven() => {
                return Err(RunError::Unsupported(verdict::unproven(&how)));
            }
            Err(RunError::Wrong(how) | RunError::Garbled(how)) => Err(how),
            Err(error) => return Err(error),
        };
        measurement.peak = self
            .device
            .properties
            .peak(benchmark, measurement.conditions.sm_clock_hertz);
        measurement.finished = SystemClock.now().wall;
        Ok(measurement)
    }

    fn rate(&mut self, task: &Task, measurement: &mut Measurement) -> Result<f64, RunError> {
        let benchmark = task.benchmark;
        let plan = match benchmark {
            _ if benchmark.is_transfer() => transfer::plan()?,
            _ if benchmark.is_memory() => memory::plan(&self.device)?,
            _ => compute::plan(benchmark, &self.device.properties)?,
        };
        let known = task
            .config
            .as_deref()
            .and_then(|config| plan.space.find(config));
        let cold = self.warm.replace(benchmark.is_transfer()) != Some(benchmark.is_transfer());
        let warm_up = if cold { WARM_UP_SECONDS } else { TRIAL_SECONDS };
        self.sample(
            benchmark,
            plan.config(known.unwrap_or(plan.untuned)),
            warm_up,
        )?;
        let best = match known {
            Some(row) => plan.config(row),
            None => plan.config(self.search(benchmark, &plan)?),
        };
        measurement.config = best.describe();
        if known.is_none() && !benchmark.is_transfer() {
            sleep(REST_AFTER_SEARCH);
        }
        // The search's own figure for the winner would be a lucky draw, so it is measured afresh.
        let value = self.median_of(measurement, |lab| {
            if benchmark.is_tensor() {
                sleep(REST_BEFORE_TENSOR);
            }
            lab.sample(benchmark, best, SAMPLE_SECONDS)
        })?;
        if known.is_none() {
            let untuned = if best.row == plan.untuned {
                value
            } else {
                self.sample(benchmark, plan.config(plan.untuned), SAMPLE_SECONDS)?
            };
            measurement.tuning_gain = Some(value / untuned);
        }
        Ok(value)
    }

    fn search(&mut self, benchmark: Benchmark, plan: &Plan) -> Result<usize, RunError> {
        let evaluations = match self.strategy {
            // These say themselves how long they are.
            TuningStrategy::Exhaustive
            | TuningStrategy::Random { samples: Some(_) }
            | TuningStrategy::Genetic {
                generations: Some(_),
                ..
            } => plan.space.len(),
            _ => SEARCH_EVALUATIONS,
        };
        let search = Search {
            strategy: self.strategy.clone(),
            budget: Budget {
                evaluations,
                time: Some(SEARCH_TIME),
            },
            seed: 0,
            start: Some(plan.untuned),
            noisy: true,
        };
        let mut failure = None;
        let outcome = search.run(&plan.space, |row| {
            if failure.is_some() {
                return None;
            }
            let config = plan.config(row);
            let value = self
                .sample(benchmark, config, TRIAL_SECONDS)
                .map_err(|error| failure = Some(error))
                .ok()?;
            self.parent.send(&Message::Tried(config.describe()));
            Some(1.0 / value)
        });
        failure.map_or(Ok(outcome.best.map_or(plan.untuned, |best| best.row)), Err)
    }

    fn sample(
        &mut self,
        benchmark: Benchmark,
        config: Config<'_>,
        seconds: f64,
    ) -> Result<f64, RunError> {
        let device = &mut self.device;
        match benchmark {
            _ if benchmark.is_transfer() => transfer::sample(device, benchmark, config, seconds),
            _ if benchmark.is_memory() => memory::sample(device, benchmark, config, seconds),
            _ => compute::sample(device, &mut self.rounds, benchmark, config, seconds),
        }
    }

    /// The median of several samples. The GPU's conditions during them go into `measurement`.
    fn median_of(
        &mut self,
        measurement: &mut Measurement,
        mut sample: impl FnMut(&mut Self) -> Result<f64, RunError>,
    ) -> Result<f64, RunError> {
        let (mut values, mut seen) = (Vec::new(), Vec::new());
        for _ in 0..SAMPLES {
            values.push(sample(self)?);
            seen.push(self.guard.clocks());
        }
        measurement.conditions = self.guard.conditions(&seen);
        median(values).ok_or_else(|| RunError::Other("no sample was taken".into()))
    }
}
