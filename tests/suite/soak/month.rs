//! Thirty days on the manual clock: the daemon's parts, wired as it wires them, while GPUs are
//! replaced and pods and applications come and go.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gpuvitals::bench::{Benchmark, PlannedRun, RunOutcome, Scheduler, Timing};
use gpuvitals::history::{Query, Reader, Retention, Writer};
use gpuvitals::internal::apps::{Apps, Outcome, Push, RunStore};
use gpuvitals::internal::exposition::{Exposition, Names};
use gpuvitals::internal::workloads::{
    Accounting, Allocation, Device, Limits, Listing, Origin, Owners,
};
use gpuvitals::model::catalogue::readings::{ENERGY, MEMORY_USED, POWER, TEMPERATURE, UTILIZATION};
use gpuvitals::model::{
    AppRun, BenchResult, Clock, DriverState, Frame, Gpu, ManualClock, Metric, Moment, Occupancy,
    Process, Record, Sample, Source, Timestamp, Workload,
};
use gpuvitals::monitor::LoadMonitor;
use serde_json::json;

use super::footprint::{Footprint, is_flat};
use super::{alone, each_sample, log_bytes, select};
use crate::support::daemon::Page;

/// 2027-01-02T00:00:00Z.
const START: i64 = 1_798_848_000;
const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
const GPUS: u32 = 4;
/// A pod holds each GPU for this long, and every fourth time nobody does.
const POD_SECONDS: i64 = 900;
const RETENTION: Retention = Retention {
    size_bytes: 2 << 30,
    time: Some(Duration::from_hours(7 * 24)),
};
static READINGS: [&Metric; 5] = [&UTILIZATION, &MEMORY_USED, &TEMPERATURE, &POWER, &ENERGY];

#[test]
#[ignore = "takes half a minute"]
fn a_month_of_a_reading_a_minute_leaks_nothing_and_stores_what_was_given() {
    alone(|| month(60));
}

#[test]
#[ignore = "takes about ten minutes"]
fn by_hand_a_month_of_a_reading_a_second() {
    alone(|| month(1));
}

/// The card in a slot. One of the four is replaced every other day.
fn card(index: u32, second: i64) -> Gpu {
    let age = (second - 1 + i64::from(index) * 2 * DAY) / (8 * DAY);
    Gpu {
        index,
        uuid: format!("GPU-{index}-{age}").as_str().into(),
        name: "Test GPU".into(),
        driver_version: "580.1".into(),
        pci_bus_id: None,
        minor: Some(index),
    }
}

/// The number of the pod on a GPU.
fn pod(index: u32, second: i64) -> Option<u32> {
    let turn = ((second - 1) / POD_SECONDS) as u32;
    (!(turn + index).is_multiple_of(4)).then_some(turn * GPUS + index)
}

/// In the order of [`READINGS`].
fn readings(index: u32, second: i64) -> [f64; 5] {
    let noise =
        ((second * 4 + i64::from(index)).wrapping_mul(0x2545_f491_4f6c_dd1d) >> 40 & 0xffff) as f64;
    let busy = f64::from(pod(index, second).is_some());
    [
        busy * (1.0 + noise % 100.0) / 100.0,
        (4.0 + busy * (1000.0 + noise % 7.0)) * 1_048_576.0,
        40.0 + noise % 30.0,
        (70_000.0 + busy * noise) / 1e3,
        (second * 100) as f64,
    ]
}

/// The two ends of every record.
struct Sinks {
    monitor: Arc<Mutex<LoadMonitor>>,
    history: Writer,
    dir: PathBuf,
}

impl Sinks {
    fn take(&self, records: impl IntoIterator<Item = Record>) {
        for mut record in records {
            if let Record::Frame(frame) = &mut record {
                self.monitor.lock().unwrap().integrate(frame);
            }
            self.history.record(&record);
            self.monitor.lock().unwrap().observe(record);
        }
    }
}

struct Runs(Arc<Sinks>, Reader);

impl RunStore for Runs {
    fn load(&mut self, push: &Push) -> Option<AppRun> {
        self.1.run(&push.app, &push.run, push.rank).unwrap()
    }

    fn keep(&mut self, ranks: Vec<AppRun>) {
        self.0.take(ranks.into_iter().map(Record::Run));
        self.0.history.flush().unwrap();
    }
}

struct Host {
    sinks: Arc<Sinks>,
    clock: Arc<ManualClock>,
    apps: Apps,
    accounting: Accounting,
    scheduler: Scheduler,
    exposition: Exposition,
    gpus: Vec<Gpu>,
    running: Option<(PlannedRun, Timestamp)>,
    pushes: u32,
    results: usize,
}

