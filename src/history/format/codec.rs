//! Encodes lists of integers and of values without loss. `docs/internals/file-format.md` describes
//! the bytes.

use libdeflater::{CompressionLvl, Compressor, Decompressor};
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

/// A value is stored as an integer over one of these scales, or else as its bits.
const SCALES: [f64; 10] = [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9];
const BITS: u8 = 15;

/// The effort says whether a list is worth compressing.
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

/// Appends a list that is not empty. The caller has to store its length.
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

/// Gives the greatest common divisor of the distances from the first item. It is often large,
/// because clocks move in steps of 15 MHz, and memory in pages.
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

/// Tries three codecs and gives the smallest result. Deflate wins where patterns repeat, and pco
/// wins on noise.
fn compress(list: &[i64]) -> Option<(u8, Vec<u8>)> {
    let mut deflater = Compressor::new(CompressionLvl::default());
    let plain = deflate(&mut deflater, list.iter().copied())?;
    let differences = deflate(&mut deflater, [0].into_iter().chain(deltas(list)))?;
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

fn deflate(deflater: &mut Compressor, list: impl Iterator<Item = i64>) -> Option<Vec<u8>> {
    let (mut varints, mut out) = (Vec::new(), Vec::new());
    list.for_each(|value| put_signed(&mut varints, value));
    put_varint(&mut out, varints.len() as u64);
    let start = out.len();
    out.resize(start + deflater.deflate_compress_bound(varints.len()), 0);
    let length = deflater
        .deflate_compress(&varints, &mut out[start..])
        .ok()?;
    out.truncate(start + length);
    Some(out)
}

/// Appends values, bit for bit. Readings are short decimals, which compress best as integers.
pub fn put_values(out: &mut Vec<u8>, values: &[f64], effort: Effort) {
    let (digits, integers) = as_decimals(values).unwrap_or_else(|| {
        let bits = values.iter().map(|value| value.to_bits() as i64);
        (BITS, bits.collect())
    });
    let start = out.len();
    put_integers(out, &integers, effort);
    out[start] |= digits << CODEC_BITS;
}

/// Gives the least power of ten that makes all the values whole.
pub fn decimal_scale(values: &[f64]) -> Option<f64> {
    as_decimals(values).map(|(digits, _)| SCALES[usize::from(digits)])
}

fn as_decimals(values: &[f64]) -> Option<(u8, Vec<i64>)> {
    let mut integers = Vec::with_capacity(values.len());
    let digits = SCALES.iter().position(|&scale| {
        integers.clear();
        values.iter().all(|&value| {
            let integer = (value * scale + 0.5_f64.copysign(value)) as i64;
            integers.push(integer);
            (integer as f64 / scale).to_bits() == value.to_bits()
        })
    })?;
    Some((digits as u8, integers))
}

fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}

/// Reads the `count` varints that fill `bytes`. Their lengths alternate at random, so this has no
/// branch on them: going backwards, a byte either starts a number or extends it.
fn split_varints(bytes: &[u8], count: usize) -> Option<Vec<u64>> {
    let (mut list, mut place, mut value) = (vec![0; count], count, 0_u64);
    for &byte in bytes.iter().rev() {
        let extends = (byte as i8 >> 7) as u64;
        place = place.wrapping_sub(1).wrapping_sub(extends as usize);
        value = (value << 7 & extends) | u64::from(byte & 0x7f);
        *list.get_mut(place)? = value;
    }
    (place == 0).then_some(list)
}

/// Appends what zigzagged numbers stand for, each through `restore`.
fn extend<T>(
    out: &mut Vec<T>,
    zigzagged: impl Iterator<Item = u64>,
    are_deltas: bool,
    restore: impl Fn(i64) -> T,
) {
    let (numbers, mut sum) = (zigzagged.map(unzigzag), 0_i64);
    match are_deltas {
        true => out.extend(numbers.map(move |delta| {
            sum = sum.wrapping_add(delta);
            restore(sum)
        })),
        false => out.extend(numbers.map(restore)),
    }
}

