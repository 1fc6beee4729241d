//! Takes each source's records to the monitor and the history.

use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError};

use crate::apps::Apps;
use crate::history::{self, Retention, Writer};
use crate::model::{Clock, DriverState, Record, Sink};
use crate::monitor::SharedMonitor;

pub struct Dispatcher {
    pub monitor: SharedMonitor,
    pub history: Writer,
    /// Something was recorded since the last query.
    is_dirty: AtomicBool,
    runs_recorded: AtomicU64,
    runs_saved: AtomicU64,
    flushing: Mutex<()>,
}

impl Dispatcher {
    pub fn open(
        monitor: SharedMonitor,
        data_dir: &Path,
        retention: Retention,
        clock: Arc<dyn Clock>,
    ) -> history::Result<Arc<Self>> {
        let watcher = monitor.clone();
        let status = Arc::new(move |record| watcher.lock().observe(record));
        Ok(Arc::new(Self {
            history: Writer::open(data_dir, retention, clock, status)?,
            monitor,
            is_dirty: AtomicBool::new(false),
            runs_recorded: AtomicU64::new(0),
            runs_saved: AtomicU64::new(0),
            flushing: Mutex::default(),
        }))
    }

    pub fn sink(self: &Arc<Self>) -> Sink {
        let dispatcher = self.clone();
        Arc::new(move |record| dispatcher.dispatch(record))
    }

    pub fn dispatch(&self, mut record: Record) {
        match &mut record {
            Record::Driver(state) => self.log_change(state),
            Record::Frame(frame) => self.monitor.lock().integrate(frame),
            _ => {}
        }
        self.history.record(&record);
        self.is_dirty.store(true, SeqCst);
        if let Record::Run(run) = &record {
            self.runs_recorded.fetch_add(1, SeqCst);
            // `gpuvitals report` often follows the end of a run.
            if run.ended {
                self.history.commit_soon();
            }
        }
        self.monitor.lock().observe(record);
    }

    /// Lets a scrape see the pushes since the last tick.
    pub fn before_scrape(&self, apps: &Apps) {
        if let Some((frame, runs)) = apps.take_changes() {
            for run in runs {
                self.dispatch(Record::Run(run));
            }
            self.monitor.lock().observe(Record::Frame(frame));
        }
    }

    pub fn has_unsaved_runs(&self) -> bool {
        self.runs_saved.load(SeqCst) < self.runs_recorded.load(SeqCst)
    }

    /// Lets a query see all that was recorded before it. It waits for the disk.
    pub fn before_query(&self) {
        let _turn = self.flushing.lock().unwrap_or_else(PoisonError::into_inner);
        let runs = self.runs_recorded.load(SeqCst);
        if self.is_dirty.swap(false, SeqCst) {
            // The history reports its own failures, and what it has stored can still be read.
            let _ = self.history.flush();
        }
        self.runs_saved.store(runs, SeqCst);
    }

    fn log_change(&self, state: &DriverState) {
        let monitor = self.monitor.lock();
        let (known, gpus) = (monitor.driver() == Some(state), monitor.inventory().len());
        // Scrapes must not wait for a slow log.
        drop(monitor);
        match state {
            _ if known => {}
            DriverState::Up => tracing::info!(gpus, "the driver is up"),
            DriverState::Down { problem } => tracing::warn!("{problem}"),
        }
    }
}