impl Host {
    fn new(dir: &Path, interval: Duration) -> Self {
        let (clock, monitor) = (
            Arc::new(ManualClock::default()),
            Arc::new(Mutex::new(LoadMonitor::new(interval))),
        );
        clock.set(moment(0));
        let watcher = monitor.clone();
        let status = Arc::new(move |record| watcher.lock().unwrap().observe(record));
        let history = Writer::open(dir, RETENTION, clock.clone(), status).unwrap();
        let sinks = Arc::new(Sinks {
            monitor,
            history,
            dir: dir.into(),
        });
        sinks.take([Record::Driver(DriverState::Up)]);
        let runs = Runs(sinks.clone(), Reader::open(dir).unwrap());
        let limits = Limits {
            series: 64,
            by_process: true,
        };
        Self {
            apps: Apps::new(Vec::new(), Box::new(runs), clock.clone()),
            accounting: Accounting::new(limits, interval, &[Origin("kubelet")]),
            scheduler: Scheduler::new(
                Timing {
                    every: Duration::from_hours(6),
                    idle_for: Duration::from_mins(2),
                    interval,
                },
                true,
            ),
            exposition: Exposition::new(vec![Names::Native], "host".into()),
            sinks,
            clock,
            gpus: Vec::new(),
            running: None,
            pushes: 0,
            results: 0,
        }
    }

    fn probe(&mut self, record: Record) {
        let usage = self.accounting.observe(&record);
        self.scheduler.observe(&record, || self.clock.now());
        self.sinks.take(usage.into_iter().chain([record]));
    }

    fn read(&mut self, second: i64) {
        let at = moment(second);
        self.clock.set(at);
        let gpus: Vec<Gpu> = (0..GPUS).map(|index| card(index, second)).collect();
        if gpus != self.gpus {
            self.probe(Record::Inventory(gpus.clone()));
            self.gpus.clone_from(&gpus);
        }
        let holds = (0..GPUS).filter_map(|index| {
            Some(Allocation {
                workload: Workload::pod("team", &format!("pod-{}", pod(index, second)?), "main"),
                device: Device::Minor(index, None),
            })
        });
        self.accounting
            .handle(Origin("kubelet"), Listing::whole(holds.collect()), at);
        self.accounting.name(Owners::new(), &[], at);
        for Gpu { index, uuid, .. } in gpus {
            let process = pod(index, second).map(|pid| Process {
                pid,
                memory_bytes: Some(1 << 30),
                ..Process::default()
            });
            let occupancy = Occupancy {
                processes: Some(Vec::from_iter(process)),
                mig: Some(false),
                exclusive: Some(false),
                display: Some(false),
                suspended: false,
            };
            self.probe(Record::Occupancy {
                gpu: uuid.clone(),
                at,
                occupancy,
            });
            let samples = READINGS.iter().zip(readings(index, second));
            self.probe(Record::Frame(Frame {
                source: Source::Readings,
                gpu: Some(uuid),
                at,
                samples: samples
                    .map(|(metric, value)| Sample::new(metric, value))
                    .collect(),
            }));
        }
        self.sinks.take(self.accounting.tick(at));
        self.sinks.take(self.apps.tick());
    }

    /// A run lasts from one tick to the next.
    fn benchmark(&mut self) {
        let now = self.clock.now();
        if let Some((PlannedRun { gpu, .. }, started)) = self.running.take() {
            let result = |benchmark: Benchmark| BenchResult {
                started,
                finished: now.wall,
                ..benchmark.result_on(&gpu, Some(1e9))
            };
            let results = [Benchmark::MemoryCopy, Benchmark::Fp32]
                .map(result)
                .to_vec();
            self.results += results.len();
            self.sinks.take(
                results
                    .iter()
                    .map(|result| Record::Benchmark(Box::new(result.clone()))),
            );
            self.scheduler.finish(
                now.monotonic,
                RunOutcome {
                    results,
                    ..RunOutcome::default()
                },
            );
        }
        let next = self.scheduler.next(
            now.monotonic,
            Some(&[]),
            self.accounting.held(now).as_deref(),
        );
        self.running = next.map(|planned| (planned, now.wall));
    }

    /// An application lives for two hours, and a run for ten pushes. Every other run falls silent.
    fn push(&mut self) {
        let (run, sequence) = (self.pushes / 10, self.pushes % 10 + 1);
        let push = json!({
            "app": format!("app-{}", run / 12), "run": run.to_string(), "sequence": sequence,
            "final": sequence == 10 && run.is_multiple_of(2),
            "gpu_statistics": {"cudaToDevCount": sequence},
            "instructions": [{"name": format!("kernel-{}", run % 2), "count": sequence, "seconds": 1}],
        });
        let push = Push::from_json(push.to_string().as_bytes()).unwrap();
        assert_eq!(self.apps.accept(&push), Ok(Outcome::Counted));
        self.pushes += 1;
    }

    fn scrape(&mut self) -> String {
        let mut snapshot = self
            .sinks
            .monitor
            .lock()
            .unwrap()
            .snapshot(self.clock.now());
        self.accounting.fill(&mut snapshot);
        self.scheduler.fill(&mut snapshot, Some(&[]));
        self.exposition.render(&snapshot).unwrap()
    }
}

fn moment(second: i64) -> Moment {
    Moment {
        wall: Timestamp((START + second) * 1000),
        monotonic: Duration::from_secs(second as u64),
    }
}

