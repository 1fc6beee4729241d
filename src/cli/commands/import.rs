//! `gpuvitals import` adds nvidia-smi's and SystemDS's logs to the history.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::tz::TimeZone;
use serde::Serialize;

use crate::apps::GpuField;
use crate::cli::flags::DataDir;
use crate::cli::output::{Cell, Format, Output};
use crate::history::{Imported, Staging, add_runs};
use crate::import::{Contents, Log, Options, Report, Runs, Skipped, identify};

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Logs of `nvidia-smi --query-gpu=timestamp,… --format=csv`, or of SystemDS with -gpu -stats; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Zone of the host that wrote the logs, such as UTC, Europe/Berlin or +02:00 [default: this host's]
    #[arg(long, env = "GPUVITALS_TIMEZONE", value_name = "ZONE", value_parser = zone)]
    #[arg(allow_hyphen_values = true)]
    timezone: Option<TimeZone>,
    /// What --query-gpu was given, for logs without a header
    #[arg(long, env = "GPUVITALS_COLUMNS", value_name = "LIST")]
    columns: Option<String>,
    /// The source label of logs without UUIDs; give one host's logs the same [default: each file's name]
    #[arg(long, env = "GPUVITALS_SOURCE", value_name = "NAME")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    source: Option<String>,
    /// How many GPUs there are in logs that have no index or uuid column
    #[arg(long, env = "GPUVITALS_CARDS", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=64))]
    cards: Option<u8>,
    /// How times are written if a spreadsheet has changed them, such as '%d.%m.%Y %H:%M:%S'
    #[arg(long, env = "GPUVITALS_TIME_FORMAT", value_name = "FORMAT")]
    time_format: Option<String>,
    /// The application that SystemDS's runs are stored under
    #[arg(
        long,
        env = "GPUVITALS_APP",
        value_name = "NAME",
        default_value = "systemds"
    )]
    app: String,
    #[command(flatten)]
    data_dir: DataDir,
    #[command(flatten)]
    output: Output,
}

fn zone(text: &str) -> Result<TimeZone, &'static str> {
    let zone = jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(text);
    zone.map_err(|_| "write UTC, an offset such as +02:00, or a name from this host's tzdata such as Europe/Berlin")
}

#[derive(Serialize)]
struct Outcome {
    file: String,
    #[serde(flatten)]
    read: Report,
    #[serde(flatten)]
    stored: Imported,
}

#[derive(Serialize)]
struct Everything<'a> {
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    logs: &'a [Outcome],
    #[serde(skip_serializing_if = "Runs::is_empty")]
    runs: &'a Runs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let options = Options {
        zone: args.timezone.unwrap_or_else(TimeZone::system),
        columns: args.columns,
        time_format: args.time_format,
        cards: args.cards.map(usize::from),
    };
    let sizes = args.files.iter().filter_map(|file| file.metadata().ok());
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}")?;
    let progress = ProgressBar::new(sizes.map(|file| file.len()).sum())
        .with_style(style)
        .with_finish(ProgressFinish::AndClear)
        .with_message("reading");
    let mut staging = Staging::new(&args.data_dir.path()?)?;
    let (mut reports, mut runs) = (Vec::new(), Runs::default());
    for file in &args.files {
        let mut read = || {
            let (input, name) = open(file)?;
            match identify(progress.wrap_read(input), &options)? {
                Contents::Runs(blocks) => runs.add(&args.app, file, &name, blocks),
                Contents::Samples(log) => {
                    let report = stage_rows(*log, &name, &args.source, &mut staging)?;
                    reports.push((file.display().to_string(), report));
                    Ok(())
                }
            }
        };
        read().with_context(|| format!("nothing was imported: {}", file.display()))?;
    }
    progress.set_message("storing");
    let imported = staging.import().context("nothing was imported")?;
    if !runs.is_empty() {
        let stored = add_runs(&args.data_dir.path()?, &runs.records);
        stored.context("no SystemDS log was imported")?;
    }
    drop(progress);
    let outcomes: Vec<Outcome> = (reports.into_iter().zip(imported))
        .map(|((file, read), stored)| Outcome { file, read, stored })
        .collect();
    outcomes.iter().for_each(warn);
    let header = [
        "file",
        "source",
        "rows",
        "samples_added",
        "already_stored",
        "torn_lines",
    ];
    let rows = outcomes.iter().map(|Outcome { file, read, stored }| {
        let sources: Vec<&str> = stored.sources.iter().map(String::as_str).collect();
        let counts = [
            read.rows,
            stored.added,
            stored.already_stored,
            read.torn_lines.count,
        ];
        let names = [Cell::text(file), Cell::text(sources.join(" "))];
        names.into_iter().chain(counts.map(Cell::text)).collect()
    });
    let json = Everything {
        logs: &outcomes,
        runs: &runs,
    };
    if !outcomes.is_empty() {
        args.output.print(&json, &header, rows)?;
    }
    // One JSON document holds both kinds.
    if outcomes.is_empty() || !(runs.is_empty() || args.output.format == Format::Json) {
        print_runs(&runs, &json, args.output)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Opens a file, and gives its name without the extension too.
fn open(file: &Path) -> io::Result<(Box<dyn Read>, Cow<'_, str>)> {
    Ok(match file.to_str() {
        Some("-") => (Box::new(io::stdin()), "stdin".into()),
        _ => (
            Box::new(File::open(file)?),
            file.file_stem().unwrap_or_default().to_string_lossy(),
        ),
    })
}

fn stage_rows(
    mut log: Log<impl Read>,
    name: &str,
    source: &Option<String>,
    staging: &mut Staging,
) -> anyhow::Result<Report> {
    let (staged_log, mut staged_gpus) = (staging.add_log(name), Vec::new());
    while let Some((row, gpus)) = log.next_row()? {
        for gpu in &gpus[staged_gpus.len()..] {
            let source = gpu.host.clone().or_else(|| source.clone());
            staged_gpus.push(staging.add_gpu(staged_log, gpu.uuid.clone(), source, gpu.index));
        }
        staging.add(staged_gpus[row.gpu], row.time_ms, &row.samples)?;
    }
    Ok(log.finish()?)
}

fn warn(Outcome { file, read, stored }: &Outcome) {
    for (skipped, what) in [
        (&read.torn_lines, "torn line"),
        (&read.implausible_values, "implausible value"),
    ] {
        if let Skipped {
            count,
            first_line: Some(line),
            first_cause: Some(cause),
        } = skipped
        {
            let plural = if *count == 1 { "" } else { "s" };
            eprintln!(
                "warning: {file}: skipped {count} {what}{plural}, first on line {line}: {cause}"
            );
        }
    }
    if stored.repeated > 0 {
        let count = stored.repeated;
        eprintln!("warning: {file}: skipped {count} values whose GPU and time an earlier row has");
    }
    if !read.unused_columns.is_empty() {
        let names = Vec::from_iter(read.unused_columns.clone()).join(", ");
        eprintln!(
            "note: {file}: columns not imported: {}",
            names.escape_debug()
        );
    }
}

/// Prints `json`, or else a row for each run.
fn print_runs(runs: &Runs, json: &impl Serialize, output: Output) -> anyhow::Result<()> {
    let rows = runs.pushes.iter().map(|push| {
        let executed = push.gpu_statistics.get(GpuField::ExecutedInstructions);
        vec![
            Cell::text(&push.app),
            Cell::text(&push.run),
            executed.map_or(Cell::Empty, Cell::text),
            Cell::text(push.instructions.len()),
        ]
    });
    output.print(
        json,
        &["app", "run", "gpu_instructions", "heavy_hitters"],
        rows,
    )
}
