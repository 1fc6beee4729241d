//! Holds all that the daemon knows of its host. Every record comes in through [`Host::record`], and
//! everything that is shown goes out through [`Host::snapshot`].
//!
//! Any thread may call either, and neither waits for the disk or the driver. Each part has a lock
//! of its own. No two of them are held at once, except that the one which orders the applications'
//! frames is taken before the others.

mod journal;
mod stored_runs;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::Thread;

use journal::Journal;

use crate::apps::Apps;
use crate::bench::{Scheduler, Timing};
use crate::health;
use crate::history::{self, Retention, Writer};
use crate::model::{Clock, DriverState, Record, Sink, Snapshot, Uuid};
use crate::monitor::LoadMonitor;
use crate::reservations::Claim;
use crate::workloads::{Accounting, Origin};

pub struct Options {
    pub name: String,
    pub is_demo: bool,
    pub data_dir: PathBuf,
    pub retention: Retention,
    pub timing: Timing,
    pub needs_peer: bool,
}

pub struct Host {
    pub name: String,
    pub is_demo: bool,
    pub clock: Arc<dyn Clock>,
    pub history: Arc<Journal>,
    pub apps: Arc<Apps>,
    /// This thread is woken when a GPU has a process whose workload is not yet known.
    pub process_lookups: OnceLock<Thread>,
    monitor: Arc<Mutex<LoadMonitor>>,
    accounting: Mutex<Accounting>,
    scheduler: Mutex<Scheduler>,
    claims: Mutex<Arc<[Claim]>>,
    /// Without this lock, an older frame of the applications could replace a newer one.
    apps_order: Mutex<()>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Host {
    pub fn open(
        options: Options,
        accounting: Accounting,
        clock: Arc<dyn Clock>,
    ) -> history::Result<Arc<Self>> {
        let monitor = Arc::new(Mutex::new(LoadMonitor::new(options.timing.interval)));
        // The history's own state is shown, and never stored.
        let shown = monitor.clone();
        let status = Arc::new(move |record| lock(&shown).observe(record));
        let writer = Writer::open(&options.data_dir, options.retention, clock.clone(), status)?;
        let history = Arc::new(Journal::new(options.data_dir, writer));
        Ok(Arc::new(Self {
            name: options.name,
            is_demo: options.is_demo,
            apps: Arc::new(stored_runs::resume_apps(history.clone(), clock.clone())),
            clock,
            history,
            process_lookups: OnceLock::new(),
            monitor,
            accounting: Mutex::new(accounting),
            scheduler: Mutex::new(Scheduler::new(options.timing, options.needs_peer)),
            claims: Mutex::default(),
            apps_order: Mutex::default(),
        }))
    }

    /// Takes a record to every part that follows records.
    pub fn record(&self, mut record: Record) {
        match &mut record {
            Record::Driver(state) => self.log_change(state),
            Record::Frame(frame) => lock(&self.monitor).integrate(frame),
            _ => {}
        }
        let usage = self.accounting().observe(&record);
        if self.accounting().has_unresolved_pids(&record) {
            self.process_lookups.get().inspect(|thread| thread.unpark());
        }
        self.scheduler().observe(&record, || self.clock.now());
        usage
            .iter()
            .chain([&record])
            .for_each(|each| self.history.record(each));
        lock(&self.monitor).observe(record);
    }

    pub fn sink(self: &Arc<Self>) -> Sink {
        let host = self.clone();
        Arc::new(move |record| host.record(record))
    }

    /// Records what only the passing of time brings. The daemon calls it about once a second.
    pub fn tick(&self) {
        let records = self.accounting().tick(self.clock.now());
        records.into_iter().for_each(|record| self.record(record));
        let _order = lock(&self.apps_order);
        (self.apps.tick().into_iter()).for_each(|record| self.record(record));
    }

    pub fn snapshot(&self) -> Snapshot {
        self.take_recent_pushes();
        let claims = self.claims();
        let mut snapshot = lock(&self.monitor).snapshot(self.clock.now());
        self.accounting().fill(&mut snapshot);
        self.scheduler().fill(&mut snapshot, claims.as_deref());
        health::assess(&mut snapshot);
        snapshot
    }

    /// Takes the latest pushes, so that each shows in the very next snapshot. Their frame is not
    /// stored, since it is off the grid.
    fn take_recent_pushes(&self) {
        let _order = lock(&self.apps_order);
        if let Some((frame, runs)) = self.apps.take_changes() {
            (runs.into_iter()).for_each(|run| self.history.record(&Record::Run(run)));
            lock(&self.monitor).observe(Record::Frame(frame));
        }
    }

    pub fn has_first_readings(&self) -> bool {
        lock(&self.monitor).has_first_readings()
    }

    pub fn accounting(&self) -> MutexGuard<'_, Accounting> {
        lock(&self.accounting)
    }

    pub fn scheduler(&self) -> MutexGuard<'_, Scheduler> {
        lock(&self.scheduler)
    }

    /// Gives the GPUs that a pod or a job holds, or `None` while a source cannot be read.
    pub fn held(&self) -> Option<Vec<Uuid>> {
        self.accounting().held(self.clock.now())
    }

    /// Gives the claims in force, or `None` while they cannot all be read.
    pub fn claims(&self) -> Option<Arc<[Claim]>> {
        let is_known = self
            .accounting()
            .is_up(Origin::RESERVATIONS, self.clock.now());
        is_known.then(|| lock(&self.claims).clone())
    }

    /// Takes the claims as they were just read, and tells whether they have changed.
    pub fn set_claims(&self, claims: Vec<Claim>) -> bool {
        let mut known = lock(&self.claims);
        *std::mem::replace(&mut *known, claims.into()) != **known
    }

    fn log_change(&self, state: &DriverState) {
        let monitor = lock(&self.monitor);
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
