//! Lossless codecs for lists of integers and of values. docs/history.md gives the bytes.

use std::io::Write;

use flate2::write::DeflateEncoder;
use flate2::{Compression, Decompress, FlushDecompress};
use pco::standalone::{simple_compress, simple_decompress_into};
use pco::{ChunkConfig, DeltaSpec, ModeSpec};

const LINEAR: u8 = 0;
const DELTAS: u8 = 1;
const PCO_32: u8 = 2;
const PCO_64: u8 = 3;
const DEFLATED: u8 = 4;
const DEFLATED_DELTAS: u8 = 5;
const CONSTANT: u8 = 6;
/// A list's first byte has its codec in these low bits, and the scale of values above them.
const CODEC_BITS: u8 = 3;
const LONGEST_VARINT: usize = 10;

/// A value is an integer over one of these, or else is stored as its bits.
const SCALES: [f64; 10] = [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9];
const BITS: u8 = 15;

/// Whether a list is worth compressing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    Quick,
    Small,
}

pub fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub fn put_signed(out: &mut Vec<u8>, value: i64) {
    put_varint(out, ((value << 1) ^ (value >> 63)) as u64);
}

pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// Appends a list that is not empty. Its length is the caller's to store.
pub fn put_integers(out: &mut Vec<u8>, list: &[i64], effort: Effort) {
    let first = list[0];
    let step = list.get(1).map_or(0, |second| second.wrapping_sub(first));
    if deltas(list).all(|delta| delta == step) {
        out.push(if step == 0 { CONSTANT } else { LINEAR });
        put_signed(out, first);
        if step != 0 {
            put_signed(out, step);
        }
        return;
    }
    let unit = common_unit(list);
    let reduced: Vec<i64> = match unit {
        1 => list.iter().map(|value| value.wrapping_sub(first)).collect(),
        _ => {
            let reduce = |value: &i64| value.wrapping_sub(first) / unit;
            list.iter().map(reduce).collect()
        }
    };
    let compressed = (effort == Effort::Small && list.len() > 32)
        .then(|| compress(&reduced))
        .flatten();
    out.push(compressed.as_ref().map_or(DELTAS, |(codec, _)| *codec));
    put_signed(out, first);
    put_signed(out, unit);
    match compressed {
        Some((_, bytes)) => put_bytes(out, &bytes),
        None => deltas(&reduced).for_each(|delta| put_signed(out, delta)),
    }
}

fn deltas(list: &[i64]) -> impl Iterator<Item = i64> {
    list.windows(2).map(|pair| pair[1].wrapping_sub(pair[0]))
}

/// The greatest common divisor of the distances from the first: clocks move in steps of 15 MHz,
/// and memory in pages.
fn common_unit(list: &[i64]) -> i64 {
    let mut unit = 0;
    for pair in list.windows(2).filter(|pair| pair[0] != pair[1]) {
        let mut rest = pair[1].wrapping_sub(list[0]).unsigned_abs();
        while unit != 0 {
            (rest, unit) = (unit, rest % unit);
        }
        unit = rest;
        if unit == 1 {
            break;
        }
    }
    i64::try_from(unit).unwrap_or(1)
}

/// The smallest of three tries. Deflate wins where stretches repeat, and pco on noise.
fn compress(list: &[i64]) -> Option<(u8, Vec<u8>)> {
    let plain = deflate(list.iter().copied())?;
    let differences = deflate([0].into_iter().chain(deltas(list)))?;
    let drifts = differences.len() * 9 < plain.len() * 10;
    let config = ChunkConfig::default()
        .with_mode_spec(ModeSpec::Classic)
        .with_delta_spec(DeltaSpec::TryConsecutive(drifts.into()));
    let pco = if list.iter().all(|&value| i32::try_from(value).is_ok()) {
        let narrow: Vec<i32> = list.iter().map(|&value| value as i32).collect();
        (PCO_32, simple_compress(&narrow, &config).ok()?)
    } else {
        (PCO_64, simple_compress(list, &config).ok()?)
    };
    let tries = [pco, (DEFLATED, plain), (DEFLATED_DELTAS, differences)];
    tries.into_iter().min_by_key(|(_, bytes)| bytes.len())
}

