//! `gpuvitals report` prints what each workload and each application run did.

use std::process::ExitCode;

use clap::builder::BoolishValueParser;
use jiff::tz::TimeZone;

use crate::apps::{Field, metric_of};
use crate::cli::flags::DataDir;
use crate::cli::flags::filter::Filter;
use crate::cli::output::{Cell, Format, Output};
use crate::model::{Clock, SystemClock, Unit};
use crate::report::{Entry, Figures, Report, Run, Subject};

const HEADER: [&str; 15] = [
    "kind",
    "name",
    "namespace",
    "container",
    "gpus",
    "first_seen",
    "last_seen",
    "gpu_hours",
    "utilization",
    "idle_hours",
    "peak_memory_bytes",
    "energy_joules",
    "throttled_seconds",
    "xids",
    "unused_gpus",
];

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Show this application's runs in detail
    #[arg(long, value_name = "NAME")]
    app: Option<String>,
    /// Show the runs of this name in detail
    #[arg(long, value_name = "NAME")]
    run: Option<String>,
    /// Show this pod, job, container or unit in detail; a pod may be given as NAMESPACE/NAME
    #[arg(long, env = "GPUVITALS_WORKLOAD", value_name = "NAME")]
    #[arg(conflicts_with_all = ["app", "run"])]
    workload: Option<String>,
    /// Only workloads that held a GPU without using it, those with most idle time first
    #[arg(long, env = "GPUVITALS_IDLE", value_parser = BoolishValueParser::new())]
    #[arg(conflicts_with_all = ["app", "run"])]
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

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let reader = args.data_dir.reader()?;
    let only_runs = args.app.is_some() || args.run.is_some();
    let subject = match (only_runs, args.idle, args.workload.as_deref()) {
        (true, ..) => Subject::Runs {
            app: args.app.as_deref(),
            run: args.run.as_deref(),
        },
        (_, true, name) => Subject::Idle(name),
        (_, _, Some(name)) => Subject::Workload(name),
        _ => Subject::Everything,
    };
    let query = args.filter.query(String::new()).parse()?;
    let report = Report::read(&reader, &query, subject, args.top, SystemClock.now().wall)?;
    let (Report { workloads, runs }, format) = (&report, args.output.format);
    if only_runs {
        let header = ["app", "run", "group", "name", "value", "calls"];
        let rows = runs.iter().flat_map(|run| run_rows(run, format));
        args.output.print(&report, &header, rows)?;
    } else {
        let entries = workloads.iter().chain(runs.iter().map(|run| &run.entry));
        let rows = entries.flat_map(|entry| entry_rows(entry, format));
        args.output.print(&report, &HEADER, rows)?;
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

/// Gives the cells for the columns of [`HEADER`] from `gpu_hours` to `xids`, each with its name.
fn cells(figures: &Figures) -> impl Iterator<Item = (&'static str, Cell)> + use<> {
    let xids = figures.xids.iter().map(|(code, count)| match count {
        1 => code.to_string(),
        _ => format!("{code}x{count}"),
    });
    let cells = [
        Cell::number(figures.gpu_hours, Unit::None),
        Cell::number(figures.utilization, Unit::Ratio),
        Cell::number(figures.idle_hours, Unit::None),
        Cell::number(figures.peak_memory_bytes, Unit::Bytes),
        Cell::number(figures.energy_joules, Unit::Joules),
        Cell::number(figures.throttled_seconds, Unit::Seconds),
        list(xids),
    ];
    HEADER[7..].iter().copied().zip(cells)
}

/// Gives an entry's rows, which in a detailed report are one for each GPU. Only a table has their
/// sum too, since CSV is there to be summed.
fn entry_rows(entry: &Entry, format: Format) -> Vec<Vec<Cell>> {
    let has_sum = entry.by_gpu.is_empty() || entry.by_gpu.len() > 1 && format == Format::Table;
    let entries = entry.by_gpu.iter().chain(has_sum.then_some(entry));
    entries.map(|entry| entry_row(entry, format)).collect()
}

fn entry_row(entry: &Entry, format: Format) -> Vec<Cell> {
    let names = [entry.kind, &entry.name, &entry.namespace, &entry.container];
    let mut row = Vec::from(names.map(Cell::text));
    row.push(list(entry.indices.iter()));
    row.extend([entry.first_seen, entry.last_seen].map(|seen| time(seen, format)));
    row.extend(cells(&entry.figures).map(|(_, cell)| cell));
    row.push(list(entry.unused_gpus.iter()));
    row
}

/// Gives a row for each value. A table names the run and each group once, and CSV names them in
/// every row.
fn run_rows(run: &Run, format: Format) -> Vec<Vec<Cell>> {
    let time = |seconds| time(seconds, format);
    let about = |name, value| ("run", name, value, Cell::Empty);
    let mut values = vec![
        about("first_seen", time(run.first_seen)),
        about("last_seen", time(run.last_seen)),
        about("ended", Cell::text(run.ended)),
        about("ranks", Cell::text(run.ranks)),
    ];
    let summary = &run.summary;
    values.extend(run.gpus.iter().map(|gpu| about("gpu", Cell::text(gpu))));
    let efficiency = summary
        .parallel_efficiency
        .map(|ratio| Cell::Number(ratio, Unit::Ratio));
    values.extend(efficiency.map(|ratio| about("parallel_efficiency", ratio)));
    let known = cells(&run.entry.figures).filter(|(_, cell)| !matches!(cell, Cell::Empty));
    values.extend(known.map(|(name, cell)| about(name, cell)));
    let of = |group| {
        move |(field, value): (&'static Field, f64)| {
            (
                group,
                field.name,
                Cell::Number(value, metric_of(field).unit),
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
        let [app, run] = [&run.app, &run.run].map(|name| shown(name, previous.is_none()));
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

/// Joins the items with spaces, since a spreadsheet would take `0,1` for a number.
fn list(items: impl Iterator<Item = impl ToString>) -> Cell {
    let texts: Vec<String> = items.map(|item| item.to_string()).collect();
    match texts.is_empty() {
        true => Cell::Empty,
        false => Cell::Text(texts.join(" ")),
    }
}

/// Gives local time for a table, and Unix seconds for CSV.
fn time(seconds: f64, format: Format) -> Cell {
    match jiff::Timestamp::from_second(seconds as i64) {
        Ok(time) if format == Format::Table => {
            Cell::text(TimeZone::system().to_datetime(time).strftime("%F %T"))
        }
        _ => Cell::Number(seconds, Unit::None),
    }
}
