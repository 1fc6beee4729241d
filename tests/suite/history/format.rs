//! Files that earlier releases wrote must open in every later one.

use std::fs;

use gpuvitals::model::catalogue::readings::{
    ENERGY, MEMORY_FREE, MEMORY_RESERVED, MEMORY_TOTAL, MEMORY_USED, POWER, SM_CLOCK, TEMPERATURE,
    UTILIZATION,
};
use gpuvitals::model::{Amounts, AppRun, Event, Usage, Workload, WorkloadKind};

use super::*;
use crate::support::{eventually, repository};

const TICKS: i64 = 200;
const METRICS: [&Metric; 9] = [
    &POWER,
    &ENERGY,
    &MEMORY_USED,
    &MEMORY_FREE,
    &MEMORY_RESERVED,
    &MEMORY_TOTAL,
    &SM_CLOCK,
    &UTILIZATION,
    &TEMPERATURE,
];

/// Between them the series use every codec, and one is based on another. The last has times
/// of its own, and sums for its minutes.
fn values(n: i64) -> (i64, Vec<(&'static Metric, f64)>) {
    let mixed = n * n * 7919 % 70_001;
    let used = [0.0, 7e9, 3e6, 9e10, 5e10, 8e8][mixed as usize % 6];
    let values = [
        mixed as f64 / 100.0,
        ((n << 33) + mixed) as f64,
        used,
        9e10 - used + f64::from(n == 77),
        (n << 20) as f64,
        85e9,
        (n / 9 * 15_000_000 + n % 9 / 4 * 30_000_000) as f64,
        (((n / 5).pow(3) % 17 % 6 * 5 + n % 5).pow(3) % 61) as f64 / 100.0,
        mixed as f64 / 701.0,
    ];
    let present = METRICS
        .into_iter()
        .zip(values)
        .take(if n % 7 == 0 { 8 } else { 9 });
    (T0 + n * 20_000 + mixed % 5, present.collect())
}

fn run() -> AppRun {
    AppRun {
        app: "train".into(),
        run: "72c2".into(),
        rank: 0,
        sequence: 7,
        gpu: Some(gpu(0).uuid),
        first_seen: Timestamp(T0),
        last_seen: Timestamp(T0 + HOUR),
        ended: true,
        statistics: r#"{"gpu_statistics":{"cudaToDevCount":2605}}"#.into(),
    }
}

/// Five minutes of a pod, with names and amounts as long as real ones.
fn usage(pod: u32, start: i64) -> Usage {
    Usage {
        gpu: gpu(0).uuid,
        workload: Arc::new(Workload {
            kind: WorkloadKind::Pod,
            name: format!("pretrain-large-model-worker-7d9c8b6f54-{pod:05}"),
            namespace: "research".into(),
            container: "trainer".into(),
        }),
        start: Timestamp(start),
        end: Timestamp(start + 300_000),
        amounts: Amounts {
            held_seconds: 299.9,
            gpu_seconds: 299.9,
            idle_seconds: Some(1.5),
            throttled_seconds: Some(2.5),
            busy_seconds: Some(250.5),
            measured_seconds: 299.9,
            energy_joules: Some(123_456.789),
            peak_memory_bytes: Some(7e10),
        },
    }
}

#[test]
fn a_lasting_workload_takes_little_room_and_retention_removes_the_names_of_old_ones() {
    let rig = Rig::new();
    for slot in 0..500 {
        let pods = (0..8).map(|pod| usage(pod, T0 + slot * 300_000));
        rig.writer.record(&Record::Usage(pods.collect()));
    }
    rig.writer.flush().unwrap();
    let bytes = select(
        rig.path(),
        "SELECT pgsize FROM dbstat WHERE name = 'workload_log' AND aggregate = TRUE",
    );
    assert!(bytes / 4000.0 < 150.0, "{bytes}");

    let retention = Retention {
        size_bytes: 256 << 10,
        time: None,
    };
    let rig = Rig::open(TempDir::new().unwrap(), retention, T0);
    let short = (0..2000).map(|pod| usage(pod, T0 + i64::from(pod) * 300_000));
    rig.writer.record(&Record::Usage(short.collect()));
    let counts = || {
        ["placements", "workload_log"]
            .map(|table| select(rig.path(), &format!("SELECT count(*) FROM {table}")) as u32)
    };
    eventually("old workloads are gone", || {
        rig.writer.flush().unwrap();
        let [names, rows] = counts();
        (names == rows && (1..1000).contains(&rows)).then_some(())
    });
}

/// What each fixture holds: a sealed hour, a head as a crash leaves it, and a row of each table.
/// For a new format, run the test once with `SAVE_FIXTURE` set to the fixture's path.
fn write() -> Rig {
    let rig = Rig::new();
    for (time, values) in (1..=TICKS).map(values) {
        rig.writer.record(&frame(0, time, &values));
    }
    let benchmark = result(T0, 2.5e12, Verdict::Healthy);
    rig.writer.record(&Record::Benchmark(Box::new(benchmark)));
    rig.writer.record(&Record::Run(run()));
    rig.writer.record(&Record::Event(Event {
        time: Timestamp(T0),
        gpu: Some(gpu(1).uuid),
        kind: "xid".into(),
        code: Some(79),
        message: "fallen off the bus".into(),
    }));
    rig.writer.record(&Record::Usage(vec![usage(0, T0)]));
    rig.set_clock(T0 + HOUR + 400_000, HOUR);
    rig
}

#[track_caller]
fn check(dir: &Path) {
    for metric in METRICS {
        let written = (1..=TICKS).map(values).filter_map(|(time, values)| {
            Some((time, values.iter().find(|(m, _)| *m == metric)?.1))
        });
        assert_eq!(samples(dir, metric), written.collect::<Vec<_>>());
    }
    let reader = Reader::open(dir).unwrap();
    let energy = reader.average(&query(&ENERGY)).unwrap().series[0].windows[0];
    assert_eq!(
        energy.increase,
        Some(values(TICKS).1[1].1 - values(1).1[1].1)
    );
    let by_minute = Query {
        step: Some(std::time::Duration::from_mins(1)),
        ..query(&TEMPERATURE)
    };
    let second = reader.average(&by_minute).unwrap().series[0].windows[1];
    assert_eq!((second.count, second.max), (3, Some(values(5).1[8].1)));
    let packing = "SELECT max(minutes_length > 0) + max(substr(block, position + 1, 1) = x'82')
                   FROM summaries JOIN chunk_blocks ON id = chunk_id";
    assert_eq!(select(dir, packing), 2.0, "minutes and a base");
    assert_eq!(reader.runs(Timestamp(0)), Ok(vec![run()]));
    assert_eq!(
        reader.benchmark_results(0).unwrap().0,
        [result(T0, 2.5e12, Verdict::Healthy)]
    );
    assert_eq!(sql(dir, "SELECT gpu, code FROM events"), "1,79");
    let used = "SELECT kind, namespace, gpu, energy_joules FROM workloads";
    assert_eq!(sql(dir, used), "pod,research,0,123456.789");
}

#[test]
fn every_released_format_is_read_and_written_on() {
    let fresh = write();
    check(fresh.path());
    if let Ok(path) = std::env::var("SAVE_FIXTURE") {
        let db = rusqlite::Connection::open(fresh.path().join("history.db")).unwrap();
        db.execute("VACUUM INTO ?", [path]).unwrap();
    }
    for format in 1..=select(fresh.path(), "PRAGMA user_version") as u32 {
        let dir = TempDir::new().unwrap();
        let fixture = repository().join(format!("tests/suite/history/format-{format}.db"));
        fs::write(dir.path().join("history.db"), fs::read(fixture).unwrap()).unwrap();
        check(dir.path());
        let rig = Rig::open(dir, Retention::default(), T0 + 2 * HOUR);
        check(rig.path());
        let schema = "SELECT sql FROM sqlite_schema ORDER BY name";
        assert_eq!(
            sql(rig.path(), schema),
            sql(fresh.path(), schema),
            "a released migration changed"
        );
    }
}
