//! Does the second half of an import, which merges the staged hours with what is stored.
//!
//! Each chunk is written in a short transaction of its own, so that the daemon is not held up. No
//! query sees it until one last transaction publishes the summaries of all. The import lock is
//! taken before the first of them and held to the end, so a second import waits for this one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File};

use rusqlite::{Connection, OptionalExtension};

use super::staging::{Imported, Staging, put_in_order};
use crate::history::format::block::{Block, Column};
use crate::history::format::chunk::Chunk;
use crate::history::format::head::HeadSegment;
use crate::history::format::weights::{Before, Weights};
use crate::history::format::{block, chunk, head};
use crate::history::{Error, HOUR_MS, Result, database, series};

/// A target is the place of a staged GPU, with the series ids of its columns.
type Target = (usize, Vec<i64>);

impl Staging {
    /// Adds all the logs to the history, or none of them.
    pub fn import(mut self) -> Result<Vec<Imported>> {
        self.store().map_err(|error| error.at(&self.dir))?;
        Ok(self.logs.into_iter().map(|log| log.outcome).collect())
    }

    fn store(&mut self) -> Result<()> {
        self.spill()?;
        let db = database::open_to_write(&self.dir)?;
        let lock = File::create(database::import_lock(&self.dir))?;
        lock.lock()?;
        let staged_file = std::path::absolute(self.dir.join("import.tmp"))?;
        File::create(&staged_file)?;
        let name = staged_file.as_os_str().as_encoded_bytes();
        db.execute("ATTACH CAST(? AS TEXT) AS staged", [name])?;
        let stored = discard_unpublished(&db).and_then(|()| self.stage_and_publish(&db));
        // The first error is the one to report, and the next import or daemon tidies up too.
        let tidied = discard_unpublished(&db)
            .and(db.execute_batch("DETACH staged").map_err(Error::from))
            .and(fs::remove_file(staged_file).map_err(Error::from))
            .and(database::shrink(&db, 4096))
            .and(database::checkpoint(&db));
        if let (Ok(()), Err(error)) = (&stored, tidied) {
            tracing::warn!("the import is complete, but could not tidy up: {error}");
        }
        stored
    }

    fn stage_and_publish(&mut self, db: &Connection) -> Result<()> {
        db.execute_batch(
            "PRAGMA main.synchronous = normal;
             PRAGMA staged.synchronous = off;
             PRAGMA staged.journal_mode = memory;
             PRAGMA staged.cache_size = -512;
             CREATE TABLE staged.summaries AS SELECT * FROM main.summaries WHERE false;
             CREATE INDEX staged.in_order ON summaries (series_id, hour);
             CREATE TABLE staged.replaced (id INTEGER PRIMARY KEY, gpu_id, hour);",
        )?;
        let head = head::segments(db)?;
        for (gpu_id, targets) in self.identify(db)? {
            let gpus = targets.iter().map(|(gpu, _)| &self.gpus[*gpu]);
            let staged_hours = gpus.clone().flat_map(|gpu| gpu.blocks.keys());
            // The first sample of the next hour may now have one before it.
            let hours: BTreeSet<i64> = staged_hours.flat_map(|&hour| [hour, hour + 1]).collect();
            let mut merger = Merger {
                db,
                gpu_id,
                interval_ms: gpus.filter_map(|gpu| gpu.interval_ms).min(),
                targets,
                head: &head,
                last_ms: HashMap::new(),
                grown_hour: None,
            };
            for hour in hours {
                merger.stage(self, hour)?;
            }
        }
        db.pragma_update(Some("main"), "synchronous", "full")?;
        let transaction = db.unchecked_transaction()?;
        db.execute_batch(
            "DELETE FROM main.summaries WHERE (series_id, hour, chunk_id) IN (
               SELECT series.id, hour, replaced.id FROM replaced JOIN series USING (gpu_id));
             DELETE FROM chunks WHERE id IN (SELECT id FROM replaced);
             INSERT INTO main.summaries SELECT * FROM staged.summaries ORDER BY series_id, hour;
             UPDATE chunks
             SET uptime_ms = (SELECT total_ms FROM uptime) - max(0, unixepoch() * 1000 - last_ms)
             WHERE uptime_ms IS NULL;",
        )?;
        Ok(transaction.commit()?)
    }

    /// Finds or adds each staged GPU and its series in the history.
    fn identify(&mut self, db: &Connection) -> Result<BTreeMap<i64, Vec<Target>>> {
        let transaction = db.unchecked_transaction()?;
        let mut targets: BTreeMap<i64, Vec<Target>> = BTreeMap::new();
        for (place, gpu) in self.gpus.iter().enumerate() {
            let log = &mut self.logs[gpu.log];
            let gpu_id = if let Some(uuid) = &gpu.uuid {
                series::gpu_id(db, uuid.as_str(), Some(gpu.index))?
            } else {
                let (source, first_row) = match &gpu.source {
                    Some(given) => (given.clone(), None),
                    None => (
                        source_of(db, &log.name, &log.first_row)?,
                        Some(&log.first_row),
                    ),
                };
                log.outcome.sources.insert(source.clone());
                db.query_row(
                    "INSERT INTO gpus (source, first_row, gpu_index) VALUES (?, ?, ?)
                     ON CONFLICT DO UPDATE SET source = source RETURNING id",
                    (source, first_row, gpu.index),
                    |row| row.get(0),
                )?
            };
            let columns = gpu.columns.iter();
            let ids = columns.map(|(metric, labels, _)| series::id(db, gpu_id, metric, labels));
            let target = (place, ids.collect::<Result<_>>()?);
            targets.entry(gpu_id).or_default().push(target);
        }
        transaction.commit()?;
        Ok(targets)
    }
}

