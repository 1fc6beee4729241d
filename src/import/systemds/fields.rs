//! Reads the eight lines of a GPU block.

use super::{count, milliseconds};
use crate::apps::GpuField::{self, *};
use crate::apps::{Group, Quantity};
use crate::import::quoted;

/// Each line is listed by its label without spaces, with its fields in the order of its values.
#[rustfmt::skip]
const LINES: [(&str, &[GpuField]); 8] = [
    ("CUDA/CuLibrariesinittime:", &[InitTime, LibrariesInitTime]),
    ("NumberofexecutedGPUinst:", &[ExecutedInstructions]),
    ("GPUmemalloctime(alloc(success/fail)/dealloc/set0):",
        &[AllocTime, AllocSuccessTime, AllocFailedTime, DeAllocTime, MemSet0Time]),
    ("GPUmemalloccount(alloc(success/fail/reuse)/dealloc/set0):",
        &[AllocCount, AllocSuccessCount, AllocFailedCount, AllocReuseCount, DeAllocCount, MemSet0Count]),
    ("GPUmemtxtime(toDev(d2f/s2d)/fromDev(f2d/s2h)/evict(d2s/size)):",
        &[ToDevTime, Double2FloatTime, FromShadowToDevTime, FromDevTime, Float2DoubleTime,
          FromShadowToHostTime, EvictTime, FromDevToShadowTime, EvictSizeTime]),
    ("GPUmemtxcount(toDev(d2f/s2d)/fromDev(f2d/s2h)/evict(d2s/size)):",
        &[ToDevCount, Double2FloatCount, FromShadowToDevCount, FromDevCount, Float2DoubleCount,
          FromShadowToHostCount, EvictCount, FromDevToShadowCount, EvictSizeCount]),
    ("GPUconversiontime(sparseConv/sp2dense/dense2sp):",
        &[SparseConversionTime, SparseToDenseTime, DenseToSparseTime]),
    ("GPUconversioncount(sparseConv/sp2dense/dense2sp):",
        &[SparseConversionCount, SparseToDenseCount, DenseToSparseCount]),
];

/// Gives the values of a line of the block in the units of a push, or `None` for any other line.
pub fn of_line(line: &str) -> Result<Option<Vec<(GpuField, f64)>>, String> {
    if !line.contains("GPU") && !line.contains("CUDA/") {
        return Ok(None);
    }
    let line = line.replace(char::is_whitespace, "");
    let known = LINES
        .iter()
        .find_map(|(label, fields)| Some((line.split_once(label)?.1, fields)));
    let Some((text, fields)) = known else {
        let stems = LINES.iter().filter_map(|(label, _)| label.split_once('('));
        let mut labels = stems.filter_map(|(stem, _)| line.split_once(stem)?.1.strip_prefix('('));
        return match labels.next() {
            None => Ok(None),
            Some(rest) if rest.contains("):") => Err("this is an older layout, from before SystemML 1.2, whose labels do not match its values; use a log of 1.2 or later".into()),
            Some(_) => Err(cut(None)),
        };
    };
    let values = match GpuField::FIELDS[fields[0] as usize].quantity {
        Quantity::Time => numbers(text, "sec", |time| Some(milliseconds(time)? * 1e6)),
        _ => numbers(text, ".", count),
    };
    match values {
        Some(values) if values.len() == fields.len() => {
            Ok(Some(fields.iter().copied().zip(values).collect()))
        }
        _ => Err(cut(Some(text))),
    }
}

/// Reads the numbers before `end`. Without its `end`, a line's last number may have lost digits.
fn numbers(text: &str, end: &str, parse: fn(&str) -> Option<f64>) -> Option<Vec<f64>> {
    let (numbers, rest) = text.split_once(end)?;
    if rest.starts_with(|c: char| c.is_ascii_digit()) {
        return None;
    }
    let numbers = numbers.split(['(', '/', ')']);
    numbers
        .filter(|number| !number.is_empty())
        .map(parse)
        .collect()
}

fn cut(values: Option<&str>) -> String {
    let shown = values.map(|text| format!(" ({})", quoted(text.as_bytes())));
    format!(
        "a line of GPU statistics is cut short or damaged{}; mend it or delete it",
        shown.unwrap_or_default()
    )
}
