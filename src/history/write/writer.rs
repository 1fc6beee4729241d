//! Writes the daemon's records on a thread of its own, so that no source ever waits for the disk.
//! That thread, named `history`, owns the connection. It commits, seals and enforces retention.
//!
//! Any thread may call a [`Writer`]. `record` and `commit_soon` only change the inbox in memory.
//! `flush`, `close` and the drop wait for the thread, for at most `TIMEOUT`. `open` uses the disk
//! on its caller's thread.
//!
//! The inbox has the only mutex here. It is never held while the disk is used, nor while the thread
//! calls the `status` sink, so that sink may take locks of its own. `history::database` describes
//! the locks between processes.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::batch::{Batch, SeriesIds};
use crate::history::format::head;
use crate::history::{Error, Result, Retention, database, hour_of};
use crate::model::catalogue::history as metrics;
use crate::model::{Clock, Frame, Moment, Record, Sample, Sink, Source};

/// A crash may lose five seconds, and this period leaves half a second of them for the commit.
const COMMIT_EVERY: Duration = Duration::from_millis(4500);
/// Commits that nobody waits for are at least this far apart.
const COMMIT_PAUSE: Duration = Duration::from_millis(200);
/// `flush` and `close` wait this long for a disk that hangs.
const TIMEOUT: Duration = Duration::from_secs(25);
/// An hour is sealed this long after its end, when slow GPUs have reported too.
const GRACE_MS: i64 = 10_000;

pub struct Writer(Arc<Shared>);

#[derive(Default)]
struct Shared {
    inbox: Mutex<Inbox>,
    wake: Condvar,
}

#[derive(Default)]
struct Inbox {
    batch: Batch,
    dropped: u64,
    hurry: bool,
    closed: bool,
    waiting: Vec<Sender<Result<()>>>,
}

impl Shared {
    fn inbox(&self) -> MutexGuard<'_, Inbox> {
        self.inbox.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Writer {
    /// Opens the history and starts its thread. It refuses a directory that has a daemon, is not
    /// writable, or holds a damaged or newer file. A full disk is no reason to refuse: `status` is
    /// told, and writing starts when it can.
    pub fn open(
        dir: &Path,
        retention: Retention,
        clock: Arc<dyn Clock>,
        status: Sink,
    ) -> Result<Self> {
        if retention.size_bytes < Retention::LEAST_BYTES {
            return Err(Error::Query(
                "the history cannot be that small; pass a --retention.size of 256KiB or more"
                    .into(),
            ));
        }
        let start = || {
            fs::create_dir_all(dir)?;
            let lock = database::try_lock(File::open(dir)?)?;
            let mut worker = Worker {
                lock: lock.ok_or_else(|| Error::InUse(dir.into()))?,
                dir: dir.into(),
                retention,
                started: clock.now(),
                clock,
                status,
                store: None,
                unwritten: Batch::default(),
                problem: None,
                failures: 0,
                written: None,
            };
            match Store::open(dir, retention) {
                Ok(store) => worker.store = Some(store),
                Err(Error::Unavailable(_)) => {}
                Err(error) => return Err(error),
            }
            let shared = Arc::new(Shared::default());
            let theirs = Arc::clone(&shared);
            let builder = thread::Builder::new().name("history".into());
            builder.spawn(move || worker.run(&theirs))?;
            Ok(Self(shared))
        };
        start().map_err(|error| error.at(dir))
    }

    /// Keeps the record for the next commit. It never waits for the disk.
    pub fn record(&self, record: &Record) {
        let mut inbox = self.0.inbox();
        if !inbox.batch.add(record) {
            inbox.dropped += 1;
        }
        if !inbox.hurry && (inbox.batch.is_large() || matches!(record, Record::Benchmark(_))) {
            drop(inbox);
            self.commit_soon();
        }
    }

    /// Asks for an early commit, without waiting for it.
    pub fn commit_soon(&self) {
        self.0.inbox().hurry = true;
        self.0.wake.notify_one();
    }

    /// Waits until all that was recorded is on the disk.
    pub fn flush(&self) -> Result<()> {
        self.wait(false)
    }

    /// Commits and seals everything, and lets another daemon in. Later records are not stored.
    pub fn close(&self) -> Result<()> {
        self.wait(true)
    }

    fn wait(&self, close: bool) -> Result<()> {
        let (sender, outcome) = mpsc::channel();
        {
            let mut inbox = self.0.inbox();
            if inbox.closed {
                return Ok(());
            }
            inbox.closed = close;
            inbox.waiting.push(sender);
        }
        self.0.wake.notify_one();
        let late = |_| Err(Error::Unavailable("a write does not finish".into()));
        outcome.recv_timeout(TIMEOUT).unwrap_or_else(late)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        // The thread has logged any error.
        let _ = self.close();
    }
}

/// A store is the open file, with what the thread remembers about it.
struct Store {
    db: Connection,
    ids: SeriesIds,
    earlier_uptime_ms: i64,
    head_bytes: u64,
    /// The head was last sealed in this hour. It is `None` while the head may hold an earlier
    /// daemon's rows.
    sealed_in: Option<i64>,
}

impl Store {
    fn open(dir: &Path, retention: Retention) -> Result<Self> {
        let db = database::open_to_write(dir)?;
        // The writer only appends, and the kernel has the pages too, so a small cache will do.
        db.pragma_update(None, "cache_size", -128)?;
        let log_bytes = retention.log_bytes() as i64;
        db.pragma_update(None, "journal_size_limit", log_bytes)?;
        let pages = log_bytes * 3 / 4 / database::PAGE_BYTES as i64;
        db.pragma_update(None, "wal_autocheckpoint", pages)?;
        Ok(Self {
            earlier_uptime_ms: db.query_row("SELECT total_ms FROM uptime", [], |row| row.get(0))?,
            db,
            ids: SeriesIds::new(),
            head_bytes: 0,
            sealed_in: None,
        })
    }

