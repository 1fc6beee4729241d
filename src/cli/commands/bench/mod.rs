//! `gpuvitals bench`: examines GPUs now, and prints the results by GPU.

pub mod deep;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::ensure;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use crate::bench::deep::Vitals;
use crate::bench::{
    Baselines, Benchmark, Message, RunObserver, RunOutcome, Runner, Settings, Skip, Stop,
    choose_peer,
};
use crate::cli::flags::workloads::SourceFlags;
use crate::cli::flags::{DataDir, RunDir};
use crate::cli::output::{Cell, Format, Output};
use crate::history::{self, Reader};
use crate::model::{BenchResult, Gpu, Selection, Unit, Verdict, parse_duration};
use crate::probe::{self, GpuSurvey, Group};
use crate::reservations::Claims;
use crate::tune::TuningStrategy;

/// Long enough for the daemon to finish a run with tuning.
const WAIT_FOR_TURN: Duration = Duration::from_secs(60);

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
    #[arg(long, requires = "deep", value_parser = deep::duration, default_value = "60s")]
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
    data_dir: DataDir,
    #[command(flatten)]
    run_dir: RunDir,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    gpu: Gpu,
    results: Vec<BenchResult>,
    /// Why this card cannot run the other benchmarks.
    unsupported: BTreeMap<Benchmark, String>,
    /// Why there are no results.
    error: Option<String>,
    /// What NVML showed during the deep check.
    #[serde(skip_serializing_if = "Option::is_none")]
    load: Option<Vitals>,
}

impl Report {
    /// The XIDs of the deep check that point to the hardware.
    fn hardware_xids(&self) -> impl Iterator<Item = u32> {
        let seen = |code: &u32| (self.load.iter()).any(|load| load.xids.contains(&(*code).into()));
        probe::HARDWARE_FAULTS.into_iter().filter(seen)
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut groups = Group::GLANCE.to_vec();
    groups.extend(args.deep.then_some(Group::Errors));
    let survey = probe::survey(&groups, args.timeout)?;
    let chosen = args.gpus.resolve(&survey.inventory())?;
    let seen: Vec<&GpuSurvey> = survey
        .gpus
        .iter()
        .filter(|seen| chosen.contains(&seen.gpu))
        .collect();
    let data_dir = args.data_dir.path()?;
    let claims = args.run_dir.claims(&args.data_dir);
    let settings = Settings {
        benchmarks: args.benchmarks,
        retune: args.strategy.is_some(),
        strategy: args.strategy.unwrap_or_default(),
        timeout: args.timeout,
        force: args.force,
        data_dir: data_dir.clone(),
    };
    if !args.force {
        // An unwritable history shows now, and not after the runs.
        history::add_benchmark_results(&data_dir, &[], &[])?;
    }
    let mut on_demand = OnDemand {
        baselines: read_baselines(&data_dir)?,
        runner: Runner::new(settings, claims.clone()),
        claims,
        seen: &seen,
    };
    let reports = match args.deep {
        true => deep::run(&mut on_demand, args.duration, args.sources.into())?,
        false => on_demand.reports(),
    };

    print(args.output, &reports)?;
    if args.output.format == Format::Table {
        deep::print_load(args.output, &reports)?;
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
    let mut results = reports.iter().flat_map(|report| &report.results);
    if results.any(|result| result.verdict != Verdict::Healthy)
        || reports
            .iter()
            .flat_map(Report::hardware_xids)
            .next()
            .is_some()
    {
        return Ok(ExitCode::from(1));
    }
    if args.gpus.is_all() {
        let missing = survey
            .unlisted
            .iter()
            .filter(|card| card.binding.is_expected())
            .count();
        ensure!(
            missing == 0,
            "{missing} of the GPUs on the PCI bus are missing from the driver; see `gpuvitals doctor`"
        );
    }
    ensure!(
        !reports.is_empty(),
        "there is no GPU to examine; see `gpuvitals doctor`"
    );
    let incomplete = reports.iter().any(|report| report.error.is_some());
    Ok(ExitCode::from(if incomplete { 2 } else { 0 }))
}

fn read_baselines(data_dir: &Path) -> Result<Baselines, history::Error> {
    let mut baselines = Baselines::default();
    match Reader::open(data_dir) {
        Err(history::Error::Missing(_)) => {}
        opened => opened?
            .benchmark_results(0)?
            .0
            .into_iter()
            .for_each(|result| baselines.add(result)),
    }
    Ok(baselines)
}

struct OnDemand<'a> {
    baselines: Baselines,
    runner: Runner,
    claims: Claims,
    seen: &'a [&'a GpuSurvey],
}

/// Why a GPU cannot be examined at all.
fn obstacle(seen: &GpuSurvey) -> Option<Stop> {
    match (&seen.trouble, seen.occupancy.mig) {
        (Some(trouble), _) => Some(Stop::Failed(trouble.clone())),
        (None, Some(true)) => Some(Stop::Skipped(Skip::Mig)),
        (None, _) => None,
    }
}

