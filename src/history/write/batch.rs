//! Holds records in memory until the next commit.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use rusqlite::Connection;

use crate::history::format::block::{Column, Packer};
use crate::history::format::codec::Effort;
use crate::history::format::head;
use crate::history::tables::workloads;
use crate::history::{Result, series, tables};
use crate::model::{
    AppRun, BenchResult, Event, Frame, Gpu, Metric, Record, Sample, SharedLabels, Source, Storage,
    Uuid,
};

/// A batch may grow to about this size while the disk refuses it, which is half an hour of 500
/// series at 1 Hz. Frames and the rarer records each have that much, so that an XID is kept when
/// samples no longer are.
const LIMIT_BYTES: usize = 8 << 20;
const ENTRY_BYTES: usize = 160;

type SeriesKey = (&'static Metric, SharedLabels);

/// This cache has the series of the last row of each GPU and source, and their ids. The next row
/// mostly has the same ones, in the same order.
pub type SeriesIds = HashMap<(i64, Source), (Vec<SeriesKey>, Vec<i64>)>;

/// A row collects the frames of one GPU and source that will make one row of the head.
struct Row {
    gpu: Option<Uuid>,
    source: Source,
    series: Vec<SeriesKey>,
    /// A tick has a time, and a value or NaN for each of the series that were known by then.
    ticks: Vec<(i64, Vec<f64>)>,
}

#[derive(Default)]
pub struct Batch {
    rows: Vec<Row>,
    latest_rows: HashMap<(Option<Uuid>, Source), usize>,
    gpus: HashMap<Uuid, Gpu>,
    events: Vec<Event>,
    results: Vec<BenchResult>,
    runs: HashMap<(String, String, u32), AppRun>,
    usage: workloads::Pending,
    frame_bytes: usize,
    other_bytes: usize,
}

impl Batch {
    /// Adds a record, and gives false if it had to be dropped.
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
        if !frame.samples.iter().any(is_stored) {
            return true;
        }
        if self.frame_bytes > LIMIT_BYTES {
            return false;
        }
        let time = frame.at.wall.0;
        let fresh = self.rows.len();
        let key = (frame.gpu.clone(), frame.source);
        let index = self.latest_rows.entry(key).or_insert(fresh);
        let last_ms = self.rows.get(*index).map(|row| *row.times().end());
        if !last_ms.is_some_and(|last| time == last || head::follows(last, time)) {
            *index = fresh;
            self.rows.push(Row {
                gpu: frame.gpu.clone(),
                source: frame.source,
                series: Vec::with_capacity(frame.samples.len()),
                ticks: Vec::new(),
            });
        }
        self.frame_bytes += self.rows[*index].add(frame);
        true
    }

    /// Tells whether the batch should be written now, so that a burst of records is not dropped.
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

fn is_stored(sample: &Sample) -> bool {
    sample.metric.storage == Storage::Samples && sample.value.is_finite()
}

impl Row {
    fn times(&self) -> RangeInclusive<i64> {
        self.ticks[0].0..=self.ticks[self.ticks.len() - 1].0
    }

    /// Adds a frame, and gives about the number of bytes that it takes.
    fn add(&mut self, frame: &Frame) -> usize {
        let (time, known) = (frame.at.wall.0, self.series.len());
        // Within one millisecond the later frame replaces the earlier.
        let earlier = self.ticks.pop_if(|tick| tick.0 == time);
        let mut values = earlier.map_or_else(Vec::new, |tick| tick.1);
        values.resize(known, f64::NAN);
        // A frame mostly has the series of the one before it, in the same order.
        let (mut place, mut places) = (0, None::<HashMap<SeriesKey, usize>>);
        for sample in frame.samples.iter().filter(|sample| is_stored(sample)) {
            let fits = |key: &SeriesKey| key.0 == sample.metric && key.1 == sample.labels;
            if !self.series.get(place).is_some_and(fits) {
                let key = (sample.metric, sample.labels.clone());
                let index = || self.series[..known].iter().cloned().zip(0..).collect();
                place = match places.get_or_insert_with(index).get(&key) {
                    Some(&place) => place,
                    None => {
                        self.series.push(key);
                        values.push(f64::NAN);
                        values.len() - 1
                    }
                };
            }
            values[place] = sample.value;
            place += 1;
        }
        let bytes = size_of_val(&values[..]) + (values.len() - known + 1) * ENTRY_BYTES;
        self.ticks.push((time, values));
        bytes
    }

    fn write(&self, db: &Connection, ids: &mut SeriesIds) -> Result<u64> {
        let gpu_id = match &self.gpu {
            Some(uuid) => series::gpu_id(db, uuid.as_str(), None)?,
            None => series::HOST,
        };
        let (known, ids) = ids.entry((gpu_id, self.source)).or_default();
        if *known != self.series {
            let earlier: HashMap<_, _> = known.iter().zip(ids.iter().copied()).collect();
            let id = |key: &SeriesKey| match earlier.get(key) {
                Some(&id) => Ok(id),
                None => series::id(db, gpu_id, key.0, &key.1),
            };
            *ids = self.series.iter().map(id).collect::<Result<_>>()?;
            known.clone_from(&self.series);
        }
        let (mut packer, mut column) = (Packer::new(Effort::Quick), Column::default());
        for (place, &id) in ids.iter().enumerate() {
            column.clear();
            for (time, values) in &self.ticks {
                if let Some(&value) = values.get(place).filter(|value| !value.is_nan()) {
                    column.push(*time, value);
                }
            }
            packer.add(id, &column.times, &column.values);
        }
        let block = packer.finish();
        head::append(db, (gpu_id, self.source as i64), self.times(), &block)?;
        Ok(block.len() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::catalogue::readings::POWER;
    use crate::model::{Moment, Timestamp};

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
