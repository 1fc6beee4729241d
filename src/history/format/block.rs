//! Packs the columns of several series into a block, where they share their times if they can. Rows
//! of the head and sealed chunks are both blocks.

use std::collections::BTreeMap;
use std::ops::Range;

use super::codec::{
    Effort, Input, put_bytes, put_integers, put_signed, put_values, put_varint, unscale,
};
use crate::history::{Error, HOUR_MS, Result};

/// This byte starts a column that does not have the block's times. No list of values starts so.
const OWN_TIMES: u8 = 0x80;
/// A column that starts with `FOLLOWS` holds its values minus those of an earlier column, and one
/// that starts with `OPPOSES` holds the sum of the two. The graphics clock is nearly always the SM
/// clock, and free memory falls as used memory rises.
const FOLLOWS: u8 = 0x81;
const OPPOSES: u8 = 0x82;

/// A column holds samples of one series. In a block, their times rise and lie within one hour.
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

    /// Orders the samples by time. Those of one time keep their order.
    pub fn sort(&mut self) {
        if !self.times.is_sorted() {
            let mut samples: Vec<(i64, f64)> = self.samples().collect();
            samples.sort_by_key(|&(time, _)| time);
            (self.times, self.values) = samples.into_iter().unzip();
        }
    }

    /// Keeps the samples whose time passes `keep`, and counts the others.
    pub fn retain(&mut self, mut keep: impl FnMut(i64) -> bool) -> u64 {
        let count = self.times.len();
        (self.times, self.values) = self.samples().filter(|&(time, _)| keep(time)).unzip();
        (count - self.times.len()) as u64
    }

    pub fn samples(&self) -> impl Iterator<Item = (i64, f64)> {
        self.times.iter().copied().zip(self.values.iter().copied())
    }
}

/// A place says where a column lies in its block, so that it can be read and checked alone.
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
    /// The columns share the times of the first one, which are kept here with their encoding.
    shared: (Vec<i64>, Vec<u8>),
    /// The last column that another may be based on has this place and these values.
    base: (Range<usize>, Vec<f64>),
}

impl Packer {
    pub fn new(effort: Effort) -> Self {
        Self {
            effort,
            bytes: Vec::new(),
            last_series: 0,
            shared: Default::default(),
            base: Default::default(),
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
        let (mut column, mut base) = (Vec::new(), 0..0);
        let has_own_times = times != self.shared.0;
        if has_own_times {
            column.push(OWN_TIMES);
            put_times(&mut column);
            put_values(&mut column, values, self.effort);
        } else if let Some((kind, rest)) = rest_beside(values, &self.base.1) {
            base = self.base.0.clone();
            column.push(kind);
            put_varint(&mut column, base.start as u64);
            put_varint(&mut column, base.len() as u64);
            put_values(&mut column, &rest, self.effort);
        } else {
            put_values(&mut column, values, self.effort);
        }
        put_signed(&mut self.bytes, series - self.last_series);
        self.last_series = series;
        put_bytes(&mut self.bytes, &column);
        let position = self.bytes.len() - column.len();
        if self.effort == Effort::Small && !has_own_times && base.is_empty() && changes(values) > 0
        {
            self.base = (position..self.bytes.len(), values.to_vec());
        }
        let packed = Packed::new(&self.shared.1, &column, &self.bytes[base]);
        Place {
            position: position as u32,
            length: column.len() as u32,
            checksum: packed.checksum(),
        }
    }

    pub fn finish(self) -> Vec<u8> {
        with_checksum(self.bytes)
    }
}

/// Counts how often a value differs from the one before it.
fn changes(values: &[f64]) -> usize {
    values.windows(2).filter(|pair| pair[0] != pair[1]).count()
}

fn sign(kind: u8) -> f64 {
    if kind == FOLLOWS { 1.0 } else { -1.0 }
}

/// Gives what is left of `values` once `base` is taken out, if that is exact and changes far less
/// often.
fn rest_beside(values: &[f64], base: &[f64]) -> Option<(u8, Vec<f64>)> {
    if base.is_empty() {
        return None;
    }
    let (pairs, own_changes) = (values.iter().zip(base), changes(values));
    [FOLLOWS, OPPOSES].into_iter().find_map(|kind| {
        let rest: Vec<f64> = pairs.clone().map(|(a, b)| a - sign(kind) * b).collect();
        let restores =
            |((a, b), rest): ((&f64, &f64), &f64)| (rest + sign(kind) * b).to_bits() == a.to_bits();
        (changes(&rest) * 4 < own_changes && pairs.clone().zip(&rest).all(restores))
            .then_some((kind, rest))
    })
}

/// Tells where in the block the base of this column lies. The range is empty if it has no base.
pub fn base_of(column: &[u8]) -> Option<Range<usize>> {
    match column {
        [FOLLOWS | OPPOSES, rest @ ..] => read_range(&mut Input(rest)),
        _ => Some(0..0),
    }
}

fn read_range(input: &mut Input) -> Option<Range<usize>> {
    let (position, length) = (input.varint()? as usize, input.varint()? as usize);
    Some(position..position.checked_add(length)?)
}

/// A packed column is still encoded.
#[derive(Clone, Copy)]
pub struct Packed<'a> {
    shared_times: &'a [u8],
    column: &'a [u8],
    base: &'a [u8],
}

