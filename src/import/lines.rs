//! Reads one line of a log: a header, a row, or neither.

use super::columns::Layout;
use super::gpus::LogGpus;
use super::output::{Report, Row, Skipped};
use super::times::{Times, is_nvidia_smis};
use super::{Error, Fault, cells};
use crate::model::Sample;

const DELIMITERS: [u8; 4] = *b",;\t|";

/// `Named` tells whether a row says which GPU it is from.
pub enum Named {
    Gpu,
    Nothing,
}

pub struct Parser {
    pub layout: Option<Layout>,
    pub delimiter: u8,
    pub times: Times,
    pub gpus: LogGpus,
    pub row: Row,
    pub report: Report,
    /// This many lines had one of nvidia-smi's times and came before any header.
    pub headless_rows: u64,
}

impl Parser {
    /// Reads a line into `row`, and gives `None` for a header or an empty line. If the line lacks
    /// its line end, `unended` has the line before it.
    pub fn parse(&mut self, line: &[u8], unended: Option<&[u8]>) -> Result<Option<Named>, Fault> {
        let fault = match self.parse_row(line, unended) {
            Err(Fault::Torn(cause)) => Fault::Torn(cause),
            outcome => return outcome.map(Some),
        };
        if cells::split(line, self.delimiter).all(<[u8]>::is_empty) {
            return Ok(None);
        }
        for delimiter in DELIMITERS {
            let cells: Vec<&[u8]> = cells::split(line, delimiter).collect();
            let layout = match Layout::of_header(&cells) {
                Some(Ok(layout)) => layout,
                Some(Err(problem)) if self.layout.is_none() => return Err(Fault::Fatal(problem)),
                _ => continue,
            };
            (self.report.unused_columns).extend(layout.unused.iter().cloned());
            if self.layout.is_none() {
                // What stands above the header is no part of the log.
                self.report.torn_lines = Skipped::default();
            }
            (self.layout, self.delimiter) = (Some(layout), delimiter);
            return Ok(None);
        }
        if self.layout.is_none() {
            self.headless_rows += u64::from(cells::split(line, b',').any(is_nvidia_smis));
        }
        Err(fault)
    }

    fn parse_row(&mut self, line: &[u8], unended: Option<&[u8]>) -> Result<Named, Fault> {
        let layout = self.layout.as_ref().ok_or(Fault::Torn(String::new()))?;
        let mut cells = Vec::with_capacity(layout.width);
        cells.extend(cells::split(line, self.delimiter));
        if cells
            .get(layout.width..)
            .is_none_or(|rest| rest.iter().any(|cell| !cell.is_empty()))
        {
            let (found, named) = (cells.len(), layout.width);
            return Err(Fault::Torn(format!(
                "it has {found} cells for {named} columns"
            )));
        }
        if let Some(previous) = unended {
            let above = cells::split(previous, self.delimiter).nth(layout.width - 1);
            if may_be_cut(layout, cells[layout.width - 1], above.unwrap_or_default()) {
                return Err(Fault::Torn(
                    "the file ends in it, perhaps in mid-value".into(),
                ));
            }
        }
        self.row.time_ms = self.times.parse(cells[layout.time])?;
        self.row.samples.clear();
        for column in &layout.values {
            let metric = column.sample.metric;
            match column.reading.parse(cells[column.place])? {
                Some(value) if metric.is_plausible(value) => {
                    let labels = column.sample.labels.clone();
                    self.row.samples.push(Sample {
                        metric,
                        labels,
                        value,
                    });
                }
                Some(value) => {
                    let cause = || format!("{} cannot be {value}", metric.name);
                    self.report.implausible_values.add(self.row.line, cause);
                }
                None => {}
            }
        }
        let gpu = self.gpus.of_row(layout, &cells)?;
        self.row.gpu = gpu.unwrap_or_default();
        Ok(gpu.map_or(Named::Nothing, |_| Named::Gpu))
    }

    /// Makes the error for a log that gives too little to import.
    pub fn refusal(&self) -> Error {
        let Skipped {
            count,
            first_line,
            first_cause,
        } = &self.report.torn_lines;
        Error::Refused(match (&self.layout, first_line.zip(first_cause.as_ref())) {
            (None, None) => "it is empty".into(),
            (None, _) => "it has no header with a timestamp column, as `nvidia-smi --query-gpu=timestamp,… --format=csv` writes; for a log without a header, pass that list as --columns".into(),
            (_, Some((line, cause))) => {
                format!("{count} lines cannot be read, the first of them line {line}: {cause}")
            }
            _ => "it has no readings".into(),
        })
    }
}

/// Tells whether the last cell of a file may have lost its end, judging by the cell above it.
fn may_be_cut(layout: &Layout, cell: &[u8], above: &[u8]) -> bool {
    let Some(column) = layout.values.iter().find(|v| v.place == layout.width - 1) else {
        return cell.len() < above.len();
    };
    // The tail is the decimals and the unit.
    let tail = |cell: &[u8]| cell.iter().skip_while(|byte| byte.is_ascii_digit()).count();
    let above_is_number = above.first().is_some_and(u8::is_ascii_digit);
    match column.reading.parse(cell) {
        Ok(Some(_)) if above_is_number && tail(cell) < tail(above) => true,
        // A bare number is whole if one more digit would make it absurd.
        Ok(Some(value)) if tail(cell) == 0 => {
            value != 0.0 && column.sample.metric.is_plausible(value * 10.0)
        }
        _ => cell.is_empty(),
    }
}
