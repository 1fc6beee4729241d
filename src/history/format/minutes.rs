//! Packs the sums of each minute of a column. They answer windows of whole minutes, so that the
//! samples need not be read.

use super::block::{Column, checked, damaged, with_checksum};
use super::codec::{Effort, Input, decimal_scale, put_integers, put_values, put_varint};
use super::weights::{Sums, Weights};
use crate::history::Result;

pub const MINUTE_MS: i64 = 60_000;
/// The sums take about 400 bytes. A column that packs into less than this is quick to read.
pub const WORTH_FROM_BYTES: u32 = 1024;

pub fn pack(column: &Column, weights: Weights) -> Vec<u8> {
    let minute_of = |time: &i64| (time - 1).div_euclid(MINUTE_MS);
    let (mut minutes, mut sums, mut from) = (Vec::new(), Vec::new(), 0);
    for times in column.times.chunk_by(|a, b| minute_of(a) == minute_of(b)) {
        minutes.push(minute_of(&times[0]));
        sums.push(weights.sum(column, 1.0, from..from + times.len()));
        from += times.len();
    }
    // A sum of short decimals is a short decimal, but for the rounding on the way.
    let scale = decimal_scale(&[&column.values, weights.lead_value.as_slice()].concat());
    let total = |sums: &Sums| scale.map_or(sums.total, |by| (sums.total * by).round() / by);
    let mut bytes = Vec::new();
    put_varint(&mut bytes, minutes.len() as u64);
    let counts = sums.iter().map(|sums| sums.count).collect();
    let covered = sums.iter().map(|sums| sums.covered_ms).collect();
    for list in [minutes, counts, covered] {
        put_integers(&mut bytes, &list, Effort::Quick);
    }
    let fields: [&dyn Fn(&Sums) -> f64; 3] = [&total, &|sums| sums.min, &|sums| sums.max];
    for field in fields {
        let list: Vec<f64> = sums.iter().map(field).collect();
        put_values(&mut bytes, &list, Effort::Quick);
    }
    with_checksum(bytes)
}

/// Hands `each` the last millisecond and the sums of every minute that has samples.
pub fn unpack(bytes: &[u8], mut each: impl FnMut(i64, Sums)) -> Result<()> {
    let mut input = Input(checked(bytes)?);
    let mut decode = || {
        let count = input.varint().filter(|count| (1..=60).contains(count))? as usize;
        let mut integers = Vec::with_capacity(3 * count);
        let mut values = Vec::with_capacity(3 * count);
        (0..3).try_for_each(|_| input.integers(count, &mut integers, |integer| integer))?;
        (0..3).try_for_each(|_| input.values(count, &mut values))?;
        for n in 0..count {
            let sums = Sums {
                count: integers[count + n],
                covered_ms: integers[2 * count + n],
                total: values[n],
                min: values[count + n],
                max: values[2 * count + n],
            };
            each(integers[n].checked_add(1)?.checked_mul(MINUTE_MS)?, sums);
        }
        Some(())
    };
    decode().ok_or_else(damaged)
}
