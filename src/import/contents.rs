//! Tells the two kinds of log apart, reading the input only once.

use std::io::{self, Cursor, Read};

use super::{Error, Log, Options, systemds};
use crate::apps::Push;

/// An nvidia-smi log has its header within this much of its start. SystemDS's statistics come last.
const OPENING_BYTES: u64 = 4 << 20;

pub enum Contents<R> {
    Samples(Box<Log<R>>),
    Runs(Vec<Push>),
}

pub fn identify<R: Read>(
    mut input: R,
    options: &Options,
) -> Result<Contents<impl Read + use<R>>, Error> {
    let mut opening = Vec::new();
    let copying = Copying((&mut input).take(OPENING_BYTES), &mut opening);
    let mut log = Log::new(copying, options)?;
    let refusal = match log.next_row().map(drop) {
        _ if log.has_columns() => None,
        Err(error) if log.lacks_only_a_header() => return Err(error),
        Err(error @ Error::Read(_)) => return Err(error),
        outcome => outcome.and_then(|()| log.finish()).err(),
    };
    let whole = Cursor::new(opening).chain(input);
    let Some(refusal) = refusal else {
        return Ok(Contents::Samples(Box::new(Log::new(whole, options)?)));
    };
    match systemds::read(whole)? {
        blocks if blocks.is_empty() => Err(Error::Refused(format!(
            "{refusal}; nor has it a GPU block of SystemDS's -stats"
        ))),
        blocks => Ok(Contents::Runs(blocks)),
    }
}

/// Keeps what was read, for a second pass. A pipe is judged as its lines arrive.
struct Copying<'a, R>(R, &'a mut Vec<u8>);

impl<R: Read> Read for Copying<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1.extend(&buffer[..length]);
        Ok(length)
    }
}
