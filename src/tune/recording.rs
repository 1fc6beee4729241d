//! Reads a search space that was measured in full, so that searches can be replayed on it. The CSV
//! has a column for each parameter, and `time_ms`, which is empty where the configuration failed.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use csv::StringRecord;

use super::{Budget, Outcome, Search, Space, SpaceError, TuningStrategy, Value};

const TIME: &str = "time_ms";
/// A file of short cells takes about 35 times its size while the space is made.
const MAX_BYTES: u64 = 16 << 20;

pub struct Recording {
    pub space: Space,
    times: Vec<Option<f64>>,
}

impl Recording {
    pub fn open(path: &Path) -> Result<Self> {
        let read = || {
            let mut bytes = Vec::new();
            File::open(path)?
                .take(MAX_BYTES + 1)
                .read_to_end(&mut bytes)?;
            ensure!(
                bytes.len() as u64 <= MAX_BYTES,
                "the file is over {} MiB; record a smaller space",
                MAX_BYTES >> 20
            );
            let text = str::from_utf8(&bytes)
                .ok()
                .filter(|text| !text.contains('\0'));
            Self::parse(text.context("the file is not UTF-8 text; save it as CSV in UTF-8")?)
        };
        read().with_context(|| format!("cannot replay {}", path.display()))
    }

    pub fn parse(text: &str) -> Result<Self> {
        // The reader's own line numbers are off after an empty line or a CRLF.
        let line = |byte: usize| {
            let rest = text[byte..].trim_start_matches(['\r', '\n']);
            text[..text.len() - rest.len()].matches('\n').count() + 1
        };
        let mut records = csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .trim(csv::Trim::All)
            .from_reader(text.as_bytes())
            .into_records()
            .filter(|record| {
                !record
                    .as_ref()
                    .is_ok_and(|cells| cells.as_slice().is_empty())
            });
        let header = records.next().transpose()?.unwrap_or_default();
        let columns = Columns::of(&header)?;

        let (mut rows, mut times, mut starts) = (Vec::new(), Vec::new(), Vec::new());
        for record in records.take(Space::MAX_ROWS + 1) {
            let record = record?;
            let start = record.position().map_or(0, |at| at.byte() as usize);
            let (row, time) =
                (columns.read(&record)).with_context(|| format!("line {}", line(start)))?;
            rows.push(row);
            times.push(time);
            starts.push(start);
        }
        let names: Vec<&str> = columns.parameters.iter().map(|&i| &header[i]).collect();
        let space = Space::from_rows(&names, &rows).map_err(|error| match error {
            SpaceError::Empty => anyhow!("nothing follows the header; add a row a configuration"),
            SpaceError::RepeatedRow(first, second) => anyhow!(
                "lines {} and {} are the same configuration; keep one",
                line(starts[first]),
                line(starts[second])
            ),
            error => error.into(),
        })?;
        Ok(Self { space, times })
    }

    /// Runs a search on the recording. The strategy is given the space, and learns a time only by
    /// evaluating its row.
    pub fn replay(&self, strategy: &TuningStrategy, evaluations: usize, seed: u64) -> Outcome {
        let search = Search {
            strategy: strategy.clone(),
            budget: Budget {
                evaluations,
                time: None,
            },
            seed,
            start: None,
            noisy: false,
        };
        search.run(&self.space, |row| self.times[row])
    }

    /// Gives the least time of all rows over the least time found. That is 1 at the optimum, and 0
    /// if every evaluation failed.
    pub fn score(&self, outcome: &Outcome) -> f64 {
        let optimum = self.times.iter().flatten().copied().reduce(f64::min);
        (optimum.zip(outcome.best)).map_or(0.0, |(optimum, best)| optimum / best.cost)
    }
}

/// `Columns` says where a record has which cell.
struct Columns {
    count: usize,
    time: usize,
    parameters: Vec<usize>,
    /// Spreadsheets leave empty columns without a name behind.
    unnamed: Vec<usize>,
}

impl Columns {
    fn of(header: &StringRecord) -> Result<Self> {
        let count = header.len();
        let (times, others): (Vec<_>, Vec<_>) =
            (0..count).partition(|&i| header[i].eq_ignore_ascii_case(TIME));
        let (unnamed, parameters): (Vec<_>, Vec<_>) =
            others.into_iter().partition(|&i| header[i].is_empty());
        let time = match times[..] {
            [time] => time,
            [] if count == 0 => bail!("the file is empty; it needs a header with {TIME}, and rows"),
            [] if count == 1 && header[0].contains([';', '\t', '|']) => {
                bail!("the header is not separated by commas; save the file with commas")
            }
            [] => bail!("the first line has no column {TIME}; start with a header that names one"),
            _ => bail!("two columns are named {TIME}; keep one"),
        };
        ensure!(
            !parameters.is_empty(),
            "{TIME} is the only column; add one for each parameter"
        );
        ensure!(
            parameters.len() <= Space::MAX_PARAMETERS,
            SpaceError::TooManyParameters
        );
        Ok(Self {
            count,
            time,
            parameters,
            unnamed,
        })
    }

    fn read(&self, record: &StringRecord) -> Result<(Vec<Value>, Option<f64>)> {
        ensure!(
            record.len() == self.count,
            "the header has {} cells and this row {}; give each column one",
            self.count,
            record.len()
        );
        if let Some(i) = self.unnamed.iter().find(|&&i| !record[i].is_empty()) {
            bail!(
                "column {} has a value but no name; name or remove it",
                i + 1
            );
        }
        let time = match (&record[self.time], record[self.time].parse::<f64>()) {
            ("", _) => None,
            (_, Ok(time)) if time > 0.0 && time.is_finite() => Some(time),
            (cell, _) => bail!(
                "{TIME} is {cell:?}; write a number above 0 such as 1.25, or nothing for a failure"
            ),
        };
        let values = self.parameters.iter().map(|&i| value(&record[i]));
        Ok((values.collect(), time))
    }
}

fn value(cell: &str) -> Value {
    match cell.parse::<f64>() {
        // A larger whole number could lose digits. Adding zero makes -0 into 0.
        Ok(number) if number.abs() < 2f64.powi(53) => Value::Number(number + 0.0),
        _ => Value::Text(cell.into()),
    }
}
