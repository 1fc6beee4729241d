//! Takes each benchmark from start to end. It warms the GPU up, searches unless the best
//! configuration is known, and measures.

use std::thread::sleep;
use std::time::Duration;

use super::guard::Guard;
use crate::apps::{GpuField, Values};
use crate::bench::cuda::{Device, RunError};
use crate::bench::methods::{Config, Method, Plan, Rate};
use crate::bench::protocol::{Measurement, Message, Task};
use crate::bench::{median, verdict};
use crate::child::Parent;
use crate::model::{Clock, SystemClock};
use crate::tune::{Budget, Search, TuningStrategy};

/// This much device time wakes the link before the first transfer, and the clocks before the first
/// kernel.
const WARM_UP_SECONDS: f64 = 0.1;
/// Under lasting load a GPU's power control hunts, so that an H100's tensor rate swings by 15%
/// within seconds. A short burst from rest is repeatable, so that is what is measured.
const REST_AFTER_SEARCH: Duration = Duration::from_millis(800);
/// The GPU rests before each sample, since the power control steps in after some 50 ms of tensor
/// work.
const REST_BEFORE_TENSOR: Duration = Duration::from_millis(60);
const TRIAL_SECONDS: f64 = 0.004;
const SAMPLE_SECONDS: f64 = 0.01;
/// A result is the median of this many samples.
const SAMPLES: usize = 5;
const SEARCH_EVALUATIONS: usize = 40;
const SEARCH_TIME: Duration = Duration::from_secs(30);

pub struct Session<'a> {
    device: Device,
    /// The flag tells whether the last rate was a transfer's. It is `None` before the first rate.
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
            warm: None,
            guard,
            parent,
            strategy,
        }
    }

    pub fn into_statistics(self) -> Values<GpuField> {
        self.device.statistics
    }

    pub fn measure(&mut self, task: &Task) -> Result<Measurement, RunError> {
        let benchmark = task.benchmark;
        if let Some(reason) = self.device.properties.refusal(benchmark.module()) {
            return Err(RunError::Unsupported(reason.into()));
        }
        let mut measurement = Measurement::new(benchmark, SystemClock.now().wall, Ok(0.0));
        let (value, peak) = match benchmark.method() {
            Some(Method::Latency { sample, .. }) => {
                let sample = |own: &mut Self| sample(&mut own.device, SAMPLE_SECONDS);
                (self.median_of(&mut measurement, sample), None)
            }
            Some(Method::Rate(rate)) => {
                let value = self.rate(rate, task, &mut measurement);
                let clock = measurement.conditions.sm_clock_hertz;
                (value, (rate.peak)(&self.device.properties, clock))
            }
            None => return Err(RunError::Unsupported("only the deep check runs it".into())),
        };
        measurement.value = match value {
            Ok(value) => Ok(value),
            Err(RunError::Garbled(how))
                if !task.proven && !self.device.properties.is_proven(task.benchmark.module()) =>
            {
                return Err(RunError::Unsupported(verdict::unproven(&how)));
            }
            Err(RunError::Wrong(how) | RunError::Garbled(how)) => Err(how),
            Err(error) => return Err(error),
        };
        measurement.peak = peak;
        measurement.finished = SystemClock.now().wall;
        Ok(measurement)
    }

    fn rate(
        &mut self,
        rate: &Rate,
        task: &Task,
        measurement: &mut Measurement,
    ) -> Result<f64, RunError> {
        let benchmark = task.benchmark;
        let plan = (rate.plan)(&self.device)?;
        let known = task
            .config
            .as_deref()
            .and_then(|config| plan.space.find(config));
        let cold = self.warm.replace(benchmark.is_transfer()) != Some(benchmark.is_transfer());
        let warm_up = if cold { WARM_UP_SECONDS } else { TRIAL_SECONDS };
        self.sample(rate, plan.config(known.unwrap_or(plan.untuned)), warm_up)?;
        let best = match known {
            Some(row) => plan.config(row),
            None => plan.config(self.search(rate, &plan)?),
        };
        measurement.config = best.describe();
        if known.is_none() && !benchmark.is_transfer() {
            sleep(REST_AFTER_SEARCH);
        }
        // The search's own figure for the winner would be a lucky draw, so it is measured afresh.
        let value = self.median_of(measurement, |own| {
            if benchmark.is_tensor() {
                sleep(REST_BEFORE_TENSOR);
            }
            own.sample(rate, best, SAMPLE_SECONDS)
        })?;
        if known.is_none() {
            let untuned = if best.row == plan.untuned {
                value
            } else {
                self.sample(rate, plan.config(plan.untuned), SAMPLE_SECONDS)?
            };
            measurement.tuning_gain = Some(value / untuned);
        }
        Ok(value)
    }

    fn search(&mut self, rate: &Rate, plan: &Plan) -> Result<usize, RunError> {
        let evaluations = match self.strategy {
            // These strategies set their own length.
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
                .sample(rate, config, TRIAL_SECONDS)
                .map_err(|error| failure = Some(error))
                .ok()?;
            self.parent.send(&Message::Tried(config.describe()));
            Some(1.0 / value)
        });
        failure.map_or(Ok(outcome.best.map_or(plan.untuned, |best| best.row)), Err)
    }

    fn sample(&mut self, rate: &Rate, config: Config<'_>, seconds: f64) -> Result<f64, RunError> {
        (rate.sample)(&mut self.device, config, seconds)
    }

    /// Gives the median of several samples, and puts the GPU's conditions during them into
    /// `measurement`.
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
