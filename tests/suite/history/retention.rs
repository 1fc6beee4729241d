//! Limits of size and age, and clocks that jump.

use gpuvitals::model::Event;
use gpuvitals::model::catalogue::history::SIZE;
use gpuvitals::model::catalogue::readings::POWER;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

fn with_limits(size_bytes: u64, hours: Option<u64>) -> Rig {
    let time = hours.map(Duration::from_hours);
    Rig::open(TempDir::new().unwrap(), Retention { size_bytes, time }, T0)
}

/// Records the hour after `wall` with values that do not compress, and lets it be sealed.
fn record_hour(rig: &Rig, count: i64, wall: i64, uptime_ms: i64) {
    let mut random = StdRng::seed_from_u64(uptime_ms as u64);
    for n in 1..=count {
        let values = [(&POWER, random.random_range(0.0..700.0))];
        rig.writer
            .record(&frame(0, wall + n * HOUR / count, &values));
    }
    rig.set_clock(wall + HOUR + 60_000, uptime_ms + HOUR);
}

#[test]
fn the_oldest_raw_samples_give_their_space_back_and_their_summaries_stay() {
    let rig = with_limits(512 << 10, None);
    rig.writer.record(&Record::Benchmark(Box::new(result(
        T0,
        1.0,
        Verdict::Healthy,
    ))));
    for hour in 0..40 {
        record_hour(&rig, 3600, T0 + hour * HOUR, hour * HOUR);
        let size = rig.status(&SIZE).unwrap();
        assert!(size <= f64::from(512 << 10), "{size} bytes in hour {hour}");
    }
    let raw = samples(rig.path(), &POWER);
    assert!((8 * 3600..20 * 3600).contains(&raw.len()), "{}", raw.len());
    assert_eq!(raw[0].0, T0 + 40 * HOUR + 1000 - raw.len() as i64 * 1000);
    assert_eq!(rig.whole(&POWER).count, 40 * 3600);
    assert_eq!(rig.whole(&bench::BANDWIDTH).count, 1);

    let cutting = Query {
        start: Some(Timestamp(T0 + HOUR / 2)),
        ..query(&POWER)
    };
    let answer = rig.average(&cutting);
    assert_eq!(answer.series[0].windows[0].count, 39 * 3600);
    assert!(answer.warning.unwrap().contains("2027-01-02T01:00:00Z"));
}

#[test]
fn a_flood_of_events_stays_within_the_size_and_spares_the_summaries() {
    let rig = with_limits(512 << 10, None);
    record_hour(&rig, 60, T0, 0);
    for code in 0..3000 {
        rig.writer.record(&Record::Event(Event {
            time: Timestamp(T0),
            gpu: None,
            kind: "xid".into(),
            code: Some(code),
            message: "x".repeat(300),
        }));
    }
    crate::support::eventually("the history is small again", || {
        rig.writer.flush().unwrap();
        rig.status(&SIZE)
            .filter(|&size| size <= f64::from(512 << 10))
    });
    assert_eq!(select(rig.path(), "SELECT max(code) FROM events"), 2999.0);
    assert_eq!(rig.whole(&POWER).count, 60);
}

#[test]
fn raw_samples_expire_by_age_while_the_daemon_runs() {
    let rig = with_limits(1 << 30, Some(3));
    for hour in 0..8 {
        record_hour(&rig, 60, T0 + hour * HOUR, hour * HOUR);
    }
    assert_eq!(samples(rig.path(), &POWER)[0].0, T0 + 4 * HOUR + 60_000);
    assert_eq!(rig.whole(&POWER).count, 8 * 60);
}

#[test]
fn a_step_forward_deletes_nothing_even_across_a_restart() {
    let (rig, far) = (with_limits(1 << 30, Some(3)), T0 + 100_000 * HOUR);
    record_hour(&rig, 60, T0, 0);
    record_hour(&rig, 60, far, HOUR);
    let rig = rig.restart(far + 2 * HOUR);
    assert_eq!(samples(rig.path(), &POWER).len(), 120);
    assert_eq!(rig.whole(&POWER).covered_seconds, 7200.0);
    // The first hour is two hours old in truth, and then four.
    rig.set_clock(far + 3 * HOUR, HOUR);
    assert_eq!(samples(rig.path(), &POWER).len(), 120);
    rig.set_clock(far + 5 * HOUR, 3 * HOUR);
    assert_eq!(samples(rig.path(), &POWER).len(), 60);
}

#[test]
fn a_step_back_overwrites_nothing() {
    let rig = with_limits(1 << 30, Some(3));
    record_hour(&rig, 60, T0, 0);
    let before = samples(rig.path(), &POWER);
    rig.set_clock(T0, HOUR);
    record_hour(&rig, 60, T0, HOUR);
    let after = samples(rig.path(), &POWER);
    assert_eq!(after.len(), 120);
    assert!(before.iter().all(|sample| after.contains(sample)));
}

#[test]
fn a_flood_of_benchmark_results_stays_within_the_size_and_spares_what_verdicts_need() {
    let retention = Retention {
        size_bytes: 256 << 10,
        time: None,
    };
    let rig = Rig::open(TempDir::new().unwrap(), retention, T0);
    let nth = |n: i64| result(T0 + n * 60_000, 2e12, Verdict::Healthy);
    for n in 0..3000 {
        rig.writer.record(&Record::Benchmark(Box::new(nth(n))));
    }
    crate::support::eventually("the history has shrunk", || {
        rig.writer.flush().unwrap();
        let count = select(rig.path(), "SELECT count(*) FROM benchmarks");
        (count < 1000.0 && rig.status(&SIZE)? <= 262_144.0).then_some(())
    });
    let telling = Reader::open(rig.path()).unwrap().benchmark_results(0);
    let expected: Vec<_> = (0..10).chain(2990..3000).map(nth).collect();
    assert_eq!(telling.unwrap().0, expected);
}
