//! `gpuvitals bench` benchmarks GPUs now, and prints the results by GPU.

mod bar;

use std::process::ExitCode;
use std::time::Duration;

use bar::Bar;

use crate::bench::deep::Vitals;
use crate::bench::{Benchmark, Settings};
use crate::cli::flags::workloads::SourceFlags;
use crate::cli::flags::{DataDir, RootFs, RunDir};
use crate::cli::output::{Cell, Format, Output};
use crate::model::{Gpu, Selection, Unit, parse_duration};
use crate::on_demand::{Conclusion, OnDemand, Report};
use crate::tune::TuningStrategy;

const LONGEST_DEEP_CHECK: Duration = Duration::from_hours(7 * 24);

#[derive(clap::Args, Debug)]
pub struct Args {
    /// GPUs to examine, by index, range or UUID, such as 0,2-3
    #[arg(long, env = "GPUVITALS_GPUS", allow_negative_numbers = true)]
    #[arg(value_name = "LIST", default_value = "all")]
    gpus: Selection,
    /// Benchmarks to run, such as memory_copy,fp32 [default: all]
    #[arg(
        long,
        env = "GPUVITALS_BENCH_BENCHMARKS",
        value_name = "LIST",
        value_delimiter = ','
    )]
    benchmarks: Vec<Benchmark>,
    /// Search afresh with this strategy: exhaustive, random, genetic, bayesian or annealing [default: bayesian, and only where the best configuration is not known]
    #[arg(long, env = "GPUVITALS_STRATEGY")]
    strategy: Option<TuningStrategy>,
    /// Sweep all free memory and hold full power with checked arithmetic, on all chosen GPUs at once
    #[arg(long)]
    deep: bool,
    /// How long the deep check takes
    #[arg(long, requires = "deep", value_parser = duration, default_value = "60s")]
    duration: Duration,
    /// Run on busy and reserved GPUs too; the results are not stored
    #[arg(long, env = "GPUVITALS_FORCE", value_parser = clap::builder::BoolishValueParser::new())]
    force: bool,
    /// Give up on a driver or a run that says nothing for this long
    #[arg(long, env = "GPUVITALS_BENCH_TIMEOUT", value_parser = parse_duration)]
    #[arg(value_name = "DURATION", default_value = "30s")]
    timeout: Duration,
    #[command(
        flatten,
        next_help_heading = "Pods and jobs that the deep check gives way to"
    )]
    sources: SourceFlags,
    #[command(flatten, next_help_heading = None)]
    rootfs: RootFs,
    #[command(flatten)]
    data_dir: DataDir,
    #[command(flatten)]
    run_dir: RunDir,
    #[command(flatten)]
    output: Output,
}

fn duration(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|duration| (Duration::from_secs(1)..=LONGEST_DEEP_CHECK).contains(duration))
        .ok_or_else(|| "the deep check takes from 1s to 7d".into())
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.deep && (!args.benchmarks.is_empty() || args.strategy.is_some()) {
        eprintln!(
            "warning: the deep check runs whole and tunes nothing, so --benchmarks and --strategy do not apply"
        );
    }
    let settings = Settings {
        benchmarks: args.benchmarks,
        retune: args.strategy.is_some(),
        strategy: args.strategy.unwrap_or_default(),
        timeout: args.timeout,
        force: args.force,
        data_dir: args.data_dir.path()?,
    };
    let (claims, rootfs) = (args.run_dir.claims(&args.data_dir), &args.rootfs.rootfs);
    let mut on_demand = OnDemand::open(&args.gpus, settings, claims, rootfs)?;
    let reports = match args.deep {
        true => {
            let bar = Bar::interruptible()?;
            on_demand.deep(args.duration, args.sources.under(rootfs), &bar)?
        }
        false => on_demand.short(&Bar::default()),
    };

    print(args.output, &reports)?;
    if args.output.format == Format::Table {
        print_load(args.output, &reports)?;
    }
    for report in &reports {
        for code in report.hardware_xids() {
            eprintln!(
                "error: GPU {}: the load brought out XID {code}",
                report.gpu.index
            );
        }
        if let Some(error) = &report.error {
            eprintln!("error: GPU {}: {error}", report.gpu.index);
        }
    }
    Ok(ExitCode::from(match on_demand.conclude(&reports)? {
        Conclusion::Healthy => 0,
        Conclusion::Faulty => 1,
        Conclusion::Incomplete => 2,
    }))
}