/// Gives the source that this log had before, or else its name, with a number if that is taken.
fn source_of(db: &Connection, name: &str, first_row: &str) -> Result<String> {
    let known = "SELECT source FROM gpus WHERE first_row = ?";
    if let Some(source) = db.query_row(known, [first_row], |r| r.get(0)).optional()? {
        return Ok(source);
    }
    let mut taken = db.prepare("SELECT 1 FROM gpus WHERE source = ?")?;
    let (mut source, mut number) = (name.to_owned(), 1);
    while taken.exists([&source])? {
        number += 1;
        source = format!("{name}-{number}");
    }
    Ok(source)
}

/// Removes what a failed or killed import left. The caller holds the import lock.
fn discard_unpublished(db: &Connection) -> Result<()> {
    let some_chunks =
        "DELETE FROM chunks WHERE id IN (SELECT id FROM chunks WHERE uptime_ms IS NULL LIMIT 64)";
    while db.execute(some_chunks, [])? > 0 {}
    Ok(db.execute_batch(
        "DELETE FROM series WHERE gpu_id IN (SELECT id FROM gpus WHERE source IS NOT NULL)
           AND NOT EXISTS (SELECT 1 FROM main.summaries WHERE series_id = series.id);
         DELETE FROM gpus WHERE source IS NOT NULL AND id NOT IN (SELECT gpu_id FROM series);",
    )?)
}

/// Stages the hours of one GPU, in order.
struct Merger<'a> {
    db: &'a Connection,
    gpu_id: i64,
    targets: Vec<Target>,
    interval_ms: Option<i64>,
    head: &'a [HeadSegment],
    /// The last staged sample of each series has this time.
    last_ms: HashMap<i64, i64>,
    /// This hour was the last to gain samples.
    grown_hour: Option<i64>,
}

