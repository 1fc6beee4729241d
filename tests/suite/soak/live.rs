//! The real binary at ten readings a second, with all its users and a failing driver at once.
//!
//! `SOAK_TIME=2h` sets the length, and `TEST_BINARY` names another build, such as the release's.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};
use std::{env, fs};

use gpuvitals::model::parse_duration;

use super::driver::{AILING_GPU, GPUS, GRAVE, IDLE_GPU, MILD, READINGS, Steps};
use super::footprint::{Footprint, is_flat};
use super::users::{self, APP, IMPORTED_ROWS, Scraper, TRANSFERS, TRANSFERS_A_PUSH};
use super::{each_sample, log_bytes, retarget, select};
use crate::support::cuda::{Host, SOUND};
use crate::support::daemon::Daemon;
use crate::support::{eventually, gpuvitals};

/// Pools of readers and of threads fill as requests happen to overlap.
const DAEMON_SLACK: Footprint = Footprint {
    kibibytes: 4096,
    descriptors: 6,
    threads: 3,
};
/// The stand-in reads its values again on any thread, until each thread's arena has held them,
/// and has its file closed in between.
const PROBE_SLACK: Footprint = Footprint {
    kibibytes: 1024,
    descriptors: 1,
    threads: 0,
};
/// After many faults, the probe looks for a way back only every two minutes.
const RECOVERY_TIME: Duration = Duration::from_secs(150);
/// The log's share of the history, which it passes only while a reader is open.
const LOG_BYTES: u64 = 4 << 20;

#[test]
#[ignore = "takes half a minute"]
fn half_a_minute_of_everything_at_once_leaks_nothing_and_stores_what_was_read() {
    soak("30s");
}

#[test]
#[ignore = "takes 20 minutes"]
fn by_hand_twenty_minutes_of_everything_at_once() {
    soak("20m");
}

/// The time that all share. One who fails ends it for the others.
struct Period {
    start: Instant,
    length: Duration,
    is_over: AtomicBool,
}

impl Period {
    /// Takes turns until the time is up, and counts them.
    fn every(&self, milliseconds: u64, mut turn: impl FnMut(usize)) -> usize {
        struct End<'a>(&'a AtomicBool);
        impl Drop for End<'_> {
            fn drop(&mut self) {
                self.0.store(true, Relaxed);
            }
        }
        let (_end, mut turns) = (End(&self.is_over), 0);
        while self.start.elapsed() < self.length && !self.is_over.load(Relaxed) {
            turn(turns);
            turns += 1;
            sleep(Duration::from_millis(milliseconds));
        }
        turns
    }
}

#[derive(Default)]
struct Traces {
    daemon: Vec<Footprint>,
    /// By process id. The probe is the one that lives longest.
    children: BTreeMap<u32, Vec<Footprint>>,
    log_bytes: Vec<u64>,
}

impl Traces {
    fn look(&mut self, daemon: &Daemon, host: &Host) {
        self.daemon
            .push(Footprint::of(daemon.id()).expect("the daemon has ended"));
        self.log_bytes.push(log_bytes(&host.nvml.path("data")));
        for thread in fs::read_dir(format!("/proc/{}/task", daemon.id()))
            .unwrap()
            .flatten()
        {
            let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            for id in children.split_whitespace().map(|id| id.parse().unwrap()) {
                self.children
                    .entry(id)
                    .or_default()
                    .extend(Footprint::of(id));
            }
        }
    }

    fn judge(mut self) {
        let probe = self
            .children
            .values()
            .max_by_key(|trace| trace.len())
            .unwrap();
        let (lived, looks) = (probe.len(), self.daemon.len());
        eprintln!(
            "{} children; one probe was there for {lived} of {looks} looks",
            self.children.len()
        );
        let flat = [
            is_flat("daemon", &self.daemon, DAEMON_SLACK),
            is_flat("probe", probe, PROBE_SLACK),
        ];
        self.log_bytes.sort_unstable();
        let (usual, most) = (self.log_bytes[looks * 9 / 10], self.log_bytes[looks - 1]);
        eprintln!("write-ahead log: at most {most} bytes, and {usual} in nine looks of ten");
        assert_eq!(flat, [true; 2], "something piles up");
        assert!(
            lived >= looks / 10,
            "no probe lived long enough to be judged"
        );
        assert!(
            usual <= LOG_BYTES && most <= 2 * LOG_BYTES,
            "the log piles up"
        );
    }
}