impl OnDemand<'_> {
    fn reports(&mut self) -> Vec<Report> {
        let seen = self.seen;
        let mut reports: Vec<Report> = seen.iter().map(|seen| self.report(seen)).collect();
        self.runner.settings.retune = false;
        for (report, seen) in reports.iter_mut().zip(seen) {
            if self.is_outdated(report) {
                *report = self.report(seen);
            }
        }

        reports
    }

    fn report(&mut self, seen: &GpuSurvey) -> Report {
        let gpu = seen.gpu.clone();
        let found = obstacle(seen).map_or_else(|| self.run_on(&gpu), RunOutcome::from);
        self.keep(gpu, found.results, found.unsupported, found.stop)
    }

    /// Stores a GPU's results, and makes its report.
    fn keep(
        &mut self,
        gpu: Gpu,
        results: Vec<BenchResult>,
        unsupported: BTreeMap<Benchmark, String>,
        stop: Option<Stop>,
    ) -> Report {
        let mut error = stop.as_ref().map(Stop::to_string);
        results
            .iter()
            .for_each(|result| self.baselines.add(result.clone()));
        let settings = &self.runner.settings;
        if results.is_empty() {
            error.get_or_insert_with(|| "it can run none of these benchmarks".into());
        } else if !settings.force
            && let Err(cause) = history::add_benchmark_results(
                &settings.data_dir,
                std::slice::from_ref(&gpu),
                &results,
            )
        {
            error = Some(format!("the results were not stored: {cause}"));
        }
        Report {
            gpu,
            results,
            unsupported,
            error,
            load: None,
        }
    }

    /// Whether what later GPUs showed could change the verdict on this one.
    fn is_outdated(&self, report: &Report) -> bool {
        let (baselines, gpu) = (&self.baselines, &report.gpu);
        let chosen: Vec<Benchmark> = self.runner.settings.chosen().collect();
        let now_proven =
            |&benchmark: &Benchmark| benchmark.is_tensor() && baselines.has_worked(benchmark, gpu);
        baselines.is_sound(&gpu.uuid)
            && (report.unsupported.keys().any(now_proven)
                || report
                    .results
                    .iter()
                    .any(|result| baselines.is_spoilt_by_peer(result))
                || report.error.is_none() && baselines.is_doubtful(&gpu.uuid, &chosen))
    }

    fn run_on(&mut self, gpu: &Gpu) -> RunOutcome {
        let mut progress = Progress::new(gpu, self.runner.settings.chosen().count());
        let start = Instant::now();
        let mut peer = self
            .peer_of(gpu)
            .filter(|_| self.runner.settings.needs_peer())
            .map(|peer| peer.uuid.clone());
        loop {
            let outcome = self
                .runner
                .run_on(&self.baselines, gpu, peer.as_ref(), &mut progress);
            match outcome.stop {
                _ if !outcome.results.is_empty() || self.runner.is_stuck() => {
                    return outcome;
                }
                Some(Stop::Skipped(Skip::OtherBenchmark)) if start.elapsed() < WAIT_FOR_TURN => {
                    progress.bar.set_message("waiting for another benchmark");
                    // Two commands that wait for each other must not keep in step.
                    std::thread::sleep(Duration::from_millis(
                        200 + u64::from(std::process::id() % 200),
                    ));
                }
                // It may have been the peer that was busy or broken.
                Some(_) if peer.take().is_some() => progress.bar.set_position(0),
                _ => return outcome,
            }
        }
    }

    fn peer_of(&self, gpu: &Gpu) -> Option<&Gpu> {
        let claims = self.claims.all().ok()?;
        let free = self.seen.iter().filter(|seen| {
            let uuid = &seen.gpu.uuid;
            seen.occupancy.mig == Some(false)
                && seen.occupancy.processes.as_ref().is_some_and(Vec::is_empty)
                && self.baselines.is_sound(uuid)
                && !claims.iter().any(|claim| claim.reserves(uuid))
        });
        choose_peer(gpu, free.map(|seen| &seen.gpu))
    }
}

struct Progress {
    bar: ProgressBar,
    current: Benchmark,
}

fn progress_bar(title: String, length: u64, unit: &str) -> ProgressBar {
    let template = format!("{{prefix}} {{bar:20}} {{pos}}/{{len}}{unit} {{wide_msg}}");
    let style = ProgressStyle::with_template(&template);
    ProgressBar::new(length)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_prefix(title)
        .with_finish(indicatif::ProgressFinish::AndClear)
}

impl Progress {
    fn new(gpu: &Gpu, benchmarks: usize) -> Self {
        let bar = progress_bar(format!("GPU {}", gpu.index), benchmarks as u64, "");
        Self {
            bar,
            current: Benchmark::ContextStart,
        }
    }
}

impl RunObserver for Progress {
    fn handle(&mut self, message: &Message) {
        let Self { bar, current } = self;
        match message {
            Message::Started(benchmark) => {
                *current = *benchmark;
                bar.set_message(current.name());
            }
            Message::Tried(config) => bar.set_message(format!("{current}: trying {config}")),
            _ => bar.set_position((bar.position() + 1).min(bar.length().unwrap_or(0))),
        }
    }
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