impl Merger<'_> {
    /// Stages one hour. A GPU has one imported chunk an hour, so a later import replaces that chunk
    /// with the union of both.
    fn stage(&mut self, staging: &mut Staging, hour: i64) -> Result<()> {
        let earlier: Option<(i64, Vec<u8>)> = self
            .db
            .prepare_cached(
                "SELECT id, block FROM chunks JOIN chunk_blocks USING (id)
                 WHERE is_imported AND gpu_id = ? AND hour = ?",
            )?
            .query_row((self.gpu_id, hour), |row| row.try_into())
            .optional()?;
        let earlier_id = earlier.as_ref().map(|(id, _)| *id);
        let earlier = earlier.map(|(_, bytes)| Block::check(bytes)).transpose()?;
        let stored = block::by_series(earlier.iter());
        let blocks = self
            .targets
            .iter()
            .map(|(gpu, _)| staging.blocks(*gpu, hour));
        let blocks: Vec<Vec<Block>> = blocks.collect::<Result<_>>()?;
        let mut fresh: BTreeMap<i64, Vec<_>> = stored.keys().map(|&id| (id, vec![])).collect();
        for ((gpu, ids), blocks) in self.targets.iter().zip(&blocks) {
            for (place, pieces) in block::by_series(blocks.iter()) {
                let of_series = fresh.entry(ids[place as usize]).or_default();
                of_series.push((staging.gpus[*gpu].log, pieces));
            }
        }
        let follows_growth = self.grown_hour == Some(hour - 1);
        let mut chunk = Chunk::new();
        for (series, of_logs) in fresh {
            let mut column = block::join(stored.get(&series).into_iter().flatten().copied())?;
            let spans = self.other_spans(series, hour, earlier_id)?;
            for (log, pieces) in of_logs {
                let (mut new, log) = (block::join(pieces)?, &mut staging.logs[log]);
                log.outcome.repeated += put_in_order(&mut new);
                let (offered, held) = (new.times.len(), column.times.len());
                if !spans.is_empty() {
                    new.retain(|time| !spans.iter().any(|span| (span.0..=span.1).contains(&time)));
                }
                merge(&mut column, new).map_err(|time| clash(&log.name, time))?;
                let added = column.times.len() - held;
                log.outcome.added += added as u64;
                log.outcome.already_stored += (offered - added) as u64;
                self.grown_hour = self.grown_hour.max((added > 0).then_some(hour));
            }
            if let Some((&first, &last)) = column.times.first().zip(column.times.last()) {
                let ends = spans.iter().map(|span| span.1).filter(|&end| end < first);
                let before = Before {
                    time: ends.max().max(self.last_ms.insert(series, last)),
                    value: None,
                    interval_ms: self.interval_ms,
                };
                chunk.add(series, &column, Weights::of(&column, false, before));
            }
        }
        if follows_growth || self.grown_hour == Some(hour) {
            let transaction = self.db.unchecked_transaction()?;
            chunk.store(self.db, "staged.summaries", self.gpu_id, None)?;
            if let Some(id) = earlier_id {
                let replaced = "INSERT INTO replaced VALUES (?, ?, ?)";
                self.db.execute(replaced, (id, self.gpu_id, hour))?;
            }
            transaction.commit()?;
        }
        Ok(())
    }

    /// Gives the first and last times of what cannot be merged with, in this hour and the one
    /// before. That is what the daemon recorded, and what has expired to a summary.
    fn other_spans(&self, series: i64, hour: i64, merged: Option<i64>) -> Result<Vec<(i64, i64)>> {
        let range = ((hour - 1) * HOUR_MS, (hour + 1) * HOUR_MS);
        let summaries = chunk::summaries(self.db, (series, false), range)?.into_iter();
        let sealed = summaries.filter(|(_, sealed)| Some(sealed.chunk) != merged);
        let unsealed = self.head.iter().filter(|s| s.gpu_id == self.gpu_id);
        let spans = sealed.map(|(summary, ..)| (summary.first_ms, summary.last_ms));
        Ok(spans
            .chain(unsealed.map(|s| (s.first_ms, s.last_ms)))
            .collect())
    }
}

/// Adds the samples of `new` that `column` lacks, or gives a time at which the two disagree.
fn merge(column: &mut Column, new: Column) -> Result<(), i64> {
    if column.times.is_empty() {
        *column = new;
        return Ok(());
    }
    let held = column.times.len();
    for (time, value) in new.samples() {
        match column.times[..held].binary_search(&time) {
            Ok(place) if column.values[place] != value => return Err(time),
            Ok(_) => {}
            Err(_) => column.push(time, value),
        }
    }
    column.sort();
    Ok(())
}

fn clash(log: &str, time: i64) -> Error {
    let time = jiff::Timestamp::from_millisecond(time).unwrap_or_default();
    Error::Query(format!(
        "{log:?} and another log of the same source or UUID differ at {time}; if they are from different hosts, import each with a --source of its own"
    ))
}
