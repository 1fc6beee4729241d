//! Defines what a benchmark must provide to be tuned, measured and shown in the demo.

use crate::bench::cuda::{Device, Properties, RunError};
use crate::tune::Space;

/// A method says how a benchmark is measured. Its `sample` function keeps the GPU busy for about
/// the given seconds, and checks the output.
pub enum Method {
    /// The result is the seconds that one operation takes, and nothing is tuned.
    Latency {
        sample: fn(&mut Device, f64) -> Result<f64, RunError>,
        demo_seconds: f64,
    },
    /// The result is a rate, at the best configuration of the plan.
    Rate(Rate),
}

pub struct Rate {
    pub plan: fn(&Device) -> Result<Plan, RunError>,
    pub sample: fn(&mut Device, Config<'_>, f64) -> Result<f64, RunError>,
    /// The function gives the theoretical limit at the clock, in hertz, that the multiprocessors
    /// ran at.
    pub peak: fn(&Properties, Option<f64>) -> Option<f64>,
    /// The demo shows this value, peak and configuration, none of which was measured.
    pub demo: (f64, Option<f64>, &'static str),
}

/// A plan has a benchmark's configurations, and the one that somebody would write without
/// measuring.
pub struct Plan {
    pub space: Space,
    pub untuned: usize,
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

    pub fn config(&self, row: usize) -> Config<'_> {
        Config {
            space: &self.space,
            row,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Config<'a> {
    space: &'a Space,
    pub row: usize,
}

impl Config<'_> {
    pub fn get(self, parameter: &str) -> u32 {
        self.space
            .number(self.row, parameter)
            .expect("a benchmark asks only for its own parameters") as u32
    }

    pub fn describe(self) -> String {
        self.space.describe(self.row)
    }
}
