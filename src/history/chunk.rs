//! Sealed samples: a compressed block, and a summary of each column in it.

use rusqlite::blob::Blob;
use rusqlite::{Connection, MAIN_DB, params};

use super::block::{Column, Packed, Packer, Place, damaged};
use super::codec::{Effort, Input};
use super::weights::{Sums, Weights};
use super::{HOUR_MS, Result, hour_of};

/// What is known of a column without reading it.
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
            sums: weights.sum(column, 0..count),
            weights,
        }
    }
}

/// A chunk in the making.
pub struct Chunk {
    packer: Packer,
    columns: Vec<(i64, Summary, Place)>,
}

impl Chunk {
    pub fn new() -> Self {
        Self {
            packer: Packer::new(Effort::Small),
            columns: Vec::new(),
        }
    }

    pub fn add(&mut self, series: i64, column: &Column, weights: Weights) {
        let place = self.packer.add(series, &column.times, &column.values);
        self.columns
            .push((series, Summary::of(column, weights), place));
    }

    /// Stores the chunk, and its summaries in the table `summaries`. An import gives no uptime.
    pub fn store(
        self,
        db: &Connection,
        summaries: &str,
        gpu_id: i64,
        uptime_ms: Option<i64>,
    ) -> Result<()> {
        let Some(last_ms) = self.columns.iter().map(|(_, s, _)| s.last_ms).max() else {
            return Ok(());
        };
        let hour = hour_of(last_ms);
        let id = db
            .prepare_cached("INSERT INTO chunks VALUES (NULL, ?1, ?2, ?3, ?4 IS NULL, ?4)")?
            .insert((gpu_id, hour, last_ms, uptime_ms))?;
        db.execute(
            "INSERT INTO chunk_blocks VALUES (?, ?)",
            (id, self.packer.finish()),
        )?;
        let mut insert = db.prepare_cached(&format!(
            "INSERT INTO {summaries} VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        ))?;
        for (series, summary, place) in self.columns {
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
            ])?;
        }
        Ok(())
    }
}

/// The summaries of a series in the hours that `(start, end]` touches, each with its chunk's id.
pub fn summaries(
    db: &Connection,
    (series, is_counter): (i64, bool),
    (start, end): (i64, i64),
) -> Result<Vec<(Summary, i64, Place)>> {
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
        Ok((summary, row.get(2)?, place))
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}

/// Appends one column of a chunk to `out`, reading no other. False if the chunk has expired.
pub fn read_column(db: &Connection, id: i64, place: Place, out: &mut Column) -> Result<bool> {
    let blob = match db.blob_open(MAIN_DB, c"chunk_blocks", c"block", id, true) {
        Ok(blob) => blob,
        Err(error) => {
            let mut stored = db.prepare_cached("SELECT 1 FROM chunks WHERE id = ?")?;
            return match stored.exists([id])? {
                true => Err(error.into()),
                false => Ok(false),
            };
        }
    };
    let start = read(&blob, 0, blob.len().min(10))?;
    let mut rest = Input(&start);
    let times_length = rest.varint().ok_or_else(damaged)?;
    let times = read(&blob, start.len() - rest.0.len(), times_length as usize)?;
    let column = read(&blob, place.position as usize, place.length as usize)?;
    let packed = Packed::new(&times, &column);
    if packed.checksum() != place.checksum {
        return Err(damaged());
    }
    packed.append_to(out)?;
    Ok(true)
}

fn read(blob: &Blob, position: usize, length: usize) -> Result<Vec<u8>> {
    if position.saturating_add(length) > blob.len() {
        return Err(damaged());
    }
    let mut bytes = vec![0; length];
    blob.read_at_exact(&mut bytes, position)?;
    Ok(bytes)
}
