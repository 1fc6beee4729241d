//! `gpuvitals report`: what each workload and each application run did.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use serde::Serialize;

use super::average::Filter;
use super::usage::{self, Entry};
use crate::apps::{Field, Push, Summary, limits};
use crate::cli::flags::DataDir;
use crate::cli::output::{Cell, Format, Output};
use crate::history::{Period, Reader, UsageLog};
use crate::model::{AppRun, Clock, SystemClock, Timestamp, Unit, Uuid};

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Show this application's runs in detail
    #[arg(long, env = "GPUVITALS_APP", value_name = "NAME")]
    app: Option<String>,
    /// Show the runs of this name in detail
    #[arg(long, env = "GPUVITALS_RUN", value_name = "NAME")]
    run: Option<String>,
    /// Show this pod, job, container or unit in detail; a pod may be given as NAMESPACE/NAME
    #[arg(long, env = "GPUVITALS_WORKLOAD", value_name = "NAME", conflicts_with_all = ["app", "run"])]
    workload: Option<String>,
    /// Only workloads that held a GPU without using it, those with most idle time first
    #[arg(long, env = "GPUVITALS_IDLE", conflicts_with_all = ["app", "run"])]
    idle: bool,
    #[command(flatten)]
    filter: Filter,
    /// How many of each run's slowest instructions to show
    #[arg(long, env = "GPUVITALS_TOP", value_name = "N", default_value_t = 10)]
    top: usize,
    #[command(flatten)]
    data_dir: DataDir,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Run {
    app: String,
    run: String,
    ranks: usize,
    gpus: BTreeSet<Uuid>,
    /// In Unix seconds.
    first_seen: f64,
    last_seen: f64,
    ended: bool,
    #[serde(flatten)]
    summary: Summary,
    #[serde(flatten, serialize_with = "Entry::serialize_figures")]
    entry: Entry,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let reader = Reader::open(&args.data_dir.path()?)?;
    let period = reader.period(&args.filter.clone().query(String::new()))?;
    let (log, format) = (reader.usage()?, args.output.format);
    let only_runs = args.app.is_some() || args.run.is_some();
    let (mut workloads, mut runs) = (Vec::new(), Vec::new());
    if !only_runs {
        workloads = Entry::list(&log.within(&period)?, args.workload.as_deref());
    }
    workloads.sort_by(|a, b| a.first_seen.total_cmp(&b.first_seen));
    if args.idle {
        let idle = |entry: &Entry| entry.figures.idle_hours.unwrap_or_default();
        workloads.retain(|entry| !entry.unused_gpus.is_empty());
        workloads.sort_by(|a, b| idle(b).total_cmp(&idle(a)));
    } else if args.workload.is_none() {
        runs = list_runs(&args, &reader, &log, &period)?;
    }

    #[derive(Serialize)]
    struct Report<'a> {
        workloads: &'a [Entry],
        runs: &'a [Run],
    }
    let report = Report {
        workloads: &workloads,
        runs: &runs,
    };
    if only_runs {
        let header = ["app", "run", "group", "name", "value", "calls"];
        let rows = runs.iter().flat_map(|run| run.rows(format));
        args.output.print(&report, &header, rows)?;
    } else {
        let entries = workloads.iter().chain(runs.iter().map(|run| &run.entry));
        let rows = entries.flat_map(|entry| entry.rows(format));
        args.output.print(&report, &usage::HEADER, rows)?;
    }
    if workloads.is_empty() && runs.is_empty() {
        eprintln!(
            "{}",
            match (only_runs, args.idle) {
                (true, _) =>
                    "the history has no such runs; applications push them, and `gpuvitals import` reads SystemDS's logs",
                (_, true) => "no workload held a GPU without using it",
                _ => "the history has no such workloads and no such runs; the daemon records them",
            }
        );
    }
    Ok(ExitCode::SUCCESS)
}

fn list_runs(
    args: &Args,
    reader: &Reader,
    log: &UsageLog,
    period: &Period,
) -> anyhow::Result<Vec<Run>> {
    let now = SystemClock.now().wall;
    let (names, mut runs) = ([args.app.as_deref(), args.run.as_deref()], Vec::new());
    reader.visit_runs(period, names, |ranks| {
        Run::of(ranks, now, args.top, log, period).map(|run| runs.push(run))
    })?;
    runs.sort_by(|a, b| a.first_seen.total_cmp(&b.first_seen));
    Ok(runs)
}

