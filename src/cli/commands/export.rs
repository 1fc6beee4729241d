//! `gpuvitals export` writes raw samples as CSV, or as OpenMetrics to backfill Prometheus.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use crate::cli::flags::DataDir;
use crate::cli::flags::filter::Filter;
use crate::history::{Column, StoredSeries};
use crate::model::catalogue;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Only this metric [default: all]
    metric: Option<String>,
    #[command(flatten)]
    filter: Filter,
    /// How to write the samples
    #[arg(
        long,
        env = "GPUVITALS_EXPORT_FORMAT",
        value_enum,
        default_value = "csv"
    )]
    format: Format,
    /// Add this label to every series, such as instance=gpu-7:9480; may be repeated
    #[arg(long, env = "GPUVITALS_LABEL", value_name = "NAME=VALUE", value_parser = label)]
    label: Vec<(String, String)>,
    #[command(flatten)]
    data_dir: DataDir,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Format {
    Csv,
    Openmetrics,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    let valid = name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let mut own = catalogue::all()
        .flat_map(|metric| metric.labels)
        .chain(&["gpu", "uuid", "source"]);
    match (valid, own.any(|own| *own == name)) {
        (false, _) => Err("a label's name is a letter, then letters, digits and underscores"),
        (_, true) => Err("gpuvitals uses that name itself; choose another"),
        _ => Ok((name.into(), value.into())),
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let reader = args.data_dir.reader()?;
    let query = args.filter.query(args.metric.unwrap_or_default()).parse()?;
    stream(|out| {
        if args.format == Format::Csv {
            writeln!(out, "metric,gpu,uuid,labels,time,value")?;
        }
        let mut family = String::new();
        reader.export(&query, |series, column| {
            let mut series = series.clone();
            series.labels.extend(args.label.iter().cloned());
            if args.format == Format::Csv {
                return write_rows(out, &series, column);
            }
            if family != series.metric {
                family.clone_from(&series.metric);
                write_family(out, &series)?;
            }
            Ok(write_points(out, &series, column)?)
        })?;
        if args.format == Format::Openmetrics {
            writeln!(out, "# EOF")?;
        }
        Ok(())
    })
}

pub type Stream = BufWriter<io::StdoutLock<'static>>;

/// Writes output of any length. What is still buffered at an error is not printed.
pub fn stream(write: impl FnOnce(&mut Stream) -> anyhow::Result<()>) -> anyhow::Result<ExitCode> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let written = write(&mut out).and_then(|()| Ok(out.flush()?));
    drop(out.into_parts());
    match written {
        Err(error)
            if error.downcast_ref().map(io::Error::kind) != Some(io::ErrorKind::BrokenPipe) =>
        {
            Err(error)
        }
        // A reader such as `head` may have seen enough.
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn write_rows(out: &mut Stream, series: &StoredSeries, column: &Column) -> anyhow::Result<()> {
    let gpu = series.gpu.map(|index| index.to_string());
    let cells = [
        Some(series.metric.clone()),
        gpu,
        series.uuid.clone(),
        Some(series.labels_json()),
    ];
    let mut lead = Vec::new();
    csv::Writer::from_writer(&mut lead).write_record(cells.map(Option::unwrap_or_default))?;
    lead.pop();
    for (time, value) in column.samples() {
        out.write_all(&lead)?;
        for number in [time as f64 / 1e3, value] {
            out.write_all(b",")?;
            write_number(out, number)?;
        }
        out.write_all(b"\n")?;
    }
    Ok(())
}

fn write_family(out: &mut Stream, series: &StoredSeries) -> io::Result<()> {
    let (name, kind) = match series.metric.strip_suffix("_total") {
        Some(stem) if series.is_counter => (stem, "counter"),
        _ => (series.metric.as_str(), "gauge"),
    };
    let help = catalogue::find(&series.metric).map_or("", |metric| metric.help);
    writeln!(out, "# TYPE {name} {kind}\n# HELP {name} {}", escape(help))
}

fn write_points(out: &mut Stream, series: &StoredSeries, column: &Column) -> io::Result<()> {
    let labels = series.all_labels().into_iter();
    let labels: Vec<String> = labels
        .map(|(name, value)| format!("{name}=\"{}\"", escape(&value)))
        .collect();
    let lead = match labels.is_empty() {
        true => format!("{} ", series.metric),
        false => format!("{}{{{}}} ", series.metric, labels.join(",")),
    };
    let mut previous = None;
    // A clock that was set back can give a time twice, which Prometheus refuses.
    for (time, value) in column
        .samples()
        .filter(|&(time, _)| previous.replace(time) != Some(time))
    {
        out.write_all(lead.as_bytes())?;
        write_number(out, value)?;
        out.write_all(b" ")?;
        write_number(out, time as f64 / 1e3)?;
        out.write_all(b"\n")?;
    }
    Ok(())
}

fn escape(text: &str) -> String {
    text.replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('\n', r"\n")
}

/// Writes the shortest text that reads back as the same number. JSON's writer is used because it is
/// quick.
fn write_number(out: &mut Stream, number: f64) -> io::Result<()> {
    Ok(match number as i64 {
        whole if (whole as f64).to_bits() == number.to_bits() => serde_json::to_writer(out, &whole),
        _ => serde_json::to_writer(out, &number),
    }?)
}