fn deflate(list: impl Iterator<Item = i64>) -> Option<Vec<u8>> {
    let mut varints = Vec::new();
    list.for_each(|value| put_signed(&mut varints, value));
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(&varints).ok()?;
    encoder.finish().ok()
}

/// Appends values, bit for bit. Readings are short decimals, which compress best as integers.
pub fn put_values(out: &mut Vec<u8>, values: &[f64], effort: Effort) {
    let mut integers = Vec::with_capacity(values.len());
    let scale = SCALES.iter().position(|&scale| {
        integers.clear();
        values.iter().all(|&value| {
            let integer = (value * scale + 0.5_f64.copysign(value)) as i64;
            integers.push(integer);
            (integer as f64 / scale).to_bits() == value.to_bits()
        })
    });
    if scale.is_none() {
        integers = values.iter().map(|value| value.to_bits() as i64).collect();
    }
    let start = out.len();
    put_integers(out, &integers, effort);
    out[start] |= scale.map_or(BITS, |digits| digits as u8) << CODEC_BITS;
}

/// Bytes being decoded. Every method gives `None` for bytes that no encoder wrote.
#[derive(Clone, Copy)]
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline(always)]
    pub fn varint(&mut self) -> Option<u64> {
        // Lengths of one and two bytes alternate at random, so no branch tells them apart.
        if let [low, high, ..] = *self.0
            && low & high < 0x80
        {
            let more = u64::from(low >> 7);
            self.0 = &self.0[1 + more as usize..];
            return Some(u64::from(low & 0x7f) | (u64::from(high) * more) << 7);
        }
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    #[inline(always)]
    pub fn signed(&mut self) -> Option<i64> {
        let value = self.varint()?;
        Some((value >> 1) as i64 ^ -((value & 1) as i64))
    }

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = usize::try_from(self.varint()?).ok()?;
        self.0.split_off(..length)
    }

    /// Appends `count` integers to `out`, each through `convert`.
    pub fn integers<T: Copy>(
        &mut self,
        count: usize,
        out: &mut Vec<T>,
        convert: impl Fn(i64) -> T,
    ) -> Option<()> {
        let (codec, first) = (self.byte()? % (1 << CODEC_BITS), self.signed()?);
        let unit = if codec == CONSTANT { 0 } else { self.signed()? };
        let restore = |reduced: i64| convert(first.wrapping_add(reduced.wrapping_mul(unit)));
        match codec {
            CONSTANT => out.resize(out.len() + count, restore(0)),
            LINEAR => out.extend((0..count as i64).map(restore)),
            DELTAS => {
                out.push(restore(0));
                self.varints(count - 1, true, out, restore)?;
            }
            DEFLATED | DEFLATED_DELTAS => {
                let mut varints = Vec::with_capacity(count * LONGEST_VARINT);
                let mut inflater = Decompress::new(false);
                let status =
                    inflater.decompress_vec(self.bytes()?, &mut varints, FlushDecompress::Finish);
                status.ok()?;
                Input(&varints).varints(count, codec == DEFLATED_DELTAS, out, restore)?;
            }
            PCO_32 => {
                let narrow = self.decompress::<i32>(count)?.into_iter();
                out.extend(narrow.map(|reduced| restore(reduced.into())));
            }
            PCO_64 => out.extend(self.decompress(count)?.into_iter().map(restore)),
            _ => return None,
        }
        Some(())
    }

    fn varints<T: Copy>(
        &mut self,
        count: usize,
        are_deltas: bool,
        out: &mut Vec<T>,
        restore: impl Fn(i64) -> T,
    ) -> Option<()> {
        let (start, mut input, mut reduced) = (out.len(), *self, 0);
        out.resize(start + count, restore(0));
        for slot in &mut out[start..] {
            reduced = input
                .signed()?
                .wrapping_add(if are_deltas { reduced } else { 0 });
            *slot = restore(reduced);
        }
        *self = input;
        Some(())
    }

    fn decompress<T: pco::data_types::Number>(&mut self, count: usize) -> Option<Vec<T>> {
        let mut list = vec![T::default(); count];
        let progress = simple_decompress_into(self.bytes()?, &mut list).ok()?;
        (progress.n_processed == count).then_some(list)
    }

    pub fn values(&mut self, count: usize, out: &mut Vec<f64>) -> Option<()> {
        match self.0.first()? >> CODEC_BITS {
            0 => self.integers(count, out, |integer| integer as f64),
            BITS => self.integers(count, out, |bits| f64::from_bits(bits as u64)),
            digits => {
                let scale = *SCALES.get(usize::from(digits))?;
                self.integers(count, out, |integer| integer as f64 / scale)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn lists() -> impl Strategy<Value = Vec<f64>> {
        let edges = [0.0, -0.0, f64::MAX, f64::MIN, 5e-324, 9.3e18, -9.3e18];
        prop_oneof![
            vec(any::<u64>().prop_map(f64::from_bits), 1..80),
            vec(prop::sample::select(edges.to_vec()), 1..80),
            vec((-9000..700_000).prop_map(|n| f64::from(n) / 1e3), 1..80),
            vec((20..132).prop_map(|n| f64::from(n) * 15e6), 1..80),
            vec((0..1_i64 << 50).prop_map(|n| n as f64), 1..80),
        ]
    }

    #[test]
    fn each_codec_wins_on_its_kind_of_list_and_reads_back() {
        let noise = |n: i64| (n * n * n % 1_000_003 * 7919) % 1009;
        let kinds: [(u8, &dyn Fn(i64) -> i64); 4] = [
            (PCO_32, &noise),
            (PCO_64, &|n| (n << 32) + noise(n)),
            (DEFLATED, &|n| noise(noise(n / 5) % 6 * 5 + n % 5) % 61),
            (DEFLATED_DELTAS, &|n| n * 500 + noise(n % 50)),
        ];
        for (codec, kind) in kinds {
            let list: Vec<i64> = (0..3600).map(kind).collect();
            let (mut bytes, mut decoded) = (Vec::new(), Vec::new());
            put_integers(&mut bytes, &list, Effort::Small);
            Input(&bytes).integers(list.len(), &mut decoded, |n| n);
            assert_eq!((bytes[0], decoded), (codec, list));
        }
    }

    #[test]
    fn constant_values_and_regular_times_cost_a_few_bytes() {
        let mut out = Vec::new();
        put_values(&mut out, &[0.37; 3600], Effort::Small);
        let times: Vec<i64> = (0..3600).map(|n| 1_800_000_000_000 + n * 1000).collect();
        put_integers(&mut out, &times, Effort::Small);
        assert_eq!(out.len(), 2 + 9);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn values_come_back_bit_for_bit(values in lists(), small: bool) {
            let (mut bytes, mut decoded) = (Vec::new(), Vec::new());
            put_values(&mut bytes, &values, if small { Effort::Small } else { Effort::Quick });
            let mut input = Input(&bytes);
            prop_assert_eq!(input.values(values.len(), &mut decoded), Some(()));
            prop_assert!(input.0.is_empty());
            let bits = |list: &[f64]| list.iter().map(|value| value.to_bits()).collect::<Vec<_>>();
            prop_assert_eq!(bits(&decoded), bits(&values));
        }

        #[test]
        fn altered_bytes_give_a_whole_list_or_none(
            values in lists(), place: prop::sample::Index, byte: u8,
        ) {
            let (mut bytes, mut decoded) = (Vec::new(), Vec::new());
            put_values(&mut bytes, &values, Effort::Small);
            *place.get_mut(&mut bytes) = byte;
            if Input(&bytes).values(values.len(), &mut decoded).is_some() {
                prop_assert_eq!(decoded.len(), values.len());
            }
        }
    }
}
