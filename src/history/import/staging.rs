//! Does the first half of an import, which packs samples in any order by GPU and hour into a
//! temporary file. The history is not touched until every log has been read.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::history::format::block::{Block, Column, Packer};
use crate::history::format::codec::Effort;
use crate::history::format::weights::median_interval;
use crate::history::{Error, Result, hour_of};
use crate::model::{Metric, Sample, SharedLabels, Uuid};

const BUFFERED_SAMPLES: usize = 1 << 17;

pub struct Staging {
    pub dir: PathBuf,
    pub logs: Vec<Log>,
    pub gpus: Vec<StagedGpu>,
    file: File,
    length: u64,
    buffered: usize,
}

pub struct Log {
    pub name: String,
    pub first_row: String,
    pub outcome: Imported,
}

/// `Imported` says what became of one log's samples.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Imported {
    /// A log without UUIDs gives its series these `source` labels.
    pub sources: BTreeSet<String>,
    pub added: u64,
    /// The history had these samples, or the daemon had recorded their time itself.
    pub already_stored: u64,
    /// These samples have the same GPU and time as an earlier row of the log.
    pub repeated: u64,
}

/// A staged GPU is one GPU of one log.
pub struct StagedGpu {
    pub log: usize,
    pub uuid: Option<Uuid>,
    pub source: Option<String>,
    pub index: u32,
    pub interval_ms: Option<i64>,
    /// A block numbers its columns by their place in this list.
    pub columns: Vec<(&'static Metric, SharedLabels, Column)>,
    /// The blocks of each hour have these positions and lengths in the file.
    pub blocks: BTreeMap<i64, Vec<(u64, usize)>>,
}

impl Staging {
    pub fn new(dir: &Path) -> Result<Self> {
        let file = fs::create_dir_all(dir).and_then(|()| tempfile::tempfile_in(dir));
        Ok(Self {
            file: file.map_err(|error| Error::from(error).at(dir))?,
            dir: dir.into(),
            logs: Vec::new(),
            gpus: Vec::new(),
            length: 0,
            buffered: 0,
        })
    }

    /// Begins a log. Its GPUs without a UUID or a source get `name`, made unique, as their source.
    pub fn add_log(&mut self, name: &str) -> usize {
        self.logs.push(Log {
            name: name.into(),
            first_row: String::new(),
            outcome: Imported::default(),
        });
        self.logs.len() - 1
    }

    pub fn add_gpu(
        &mut self,
        log: usize,
        uuid: Option<Uuid>,
        source: Option<String>,
        index: u32,
    ) -> usize {
        self.gpus.push(StagedGpu {
            log,
            uuid,
            source,
            index,
            interval_ms: None,
            columns: Vec::new(),
            blocks: BTreeMap::new(),
        });
        self.gpus.len() - 1
    }

    /// Adds finite values of gauges.
    pub fn add(&mut self, gpu: usize, time_ms: i64, samples: &[Sample]) -> Result<()> {
        let StagedGpu { log, columns, .. } = &mut self.gpus[gpu];
        let first_row = &mut self.logs[*log].first_row;
        if first_row.is_empty() {
            let mut values: Vec<String> = samples.iter().map(|s| s.value.to_string()).collect();
            values.sort();
            *first_row = format!("{time_ms}: {}", values.join(" "));
        }
        for (usual, sample) in samples.iter().enumerate() {
            let fits = |(metric, labels, _): &(&'static Metric, SharedLabels, Column)| {
                *metric == sample.metric && *labels == sample.labels
            };
            let place = match columns.get(usual).is_some_and(fits) {
                true => usual,
                false => columns.iter().position(fits).unwrap_or_else(|| {
                    columns.push((sample.metric, sample.labels.clone(), Column::default()));
                    columns.len() - 1
                }),
            };
            columns[place].2.push(time_ms, sample.value);
        }
        self.buffered += samples.len();
        if self.buffered >= BUFFERED_SAMPLES {
            self.spill().map_err(|error| error.at(&self.dir))?;
        }
        Ok(())
    }

    pub fn spill(&mut self) -> Result<()> {
        for gpu in &mut self.gpus {
            let mut packers: BTreeMap<i64, Packer> = BTreeMap::new();
            for (place, (_, _, column)) in gpu.columns.iter_mut().enumerate() {
                let mut column = std::mem::take(column);
                self.logs[gpu.log].outcome.repeated += put_in_order(&mut column);
                gpu.interval_ms = gpu.interval_ms.or_else(|| median_interval(&column.times));
                let (mut times, mut values) = (&column.times[..], &column.values[..]);
                while let Some(hour) = times.first().map(|&time| hour_of(time)) {
                    let count = times.partition_point(|&time| hour_of(time) == hour);
                    let packer = packers.entry(hour).or_insert(Packer::new(Effort::Quick));
                    packer.add(place as i64, &times[..count], &values[..count]);
                    (times, values) = (&times[count..], &values[count..]);
                }
            }
            for (hour, packer) in packers {
                let block = packer.finish();
                self.file.write_all_at(&block, self.length)?;
                let places = gpu.blocks.entry(hour).or_default();
                places.push((self.length, block.len()));
                self.length += block.len() as u64;
            }
        }
        self.buffered = 0;
        Ok(())
    }

    pub fn blocks(&self, gpu: usize, hour: i64) -> Result<Vec<Block>> {
        let places = self.gpus[gpu].blocks.get(&hour).into_iter().flatten();
        let read = |&(position, length): &(u64, usize)| {
            let mut bytes = vec![0; length];
            self.file.read_exact_at(&mut bytes, position)?;
            Block::check(bytes)
        };
        places.map(read).collect()
    }
}

/// Makes the times rise. Of several samples at one time it keeps the first, and counts the others.
pub fn put_in_order(column: &mut Column) -> u64 {
    if column.times.is_sorted_by(|earlier, later| earlier < later) {
        return 0;
    }
    column.sort();
    let mut previous = None;
    column.retain(|time| previous.replace(time) != Some(time))
}
