//! Runs the deep check's memory test, in which nearly all free memory holds one pattern after
//! another.

use super::pattern::{Pattern, VECTOR_BYTES};
use crate::bench::cuda::{Buffer, Device, RunError};

/// The kernels count words in 32 bits, so the memory is taken in pieces.
const LARGEST_PIECE_BYTES: u64 = 1 << 30;
/// The driver needs a little memory of its own as kernels start.
const SPARED_SHARE: u64 = 200;

pub struct Sweep {
    pieces: Vec<Buffer>,
    passes: u32,
    /// Each piece holds the pattern at its own position in this list.
    patterns: Vec<Pattern>,
}

impl Sweep {
    /// Takes the free memory. The arena is swept too, so nothing else may use it from now on.
    pub fn new(device: &mut Device) -> Result<Self, RunError> {
        let free = device.free_bytes()?;
        // A GPU without memory of its own would take all of the host's.
        let mut left = match device.properties.memory_bytes_per_second {
            Some(_) => free - free / SPARED_SHARE,
            None => free / 2,
        };
        let (mut pieces, mut bytes) = (vec![device.arena], LARGEST_PIECE_BYTES);
        while bytes > free / SPARED_SHARE / 2 {
            match (bytes <= left).then(|| device.allocate(bytes)) {
                Some(Ok(piece)) => {
                    pieces.push(piece);
                    left -= bytes;
                }
                Some(Err(error)) if !error.is_out_of_memory() => return Err(error),
                _ => bytes /= 2,
            }
        }
        Ok(Self {
            pieces,
            passes: 0,
            patterns: Vec::new(),
        })
    }

    pub fn bytes(&self) -> u64 {
        self.pieces.iter().map(|piece| piece.bytes).sum()
    }

    /// Writes the next pattern, and gives the bytes written a second. Each pattern is followed by
    /// its inverse, so any two passes set and clear every bit.
    pub fn write(&mut self, device: &mut Device) -> Result<f64, RunError> {
        let pair = self.passes / 2;
        let pattern = |piece: usize| match pair % 4 {
            _ if self.passes % 2 == 1 => self.patterns[piece].inverted(),
            // Words that differ from each other show a write that went to another address.
            0 | 2 => Pattern::fresh(),
            1 => Pattern::new([0, 0x5555_5555, 0x0f0f_0f0f][pair as usize / 4 % 3], 0),
            _ => Pattern::new(0x0101_0101 << (pair / 4 % 8), 0),
        };
        self.patterns = (0..self.pieces.len()).map(pattern).collect();
        self.passes += 1;
        let mut all = self.pieces.iter().zip(&self.patterns);
        let seconds = device.time_once(|device| {
            all.try_for_each(|(piece, pattern)| pattern.write(device, *piece).map(drop))
        })?;
        Ok(self.bytes() as f64 / seconds)
    }

    /// Checks that the last pattern is still there.
    pub fn check(&self, device: &mut Device) -> Result<(), RunError> {
        let (mut wrong, mut first, mut offset) = (0, None, 0);
        for (&piece, &pattern) in self.pieces.iter().zip(&self.patterns) {
            let count = pattern.count_wrong(device, piece)?;
            if count > 0 && wrong == 0 {
                first = locate(device, piece, pattern)?.map(|within| offset + within);
            }
            wrong += u64::from(count);
            offset += piece.bytes;
        }
        let place = match first {
            _ if wrong == 0 => return Ok(()),
            Some(byte) => format!("the first at byte {byte:#x} of the swept memory"),
            None => "but read right the next time".into(),
        };
        Err(RunError::Wrong(format!(
            "{wrong} of {} words were wrong, {place}",
            offset / 4
        )))
    }
}

/// Finds the offset of the first wrong vector by halving. It gives `None` if none is wrong any
/// more.
fn locate(device: &mut Device, piece: Buffer, pattern: Pattern) -> Result<Option<u64>, RunError> {
    let (mut start, mut end) = (0, piece.bytes);
    let mut is_wrong = |start, end: u64| {
        let part = Buffer {
            address: piece.address + start,
            bytes: end - start,
        };
        Ok::<_, RunError>(pattern.after(start).count_wrong(device, part)? > 0)
    };
    while end - start > VECTOR_BYTES {
        let middle = start.midpoint(end) / VECTOR_BYTES * VECTOR_BYTES;
        if is_wrong(start, middle)? {
            end = middle;
        } else {
            start = middle;
        }
    }
    Ok(is_wrong(start, end)?.then_some(start))
}
