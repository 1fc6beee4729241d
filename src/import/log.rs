//! Reads one log, line by line, in constant memory.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Chain, Cursor, Read};

use encoding_rs_io::DecodeReaderBytes;
use jiff::tz::TimeZone;

use super::columns::Layout;
use super::gpus::{Bursts, LogGpu, LogGpus};
use super::lines::{Named, Parser};
use super::output::{Report, Row};
use super::times::Times;
use super::{Error, Fault, MOST_SKIPPED_BYTES, as_utf8, cells};

const LONGEST_LINE: u64 = 1 << 16;
/// If this many lines pass without one good row, the input is no log.
const MOST_SKIPPED_LINES: u64 = 10_000;
/// A log that opens with this many rows has no header.
const HEADLESS_ROWS: u64 = 10;
/// This many rows are looked at to find bursts.
const OPENING_ROWS: usize = 1024;

#[derive(Clone, Debug)]
pub struct Options {
    pub zone: TimeZone,
    /// For a log without a header, the columns are the list that `--query-gpu` was given.
    pub columns: Option<String>,
    /// The format is in `strftime` notation, for times that are not as nvidia-smi wrote them.
    pub time_format: Option<String>,
    /// The log has this many GPUs. That is needed where its columns do not tell them apart.
    pub cards: Option<usize>,
}

type Text<R> = Chain<Cursor<Vec<u8>>, BufReader<DecodeReaderBytes<R, Vec<u8>>>>;

pub struct Log<R> {
    input: Text<R>,
    line_end: u8,
    line: Vec<u8>,
    previous_line: Vec<u8>,
    parser: Parser,
    given_gpus: Option<usize>,
    /// Rows that name no GPU wait in `ahead`, and move to `assigned` once their GPU is known.
    ahead: VecDeque<Row>,
    assigned: VecDeque<Row>,
    /// The bursts are known after the opening rows. A log of one GPU has bursts of one.
    bursts: Option<Bursts>,
}

impl<R: Read> Log<R> {
    pub fn new(input: R, options: &Options) -> Result<Self, Error> {
        let mut text = BufReader::with_capacity(1 << 16, as_utf8(input));
        let mut start = Vec::new();
        text.by_ref().take(4096).read_until(b'\n', &mut start)?;
        let mac = start.contains(&b'\r') && !start.contains(&b'\n');
        let input = Cursor::new(start).chain(text);
        let layout = options.columns.as_ref().map(|names| {
            let names: Vec<&[u8]> = cells::split(names.as_bytes(), b',').collect();
            let layout = Layout::of_header(&names);
            layout.unwrap_or_else(|| {
                Err("it lacks timestamp; list what --query-gpu was given".into())
            })
        });
        let layout = layout.transpose();
        let mut parser = Parser {
            layout: layout.map_err(|problem| Error::Refused(format!("--columns: {problem}")))?,
            delimiter: b',',
            times: Times::new(options.zone.clone(), options.time_format.clone()),
            gpus: LogGpus::default(),
            row: Row::default(),
            report: Report::default(),
            headless_rows: 0,
        };
        parser.report.unused_columns = parser
            .layout
            .iter()
            .flat_map(|l| l.unused.clone())
            .collect();
        Ok(Self {
            input,
            line_end: if mac { b'\r' } else { b'\n' },
            line: Vec::new(),
            previous_line: Vec::new(),
            parser,
            given_gpus: options.cards,
            ahead: VecDeque::new(),
            assigned: VecDeque::new(),
            bursts: None,
        })
    }

    /// Gives the next row that has samples, with the GPUs met so far.
    pub fn next_row(&mut self) -> Result<Option<(&Row, &[LogGpu])>, Error> {
        loop {
            if let Some(row) = self.assigned.pop_front() {
                let line = self.parser.row.line;
                self.parser.row = Row { line, ..row };
            } else {
                match self.read_row()? {
                    Some(Named::Gpu) => {}
                    Some(Named::Nothing) => {
                        self.ahead.push_back(self.parser.row.clone());
                        if self.ahead.len() >= OPENING_ROWS {
                            self.assign_gpus(false)?;
                        }
                        continue;
                    }
                    None if self.ahead.is_empty() => return Ok(None),
                    None => {
                        self.assign_gpus(true)?;
                        continue;
                    }
                }
            }
            if !self.parser.row.samples.is_empty() {
                self.parser.report.rows += 1;
                return Ok(Some((&self.parser.row, &self.parser.gpus.list)));
            }
        }
    }

    /// Tells whether a header, or `--columns`, has named the columns.
    pub(super) fn has_columns(&self) -> bool {
        self.parser.layout.is_some()
    }

