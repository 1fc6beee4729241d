//! `gpuvitals tune` runs a strategy on a recorded search space.

use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;

use crate::cli::output::{Cell, Output};
use crate::tune::recording::Recording;
use crate::tune::{TuningStrategy, Value};

#[derive(clap::Args, Debug)]
pub struct Args {
    /// A CSV file with a column for each parameter, and time_ms, which is empty for a failure
    #[arg(long, env = "GPUVITALS_REPLAY", value_name = "SPACE.csv")]
    replay: PathBuf,
    /// exhaustive, random, genetic, bayesian or annealing, with optional parameters as in genetic:population=20,generations=10
    #[arg(long, env = "GPUVITALS_STRATEGY", default_value_t)]
    strategy: TuningStrategy,
    /// How many rows may be evaluated, failed ones included
    #[arg(
        long,
        env = "GPUVITALS_BUDGET",
        value_name = "N",
        allow_negative_numbers = true
    )]
    #[arg(value_parser = budget)]
    budget: usize,
    /// The same seed gives the same search
    #[arg(
        long,
        env = "GPUVITALS_SEED",
        value_name = "N",
        allow_negative_numbers = true,
        default_value_t = 0
    )]
    seed: u64,
    #[command(flatten)]
    output: Output,
}

fn budget(text: &str) -> Result<usize, &'static str> {
    let count = text.parse().ok().filter(|&count| count > 0);
    count.ok_or("write a whole number of evaluations from 1")
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let recording = Recording::open(&args.replay)?;
    let outcome = recording.replay(&args.strategy, args.budget, args.seed);
    let (space, evaluations) = (&recording.space, outcome.trace.len());
    if outcome.best.is_none() {
        eprintln!(
            "warning: every evaluated row failed ({evaluations} of {}), so none is the best",
            space.len()
        );
    }

    let best = outcome.best.map(|best| {
        let config = space.configuration(best.row).map(|(name, value)| {
            let value = match value {
                Value::Number(number) => value.integer().map_or(json!(number), |n| json!(n)),
                Value::Text(text) => json!(text),
            };
            (name.to_string(), value)
        });
        json!({"row": best.row, "time_ms": best.cost, "config": serde_json::Map::from_iter(config)})
    });
    let row = outcome.best.map(|best| {
        vec![
            Cell::text(best.row),
            Cell::text(best.cost),
            Cell::text(evaluations),
            Cell::text(space.describe(best.row)),
        ]
    });
    let json = json!({"best": best, "trace": outcome.trace});
    let header = ["row", "time_ms", "evaluations", "config"];
    args.output.print(&json, &header, row)?;
    Ok(ExitCode::SUCCESS)
}
