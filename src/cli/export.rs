//! `gpuvitals export`: raw samples as CSV, or as OpenMetrics to backfill Prometheus.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use super::average::Filter;
use super::flags::DataDir;
use crate::history::{Column, Query, Reader, Series};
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
    #[command(flatten)]
    data_dir: DataDir,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Format {
    Csv,
    Openmetrics,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let reader = Reader::open(&args.data_dir.path()?)?;
    let query = args.filter.query(args.metric.unwrap_or_default());
    stream(|out| match args.format {
        Format::Csv => csv(&reader, &query, out),
        Format::Openmetrics => openmetrics(&reader, &query, out),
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

fn csv(reader: &Reader, query: &Query, out: &mut Stream) -> anyhow::Result<()> {
    writeln!(out, "metric,gpu,uuid,labels,time,value")?;
    reader.export(query, |series, column| {
        let mut lead = Vec::new();
        let gpu = series
            .gpu
            .map(|index| index.to_string())
            .unwrap_or_default();
        let uuid = series.uuid.clone().unwrap_or_default();
        csv::Writer::from_writer(&mut lead).write_record([
            &series.metric,
            &gpu,
            &uuid,
            &series.labels_json(),
        ])?;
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
    })
}

fn openmetrics(reader: &Reader, query: &Query, out: &mut Stream) -> anyhow::Result<()> {
    let mut family = String::new();
    reader.export(query, |series, column| {
        if family != series.metric {
            family.clone_from(&series.metric);
            let (name, kind) = match family.strip_suffix("_total") {
                Some(stem) if series.is_counter => (stem, "counter"),
                _ => (family.as_str(), "gauge"),
            };
            writeln!(out, "# TYPE {name} {kind}")?;
            if let Some(metric) = catalogue::find(&family) {
                writeln!(out, "# HELP {name} {}", escape(metric.help))?;
            }
        }
        write_points(out, series, column).map_err(anyhow::Error::from)
    })?;
    Ok(writeln!(out, "# EOF")?)
}

fn write_points(out: &mut Stream, series: &Series, column: &Column) -> io::Result<()> {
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

/// The shortest text that reads back as the same number; JSON's writer is the quick one.
fn write_number(out: &mut Stream, number: f64) -> io::Result<()> {
    Ok(match number as i64 {
        whole if (whole as f64).to_bits() == number.to_bits() => serde_json::to_writer(out, &whole),
        _ => serde_json::to_writer(out, &number),
    }?)
}