/// An input holds the bytes that are still to be decoded. Every method gives `None` for bytes that
/// no encoder wrote.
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
        self.varint().map(unzigzag)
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
        convert: impl Fn(i64) -> T + Copy,
    ) -> Option<()> {
        let (codec, first) = (self.byte()? % (1 << CODEC_BITS), self.signed()?);
        let unit = if codec == CONSTANT { 0 } else { self.signed()? };
        let restore = move |reduced: i64| convert(first.wrapping_add(reduced.wrapping_mul(unit)));
        match codec {
            CONSTANT => out.resize(out.len() + count, restore(0)),
            LINEAR => {
                // Adding runs in vector registers, and multiplying does not.
                let mut item = first.wrapping_sub(unit);
                out.extend((0..count).map(move |_| {
                    item = item.wrapping_add(unit);
                    convert(item)
                }));
            }
            DELTAS => {
                let (start, mut input, mut reduced) = (out.len(), *self, 0_i64);
                out.resize(start + count, restore(0));
                for slot in &mut out[start + 1..] {
                    reduced = reduced.wrapping_add(input.signed()?);
                    *slot = restore(reduced);
                }
                *self = input;
            }
            DEFLATED | DEFLATED_DELTAS => {
                let (varints, are_deltas) = (self.inflate(count)?, codec == DEFLATED_DELTAS);
                if varints.len() == count {
                    extend(out, varints.into_iter().map(u64::from), are_deltas, restore);
                } else {
                    let numbers = split_varints(&varints, count)?;
                    extend(out, numbers.into_iter(), are_deltas, restore);
                }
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

    fn inflate(&mut self, count: usize) -> Option<Vec<u8>> {
        let mut payload = Input(self.bytes()?);
        let length = payload.varint()?;
        let mut varints = vec![0; length.min((count * LONGEST_VARINT) as u64) as usize];
        let inflated = Decompressor::new().deflate_decompress(payload.0, &mut varints);
        (inflated.ok()? as u64 == length).then_some(varints)
    }

    fn decompress<T: pco::data_types::Number>(&mut self, count: usize) -> Option<Vec<T>> {
        let mut list = vec![T::default(); count];
        let progress = simple_decompress_into(self.bytes()?, &mut list).ok()?;
        (progress.n_processed == count).then_some(list)
    }

    pub fn values(&mut self, count: usize, out: &mut Vec<f64>) -> Option<()> {
        let start = out.len();
        let scale = self.scaled_values(count, out)?;
        unscale(&mut out[start..], scale);
        Some(())
    }

    /// Appends the values multiplied by a power of ten, and gives that power. Dividing takes as
    /// long as all the rest, and a sum needs to divide only once.
    pub fn scaled_values(&mut self, count: usize, out: &mut Vec<f64>) -> Option<f64> {
        match self.0.first()? >> CODEC_BITS {
            BITS => {
                self.integers(count, out, |bits| f64::from_bits(bits as u64))?;
                Some(1.0)
            }
            digits => {
                self.integers(count, out, |integer| integer as f64)?;
                SCALES.get(usize::from(digits)).copied()
            }
        }
    }
}

pub fn unscale(values: &mut [f64], scale: f64) {
    if scale != 1.0 {
        values.iter_mut().for_each(|value| *value /= scale);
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
        fn varints_of_any_length_split_backwards(numbers in vec((any::<u64>(), 0..64), 0..40)) {
            let numbers: Vec<u64> = numbers.iter().map(|(bits, shift)| bits >> shift).collect();
            let mut bytes = Vec::new();
            numbers.iter().for_each(|&number| put_varint(&mut bytes, number));
            prop_assert_eq!(split_varints(&bytes, numbers.len() + 1), None);
            prop_assert_eq!(split_varints(&bytes, numbers.len()), Some(numbers));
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
