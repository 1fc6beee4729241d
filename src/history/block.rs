//! A block packs columns of several series, which share their times where they can. Rows of the
//! head and sealed chunks are both blocks.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::codec::{
    Effort, Input, put_bytes, put_integers, put_signed, put_values, put_varint, unscale,
};
use super::{Error, HOUR_MS, Result};

/// Starts a column that does not have the block's times. No list of values starts so.
const OWN_TIMES: u8 = 0x80;
/// Starts a column that ends in bytes of an earlier one, as free memory does after used memory.
const SHARED_END: u8 = 0x81;
const LEAST_SHARED_BYTES: usize = 24;

/// Samples of one series. In a block their times rise and lie within one hour.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Column {
    pub times: Vec<i64>,
    pub values: Vec<f64>,
}

impl Column {
    pub fn push(&mut self, time: i64, value: f64) {
        self.times.push(time);
        self.values.push(value);
    }

    pub fn clear(&mut self) {
        self.times.clear();
        self.values.clear();
    }

    /// Orders the samples by time; those of one time keep their order.
    pub(super) fn sort(&mut self) {
        if !self.times.is_sorted() {
            let mut samples: Vec<(i64, f64)> = self.samples().collect();
            samples.sort_by_key(|&(time, _)| time);
            (self.times, self.values) = samples.into_iter().unzip();
        }
    }

    /// Keeps the samples whose time passes `keep`, and counts the others.
    pub(super) fn retain(&mut self, mut keep: impl FnMut(i64) -> bool) -> u64 {
        let count = self.times.len();
        (self.times, self.values) = self.samples().filter(|&(time, _)| keep(time)).unzip();
        (count - self.times.len()) as u64
    }

    pub fn samples(&self) -> impl Iterator<Item = (i64, f64)> {
        self.times.iter().copied().zip(self.values.iter().copied())
    }
}

/// Where a column lies in its block, so that it can be read and checked alone.
#[derive(Clone, Copy, Debug, Default)]
pub struct Place {
    pub position: u32,
    pub length: u32,
    pub checksum: u32,
}

pub struct Packer {
    effort: Effort,
    bytes: Vec<u8>,
    last_series: i64,
    /// The times of the first column, and their encoding.
    shared: (Vec<i64>, Vec<u8>),
    /// Where the first column with each ending lies.
    endings: HashMap<[u8; LEAST_SHARED_BYTES], Range<usize>>,
}

impl Packer {
    pub fn new(effort: Effort) -> Self {
        Self {
            effort,
            bytes: Vec::new(),
            last_series: 0,
            shared: Default::default(),
            endings: HashMap::new(),
        }
    }

    /// Adds a column that is not empty.
    pub fn add(&mut self, series: i64, times: &[i64], values: &[f64]) -> Place {
        let put_times = |out: &mut Vec<u8>| {
            put_varint(out, times.len() as u64);
            put_integers(out, times, self.effort);
        };
        if self.bytes.is_empty() {
            self.shared.0 = times.to_vec();
            put_times(&mut self.shared.1);
            put_bytes(&mut self.bytes, &self.shared.1);
        }
        let mut column = Vec::new();
        if times != self.shared.0 {
            column.push(OWN_TIMES);
            put_times(&mut column);
        }
        put_values(&mut column, values, self.effort);
        let checksum = Packed::new(&self.shared.1, &column).checksum();
        let ending = column.last_chunk().copied();
        if let Some(earlier) = ending.and_then(|ending| self.endings.get(&ending)) {
            let pairs = self.bytes[earlier.clone()]
                .iter()
                .rev()
                .zip(column.iter().rev());
            let length = pairs.take_while(|(a, b)| a == b).count();
            let mut reference = vec![SHARED_END];
            put_varint(&mut reference, (earlier.end - length) as u64);
            put_varint(&mut reference, length as u64);
            column = [&reference, &column[..column.len() - length]].concat();
        }
        put_signed(&mut self.bytes, series - self.last_series);
        self.last_series = series;
        put_bytes(&mut self.bytes, &column);
        let position = self.bytes.len() - column.len();
        if let Some(ending) = ending {
            let here = position..self.bytes.len();
            self.endings.entry(ending).or_insert(here);
        }
        Place {
            position: position as u32,
            length: column.len() as u32,
            checksum,
        }
    }