impl<'a> Packed<'a> {
    pub fn new(shared_times: &'a [u8], column: &'a [u8], base: &'a [u8]) -> Self {
        Self {
            shared_times,
            column,
            base,
        }
    }

    pub fn checksum(self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        for bytes in [self.shared_times, self.column, self.base] {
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

    /// Appends the values multiplied by a power of ten, and gives that power.
    pub fn append_scaled_to(self, out: &mut Column) -> Result<f64> {
        let mut decode = || {
            let (mut column, mut shared) = (Input(self.column), Input(self.shared_times));
            let times = match column.0 {
                [OWN_TIMES, rest @ ..] => {
                    column = Input(rest);
                    &mut column
                }
                _ => &mut shared,
            };
            let count = times
                .varint()
                .filter(|count| (1..=HOUR_MS as u64).contains(count))?
                as usize;
            times.integers(count, &mut out.times, |time| time)?;
            let [kind @ (FOLLOWS | OPPOSES), rest @ ..] = column.0 else {
                return column.scaled_values(count, &mut out.values);
            };
            let (mut rest, mut base) = (Input(rest), Vec::new());
            read_range(&mut rest)?;
            rest.values(count, &mut out.values)?;
            Input(self.base).values(count, &mut base)?;
            for (value, base) in out.values.iter_mut().rev().zip(base.iter().rev()) {
                *value += sign(*kind) * base;
            }
            Some(1.0)
        };
        decode().ok_or_else(damaged)
    }
}

pub fn with_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    let checksum = crc32fast::hash(&bytes);
    bytes.extend(checksum.to_le_bytes());
    bytes
}

/// Verifies the checksum, and gives back what `with_checksum` was given.
pub fn checked(bytes: &[u8]) -> Result<&[u8]> {
    match bytes.split_last_chunk() {
        Some((body, sum)) if crc32fast::hash(body) == u32::from_le_bytes(*sum) => Ok(body),
        _ => Err(damaged()),
    }
}

pub fn damaged() -> Error {
    Error::Damaged("stored samples fail their check".into())
}

/// A `Block` has passed its checksum.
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
            let column = input.bytes()?;
            let base = self.0.get(base_of(column)?)?;
            Some((series, Packed::new(shared_times?, column, base)))
        })
    }
}

/// Collects the pieces of each series from some blocks, in the order of the blocks.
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn a_column_like_the_one_before_comes_back_bit_for_bit(
            steps in prop::collection::vec(-50..50, 60..200),
            unit in prop::sample::select(&[1.0, 0.1, 1048576.0, 1e300][..]),
            (offset, factor) in prop::sample::select(
                &[(0.0, 1.0), (8e10, -1.0), (0.3, 1.0), (-0.0, -1.0)][..]
            ),
            (place, odd) in (any::<prop::sample::Index>(), prop::num::f64::ANY),
        ) {
            let first: Vec<f64> = steps.iter().map(|&step| f64::from(step) * unit).collect();
            let mut second: Vec<f64> = first.iter().map(|value| offset + factor * value).collect();
            *place.get_mut(&mut second) = odd;
            let times: Vec<i64> = (0..steps.len() as i64).collect();
            let mut packer = Packer::new(Effort::Small);
            packer.add(1, &times, &first);
            packer.add(2, &times, &second);
            let block = Block::check(packer.finish()).unwrap();
            let read = join(block.columns().map(|(_, packed)| packed)).unwrap().values;
            let bits = |list: &[f64]| list.iter().map(|value| value.to_bits()).collect::<Vec<_>>();
            prop_assert_eq!(bits(&read), bits(&[first, second].concat()));
        }
    }
}
