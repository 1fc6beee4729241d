//! The head holds committed samples in quickly packed rows, until they are sealed into chunks.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use rusqlite::Connection;

use super::block::{self, Block};
use super::chunk::Chunk;
use super::weights::{Before, Weights};
use crate::history::{Result, hour_of, tables};
use crate::model::{Event, Timestamp};

/// A segment is the rows of one GPU and source that will make one chunk. Their times rise, and lie
/// within one hour.
pub struct HeadSegment {
    pub gpu_id: i64,
    pub first_ms: i64,
    pub last_ms: i64,
    rows: Vec<i64>,
    /// No later segment of the same GPU and source follows.
    is_latest: bool,
}

impl HeadSegment {
    pub fn blocks(&self, db: &Connection) -> Result<Vec<Result<Block>>> {
        let mut select = db.prepare_cached("SELECT block FROM head WHERE id = ?")?;
        let read = |id: &i64| Ok(Block::check(select.query_row([id], |row| row.get(0))?));
        self.rows.iter().map(read).collect()
    }
}

pub fn append(
    db: &Connection,
    (gpu_id, source): (i64, i64),
    times: RangeInclusive<i64>,
    block: &[u8],
) -> Result<()> {
    db.prepare_cached("INSERT INTO head VALUES (NULL, ?, ?, ?, ?, ?)")?
        .execute((gpu_id, source, times.start(), times.end(), block))?;
    Ok(())
}

/// Gives the segments of the whole head, in the order in which they were recorded.
pub fn segments(db: &Connection) -> Result<Vec<HeadSegment>> {
    let mut segments: Vec<HeadSegment> = Vec::new();
    let mut latest: BTreeMap<(i64, i64), usize> = BTreeMap::new();
    let mut select =
        db.prepare_cached("SELECT id, gpu_id, source, first_ms, last_ms FROM head ORDER BY id")?;
    for row in select.query_map([], |row| row.try_into())? {
        let (id, gpu_id, source, first_ms, last_ms): (i64, i64, i64, i64, i64) = row?;
        if let Some(&index) = latest.get(&(gpu_id, source)) {
            let segment = &mut segments[index];
            if follows(segment.last_ms, first_ms) {
                segment.rows.push(id);
                segment.last_ms = last_ms;
                continue;
            }
            segment.is_latest = false;
        }
        latest.insert((gpu_id, source), segments.len());
        segments.push(HeadSegment {
            gpu_id,
            first_ms,
            last_ms,
            rows: vec![id],
            is_latest: true,
        });
    }
    Ok(segments)
}

/// Tells whether a sample at `next_ms` may share a block with one at `last_ms`.
pub fn follows(last_ms: i64, next_ms: i64) -> bool {
    next_ms > last_ms && hour_of(next_ms) == hour_of(last_ms)
}

/// Tells whether a series is a counter, and gives its last sealed sample.
pub fn sealed_end(db: &Connection, series: i64) -> Result<(bool, Before)> {
    let (is_counter, time, value, interval_ms) = db
        .prepare_cached(
            "SELECT is_counter, last_ms, last_value, interval_ms FROM series WHERE id = ?",
        )?
        .query_row([series], |row| row.try_into())?;
    let before = Before {
        time,
        value,
        interval_ms,
    };
    Ok((is_counter, before))
}

/// Turns the head into chunks, in one transaction. What is still growing in `open_hour` stays.
pub fn seal(db: &Connection, open_hour: Option<i64>, uptime_ms: i64) -> Result<()> {
    let transaction = db.unchecked_transaction()?;
    let mut kept = Vec::new();
    for segment in segments(db)? {
        if segment.is_latest && Some(hour_of(segment.last_ms)) == open_hour {
            kept.extend(segment.rows);
        } else {
            seal_segment(db, &segment, uptime_ms)?;
        }
    }
    // Emptying a table frees its pages without writing them; deleting row by row writes them all.
    kept.sort_unstable();
    let mut select =
        db.prepare("SELECT gpu_id, source, first_ms, last_ms, block FROM head WHERE id = ?")?;
    let kept: Vec<(i64, i64, i64, i64, Vec<u8>)> = kept
        .iter()
        .map(|id| select.query_row([id], |row| row.try_into()))
        .collect::<Result<_, _>>()?;
    db.execute("DELETE FROM head", [])?;
    for (gpu_id, source, first_ms, last_ms, block) in kept {
        append(db, (gpu_id, source), first_ms..=last_ms, &block)?;
    }
    db.execute("UPDATE uptime SET total_ms = ?", [uptime_ms])?;
    Ok(transaction.commit()?)
}

fn seal_segment(db: &Connection, segment: &HeadSegment, uptime_ms: i64) -> Result<()> {
    let blocks = segment.blocks(db)?;
    // One damaged row must not hold up all that follow.
    let lost = blocks.iter().filter(|block| block.is_err()).count();
    if lost > 0 {
        let message = format!("left out {lost} damaged rows of recent samples; check the disk");
        tracing::error!("history: {message}");
        let event = Event {
            time: Timestamp(segment.last_ms),
            gpu: None,
            kind: "history".into(),
            code: None,
            message,
        };
        tables::add_event(db, &event)?;
    }
    let mut chunk = Chunk::new();
    for (series, pieces) in block::by_series(blocks.iter().flatten()) {
        let column = block::join(pieces)?;
        let (is_counter, before) = sealed_end(db, series)?;
        let weights = Weights::of(&column, is_counter, before);
        let end = weights.after(&column, before);
        db.prepare_cached(
            "UPDATE series SET last_ms = ?, last_value = ?, interval_ms = ? WHERE id = ?",
        )?
        .execute((end.time, end.value, end.interval_ms, series))?;
        chunk.add(series, &column, weights);
    }
    chunk.store(db, "summaries", segment.gpu_id, Some(uptime_ms))
}