    pub fn finish(self) -> Vec<u8> {
        with_checksum(self.bytes)
    }
}

/// A stored column's own bytes, and where in its block the rest of it lies.
pub fn split_shared(stored: &[u8]) -> Option<(&[u8], Range<usize>)> {
    let [SHARED_END, rest @ ..] = stored else {
        return Some((stored, 0..0));
    };
    let mut input = Input(rest);
    let (position, length) = (input.varint()? as usize, input.varint()? as usize);
    Some((input.0, position..position.checked_add(length)?))
}

/// A column, still encoded.
#[derive(Clone, Copy)]
pub struct Packed<'a> {
    shared_times: &'a [u8],
    own: &'a [u8],
    shared_end: &'a [u8],
}

impl<'a> Packed<'a> {
    pub fn new(shared_times: &'a [u8], own: &'a [u8]) -> Self {
        Self {
            shared_times,
            own,
            shared_end: &[],
        }
    }

    pub fn ending_in(self, shared_end: &'a [u8]) -> Self {
        Self { shared_end, ..self }
    }

    pub fn checksum(self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        for bytes in [self.shared_times, self.own, self.shared_end] {
            hasher.update(bytes);
        }
        hasher.finalize()
    }

    pub fn append_to(self, out: &mut Column) -> Result<()> {
        let start = out.values.len();
        let scale = self.append_scaled_to(out)?;
        unscale(&mut out.values[start..], scale);
        Ok(())
    }

    /// Appends the values times a power of ten, which it gives.
    pub fn append_scaled_to(self, out: &mut Column) -> Result<f64> {
        let whole = match self.shared_end {
            [] => Cow::Borrowed(self.own),
            end => Cow::Owned([self.own, end].concat()),
        };
        let mut decode = || {
            let (mut column, mut shared) = (Input(&whole), Input(self.shared_times));
            let times = match column.0 {
                [OWN_TIMES, rest @ ..] => {
                    column = Input(rest);
                    &mut column
                }
                _ => &mut shared,
            };
            let count = times
                .varint()
                .filter(|count| (1..=HOUR_MS as u64).contains(count))?;
            times.integers(count as usize, &mut out.times, |time| time)?;
            column.scaled_values(count as usize, &mut out.values)
        };
        decode().ok_or_else(damaged)
    }
}

pub fn with_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    let checksum = crc32fast::hash(&bytes);
    bytes.extend(checksum.to_le_bytes());
    bytes
}

/// What `with_checksum` was given.
pub fn checked(bytes: &[u8]) -> Result<&[u8]> {
    match bytes.split_last_chunk() {
        Some((body, sum)) if crc32fast::hash(body) == u32::from_le_bytes(*sum) => Ok(body),
        _ => Err(damaged()),
    }
}

pub fn damaged() -> Error {
    Error::Damaged("stored samples fail their check".into())
}

/// A block that has passed its checksum.
pub struct Block(Vec<u8>);

impl Block {
    pub fn check(bytes: Vec<u8>) -> Result<Self> {
        checked(&bytes)?;
        Ok(Self(bytes))
    }

    pub fn columns(&self) -> impl Iterator<Item = (i64, Packed<'_>)> {
        let mut input = Input(&self.0[..self.0.len() - 4]);
        let (shared_times, mut series) = (input.bytes(), 0_i64);
        std::iter::from_fn(move || {
            series = series.wrapping_add(input.signed()?);
            let (own, end) = split_shared(input.bytes()?)?;
            let packed = Packed::new(shared_times?, own).ending_in(self.0.get(end)?);
            Some((series, packed))
        })
    }
}

/// The pieces of each series in some blocks, in the order of the blocks.
pub fn by_series<'a>(blocks: impl Iterator<Item = &'a Block>) -> BTreeMap<i64, Vec<Packed<'a>>> {
    let mut pieces: BTreeMap<i64, Vec<Packed>> = BTreeMap::new();
    for (series, packed) in blocks.flat_map(Block::columns) {
        pieces.entry(series).or_default().push(packed);
    }
    pieces
}

pub fn join<'a>(pieces: impl IntoIterator<Item = Packed<'a>>) -> Result<Column> {
    let mut column = Column::default();
    for piece in pieces {
        piece.append_to(&mut column)?;
    }
    Ok(column)
}
