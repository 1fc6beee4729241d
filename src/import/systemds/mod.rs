//! Finds the statistics that SystemML 1.2 to SystemDS 3.4 print with `-gpu -stats`, among whatever
//! else a log holds.

mod fields;
mod runs;
mod table;
#[cfg(test)]
mod tests;

use std::io::{BufRead, BufReader, Read};

pub use runs::Runs;
use table::Table;

use super::{Error, MOST_SKIPPED_BYTES, as_utf8};
use crate::apps::Push;

/// A script may print a whole matrix in one line. Longer lines are read in pieces.
const LONGEST_LINE: u64 = 1 << 20;
/// If no block ends in this many lines, the input is no log, and may have no end.
const MOST_SKIPPED_LINES: u64 = 10_000_000;

/// Gives the values of each block of GPU statistics, or none if SystemDS printed nothing here.
pub fn read(input: impl Read) -> Result<Vec<Push>, Error> {
    let mut input = BufReader::new(as_utf8(input));
    let (mut blocks, mut bytes, mut number) = (Blocks::default(), Vec::new(), 1);
    let (mut idle_lines, mut idle_bytes) = (0, 0);
    while (&mut input)
        .take(LONGEST_LINE)
        .read_until(b'\n', &mut bytes)?
        > 0
    {
        let (text, done) = (String::from_utf8_lossy(&bytes), blocks.done.len());
        // Progress bars end their lines with a carriage return alone.
        for line in text.split_inclusive('\r') {
            let refusal = |problem| Error::Refused(format!("line {number}: {problem}"));
            blocks.read(&plain(line)).map_err(refusal)?;
        }
        (idle_lines, idle_bytes) = match blocks.done.len() > done {
            true => (0, 0),
            false => (idle_lines + 1, idle_bytes + bytes.len() as u64),
        };
        if idle_lines > MOST_SKIPPED_LINES || idle_bytes > MOST_SKIPPED_BYTES {
            let cause = "it has no header of nvidia-smi's, and over 10 million lines or 1 GiB without SystemDS's statistics; import only the part that has them";
            return Err(Error::Refused(cause.into()));
        }
        number += u64::from(bytes.ends_with(b"\n"));
        bytes.clear();
    }
    blocks.end().map_err(Error::Refused)?;
    if blocks.is_systemds && blocks.done.is_empty() {
        let cause =
            "its SystemDS statistics have no GPU block; run the script with both -gpu and -stats";
        return Err(Error::Refused(cause.into()));
    }
    Ok(blocks.done)
}

#[derive(Default)]
struct Blocks {
    done: Vec<Push>,
    current: Push,
    table: Option<Table>,
    is_systemds: bool,
}

impl Blocks {
    fn read(&mut self, line: &str) -> Result<(), String> {
        if line.contains("SystemDS Statistics:") || line.contains("SystemML Statistics:") {
            self.is_systemds = true;
            self.end()?;
        } else if let Some(values) = fields::of_line(line)? {
            // Blocks that were cut out of a log have no title between them.
            let known = &self.current.gpu_statistics;
            if self.table.is_some() || known.get(values[0].0).is_some() {
                self.end()?;
            }
            for (field, value) in values {
                self.current.gpu_statistics.add(field, value);
            }
        } else if let Some(table) = Table::of_header(line) {
            if self.table.is_some() {
                self.end()?;
            }
            self.table = Some(table);
        } else if let Some(table) = &mut self.table {
            table.read(line)?;
        }
        Ok(())
    }

    fn end(&mut self) -> Result<(), String> {
        let (mut block, table) = (std::mem::take(&mut self.current), self.table.take());
        if !block.gpu_statistics.is_empty() {
            block.instructions = table.map(Table::finish).transpose()?.unwrap_or_default();
            self.done.push(block);
        }
        Ok(())
    }
}

/// Removes a line's colours, and turns the digits of Arabic locales into ASCII.
fn plain(line: &str) -> std::borrow::Cow<'_, str> {
    if line.is_ascii() && !line.contains('\x1b') {
        return line.into();
    }
    let mut in_escape = false;
    let characters = line.chars().filter_map(|c| match c {
        _ if in_escape || c == '\x1b' => {
            in_escape = !c.is_ascii_alphabetic();
            None
        }
        '\u{660}'..='\u{669}' => char::from_digit(c as u32 - 0x660, 10),
        '\u{66b}' | '\u{66c}' => Some(','),
        _ => Some(c),
    });
    characters.collect::<String>().into()
}

/// Parses a count, which has no sign and is below 2^63.
fn count(text: &str) -> Option<f64> {
    let number = text.parse::<i64>().ok()?;
    text.starts_with(|c: char| c.is_ascii_digit())
        .then_some(number as f64)
}

/// Parses seconds as any locale writes them. There are always three decimals, so the digits alone
/// are milliseconds.
fn milliseconds(text: &str) -> Option<f64> {
    let (whole, decimals) = text.rsplit_once(['.', ','])?;
    let whole = whole.replace(['.', ',', '\'', '\u{2019}'], "");
    let milliseconds = count(&whole)? * 1e3 + count(decimals)?;
    (decimals.len() == 3 && milliseconds < 9e12).then_some(milliseconds)
}
