//! Records that wait in memory for the next commit.

use std::collections::HashMap;

use rusqlite::Connection;

use super::block::{Column, Packer};
use super::codec::Effort;
use super::{Result, head, series, tables, usage};
use crate::model::{
    AppRun, BenchResult, Event, Frame, Gpu, Labels, Metric, Record, Source, Storage, Uuid,
};

/// About what a batch may take while the disk refuses it: 15 minutes of 500 series at 1 Hz. Frames
/// and the rarer records each have that much, so that an XID is kept when samples no longer are.
const LIMIT_BYTES: usize = 8 << 20;
const SAMPLE_BYTES: usize = 16;
const ENTRY_BYTES: usize = 160;

type SeriesKey = (&'static Metric, Labels);

/// The ids of series that are known to be stored, by the id of their GPU.
pub type SeriesIds = HashMap<i64, HashMap<SeriesKey, i64>>;

/// Frames of one GPU and source that make one row of the head.
struct Row {
    gpu: Option<Uuid>,
    source: Source,
    first_ms: i64,
    last_ms: i64,
    columns: Vec<(SeriesKey, Column)>,
    places: HashMap<SeriesKey, usize>,
}

#[derive(Default)]
pub struct Batch {
    rows: Vec<Row>,
    latest_rows: HashMap<(Option<Uuid>, Source), usize>,
    gpus: HashMap<Uuid, Gpu>,
    events: Vec<Event>,
    results: Vec<BenchResult>,
    runs: HashMap<(String, String, u32), AppRun>,
    usage: usage::Pending,
    frame_bytes: usize,
    other_bytes: usize,
}

impl Batch {
    /// False if the record had to be dropped.
    pub fn add(&mut self, record: &Record) -> bool {
        match record {
            Record::Frame(frame) => return self.add_frame(frame),
            Record::Inventory(gpus) => {
                let by_uuid = gpus.iter().map(|gpu| (gpu.uuid.clone(), gpu.clone()));
                self.gpus.extend(by_uuid);
            }
            Record::Event(_) | Record::Benchmark(_) | Record::Run(_) | Record::Usage(_)
                if self.other_bytes > LIMIT_BYTES =>
            {
                return false;
            }
            Record::Event(event) => {
                self.other_bytes += ENTRY_BYTES + event.message.len();
                self.events.push(event.clone());
            }
            Record::Benchmark(result) => {
                self.other_bytes += 4 * ENTRY_BYTES;
                self.results.push((**result).clone());
            }
            Record::Run(run) => {
                let bytes = |run: &AppRun| ENTRY_BYTES + run.statistics.len();
                let key = (run.app.clone(), run.run.clone(), run.rank);
                self.other_bytes += bytes(run);
                self.other_bytes -= self.runs.insert(key, run.clone()).as_ref().map_or(0, bytes);
            }
            Record::Usage(usages) => self.other_bytes += 2 * ENTRY_BYTES * self.usage.add(usages),
            _ => {}
        }
        true
    }

    fn add_frame(&mut self, frame: &Frame) -> bool {
        let mut stored = frame
            .samples
            .iter()
            .filter(|sample| sample.metric.storage == Storage::Samples && sample.value.is_finite())
            .peekable();
        if stored.peek().is_none() {
            return true;
        }
        if self.frame_bytes > LIMIT_BYTES {
            return false;
        }
        let time = frame.at.wall.0;
        let fresh = self.rows.len();
        let key = (frame.gpu.clone(), frame.source);
        let index = self.latest_rows.entry(key).or_insert(fresh);
        let continues = |row: &Row| time == row.last_ms || head::follows(row.last_ms, time);
        if !self.rows.get(*index).is_some_and(continues) {
            *index = fresh;
            self.rows.push(Row {
                gpu: frame.gpu.clone(),
                source: frame.source,
                first_ms: time,
                last_ms: time,
                columns: Vec::new(),
                places: HashMap::new(),
            });
        }
        let row = &mut self.rows[*index];
        row.last_ms = time;
        // A frame mostly has the series of the one before it, in the same order.
        let mut place = 0;
        for sample in stored {
            let fits = |((metric, labels), _): &(SeriesKey, Column)| {
                *metric == sample.metric && *labels == sample.labels
            };
            if !row.columns.get(place).is_some_and(fits) {
                let key = (sample.metric, sample.labels.clone());
                place = *row.places.entry(key).or_insert_with_key(|key| {
                    self.frame_bytes += ENTRY_BYTES;
                    row.columns.push((key.clone(), Column::default()));
                    row.columns.len() - 1
                });
            }
            let column = &mut row.columns[place].1;
            place += 1;
            match column.values.last_mut() {
                // Within one millisecond the later frame replaces the earlier.
                Some(last) if column.times.last() == Some(&time) => *last = sample.value,
                _ => column.push(time, sample.value),
            }
            self.frame_bytes += SAMPLE_BYTES;
        }
        true
    }

    /// Whether it should be written now, so that a burst of records is not dropped.
    pub fn is_large(&self) -> bool {
        self.frame_bytes.max(self.other_bytes) > LIMIT_BYTES / 2
    }

    /// Commits the batch, and gives the bytes that it added to the head. After an error, `ids` may
    /// hold series that were not stored.
    pub fn write(&self, db: &Connection, ids: &mut SeriesIds) -> Result<u64> {
        if self.frame_bytes + self.other_bytes + self.gpus.len() == 0 {
            return Ok(0);
        }
        let transaction = db.unchecked_transaction()?;
        for gpu in self.gpus.values() {
            series::store_gpu(db, gpu)?;
        }
        let mut head_bytes = 0;
        for row in &self.rows {
            head_bytes += row.write(db, ids)?;
        }
        for event in &self.events {
            tables::add_event(db, event)?;
        }
        for result in &self.results {
            tables::add_result(db, result)?;
        }
        for run in self.runs.values() {
            tables::store_run(db, run)?;
        }
        self.usage.write(db)?;
        transaction.commit()?;
        Ok(head_bytes)
    }
}

impl Row {
    fn write(&self, db: &Connection, ids: &mut SeriesIds) -> Result<u64> {
        let gpu_id = match &self.gpu {
            Some(uuid) => series::gpu_id(db, uuid.as_str(), None)?,
            None => series::HOST,
        };
        let ids = ids.entry(gpu_id).or_default();
        let mut packer = Packer::new(Effort::Quick);
        for (key, column) in &self.columns {
            let id = match ids.get(key) {
                Some(&known) => known,
                None => {
                    let id = series::id(db, gpu_id, key.0, &key.1)?;
                    *ids.entry(key.clone()).or_insert(id)
                }
            };
            packer.add(id, &column.times, &column.values);
        }
        let block = packer.finish();
        let times = self.first_ms..=self.last_ms;
        head::append(db, (gpu_id, self.source as i64), times, &block)?;
        Ok(block.len() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::catalogue::readings::POWER;
    use crate::model::{Moment, Sample, Timestamp};

    #[test]
    fn a_full_batch_drops_frames_and_still_takes_events() {
        let frame = |hour: i64| Frame {
            source: Source::Readings,
            gpu: None,
            at: Moment {
                wall: Timestamp(hour * 3_600_000),
                ..Moment::default()
            },
            samples: vec![Sample::new(&POWER, 1.0)],
        };
        let mut batch = Batch::default();
        let taken = (0..100_000).filter(|&n| batch.add(&Record::Frame(frame(n))));
        assert!((10_000..60_000).contains(&taken.count()));
        let event = Event {
            time: Timestamp(0),
            gpu: None,
            kind: "xid".into(),
            code: None,
            message: String::new(),
        };
        assert!(batch.add(&Record::Event(event)));
    }
}
