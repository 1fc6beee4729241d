//! Prints results in the three formats of `--format`.

use std::io::{self, Write};
use std::iter::once;

use clap::{Args, ValueEnum};
use serde::Serialize;
use tabwriter::TabWriter;

use crate::model::{Unit, readable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Json,
    Csv,
}

#[derive(Args, Clone, Copy, Debug)]
pub struct Output {
    /// How to print the result
    #[arg(long, env = "GPUVITALS_FORMAT", value_enum, default_value = "table")]
    pub format: Format,
}

pub enum Cell {
    Text(String),
    /// A number is made readable in a table. In CSV it is exact, and in its base unit.
    Number(f64, Unit),
    Empty,
}

impl Output {
    /// Prints `json` if that is the format, or else `rows` under `header`.
    pub fn print(
        self,
        json: &impl Serialize,
        header: &[&str],
        rows: impl IntoIterator<Item = Vec<Cell>>,
    ) -> anyhow::Result<()> {
        let mut out = Vec::new();
        match self.format {
            Format::Json => {
                serde_json::to_writer(&mut out, json)?;
                out.push(b'\n');
            }
            Format::Csv => {
                let mut writer = csv::Writer::from_writer(&mut out);
                writer.write_record(header)?;
                for row in rows {
                    writer.write_record(row.into_iter().map(Cell::exact))?;
                }
                writer.flush()?;
            }
            Format::Table => {
                let mut table = TabWriter::new(Vec::new()).minwidth(0);
                for row in once(header.iter().map(Cell::text).collect()).chain(rows) {
                    let cells: Vec<String> = row.into_iter().map(Cell::readable).collect();
                    writeln!(table, "{}", cells.join("\t"))?;
                }
                for line in table.into_inner()?.split_inclusive(|&byte| byte == b'\n') {
                    out.extend([b" ", line.trim_ascii_end(), b"\n"].concat());
                }
            }
        }
        match io::stdout().write_all(&out) {
            // A reader such as `head` has seen enough.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => Ok(written?),
        }
    }
}

impl Cell {
    pub fn text(text: impl ToString) -> Self {
        Self::Text(text.to_string())
    }

    pub fn number(value: Option<f64>, unit: Unit) -> Self {
        value.map_or(Self::Empty, |value| Self::Number(value, unit))
    }

    pub fn exact(self) -> String {
        match self {
            // A spreadsheet would run such text as a formula.
            Self::Text(text)
                if text.starts_with(['=', '+', '-', '@', '\t', '\r'])
                    && text.parse::<f64>().is_err() =>
            {
                format!("'{text}")
            }
            Self::Text(text) => text,
            Self::Number(value, _) => value.to_string(),
            Self::Empty => String::new(),
        }
    }

    fn readable(self) -> String {
        match self {
            // Control characters would reach the terminal as commands.
            Self::Text(text) => text.replace(char::is_control, "\u{fffd}"),
            Self::Number(value, unit) => readable(value, unit),
            Self::Empty => String::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_neither_a_formula_nor_a_terminal_command() {
        assert_eq!(Cell::text("=1+1").exact(), "'=1+1");
        assert_eq!(Cell::text("-1").exact(), "-1");
        assert_eq!(Cell::text("a\x1b[2J").readable(), "a\u{fffd}[2J");
    }
}