    /// Writes the batch, and empties it if that succeeded.
    fn commit(&mut self, batch: &mut Batch) -> Result<()> {
        let written = batch.write(&self.db, &mut self.ids);
        self.head_bytes += written.inspect_err(|_| self.ids.clear())?;
        *batch = Batch::default();
        Ok(())
    }

    fn seal(&mut self, now: Moment, uptime_ms: i64, everything: bool) -> Result<()> {
        let open_hour = (!everything).then(|| hour_of(now.wall.0));
        head::seal(&self.db, open_hour, uptime_ms)?;
        self.sealed_in = Some(hour_of(now.wall.0 - GRACE_MS));
        self.head_bytes = 0;
        // Series come and go.
        self.ids.clear();
        Ok(())
    }
}

struct Worker {
    lock: File,
    dir: PathBuf,
    retention: Retention,
    clock: Arc<dyn Clock>,
    status: Sink,
    started: Moment,
    store: Option<Store>,
    /// The disk refused this batch, so it is written before the next one.
    unwritten: Batch,
    problem: Option<Error>,
    failures: u64,
    written: Option<Moment>,
}

impl Worker {
    fn run(mut self, shared: &Shared) {
        loop {
            let began = Instant::now();
            let (waiting, closing) = {
                let mut inbox = shared.inbox();
                inbox.hurry = false;
                (std::mem::take(&mut inbox.waiting), inbox.closed)
            };
            let outcome = self.write(shared, closing);
            let outcome = outcome.map_err(|error| error.at(&self.dir));
            let dropped = shared.inbox().dropped;
            self.report(outcome.as_ref().err(), dropped);
            let answer = || {
                for sender in &waiting {
                    // Whoever gave up waiting has reported that.
                    let _ = sender.send(outcome.clone().map(drop));
                }
            };
            if closing {
                drop(self.store);
                // A child between fork and exec shares the lock, so closing might not release it.
                let _ = self.lock.unlock();
                return answer();
            }
            answer();
            let mut inbox = shared.inbox();
            while inbox.waiting.is_empty() {
                let hurry = outcome.as_ref().is_ok_and(|&more| more || inbox.hurry);
                let period = if hurry { COMMIT_PAUSE } else { COMMIT_EVERY };
                let Some(left) = period.checked_sub(began.elapsed()) else {
                    break;
                };
                let woken = shared.wake.wait_timeout(inbox, left);
                inbox = woken.unwrap_or_else(PoisonError::into_inner).0;
            }
        }
    }

    /// Does one round of work, and tells whether retention has more to do.
    fn write(&mut self, shared: &Shared, closing: bool) -> Result<bool> {
        let store = match &mut self.store {
            Some(store) => store,
            none => none.insert(Store::open(&self.dir, self.retention)?),
        };
        let now = self.clock.now();
        let uptime_ms = store.earlier_uptime_ms + now.since(self.started).as_millis() as i64;
        // A failure to seal must not stop the commits, nor a failure of either stop retention,
        // which may be what frees the disk.
        let mut sealed = Ok(());
        if store.sealed_in.is_none() {
            sealed = store.seal(now, uptime_ms, true);
        }
        let committed = store.commit(&mut self.unwritten).and_then(|()| {
            self.unwritten = std::mem::take(&mut shared.inbox().batch);
            store.commit(&mut self.unwritten)
        });
        let everything = closing || store.head_bytes > self.retention.head_bytes();
        let new_hour = store.sealed_in != Some(hour_of(now.wall.0 - GRACE_MS));
        if sealed.is_ok() && committed.is_ok() && (everything || new_hour) {
            sealed = store.seal(now, uptime_ms, everything);
        }
        let retention = self.retention;
        let more = retention.enforce(&store.db, &self.dir, now.wall, uptime_ms);
        if committed.is_err() {
            // On a full disk, the room that the log takes may be enough to go on.
            let _ = database::checkpoint(&store.db);
        }
        committed?;
        self.written = Some(now);
        sealed?;
        if closing {
            database::shrink(&store.db, 0)?;
            database::checkpoint(&store.db)?;
        }
        more
    }

    fn report(&mut self, problem: Option<&Error>, dropped: u64) {
        match problem {
            Some(error) if self.problem.as_ref() != problem => tracing::error!("{error}"),
            None if self.problem.is_some() => tracing::info!("the history is written again"),
            _ => {}
        }
        self.problem = problem.cloned();
        self.failures += u64::from(problem.is_some());
        let mut samples = vec![
            Sample::new(&metrics::UP, f64::from(problem.is_none())),
            Sample::new(&metrics::SIZE, database::size_bytes(&self.dir) as f64),
            Sample::new(&metrics::FAILURES, self.failures as f64),
            Sample::new(&metrics::DROPPED, dropped as f64),
        ];
        let written = self.written.map(|at| at.wall.as_seconds());
        samples.extend(written.map(|time| Sample::new(&metrics::WRITTEN, time)));
        (self.status)(Record::Frame(Frame {
            source: Source::History,
            gpu: None,
            at: self.clock.now(),
            samples,
        }));
    }
}