fn print(output: Output, reports: &[Report]) -> anyhow::Result<()> {
    let mut rows = Vec::new();
    for report in reports {
        let mut row =
            |benchmark: &str, figures: [Cell; 4], verdict: &str, config: &str, reason: &str| {
                let start = [Cell::text(report.gpu.index), Cell::text(benchmark)];
                rows.push(
                    start
                        .into_iter()
                        .chain(figures)
                        .chain([verdict, config, reason].map(Cell::text))
                        .collect(),
                );
            };
        for result in &report.results {
            let gain = result
                .tuning_gain
                .map_or(Cell::Empty, |gain| match output.format {
                    Format::Table => Cell::text(format!("{gain:.2}x")),
                    _ => Cell::Number(gain, Unit::None),
                });
            let figures = [
                Cell::number(result.value, result.metric.unit),
                Cell::number(result.peak_share(), Unit::Ratio),
                gain,
                Cell::number(result.conditions.sm_clock_hertz, Unit::Hertz),
            ];
            // The deep check has a copy to each peer.
            let peer = result.conditions.peer.as_ref();
            let peer = reports.iter().find(|other| Some(&other.gpu.uuid) == peer);
            let config = match peer.filter(|_| report.load.is_some()) {
                Some(peer) => format!("peer={}", peer.gpu.index),
                None => result.config.clone(),
            };
            row(
                &result.benchmark,
                figures,
                result.verdict.as_str(),
                &config,
                &result.reason,
            );
        }
        for (benchmark, reason) in &report.unsupported {
            row(
                benchmark.name(),
                [const { Cell::Empty }; 4],
                "unsupported",
                "",
                reason,
            );
        }
        if let Some(error) = &report.error {
            row("", [const { Cell::Empty }; 4], "error", "", error);
        }
    }
    let header = [
        "gpu",
        "benchmark",
        "result",
        "of_peak",
        "gain",
        "clock",
        "verdict",
        "configuration",
        "reason",
    ];
    output.print(&serde_json::json!({ "gpus": reports }), &header, rows)
}

/// Prints a row for each GPU that was under load, so that siblings can be compared at a glance.
fn print_load(output: Output, reports: &[Report]) -> anyhow::Result<()> {
    let row = |(gpu, load): (&Gpu, &Vitals)| {
        let swept = load.swept_bytes.map(|bytes| bytes as f64);
        let share = |part: Option<f64>, whole: Option<f64>| {
            Cell::number(part.zip(whole).map(|(a, b)| a / b), Unit::Ratio)
        };
        let list = |items: Vec<String>| match items.is_empty() {
            true => Cell::text("none"),
            false => Cell::text(items.join(", ")),
        };
        let errors = load.ecc_errors.iter().filter(|(_, count)| **count > 0.0);
        vec![
            Cell::text(gpu.index),
            Cell::number(swept, Unit::Bytes),
            share(swept, load.free_bytes),
            Cell::number(load.power_watts.get(), Unit::Watts),
            share(load.power_watts.get(), load.power_limit_watts),
            Cell::number(load.sm_clock_hertz.get(), Unit::Hertz),
            Cell::number(load.temperature_celsius, Unit::Celsius),
            list(load.throttled.iter().cloned().collect()),
            match load.ecc_errors.is_empty() {
                true => Cell::text("no ECC"),
                false => list(errors.map(|(kind, n)| format!("{n} {kind}")).collect()),
            },
            list(load.xids.iter().map(i64::to_string).collect()),
        ]
    };
    let header = "gpu swept of_free power of_limit clock hottest throttled ecc_errors xids";
    let loaded = reports.iter();
    let loaded = loaded.filter_map(|report| Some((&report.gpu, report.load.as_ref()?)));
    let rows: Vec<_> = loaded.map(row).collect();
    if rows.is_empty() {
        return Ok(());
    }
    // An empty table is the blank line between the two.
    output.print(&(), &[], [])?;
    output.print(&(), &Vec::from_iter(header.split(' ')), rows)
}
