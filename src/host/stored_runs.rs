//! Keeps applications' runs in the history, so that a restart counts nothing twice.

use std::sync::Arc;

use super::journal::Journal;
use crate::apps::{Apps, Push, RunStore, limits};
use crate::history::{self, Reader};
use crate::model::{AppRun, Clock, Record, Timestamp};

/// Makes the account of pushes, which carries on from the runs that an earlier daemon stored.
pub fn resume_apps(journal: Arc<Journal>, clock: Arc<dyn Clock>) -> Apps {
    let mut runs = StoredRuns {
        journal,
        reader: None,
        failing: false,
    };
    let since = Timestamp(clock.now().wall.0 - limits::RUN_MEMORY.as_millis() as i64);
    let recent = runs.read(|reader| reader.runs(since));
    // A host without applications need not keep the reader's memory.
    runs.reader = None;
    Apps::new(recent, Box::new(runs), clock)
}

struct StoredRuns {
    journal: Arc<Journal>,
    reader: Option<Reader>,
    failing: bool,
}

impl StoredRuns {
    /// Runs a query, and gives the default if it fails. So pushes go on while the disk fails, and
    /// their runs then count as new.
    fn read<T: Default>(&mut self, query: impl FnOnce(&Reader) -> history::Result<T>) -> T {
        let reader = self.reader.take();
        let reader = reader.map_or_else(|| Reader::open(&self.journal.dir), Ok);
        let found = reader.and_then(|reader| query(self.reader.insert(reader)));
        if let (Err(error), false) = (&found, self.failing) {
            tracing::warn!("earlier pushes cannot be looked up, so runs count as new: {error}");
        }
        self.failing = found.is_err();
        found.unwrap_or_default()
    }
}

impl RunStore for StoredRuns {
    fn load(&mut self, push: &Push) -> Option<AppRun> {
        self.read(|reader| reader.run(&push.app, &push.run, push.rank))
    }

    fn keep(&mut self, ranks: Vec<AppRun>) {
        for rank in ranks {
            self.journal.record(&Record::Run(rank));
        }
        self.journal.flush();
    }
}
