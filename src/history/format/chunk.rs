//! Stores and reads sealed samples. A chunk is a compressed block with a summary of each column.

use std::ffi::CStr;
use std::ops::Range;

use rusqlite::blob::Blob;
use rusqlite::{Connection, MAIN_DB, params};

use super::block::{Column, Packed, Packer, Place, base_of, damaged};
use super::codec::{Effort, Input};
use super::minutes;
use super::weights::{Sums, Weights};
use crate::history::{HOUR_MS, Result, hour_of};

/// A summary has what is known of a column without reading it.
#[derive(Clone, Copy, Debug)]
pub struct Summary {
    pub first_ms: i64,
    pub last_ms: i64,
    pub sums: Sums,
    pub weights: Weights,
}

impl Summary {
    pub fn of(column: &Column, weights: Weights) -> Self {
        let count = column.times.len();
        Self {
            first_ms: column.times[0],
            last_ms: column.times[count - 1],
            sums: weights.sum(column, 1.0, 0..count),
            weights,
        }
    }
}

/// `Sealed` says where a sealed column is stored.
#[derive(Clone, Debug)]
pub struct Sealed {
    pub chunk: i64,
    place: Place,
    /// The column's minute sums lie in this range of the chunk's `minutes`, which may be empty.
    minutes: Range<usize>,
}

impl Sealed {
    pub fn has_minutes(&self) -> bool {
        !self.minutes.is_empty()
    }
}

/// A chunk collects columns until it is stored.
pub struct Chunk {
    packer: Packer,
    minutes: Vec<u8>,
    columns: Vec<(i64, Summary, Place, Range<usize>)>,
}

impl Chunk {
    pub fn new() -> Self {
        Self {
            packer: Packer::new(Effort::Small),
            minutes: Vec::new(),
            columns: Vec::new(),
        }
    }

    pub fn add(&mut self, series: i64, column: &Column, weights: Weights) {
        let place = self.packer.add(series, &column.times, &column.values);
        let mut at = 0..0;
        if place.length >= minutes::WORTH_FROM_BYTES {
            at.start = self.minutes.len();
            self.minutes.extend(minutes::pack(column, weights));
            at.end = self.minutes.len();
        }
        let summary = Summary::of(column, weights);
        self.columns.push((series, summary, place, at));
    }

