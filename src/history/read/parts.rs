//! Reads a series wherever its samples are: in chunks, in the head, or among benchmark results.

use std::cell::OnceCell;

use rusqlite::Connection;

use crate::history::format::block::{Block, Column};
use crate::history::format::chunk::{ChunkReader, Sealed, Summary};
use crate::history::format::weights::{Before, Weights};
use crate::history::format::{block, chunk, head};
use crate::history::series::StoredSeries;
use crate::history::{Result, hour_of};
use crate::model::{Storage, catalogue};

/// A part has samples of one series whose times rise, within one hour.
pub struct Part {
    pub summary: Summary,
    pub samples: Samples,
}

pub enum Samples {
    Sealed(Sealed),
    Loaded(Column),
}

impl Part {
    fn loaded(column: Column, weights: Weights) -> Self {
        Self {
            summary: Summary::of(&column, weights),
            samples: Samples::Loaded(column),
        }
    }

    /// Appends the samples with their values multiplied by a power of ten, and gives that power. It
    /// gives `None` if they have expired.
    pub fn read(&self, chunks: &mut ChunkReader, out: &mut Column) -> Result<Option<f64>> {
        match &self.samples {
            Samples::Sealed(sealed) => chunks.column(sealed, out),
            Samples::Loaded(column) => {
                out.times.extend(&column.times);
                out.values.extend(&column.values);
                Ok(Some(1.0))
            }
        }
    }
}

/// Finds the parts of series. It remembers the head, so it serves one transaction only.
#[derive(Default)]
pub struct Finder {
    segments: OnceCell<Result<Vec<Unsealed>>>,
}

struct Unsealed {
    segment: head::HeadSegment,
    blocks: OnceCell<Result<Vec<Block>>>,
}

impl Finder {
    /// Gives the parts that have samples in `(start, end]`, in order of hour.
    pub fn parts(
        &self,
        db: &Connection,
        series: &StoredSeries,
        range: (i64, i64),
    ) -> Result<Vec<Part>> {
        let storage = catalogue::find(&series.metric).map(|metric| metric.storage);
        if storage == Some(Storage::Results) {
            return results(db, series, range);
        }
        let sealed = chunk::summaries(db, (series.id, series.is_counter), range)?.into_iter();
        let mut parts: Vec<Part> = sealed
            .map(|(summary, sealed)| Part {
                summary,
                samples: Samples::Sealed(sealed),
            })
            .collect();
        self.add_unsealed(db, series, range, &mut parts)?;
        parts.retain(|part| part.summary.last_ms > range.0 && part.summary.first_ms <= range.1);
        parts.sort_by_key(|part| hour_of(part.summary.last_ms));
        Ok(parts)
    }

    /// Frees the head's blocks, which serve the series of one GPU.
    pub fn forget_blocks(&mut self) {
        for unsealed in self.segments.get_mut().into_iter().flatten().flatten() {
            unsealed.blocks.take();
        }
    }

    /// Adds the parts that are still in the head, with the weights that sealing will give them.
    fn add_unsealed(
        &self,
        db: &Connection,
        series: &StoredSeries,
        (start, end): (i64, i64),
        parts: &mut Vec<Part>,
    ) -> Result<()> {
        let segments = self.segments.get_or_init(|| {
            let unread = |segment| Unsealed {
                segment,
                blocks: OnceCell::new(),
            };
            Ok(head::segments(db)?.into_iter().map(unread).collect())
        });
        let segments = segments.as_ref().map_err(Clone::clone)?.iter();
        let of_gpu = segments.filter(|unsealed| unsealed.segment.gpu_id == series.gpu_id);
        let mut ends = of_gpu.clone().map(|unsealed| unsealed.segment.last_ms);
        if !ends.any(|last| last > start && hour_of(last) <= hour_of(end)) {
            return Ok(());
        }
        let (_, mut before) = head::sealed_end(db, series.id)?;
        for Unsealed { segment, blocks } in of_gpu {
            let blocks = blocks.get_or_init(|| segment.blocks(db)?.into_iter().collect());
            let blocks = blocks.as_ref().map_err(Clone::clone)?.iter();
            let pieces = blocks.filter_map(|b| b.columns().find(|(id, _)| *id == series.id));
            let column = block::join(pieces.map(|(_, packed)| packed))?;
            if !column.times.is_empty() {
                let weights = Weights::of(&column, series.is_counter, before);
                before = weights.after(&column, before);
                parts.push(Part::loaded(column, weights));
            }
        }
        Ok(())
    }
}

/// Reads benchmark results. Each is a part of its own, so that all weigh the same.
fn results(db: &Connection, series: &StoredSeries, (start, end): (i64, i64)) -> Result<Vec<Part>> {
    let mut select = db.prepare_cached(
        "SELECT finished_ms, value FROM benchmark_log
         WHERE uuid = ? AND finished_ms > ? AND finished_ms <= ? AND metric = ? AND benchmark = ?
           AND value IS NOT NULL
         ORDER BY finished_ms",
    )?;
    let benchmark = series.labels.get("benchmark");
    let rows = select.query_map(
        (&series.uuid, start, end, &series.metric, benchmark),
        |row| {
            let mut column = Column::default();
            column.push(row.get(0)?, row.get(1)?);
            let weights = Weights::of(&column, false, Before::default());
            Ok(Part::loaded(column, weights))
        },
    )?;
    Ok(rows.collect::<Result<_, _>>()?)
}