    /// Tells whether the input is plainly nvidia-smi's, written with `noheader`.
    pub(super) fn lacks_only_a_header(&self) -> bool {
        (self.parser.headless_rows, self.parser.row.line) == (HEADLESS_ROWS, HEADLESS_ROWS)
    }

    /// Reports what was read and what was skipped. A log that gave little or nothing is an error.
    pub fn finish(self) -> Result<Report, Error> {
        let Report {
            rows, torn_lines, ..
        } = &self.parser.report;
        // So many faults are no accident, and the rows that passed may be misread.
        if *rows == 0 || torn_lines.count > 10.max(*rows) {
            return Err(self.parser.refusal());
        }
        Ok(self.parser.report)
    }

    fn read_row(&mut self) -> Result<Option<Named>, Error> {
        loop {
            let has_rows = !(self.parser.gpus.list.is_empty() && self.ahead.is_empty());
            if self.lacks_only_a_header() || !has_rows && self.parser.row.line >= MOST_SKIPPED_LINES
            {
                return Err(self.parser.refusal());
            }
            std::mem::swap(&mut self.line, &mut self.previous_line);
            self.line.clear();
            let mut limited = self.input.by_ref().take(LONGEST_LINE);
            if limited.read_until(self.line_end, &mut self.line)? == 0 {
                return Ok(None);
            }
            self.parser.row.line += 1;
            let number = self.parser.row.line;
            let unended =
                (self.line.last() != Some(&self.line_end)).then_some(&self.previous_line[..]);
            let parsed = if unended.is_some() && self.line.len() as u64 == LONGEST_LINE {
                let mut rest = self.input.by_ref().take(MOST_SKIPPED_BYTES);
                rest.skip_until(self.line_end)?;
                Err(match rest.limit() {
                    0 => Fault::Fatal("it is over 1 GiB long; check that this is a log".into()),
                    _ => Fault::Torn("the line is too long".into()),
                })
            } else {
                self.parser.parse(&self.line, unended)
            };
            match parsed {
                Ok(Some(named)) => return Ok(Some(named)),
                Ok(None) => {}
                Err(Fault::Fatal(problem)) => {
                    return Err(Error::Refused(format!("line {number}: {problem}")));
                }
                Err(Fault::Torn(cause)) => self.parser.report.torn_lines.add(number, || cause),
            }
        }
    }

    /// Assigns the rows that were read ahead to their GPUs.
    fn assign_gpus(&mut self, at_end: bool) -> Result<(), Error> {
        let bursts = match self.bursts {
            Some(known) => known,
            None => self.settle_bursts()?,
        };
        let together = |a: &Row, b: &Row| (b.time_ms - a.time_ms).abs() <= bursts.pause_ms;
        let rows = self.ahead.make_contiguous();
        let mut sizes: Vec<usize> = rows.chunk_by(together).map(<[Row]>::len).collect();
        if !at_end && sizes.len() > 1 {
            sizes.pop();
        }
        for size in sizes {
            for (place, row) in self.ahead.drain(..size).enumerate() {
                if size == bursts.gpus {
                    let index = place as u32;
                    let gpu = LogGpu {
                        uuid: None,
                        host: None,
                        index,
                    };
                    let gpus = &mut self.parser.gpus.list;
                    let gpu = gpus
                        .iter()
                        .position(|known| *known == gpu)
                        .unwrap_or_else(|| {
                            gpus.push(gpu);
                            gpus.len() - 1
                        });
                    self.assigned.push_back(Row { gpu, ..row });
                } else {
                    let cause = || format!("{size} rows come together, not one for each card");
                    self.parser.report.torn_lines.add(row.line, cause);
                }
            }
        }
        Ok(())
    }

    fn settle_bursts(&mut self) -> Result<Bursts, Error> {
        let found = Bursts::find(self.ahead.iter().map(|row| row.time_ms).collect());
        let single = Bursts {
            gpus: 1,
            pause_ms: -1,
        };
        let bursts = match (self.given_gpus, found) {
            (None, None) | (Some(1), _) => single,
            (Some(given), Some(found)) if given == found.gpus => found,
            (_, Some(Bursts { gpus, .. })) => {
                return Err(Error::Refused(format!(
                    "it has no index or uuid column, and its rows come in bursts of {gpus}, as from {gpus} GPUs; pass --cards {gpus}, or --cards 1 if it is one GPU"
                )));
            }
            (Some(given), None) => {
                return Err(Error::Refused(format!(
                    "its rows do not come in bursts of {given}, so nothing tells its GPUs apart; log with the index column"
                )));
            }
        };
        Ok(*self.bursts.insert(bursts))
    }
}