    /// Stores the chunk, and its summaries in the table `summaries`. An import gives no uptime.
    pub fn store(
        self,
        db: &Connection,
        summaries: &str,
        gpu_id: i64,
        uptime_ms: Option<i64>,
    ) -> Result<()> {
        let Some(last_ms) = self.columns.iter().map(|(_, s, ..)| s.last_ms).max() else {
            return Ok(());
        };
        let hour = hour_of(last_ms);
        let id = db
            .prepare_cached("INSERT INTO chunks VALUES (NULL, ?1, ?2, ?3, ?4 IS NULL, ?4)")?
            .insert((gpu_id, hour, last_ms, uptime_ms))?;
        db.execute(
            "INSERT INTO chunk_blocks VALUES (?, ?, ?)",
            (id, self.minutes, self.packer.finish()),
        )?;
        let mut insert = db.prepare_cached(&format!(
            "INSERT INTO {summaries} VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        ))?;
        for (series, summary, place, minutes) in self.columns {
            let Summary { sums, weights, .. } = summary;
            insert.execute(params![
                series,
                hour,
                id,
                summary.first_ms - hour * HOUR_MS,
                summary.last_ms - hour * HOUR_MS,
                sums.count,
                sums.covered_ms,
                // SQLite has no NaN, which sums of absurd values could reach.
                if sums.total.is_nan() { 0.0 } else { sums.total },
                sums.min,
                sums.max,
                weights.interval_ms,
                weights.lead_ms,
                weights.lead_value,
                place.position,
                place.length,
                place.checksum as i32,
                minutes.start as u32,
                minutes.len() as u32,
            ])?;
        }
        Ok(())
    }
}

/// Gives the summaries of a series in the hours that `(start, end]` touches.
pub fn summaries(
    db: &Connection,
    (series, is_counter): (i64, bool),
    (start, end): (i64, i64),
) -> Result<Vec<(Summary, Sealed)>> {
    let mut select = db.prepare_cached(
        "SELECT * FROM summaries WHERE series_id = ? AND hour BETWEEN ? AND ?
         ORDER BY hour, chunk_id",
    )?;
    let hours = (series, start.div_euclid(HOUR_MS), hour_of(end));
    let rows = select.query_map(hours, |row| {
        let hour_start = row.get::<_, i64>(1)?.saturating_mul(HOUR_MS);
        let summary = Summary {
            first_ms: hour_start.saturating_add(row.get(3)?),
            last_ms: hour_start.saturating_add(row.get(4)?),
            sums: Sums {
                count: row.get(5)?,
                covered_ms: row.get(6)?,
                total: row.get(7)?,
                min: row.get(8)?,
                max: row.get(9)?,
            },
            weights: Weights {
                is_counter,
                interval_ms: row.get(10)?,
                lead_ms: row.get(11)?,
                lead_value: row.get(12)?,
            },
        };
        let place = Place {
            position: row.get(13)?,
            length: row.get(14)?,
            checksum: row.get::<_, i32>(15)? as u32,
        };
        let start = row.get::<_, u32>(16)? as usize;
        let sealed = Sealed {
            chunk: row.get(2)?,
            place,
            minutes: start..start + row.get::<_, u32>(17)? as usize,
        };
        Ok((summary, sealed))
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}

/// Reads single columns out of chunks. Its methods give `None` for a chunk that has expired.
pub struct ChunkReader<'a> {
    db: &'a Connection,
    /// Moving an open blob to another row is far cheaper than opening one.
    open: Option<(&'static CStr, Blob<'a>)>,
}

impl<'a> ChunkReader<'a> {
    pub fn new(db: &'a Connection) -> Self {
        Self { db, open: None }
    }

    /// Appends the column with its values multiplied by a power of ten, and gives that power.
    pub fn column(&mut self, sealed: &Sealed, out: &mut Column) -> Result<Option<f64>> {
        let Some(blob) = self.blob(c"block", sealed.chunk)? else {
            return Ok(None);
        };
        let start = read(blob, 0..blob.len().min(10))?;
        let mut rest = Input(&start);
        let length = rest.varint().ok_or_else(damaged)? as usize;
        let position = start.len() - rest.0.len();
        let times = read(blob, position..position.saturating_add(length))?;
        let position = sealed.place.position as usize;
        let stored = read(blob, position..position + sealed.place.length as usize)?;
        let base = read(blob, base_of(&stored).ok_or_else(damaged)?)?;
        let packed = Packed::new(&times, &stored, &base);
        if packed.checksum() != sealed.place.checksum {
            return Err(damaged());
        }
        packed.append_scaled_to(out).map(Some)
    }

    pub fn minutes(&mut self, sealed: &Sealed, each: impl FnMut(i64, Sums)) -> Result<Option<()>> {
        let blob = self.blob(c"minutes", sealed.chunk)?;
        blob.map(|blob| minutes::unpack(&read(blob, sealed.minutes.clone())?, each))
            .transpose()
    }

    fn blob(&mut self, column: &'static CStr, id: i64) -> Result<Option<&Blob<'a>>> {
        let opened = match self.open.take().filter(|(open, _)| *open == column) {
            Some((_, mut blob)) => blob.reopen(id).map(|()| blob),
            None => self
                .db
                .blob_open(MAIN_DB, c"chunk_blocks", column, id, true),
        };
        match opened {
            Ok(blob) => Ok(Some(&self.open.insert((column, blob)).1)),
            Err(error) => {
                let mut stored = self
                    .db
                    .prepare_cached("SELECT 1 FROM chunks WHERE id = ?")?;
                match stored.exists([id])? {
                    true => Err(error.into()),
                    false => Ok(None),
                }
            }
        }
    }
}

fn read(blob: &Blob, range: Range<usize>) -> Result<Vec<u8>> {
    if range.end > blob.len() {
        return Err(damaged());
    }
    let mut bytes = vec![0; range.len()];
    blob.read_at_exact(&mut bytes, range.start)?;
    Ok(bytes)
}