fn soak(length: &str) {
    let length = env::var("SOAK_TIME").unwrap_or(length.into());
    let host = &Host::new(&[SOUND; GPUS as usize]);
    let (nvml, data) = (&host.nvml, host.nvml.path("data"));
    let (mut steps, mut scraper, mut traces) = <(Steps, Scraper, Traces)>::default();
    steps.take(nvml);
    fs::create_dir(nvml.path("jobs")).unwrap();
    let mut owned = Daemon::start_with(|command| {
        *command = retarget(command);
        (host.apply(command))
            .args(["--interval=100ms", "--metric-names=native,dcgm-4.9"])
            .args([
                "--bench.every=10s",
                "--bench.idle-for=300ms",
                "--bench.benchmarks=launch,memory_read",
            ])
            .args([
                "--bench.strategy=random:samples=2",
                "--workloads.job-mapping-dir",
            ])
            .arg(nvml.path("jobs"))
    });
    let daemon = &owned;
    let guest = || retarget(host.apply(&mut gpuvitals()));
    let all_are_read = || {
        let start = Instant::now();
        while (daemon.scrape().find("gpu_up", &[]).iter()).any(|series| series.value == 0.0) {
            assert!(start.elapsed() < RECOVERY_TIME, "a GPU stays down");
            sleep(Duration::from_millis(100));
        }
    };
    daemon.await_value("gpuvitals_driver_up", &[], Some(1.0));
    all_are_read();

    let period = &Period {
        start: Instant::now(),
        length: parse_duration(&length).unwrap(),
        is_over: AtomicBool::new(false),
    };
    let fail = |turn: usize| {
        // The second half is left to one probe, so that it has time to leak.
        let is_grave = turn.is_multiple_of(2) && period.start.elapsed() < period.length / 2;
        let fault = if is_grave {
            GRAVE[turn / 2 % 4]
        } else {
            MILD[(turn + turn / 4) % 4]
        };
        fault.begin(nvml, daemon);
        sleep(Duration::from_secs(if is_grave { 1 } else { 3 }));
        fault.end(nvml, daemon);
        all_are_read();
    };
    let mut imports = 0;
    // An import empties the log. In the middle third, the daemon has to keep it small by itself.
    let import = |_| {
        if !(period.length / 3..period.length * 2 / 3).contains(&period.start.elapsed()) {
            users::import(guest(), imports);
            imports += 1;
        }
    };
    let [scrapes, pushes, queries, _, reads, jobs, faults, _, _] = thread::scope(|scope| {
        let turns = [
            scope.spawn(|| period.every(100, |_| scraper.scrape(daemon))),
            scope.spawn(|| period.every(40, |turn| users::push(daemon, turn))),
            scope.spawn(|| period.every(1000, |turn| users::query(daemon, turn))),
            scope.spawn(|| period.every(5000, import)),
            scope.spawn(|| period.every(5000, |turn| users::read(guest(), turn))),
            scope.spawn(|| period.every(1000, |turn| users::submit(nvml, turn))),
            scope.spawn(|| period.every(4000, fail)),
            scope.spawn(|| period.every(200, |_| steps.take(nvml))),
            scope.spawn(|| period.every(250, |_| traces.look(daemon, host))),
        ];
        turns.map(|thread| thread.join().unwrap())
    });
    eventually("a benchmark has passed", || {
        daemon
            .scrape()
            .find("gpu_bench_healthy", &[])
            .pop()
            .map(drop)
    });
    scraper.scrape(daemon);
    let crashes = daemon.scrape().value("gpuvitals_probe_crashes_total", &[]);
    owned.stop();

    let results = select(&data, "SELECT count(*) FROM benchmarks");
    eprintln!(
        "{length}: {scrapes} scrapes, the slowest {:?}; {pushes} pushes, {queries} queries, {imports} imports, {reads} reading commands, {jobs} jobs, {results} benchmark results, {faults} faults",
        scraper.slowest
    );
    assert!(crashes >= Some(1.0));
    assert!(!owned.log().contains("panicked"));
    assert_eq!(
        select(
            &data,
            &format!("SELECT count(*) FROM benchmarks WHERE gpu = {IDLE_GPU}")
        ),
        results,
        "a busy GPU was benchmarked"
    );
    assert!(select(&data, "SELECT count(DISTINCT workload) FROM workloads") > 1.0);

    let transfers = (pushes * TRANSFERS_A_PUSH) as f64;
    let increase = format!(
        "SELECT sum(increase) FROM hourly WHERE metric = '{TRANSFERS}' AND labels ->> 'app' = '{}'",
        APP.1
    );
    let of_runs = format!(
        "SELECT sum(statistics ->> '$.gpu_statistics.cudaToDevCount') FROM runs WHERE app = '{}'",
        APP.1
    );
    assert_eq!(
        [
            scraper.transfers,
            select(&data, &increase),
            select(&data, &of_runs)
        ],
        [transfers; 3]
    );

    for reading in &READINGS {
        let (mut stored, mut imported) = (vec![Vec::new(); GPUS as usize], Vec::new());
        each_sample(&data, reading.metric, |series, time, value| {
            match series.source {
                Some(_) => imported.push(value),
                None => stored[series.gpu.unwrap() as usize].push((time, value)),
            }
        });
        eprintln!(
            "{}: {:?} samples",
            reading.metric,
            stored.iter().map(Vec::len).collect::<Vec<_>>()
        );
        for (samples, gpu) in stored.iter().zip(0..=AILING_GPU) {
            assert!(!samples.is_empty());
            assert_eq!(
                steps.stranger(reading, gpu, samples),
                None,
                "{} of GPU {gpu}",
                reading.metric
            );
        }
        if reading.metric == "gpu_power_watts" {
            let given = (0..imports * IMPORTED_ROWS).map(|row| (100 + row % IMPORTED_ROWS) as f64);
            assert!(given.eq(imported), "the imported samples differ");
            assert!(!scraper.shown.is_empty());
            for &(gpu, time, bits) in &scraper.shown {
                let samples = &stored[gpu as usize];
                let place = samples.binary_search_by_key(&time, |sample| sample.0);
                assert_eq!(
                    place.map(|place| samples[place].1),
                    Ok(f64::from_bits(bits)),
                    "shown of GPU {gpu} at {time}"
                );
            }
        }
    }
    traces.judge();
}
