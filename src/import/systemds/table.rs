//! Reads the table of heavy hitters. Names that are too long for their column go on in rows without
//! a rank.

use super::{count, milliseconds};
use crate::apps::{Amount, Instruction};

/// SystemDS wraps names at this length, unless it is told otherwise.
const USUAL_WRAP: usize = 30;
/// A row is a rank of three characters, two spaces, and the name.
const NAME_COLUMN: usize = 5;

pub struct Table {
    /// A logger puts this many words before each line.
    prefix_words: usize,
    /// The columns are unknown if pasting has lost the spaces that line them up.
    columns: Option<Columns>,
    has_misc_timers: bool,
    rows: Vec<Instruction>,
    rank: f64,
    /// A wrapped name comes in pieces. These are the lengths of the piece in the line before, and
    /// of the longest one so far.
    last_piece: usize,
    longest_piece: usize,
}

/// Columns are counted in characters from the end of the prefix.
struct Columns {
    name: usize,
    time_end: usize,
    count_end: usize,
}

impl Table {
    pub fn of_header(line: &str) -> Option<Self> {
        if !line.contains("Time(s)") {
            return None;
        }
        let words: Vec<&str> = line.split_whitespace().collect();
        let prefix_words = words
            .windows(4)
            .position(|four| four == ["#", "Instruction", "Time(s)", "Count"])?;
        let header = after_words(line, prefix_words);
        let column = |title| Some(header.split_once(title)?.0.chars().count());
        let columns = Columns {
            name: column("Instruction")?,
            time_end: column("Time(s)")? + "Time(s)".len(),
            count_end: column("Count")? + "Count".len(),
        };
        Some(Self {
            prefix_words,
            columns: (columns.name >= NAME_COLUMN).then_some(columns),
            has_misc_timers: header.contains("Misc"),
            rows: Vec::new(),
            rank: 0.0,
            last_piece: 0,
            longest_piece: 0,
        })
    }

    /// Reads a row. Other threads may log between the rows, so any other line is passed over.
    pub fn read(&mut self, line: &str) -> Result<(), String> {
        let line = after_words(line, self.prefix_words);
        if line.trim().is_empty() {
            return Ok(());
        }
        let piece = match row(line).filter(|(rank, _)| *rank == self.rank + 1.0) {
            Some((rank, instruction)) => {
                let is_short = |columns: &Columns| line.chars().count() < columns.count_end;
                if !line.ends_with(['\n', '\r']) && self.columns.as_ref().is_some_and(is_short) {
                    return Err(
                        "the log ends within a row of heavy hitters; delete that row".into(),
                    );
                }
                let length = instruction.name.chars().count();
                self.rank = rank;
                self.rows.push(instruction);
                length
            }
            None => match (self.rest_of_name(line), self.rows.last_mut()) {
                (Some(piece), Some(row)) => {
                    row.name.push_str(&piece);
                    piece.chars().count()
                }
                _ => 0,
            },
        };
        (self.last_piece, self.longest_piece) = (piece, piece.max(self.longest_piece));
        Ok(())
    }

    fn rest_of_name(&self, line: &str) -> Option<String> {
        if let Some(Columns { name, time_end, .. }) = self.columns {
            let indent = line.chars().take_while(|c| c.is_whitespace()).count();
            // The piece before, or this one, may have a space at the cut.
            let goes_on =
                self.last_piece + 1 >= self.longest_piece && (name..=name + 1).contains(&indent);
            let piece: String = line.chars().take(time_end).skip(name).collect();
            let gap = self.longest_piece.saturating_sub(self.last_piece);
            return goes_on.then(|| " ".repeat(gap) + piece.trim_end());
        }
        let mut words = line.split_whitespace();
        let word = words.next().filter(|_| self.last_piece == USUAL_WRAP)?;
        let is_name = match self.has_misc_timers {
            true => !word.contains(['[', ']', ',']),
            false => words.next().is_none(),
        };
        is_name.then(|| word.into())
    }

    pub fn finish(self) -> Result<Vec<Instruction>, String> {
        if self.rows.is_empty() {
            return Err(
                "a table of heavy hitters has no row that can be read; mend it or delete it".into(),
            );
        }
        Ok(self.rows)
    }
}

fn after_words(line: &str, words: usize) -> &str {
    (0..words).fold(line, |rest, _| {
        rest.trim_start()
            .trim_start_matches(|c: char| !c.is_whitespace())
    })
}

/// Parses `rank name time count`, which misc timers may follow. Old names have spaces in them.
fn row(line: &str) -> Option<(f64, Instruction)> {
    let mut words = line.split_whitespace();
    let rank = count(words.next()?)?;
    let words: Vec<&str> = words.collect();
    let mut pairs = words.windows(2).enumerate().skip(1);
    let (mut place, calls) = pairs
        .find_map(|(place, pair)| milliseconds(pair[0]).and(Some((place, count(pair[1])?))))?;
    // French groups thousands with spaces.
    let mut time = words[place].to_owned();
    let mut digits = time.len().saturating_sub(",000".len());
    while digits == 3
        && place > 1
        && words[place - 1].len() <= 3
        && count(words[place - 1]).is_some()
    {
        place -= 1;
        digits = words[place].len();
        time.insert_str(0, words[place]);
    }
    let instruction = Instruction {
        name: words[..place].join(" "),
        count: Amount(calls),
        seconds: Amount(milliseconds(&time)? / 1e3),
    };
    Some((rank, instruction))
}
