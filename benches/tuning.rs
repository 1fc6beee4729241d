//! Scores the strategies on recorded search spaces, and fails if one misses its target.
//!
//!     cargo bench --bench tuning -- DIR --plot docs/internals/tuning.svg

mod common;

use std::path::{Path, PathBuf};
use std::{fs, iter};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use gpuvitals::tune::recording::Recording;
use plotters::prelude::*;
use rustix::time::{ClockId, clock_gettime};

const BUDGETS: [usize; 3] = [50, 100, 200];
const PLOTTED_BUDGETS: [usize; 9] = [10, 20, 30, 40, 50, 75, 100, 150, 200];

/// With the least scores at `BUDGETS`, and a colour.
const STRATEGIES: [(&str, [f64; 3], RGBColor); 5] = [
    ("bayesian", [0.936, 0.980, 0.995], RGBColor(0, 114, 178)),
    ("annealing", [0.87, 0.93, 0.97], RGBColor(213, 94, 0)),
    ("genetic", [0.86, 0.93, 0.975], RGBColor(0, 158, 115)),
    ("random", [0.0; 3], RGBColor(130, 130, 130)),
    ("exhaustive", [0.0; 3], RGBColor(204, 121, 167)),
];
const MAX_CPU_SECONDS: f64 = 0.1;

/// The best of Kernel Tuner 1.5.0 and Optuna 5.1.0 on the 13 spaces of docs/internals/tuning.md.
const PEERS: [f64; 3] = [0.872, 0.939, 0.975];

#[derive(Parser)]
struct Args {
    /// A folder of recorded spaces [default: $CORPUS_DIR/search-spaces]
    folder: Option<PathBuf>,
    /// How many seeds, from 0
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(2..))]
    seeds: u64,
    /// Draw the convergence plot into this SVG file
    #[arg(long)]
    plot: Option<PathBuf>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

/// One strategy and budget on every space.
struct Scores {
    by_space: Vec<f64>,
    standard_error: f64,
    /// The mean of a search, on the space where that is highest.
    cpu_seconds: f64,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let spaces = || common::corpus().join("search-spaces");
    let (names, spaces) = read(&args.folder.clone().unwrap_or_else(spaces))?;
    let (mut missed, mut by_space) = (Vec::new(), Vec::new());
    println!("| Strategy | 50 evaluations | 100 | 200 | CPU for 200 |\n|---|---|---|---|---|");
    for (strategy, targets, _) in STRATEGIES {
        let all = BUDGETS.map(|budget| measure(&spaces, strategy, budget, args.seeds));
        print!("| `{strategy}` |");
        for ((scores, target), budget) in all.iter().zip(targets).zip(BUDGETS) {
            let score = mean(&scores.by_space);
            print!(" {score:.4} ± {:.4} |", scores.standard_error);
            if score < target {
                missed.push(format!("{strategy} is below {target} at {budget}"));
            }
        }
        println!(" {:.1} ms |", all[2].cpu_seconds * 1e3);
        if all[2].cpu_seconds > MAX_CPU_SECONDS {
            missed.push(format!("{strategy} takes over {MAX_CPU_SECONDS} s of CPU"));
        }
        by_space.push(all.map(|scores| scores.by_space));
    }

    println!("\n| Space | Rows | `bayesian`, 50 | 100 | 200 |\n|---|---|---|---|---|");
    for (i, name) in names.iter().enumerate() {
        let scores = by_space[0].each_ref().map(|all| format!("{:.3}", all[i]));
        let rows = spaces[i].space.len();
        println!("| {name} | {rows} | {} |", scores.join(" | "));
    }
    if let Some(path) = &args.plot {
        plot(path, &spaces, args.seeds)?;
    }
    ensure!(missed.is_empty(), "{}", missed.join("; "));
    Ok(())
}

fn read(folder: &Path) -> Result<(Vec<String>, Vec<Recording>)> {
    let entries = fs::read_dir(folder).with_context(|| format!("cannot list {folder:?}"))?;
    let mut paths = (entries.map(|entry| Ok(entry?.path()))).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|ending| ending == "csv"));
    paths.sort();
    ensure!(!paths.is_empty(), "{folder:?} has no CSV file");
    let named = paths.iter().map(|path| {
        let name = path.file_stem().unwrap_or_default().display().to_string();
        Ok((name, Recording::open(path)?))
    });
    named.collect()
}

fn measure(spaces: &[Recording], strategy: &str, budget: usize, seeds: u64) -> Scores {
    let strategy = strategy.parse().expect("a strategy of the table");
    let mut cpu_seconds: f64 = 0.0;
    let runs = spaces.iter().map(|space| {
        let began = cpu_clock();
        let scores = (0..seeds).map(|seed| space.score(&space.replay(&strategy, budget, seed)));
        let scores: Vec<f64> = scores.collect();
        cpu_seconds = cpu_seconds.max((cpu_clock() - began) / seeds as f64);
        scores
    });
    let runs: Vec<Vec<f64>> = runs.collect();
    // One seed's runs on like spaces are not independent, so the error is taken over seeds.
    let by_seed: Vec<f64> = (0..seeds as usize)
        .map(|seed| runs.iter().map(|run| run[seed]).sum::<f64>() / runs.len() as f64)
        .collect();
    let score = mean(&by_seed);
    let squares: f64 = by_seed.iter().map(|one| (one - score).powi(2)).sum();
    Scores {
        by_space: runs.iter().map(|run| mean(run)).collect(),
        standard_error: (squares / (seeds * (seeds - 1)) as f64).sqrt(),
        cpu_seconds,
    }
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn cpu_clock() -> f64 {
    let now = clock_gettime(ClockId::ThreadCPUTime);
    now.tv_sec as f64 + now.tv_nsec as f64 / 1e9
}

fn plot(path: &Path, spaces: &[Recording], seeds: u64) -> Result<()> {
    let regret = |score: f64| (100.0 * (1.0 - score)).max(0.05);
    let area = SVGBackend::new(path, (760, 440)).into_drawing_area();
    area.fill(&WHITE)?;
    let ticks = vec![0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 50.0];
    let mut chart = ChartBuilder::on(&area)
        .margin(16)
        .x_label_area_size(44)
        .y_label_area_size(60)
        .build_cartesian_2d(0.0..205.0, (0.05..70.0).log_scale().with_key_points(ticks))?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(("sans-serif", 16))
        .x_desc("Evaluations")
        .y_desc("Regret (lower is better)")
        .x_label_formatter(&f64::to_string)
        .y_label_formatter(&|percent| format!("{percent} %"))
        .draw()?;
    for (strategy, _, colour) in STRATEGIES {
        let score = |budget| mean(&measure(spaces, strategy, budget, seeds).by_space);
        let points = PLOTTED_BUDGETS.map(|budget| (budget as f64, regret(score(budget))));
        let style = colour.stroke_width(2);
        chart
            .draw_series(LineSeries::new(points, style))?
            .label(strategy)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    let dot = BLACK.filled();
    let peers = iter::zip(BUDGETS.map(|budget| budget as f64), PEERS.map(regret));
    chart
        .draw_series(peers.map(|point| Circle::new(point, 4, dot)))?
        .label("best of Kernel Tuner and Optuna")
        .legend(move |(x, y)| Circle::new((x + 10, y), 4, dot));
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::LowerLeft)
        .label_font(("sans-serif", 16))
        .background_style(WHITE)
        .border_style(BLACK.mix(0.3))
        .draw()?;
    Ok(area.present()?)
}