fn silence(rank: &AppRun, now: Timestamp) -> Duration {
    now.since(rank.last_seen).unwrap_or_default()
}

impl Run {
    fn of(
        ranks: &[AppRun],
        now: Timestamp,
        top: usize,
        log: &UsageLog,
        period: &Period,
    ) -> anyhow::Result<Self> {
        let AppRun { app, run, .. } = &ranks[0];
        let pushes = ranks
            .iter()
            .map(|rank| Push::from_json(rank.statistics.as_bytes()));
        let pushes = pushes.collect::<Result<Vec<Push>, _>>().with_context(|| {
            format!("cannot read the run {run:?} of {app:?}; if a newer release stored it, upgrade gpuvitals")
        })?;
        let mut summary = Summary::of(&pushes);
        summary.instructions.truncate(top);
        summary.instructions.shrink_to_fit();
        let first_seen = ranks
            .iter()
            .map(|rank| rank.first_seen)
            .min()
            .unwrap_or(now);
        let last_seen = ranks.iter().map(|rank| rank.last_seen).max().unwrap_or(now);
        let gpus: BTreeSet<Uuid> = ranks.iter().filter_map(|rank| rank.gpu.clone()).collect();
        let used = log.within(&Period {
            start: first_seen.max(period.start),
            end: last_seen.min(period.end),
            gpus: Some(gpus.iter().filter(|gpu| period.has(gpu)).cloned().collect()),
        })?;
        let (first_seen, last_seen) = (first_seen.as_seconds(), last_seen.as_seconds());
        Ok(Self {
            app: app.clone(),
            run: run.clone(),
            ranks: ranks.len(),
            gpus,
            first_seen,
            last_seen,
            entry: Entry::of_run(app, run, (first_seen, last_seen), &used),
            // Only a running daemon marks a silent rank as ended.
            ended: ranks
                .iter()
                .all(|rank| rank.ended || silence(rank, now) >= limits::SILENCE),
            summary,
        })
    }

    /// One row a value. A table names the run and each group once; CSV names them in every row.
    fn rows(&self, format: Format) -> Vec<Vec<Cell>> {
        let time = |seconds| usage::time(seconds, format);
        let about = |name, value| ("run", name, value, Cell::Empty);
        let mut values = vec![
            about("first_seen", time(self.first_seen)),
            about("last_seen", time(self.last_seen)),
            about("ended", Cell::text(self.ended)),
            about("ranks", Cell::text(self.ranks)),
        ];
        let summary = &self.summary;
        values.extend(self.gpus.iter().map(|gpu| about("gpu", Cell::text(gpu))));
        let efficiency = summary
            .parallel_efficiency
            .map(|ratio| Cell::Number(ratio, Unit::Ratio));
        values.extend(efficiency.map(|ratio| about("parallel_efficiency", ratio)));
        let known = self
            .entry
            .figures
            .cells()
            .filter(|(_, cell)| !matches!(cell, Cell::Empty));
        values.extend(known.map(|(name, cell)| about(name, cell)));
        let of = |group| {
            move |(field, value): (&'static Field, f64)| {
                (
                    group,
                    field.name,
                    Cell::Number(value, crate::apps::metric_of(field).unit),
                    Cell::Empty,
                )
            }
        };
        values.extend(summary.distributed.in_base_units().map(of("distributed")));
        values.extend(
            summary
                .gpu_statistics
                .in_base_units()
                .map(of("gpu_statistics")),
        );
        values.extend(summary.copies.in_base_units().map(of("copies")));
        values.extend(summary.allocator.in_base_units().map(of("allocator")));
        values.extend(summary.instructions.iter().map(|each| {
            let (seconds, calls) = (
                Cell::Number(each.seconds.0, Unit::Seconds),
                Cell::Number(each.count.0, Unit::None),
            );
            ("instructions", each.name.as_str(), seconds, calls)
        }));

        let mut previous = None;
        let shown = |text: &str, is_new: bool| {
            Cell::text(if is_new || format == Format::Csv {
                text
            } else {
                ""
            })
        };
        let rows = values.into_iter().map(|(group, name, value, calls)| {
            let previous = previous.replace(group);
            let [app, run] = [&self.app, &self.run].map(|name| shown(name, previous.is_none()));
            vec![
                app,
                run,
                shown(group, previous != Some(group)),
                Cell::text(name),
                value,
                calls,
            ]
        });
        rows.collect()
    }
}
