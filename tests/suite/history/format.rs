//! Files that earlier releases wrote must open in every later one.

use std::fs;

use gpuvitals::model::catalogue::readings::{
    ENERGY, MEMORY_FREE, MEMORY_TOTAL, MEMORY_USED, POWER, SM_CLOCK, TEMPERATURE, UTILIZATION,
};
use gpuvitals::model::{AppRun, Event};

use super::*;
use crate::support::repository;

const METRICS: [&Metric; 8] = [
    &POWER,
    &ENERGY,
    &MEMORY_USED,
    &MEMORY_FREE,
    &MEMORY_TOTAL,
    &SM_CLOCK,
    &UTILIZATION,
    &TEMPERATURE,
];

/// Between them the series use every codec, and the last has times of its own.
fn values(n: i64) -> (i64, Vec<(&'static Metric, f64)>) {
    let mixed = n * n * 7919 % 70_001;
    let values = [
        mixed as f64 / 100.0,
        ((n << 33) + mixed) as f64,
        [0.0, 7e9, 3e6, 9e10, 5e10, 8e8][mixed as usize % 6],
        (n << 20) as f64,
        85e9,
        (n / 9 * 15_000_000 + n % 9 / 4 * 30_000_000) as f64,
        (((n / 5).pow(3) % 17 % 6 * 5 + n % 5).pow(3) % 61) as f64 / 100.0,
        mixed as f64 / 701.0,
    ];
    let present = METRICS
        .into_iter()
        .zip(values)
        .take(if n % 7 == 0 { 7 } else { 8 });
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

/// What each fixture holds: a sealed hour, a head as a crash leaves it, and a row of each table.
/// For a new format, run the test once with `SAVE_FIXTURE` set to the fixture's path.
fn write() -> Rig {
    let rig = Rig::new();
    for (time, values) in (1..=200).map(values) {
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
    rig.set_clock(T0 + HOUR + 400_000, HOUR);
    rig
}

#[track_caller]
fn check(dir: &Path) {
    for metric in METRICS {
        let written = (1..=200).map(values).filter_map(|(time, values)| {
            Some((time, values.iter().find(|(m, _)| *m == metric)?.1))
        });
        assert_eq!(samples(dir, metric), written.collect::<Vec<_>>());
    }
    let reader = Reader::open(dir).unwrap();
    let energy = reader.average(&query(&ENERGY)).unwrap().series[0].windows[0];
    assert_eq!(energy.increase, Some(values(200).1[1].1 - values(1).1[1].1));
    assert_eq!(reader.runs(Timestamp(0)), Ok(vec![run()]));
    assert_eq!(
        reader.benchmark_results(0).unwrap().0,
        [result(T0, 2.5e12, Verdict::Healthy)]
    );
    assert_eq!(sql(dir, "SELECT gpu, code FROM events"), "1,79");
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
