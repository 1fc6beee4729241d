//! `gpuvitals sql` runs one read-only query on the history.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::ensure;
use serde::Serializer;
use serde_json::{Value, json};

use super::export::stream;
use crate::cli::flags::DataDir;
use crate::cli::output::{Cell, Format, Output};
use crate::history::{Sql, SqlValue};

/// A table has a limit because it is laid out in memory, whereas CSV and JSON are streamed.
const TABLE_ROWS: usize = 100_000;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// A SELECT over samples(metric, gpu, uuid, labels, time, value), hourly, events, runs, benchmarks, workloads or gpus; - reads it from standard input
    #[arg(allow_hyphen_values = true)]
    query: String,
    #[command(flatten)]
    data_dir: DataDir,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let text = match args.query.as_str() {
        "-" => io::read_to_string(io::stdin())?,
        _ => args.query,
    };
    let sql = Sql::open(&args.data_dir.path_to_read()?, &text)?;
    let columns = sql.columns()?;
    stream(|out| match args.output.format {
        Format::Table => {
            let mut rows = Vec::new();
            sql.rows(|row| {
                ensure!(
                    rows.len() < TABLE_ROWS,
                    "the result has more than {TABLE_ROWS} rows; add a LIMIT, or pass --format csv"
                );
                rows.push(row.into_iter().map(cell).collect());
                Ok(())
            })?;
            let header: Vec<&str> = columns.iter().map(String::as_str).collect();
            args.output.print(&(), &header, rows)
        }
        Format::Csv => {
            let mut writer = csv::Writer::from_writer(out);
            let mut write = |cells: Vec<String>| match writer
                .write_record(cells)
                .map_err(csv::Error::into_kind)
            {
                Err(csv::ErrorKind::Io(error)) => Err(error.into()),
                written => written.map_err(|error| anyhow::anyhow!("{error:?}")),
            };
            write(
                columns
                    .iter()
                    .map(|name| Cell::text(name).exact())
                    .collect(),
            )?;
            sql.rows(|row| write(row.into_iter().map(|value| cell(value).exact()).collect()))?;
            Ok(writer.flush()?)
        }
        Format::Json => {
            let mut separator = "";
            write!(out, "[")?;
            sql.rows(|row| {
                write!(out, "{}", std::mem::replace(&mut separator, ",\n"))?;
                let fields = columns.iter().zip(row.into_iter().map(json));
                let written = serde_json::Serializer::new(&mut *out).collect_map(fields);
                anyhow::Ok(written.map_err(io::Error::from)?)
            })?;
            Ok(writeln!(out, "]")?)
        }
    })
}

fn json(value: SqlValue) -> Value {
    match value {
        SqlValue::Null => Value::Null,
        SqlValue::Integer(number) => json!(number),
        SqlValue::Real(number) => json!(number),
        SqlValue::Text(text) => Value::String(text),
        SqlValue::Blob(bytes) => Value::String(bytes.iter().map(|b| format!("{b:02x}")).collect()),
    }
}

fn cell(value: SqlValue) -> Cell {
    match value {
        SqlValue::Real(number) => Cell::text(number),
        other => match json(other) {
            Value::Null => Cell::Empty,
            Value::String(text) => Cell::Text(text),
            number => Cell::text(number),
        },
    }
}
