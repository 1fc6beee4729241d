//! The part of `gpuvitals import` that takes SystemDS's logs: each block of statistics is a run.

use std::path::Path;

use serde::Serialize;

use crate::apps::{GpuField, Push, as_name};
use crate::cli::output::{Cell, Output};
use crate::history;
use crate::model::{AppRun, Clock, SystemClock, Timestamp};

#[derive(Default, Serialize)]
#[serde(transparent)]
pub struct Runs {
    pushes: Vec<Push>,
    #[serde(skip)]
    records: Vec<AppRun>,
}

impl Runs {
    /// A run's name comes from its log, place and values, so a second import adds nothing, and
    /// another log of the same name replaces nothing. Statistics carry no date; the file's stands in.
    pub fn add(
        &mut self,
        app: &str,
        file: &Path,
        name: &str,
        blocks: Vec<Push>,
    ) -> anyhow::Result<()> {
        let modified = file.metadata().and_then(|file| file.modified()).ok();
        let modified = modified.and_then(|time| jiff::Timestamp::try_from(time).ok());
        let time = modified.map_or(SystemClock.now().wall, |time| {
            Timestamp(time.as_millisecond())
        });
        let name = &name[..name.floor_char_boundary(100)];
        for (block, number) in blocks.into_iter().zip(1..) {
            let checksum = crc32fast::hash(&serde_json::to_vec(&block)?);
            let push = Push {
                app: as_name(app),
                run: as_name(&format!("{name}-{number:03}-{checksum:08x}")),
                sequence: 1,
                is_final: true,
                ..block
            };
            self.records
                .extend(crate::apps::stored_rank(&push, time, time, true));
            self.pushes.push(push);
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.pushes.is_empty()
    }

    pub fn store(&self, data_dir: &Path) -> history::Result<()> {
        history::add_runs(data_dir, &self.records)
    }

    /// Prints `json`, or else a row for each run.
    pub fn print(&self, json: &impl Serialize, output: Output) -> anyhow::Result<()> {
        let rows = self.pushes.iter().map(|push| {
            let executed = push.gpu_statistics.get(GpuField::ExecutedInstructions);
            vec![
                Cell::text(&push.app),
                Cell::text(&push.run),
                executed.map_or(Cell::Empty, Cell::text),
                Cell::text(push.instructions.len()),
            ]
        });
        output.print(
            json,
            &["app", "run", "gpu_instructions", "heavy_hitters"],
            rows,
        )
    }
}
