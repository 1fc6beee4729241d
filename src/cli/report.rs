//! `gpuvitals report`: what each application run did.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::flags::DataDir;
use super::output::{Cell, Format, Output};
use crate::apps::{Field, Push, Summary, limits};
use crate::history::Reader;
use crate::model::{AppRun, Clock, SystemClock, Timestamp, Unit, Uuid, parse_duration};

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Only this application's runs
    #[arg(long, env = "GPUVITALS_APP", value_name = "NAME")]
    app: Option<String>,
    /// Only runs of this name
    #[arg(long, env = "GPUVITALS_RUN", value_name = "NAME")]
    run: Option<String>,
    /// Only runs that were heard from in this time up to now, such as 24h [default: all that are stored]
    #[arg(long, env = "GPUVITALS_LAST", value_name = "DURATION", value_parser = parse_duration)]
    last: Option<Duration>,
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
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let now = SystemClock.now().wall;
    let stored = Reader::open(&args.data_dir.path()?)?.runs(Timestamp(i64::MIN))?;
    let allows = |filter: &Option<String>, name| filter.as_ref().is_none_or(|only| only == name);
    let mut by_name = BTreeMap::<_, Vec<&AppRun>>::new();
    for rank in &stored {
        if allows(&args.app, &rank.app) && allows(&args.run, &rank.run) {
            by_name
                .entry((&rank.app, &rank.run))
                .or_default()
                .push(rank);
        }
    }
    let is_recent = |rank: &&AppRun| args.last.is_none_or(|last| silence(rank, now) <= last);
    let chosen = by_name.values().filter(|ranks| ranks.iter().any(is_recent));
    let runs = chosen.map(|ranks| Run::of(ranks, now, args.top));
    let mut runs = runs.collect::<anyhow::Result<Vec<Run>>>()?;
    runs.sort_by(|a, b| a.first_seen.total_cmp(&b.first_seen));

    #[derive(Serialize)]
    struct Report<'a> {
        runs: &'a [Run],
    }
    let header = ["app", "run", "group", "name", "value", "calls"];
    let rows = runs.iter().flat_map(|run| run.rows(args.output.format));
    args.output.print(&Report { runs: &runs }, &header, rows)?;
    if runs.is_empty() {
        eprintln!(
            "the history has no such runs; applications push them, and `gpuvitals import` reads SystemDS's logs"
        );
    }
    Ok(ExitCode::SUCCESS)
}

fn silence(rank: &AppRun, now: Timestamp) -> Duration {
    now.since(rank.last_seen).unwrap_or_default()
}

impl Run {
    fn of(ranks: &[&AppRun], now: Timestamp, top: usize) -> anyhow::Result<Self> {
        let AppRun { app, run, .. } = ranks[0];
        let pushes = ranks
            .iter()
            .map(|rank| Push::from_json(rank.statistics.as_bytes()));
        let pushes = pushes.collect::<Result<Vec<Push>, _>>().with_context(|| {
            format!("cannot read the run {run:?} of {app:?}; if a newer release stored it, upgrade gpuvitals")
        })?;
        let mut summary = Summary::of(&pushes);
        summary.instructions.truncate(top);
        let first_seen = ranks.iter().map(|rank| rank.first_seen).min();
        let last_seen = ranks.iter().map(|rank| rank.last_seen).max();
        Ok(Self {
            app: app.clone(),
            run: run.clone(),
            ranks: ranks.len(),
            gpus: ranks.iter().filter_map(|rank| rank.gpu.clone()).collect(),
            first_seen: first_seen.unwrap_or(now).as_seconds(),
            last_seen: last_seen.unwrap_or(now).as_seconds(),
            // Only a running daemon marks a silent rank as ended.
            ended: ranks
                .iter()
                .all(|rank| rank.ended || silence(rank, now) >= limits::SILENCE),
            summary,
        })
    }

    /// One row a value. A table names the run and each group once; CSV names them in every row.
    fn rows(&self, format: Format) -> Vec<Vec<Cell>> {
        let time = |seconds: f64| match jiff::Timestamp::from_second(seconds as i64) {
            Ok(time) if format == Format::Table => {
                Cell::text(TimeZone::system().to_datetime(time).strftime("%F %T"))
            }
            _ => Cell::Number(seconds, Unit::None),
        };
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
        let of = |group| {
            move |(field, value): (&'static Field, f64)| {
                (
                    group,
                    field.name,
                    Cell::Number(value, field.metric.unit),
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