fn month(interval: i64) {
    let dir = tempfile::tempdir().unwrap();
    let mut host = Host::new(dir.path(), Duration::from_secs(interval as u64));
    let [mut resident, mut heap] = [(); 2].map(|()| Vec::with_capacity(30 * 24));
    let (mut most_log, mut most_series) = (0, [0; 2]);
    for second in (interval..=30 * DAY).step_by(interval as usize) {
        if second % 60 == 0 {
            host.push();
        }
        host.read(second);
        host.benchmark();
        if second % (interval * 15) == 0 {
            host.scrape();
        }
        if second % (interval * 30) == 0 {
            host.sinks.history.flush().unwrap();
            most_log = most_log.max(log_bytes(&host.sinks.dir));
        }
        if second % HOUR == 0 {
            resident.push(Footprint::of(std::process::id()).unwrap());
            heap.push(Footprint::of_own_heap());
            let half = &mut most_series[usize::from(second > 15 * DAY)];
            *half = Page::parse(host.scrape()).series.len().max(*half);
        }
    }
    host.sinks.history.close().unwrap();

    eprintln!(
        "{} pushes, {} benchmark results, at most {most_log} bytes of log, at most {most_series:?} series in each half",
        host.pushes, host.results
    );
    let slack = |kibibytes| Footprint {
        kibibytes,
        ..Footprint::default()
    };
    let flat = [
        is_flat("resident", &resident, slack(2048)),
        is_flat("allocated", &heap, slack(256)),
    ];
    assert_eq!(flat, [true; 2], "something piles up");
    assert!(most_log <= 4 << 20, "the log piles up");
    assert!(
        most_series[1] <= most_series[0] + GPUS as usize,
        "series pile up"
    );
    check_samples(dir.path(), interval);
    check_sums(dir.path(), interval, &host);
}

/// The last week is there to the bit, and nothing that is an hour older.
fn check_samples(dir: &Path, interval: i64) {
    for (place, metric) in READINGS.iter().enumerate() {
        let mut recent = 0;
        each_sample(dir, metric.name, |series, time, value| {
            let (index, second) = (series.gpu.unwrap(), time / 1000 - START);
            assert_eq!(
                series.uuid.as_deref(),
                Some(card(index, second).uuid.as_str())
            );
            assert_eq!(
                value,
                readings(index, second)[place],
                "{} at {second}",
                metric.name
            );
            assert!(
                second > 23 * DAY - HOUR,
                "a sample of {second} has not expired"
            );
            recent += i64::from(second > 23 * DAY);
        });
        assert_eq!(
            recent,
            7 * DAY / interval * i64::from(GPUS),
            "{}",
            metric.name
        );
    }
}

/// What outlives the samples covers the whole month.
fn check_sums(dir: &Path, interval: i64, host: &Host) {
    let query = Query {
        metric: Some(&POWER),
        step: Some(Duration::from_hours(24)),
        ..Query::default()
    };
    let mut days = 0;
    for series in Reader::open(dir).unwrap().average(&query).unwrap().series {
        let index = series.labels["gpu"].parse().unwrap();
        for window in series.windows {
            let first = window.start as i64 - START + interval;
            let seconds = (first..first + DAY).step_by(interval as usize);
            let mean = seconds
                .map(|second| readings(index, second)[3])
                .sum::<f64>()
                / (DAY / interval) as f64;
            assert_eq!(window.count as i64, DAY / interval);
            assert!(
                (window.mean.unwrap() - mean).abs() < 1e-9,
                "{window:?} against {mean}"
            );
            days += 1;
        }
    }
    assert_eq!(days, 30 * GPUS);

    // A card's first reading has no time before it.
    let is_charged = |index, second| {
        second > interval
            && pod(index, second).is_some()
            && card(index, second) == card(index, second - interval)
    };
    let seconds = (interval..=30 * DAY).step_by(interval as usize);
    let ticks =
        seconds.map(|second| (0..GPUS).filter(|&index| is_charged(index, second)).count() as i64);
    let held = (ticks.sum::<i64>() * interval) as f64;
    for (sql, expected) in [
        ("SELECT sum(held_seconds) FROM workloads", held),
        ("SELECT sum(energy_joules) FROM workloads", held * 100.0),
        (
            "SELECT count(DISTINCT workload) FROM workloads",
            (30 * DAY / POD_SECONDS * 3) as f64,
        ),
        (
            "SELECT sum(increase) FROM hourly WHERE metric = 'gpu_app_transfers_total'",
            host.pushes.into(),
        ),
        (
            "SELECT sum(statistics ->> '$.gpu_statistics.cudaToDevCount') FROM runs",
            host.pushes.into(),
        ),
        ("SELECT count(*) FROM benchmarks", host.results as f64),
    ] {
        assert_eq!(select(dir, sql), expected, "{sql}");
    }
    // Two results for each GPU about every six hours, and none while a pod had it.
    assert!((800..1200).contains(&host.results));
    let (results, _) = Reader::open(dir).unwrap().benchmark_results(0).unwrap();
    for result in results {
        let index = result.gpu.as_str()[4..5].parse().unwrap();
        assert_eq!(pod(index, result.started.0 / 1000 - START), None);
    }
}
