//! The history, through its library interface and its commands.

mod averages;
mod daemon;
mod export;
mod faults;
mod format;
mod import;
mod retention;
mod sql;
mod tables;

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gpuvitals::history::{Average, Query, Reader, Retention, Window, Writer};
use gpuvitals::model::catalogue::bench;
use gpuvitals::model::{
    BenchResult, Conditions, Frame, Gpu, ManualClock, Metric, Moment, Record, Sample, Source,
    Timestamp, Verdict,
};
use tempfile::TempDir;

use crate::support::gpuvitals;

/// 2027-01-02T00:00:00Z.
const T0: i64 = 1_798_848_000_000;
const HOUR: i64 = 3_600_000;

fn gpu(index: u32) -> Gpu {
    Gpu {
        index,
        uuid: format!("GPU-{index}a").as_str().into(),
        name: "Test GPU".into(),
        driver_version: "580.1".into(),
        pci_bus_id: None,
        minor: None,
    }
}

fn frame(index: u32, time: i64, values: &[(&'static Metric, f64)]) -> Record {
    Record::Frame(Frame {
        source: Source::Readings,
        gpu: Some(gpu(index).uuid),
        at: Moment {
            wall: Timestamp(time),
            monotonic: Duration::ZERO,
        },
        samples: values.iter().map(|&(m, v)| Sample::new(m, v)).collect(),
    })
}

/// A run of ten seconds on GPU 0.
fn result(finished: i64, value: f64, verdict: Verdict) -> BenchResult {
    BenchResult {
        gpu: gpu(0).uuid,
        model: "Test GPU".into(),
        driver_version: "580.1".into(),
        benchmark: "memory_copy".into(),
        kernel_version: "1".into(),
        started: Timestamp(finished - 10_000),
        finished: Timestamp(finished),
        metric: &bench::BANDWIDTH,
        value: (verdict != Verdict::Wrong).then_some(value),
        peak: Some(3e12),
        config: "block=256".into(),
        tuning_gain: None,
        conditions: Conditions {
            power_limit_watts: Some(700.0),
            pcie_link: Some((5, 16)),
            ..Conditions::default()
        },
        verdict,
        reason: "as before".into(),
    }
}

/// A history with two GPUs, and a writer on a clock of the test's.
struct Rig {
    writer: Writer,
    clock: Arc<ManualClock>,
    status: Arc<Mutex<Option<Frame>>>,
    retention: Retention,
    dir: TempDir,
}

impl Rig {
    fn new() -> Self {
        Self::open(TempDir::new().unwrap(), Retention::default(), T0)
    }

    fn open(dir: TempDir, retention: Retention, now: i64) -> Self {
        let clock = Arc::new(ManualClock::default());
        clock.set(Moment {
            wall: Timestamp(now),
            monotonic: Duration::ZERO,
        });
        let status = Arc::new(Mutex::new(None));
        let latest = Arc::clone(&status);
        let sink = Arc::new(move |record| {
            if let Record::Frame(frame) = record {
                *latest.lock().unwrap() = Some(frame);
            }
        });
        let writer = Writer::open(dir.path(), retention, clock.clone(), sink).unwrap();
        writer.record(&Record::Inventory(vec![gpu(0), gpu(1)]));
        writer.flush().unwrap();
        Self {
            writer,
            clock,
            status,
            retention,
            dir,
        }
    }

    fn restart(self, now: i64) -> Self {
        self.writer.close().unwrap();
        Self::open(self.dir, self.retention, now)
    }

    /// Sets both clocks, and lets the writer act on them.
    fn set_clock(&self, wall: i64, uptime_ms: i64) {
        self.clock.set(Moment {
            wall: Timestamp(wall),
            monotonic: Duration::from_millis(uptime_ms as u64),
        });
        self.writer.flush().unwrap();
    }

    fn path(&self) -> &Path {
        self.dir.path()
    }

    fn status(&self, metric: &'static Metric) -> Option<f64> {
        self.status.lock().unwrap().as_ref()?.value(metric)
    }

    fn average(&self, query: &Query) -> Average {
        Reader::open(self.path()).unwrap().average(query).unwrap()
    }

    /// The one window over all that is stored of a metric on GPU 0.
    fn whole(&self, metric: &'static Metric) -> Window {
        self.average(&query(metric)).series[0].windows[0]
    }
}

fn query(metric: &'static Metric) -> Query {
    Query {
        metric: Some(metric),
        ..Query::default()
    }
}

fn seconds(time: i64) -> Option<String> {
    Some((time as f64 / 1e3).to_string())
}

/// Runs a command on a history, in UTC. Gives its output, or its error if it failed.
fn cli(dir: &Path, args: &[&str]) -> Result<String, String> {
    let mut command = gpuvitals();
    command.args(args).arg("--data-dir").arg(dir);
    let output = command.env("TZ", "UTC").output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    match output.status.success() {
        true => Ok(text(output.stdout)),
        false => Err(text(output.stderr)),
    }
}

/// Asserts that a command fails with one line that holds `expected`.
#[track_caller]
fn refused(dir: &Path, args: &[&str], expected: &str) {
    let error = cli(dir, args).expect_err(expected);
    assert!(error.contains(expected), "{args:?}: {error}");
    assert_eq!(error.lines().count(), 1, "{error}");
}

/// One number from the file, as any SQLite client would read it.
fn select(dir: &Path, sql: &str) -> f64 {
    let flags = rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY;
    let db = rusqlite::Connection::open_with_flags(dir.join("history.db"), flags).unwrap();
    db.query_row(sql, [], |row| row.get(0)).unwrap()
}

/// Every raw sample of a metric, series after series.
fn samples(dir: &Path, metric: &'static Metric) -> Vec<(i64, f64)> {
    let mut all = Vec::new();
    let exported = Reader::open(dir)
        .unwrap()
        .export(&query(metric), |_, column| {
            all.extend(column.samples());
            Ok::<_, gpuvitals::history::Error>(())
        });
    exported.unwrap();
    all
}

/// The rows of a query, as CSV without the header.
fn sql(dir: &Path, text: &str) -> String {
    let printed = cli(dir, &["sql", "--format=csv", text]).unwrap();
    printed.split_once('\n').unwrap().1.trim_end().into()
}
