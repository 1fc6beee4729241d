//! Defines the daemon's `--bench.*` flags.

use std::path::Path;
use std::time::Duration;

use crate::bench::{Benchmark, Settings, Timing};
use crate::daemon::BenchOptions;
use crate::model::parse_duration;
use crate::reservations::Claims;
use crate::tune::TuningStrategy;

#[derive(clap::Args, Debug)]
#[group(id = "bench")]
pub struct Flags {
    /// Time between benchmark runs on each GPU, or off
    #[arg(long = "bench.every", env = "GPUVITALS_BENCH_EVERY", value_parser = period)]
    #[arg(value_name = "DURATION", default_value = "6h")]
    every: Duration,
    /// How long a GPU must have been idle before a run
    #[arg(long = "bench.idle-for", env = "GPUVITALS_BENCH_IDLE_FOR", value_parser = parse_duration)]
    #[arg(value_name = "DURATION", default_value = "2m")]
    idle_for: Duration,
    /// How to search for a benchmark's best configuration: exhaustive, random, genetic, bayesian or annealing
    #[arg(
        long = "bench.strategy",
        env = "GPUVITALS_BENCH_STRATEGY",
        default_value = "bayesian"
    )]
    strategy: TuningStrategy,
    /// Benchmarks to run, such as memory_copy,fp32 [default: all]
    #[arg(long = "bench.benchmarks", env = "GPUVITALS_BENCH_BENCHMARKS")]
    #[arg(value_name = "LIST", value_delimiter = ',')]
    benchmarks: Vec<Benchmark>,
    /// Kill a run that says nothing for this long
    #[arg(long = "bench.timeout", env = "GPUVITALS_BENCH_TIMEOUT", value_parser = parse_duration)]
    #[arg(value_name = "DURATION", default_value = "30s")]
    timeout: Duration,
}

fn period(text: &str) -> Result<Duration, String> {
    match text {
        "off" => Ok(Timing::NEVER),
        _ => match parse_duration(text) {
            Ok(period) if !period.is_zero() => Ok(period),
            _ => Err("write off, or a duration with its unit, such as 6h".into()),
        },
    }
}

impl Flags {
    pub fn options(self, interval: Duration, data_dir: &Path, claims: Claims) -> BenchOptions {
        BenchOptions {
            timing: Timing {
                every: self.every,
                idle_for: self.idle_for,
                interval,
            },
            settings: Settings {
                benchmarks: self.benchmarks,
                strategy: self.strategy,
                timeout: self.timeout,
                retune: false,
                force: false,
                data_dir: data_dir.into(),
            },
            claims,
        }
    }
}
