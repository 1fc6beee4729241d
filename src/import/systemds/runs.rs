//! Each block of statistics in a SystemDS log becomes a run.

use std::path::Path;

use serde::Serialize;

use crate::apps::{Push, as_name, stored_rank};
use crate::model::{AppRun, Clock, SystemClock, Timestamp};

#[derive(Default, Serialize)]
#[serde(transparent)]
pub struct Runs {
    pub pushes: Vec<Push>,
    #[serde(skip)]
    pub records: Vec<AppRun>,
}

impl Runs {
    /// Adds a run for each block. A run's name comes from its log, place and values, so a second
    /// import adds nothing, and another log of the same name replaces nothing. Statistics carry no
    /// date, so the file's date stands in.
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
            self.records.extend(stored_rank(&push, time, time, true));
            self.pushes.push(push);
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.pushes.is_empty()
    }
}
