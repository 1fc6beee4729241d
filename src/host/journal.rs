//! Wraps the history's writer, and tells readers whether records are still waiting for a commit.
//!
//! Any thread may record without waiting for the disk. A flush does wait for it, and holds the one
//! lock meanwhile, so that a second flush cannot return before the first one's commit.

use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, PoisonError};

use crate::history::{self, Writer};
use crate::model::Record;

pub struct Journal {
    pub dir: PathBuf,
    writer: Writer,
    /// Something has been recorded since the last flush.
    is_dirty: AtomicBool,
    runs_recorded: AtomicU64,
    runs_saved: AtomicU64,
    flushing: Mutex<()>,
}

impl Journal {
    pub fn new(dir: PathBuf, writer: Writer) -> Self {
        Self {
            dir,
            writer,
            is_dirty: AtomicBool::new(false),
            runs_recorded: AtomicU64::new(0),
            runs_saved: AtomicU64::new(0),
            flushing: Mutex::default(),
        }
    }

    /// Hands a record to the writer, and never waits for the disk.
    pub fn record(&self, record: &Record) {
        self.writer.record(record);
        self.is_dirty.store(true, SeqCst);
        if let Record::Run(run) = record {
            self.runs_recorded.fetch_add(1, SeqCst);
            // `gpuvitals report` often follows the end of a run.
            if run.ended {
                self.writer.commit_soon();
            }
        }
    }

    /// Tells whether a snapshot may show pushes that are not yet committed.
    pub fn has_unsaved_runs(&self) -> bool {
        self.runs_saved.load(SeqCst) < self.runs_recorded.load(SeqCst)
    }

    /// Lets a query see all that was recorded before it. It waits for the disk.
    pub fn flush(&self) {
        let _flushing = self.flushing.lock().unwrap_or_else(PoisonError::into_inner);
        let runs = self.runs_recorded.load(SeqCst);
        if self.is_dirty.swap(false, SeqCst) {
            // The history reports its own failures, and what it has stored can still be read.
            let _ = self.writer.flush();
        }
        self.runs_saved.store(runs, SeqCst);
    }

    pub fn close(&self) -> history::Result<()> {
        self.writer.close()
    }
}
