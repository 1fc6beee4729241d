//! Averages, against a naive computation and on worked examples.

use std::collections::BTreeMap;

use gpuvitals::model::catalogue::readings::{ENERGY, POWER, TEMPERATURE};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::*;

/// Short enough that an hour of noise gets sums for its minutes.
const INTERVAL: i64 = 5000;
const MINUTE: i64 = 60_000;

/// A sample as the naive computation sees it.
struct Point {
    time: i64,
    value: f64,
    weight: i64,
    increase: f64,
}

fn weigh(samples: &[(i64, f64)], is_counter: bool) -> Vec<Point> {
    let point = |(n, &(time, value)): (usize, &(i64, f64))| {
        let before = n.checked_sub(1).map(|n| samples[n]);
        let weight = match before.map(|before| time - before.0) {
            None if is_counter => 0,
            Some(elapsed) if elapsed > 0 && (is_counter || elapsed <= 3 * INTERVAL) => elapsed,
            _ => INTERVAL,
        };
        let increase = before.map_or(0.0, |(_, v)| if value < v { value } else { value - v });
        Point {
            time,
            value,
            weight,
            increase,
        }
    };
    samples.iter().enumerate().map(point).collect()
}

/// Hours of samples with late ticks, gaps, missing values, resets, restarts and clock steps.
/// Upsets keep away from each other and from the ends of hours, so that every chunk's median
/// interval is `INTERVAL` and the naive computation need not know of chunks.
fn eventful_history(random: &mut StdRng) -> (Rig, [Vec<(i64, f64)>; 3]) {
    let (mut rig, mut recorded) = (Rig::new(), [const { Vec::new() }; 3]);
    let (mut time, mut energy, mut calm) = (T0, 0.0, 0);
    for _ in 0..3600 {
        time += INTERVAL;
        calm += 1;
        let mid_hour = |time: i64| (HOUR / 10..HOUR * 9 / 10).contains(&(time % HOUR));
        let upset = (calm > 12 && mid_hour(time)).then(|| random.random_range(0..320));
        let jump = match upset {
            Some(0..3) => random.random_range(-INTERVAL / 2..5 * INTERVAL),
            Some(3) => random.random_range(-HOUR..2 * HOUR),
            _ => 0,
        };
        time += if mid_hour(time + jump) { jump } else { 0 };
        match upset {
            Some(4) => rig = rig.restart(time),
            Some(5 | 6) => rig.set_clock(time, 0),
            Some(7) => energy = 0.0,
            _ => {}
        }
        calm *= i32::from(!matches!(upset, Some(0..9)));
        energy += f64::from(random.random_range(0..9000)) / 8.0;
        let values = [
            (&POWER, f64::from(random.random_range(0..700_000)) / 1e3),
            (&ENERGY, energy),
            (&TEMPERATURE, random.random_range(-5.0..90.0)),
        ];
        let values = &values[..if upset == Some(8) { 2 } else { 3 }];
        rig.writer.record(&frame(0, time, values));
        rig.writer.record(&frame(1, time, &[(&POWER, 1.0)]));
        for (samples, (_, value)) in recorded.iter_mut().zip(values) {
            samples.push((time, *value));
        }
    }
    rig.writer.flush().unwrap();
    (rig, recorded)
}

#[test]
fn every_window_equals_the_naive_computation() {
    let close = |a: Option<f64>, b: f64| a.is_some_and(|a| (a - b).abs() <= 1e-9 * (1.0 + b.abs()));
    let (mut compared, mut with_minutes) = (0, 0.0);
    for seed in 0..8 {
        let mut random = StdRng::seed_from_u64(seed);
        let (rig, recorded) = eventful_history(&mut random);
        let runs = [0, 1, 2].map(|_| T0 + random.random_range(0..5 * HOUR));
        for finished in runs {
            let mut run = result(finished, 1.0, Verdict::Healthy);
            run.started.0 = finished - HOUR / 3;
            rig.writer.record(&Record::Benchmark(Box::new(run)));
        }
        rig.writer.flush().unwrap();
        with_minutes += select(rig.path(), "SELECT sum(minutes_length > 0) FROM summaries");
        for round in 0..90 {
            let metric = [&POWER, &ENERGY, &TEMPERATURE][round % 3];
            let points = weigh(&recorded[round % 3], metric == &ENERGY);
            let grain = [1, INTERVAL, MINUTE, HOUR][random.random_range(0..4)];
            let mut span = |most: i64| (random.random_range(0..most) / grain + 1) * grain;
            let start = T0 - 2 * HOUR + span(6 * HOUR);
            let (end, step) = (
                start + span(12 * HOUR),
                span([HOUR / 6, 5 * HOUR][round % 2]),
            );
            let exclude_benchmarks = round % 5 == 0;
            let benchmarked = |time| {
                runs.iter()
                    .any(|&at| at - HOUR / 3 < time && time <= at + 1000)
            };
            let mut expected: BTreeMap<i64, Vec<&Point>> = BTreeMap::new();
            for point in points.iter().filter(|p| start < p.time && p.time <= end) {
                if !(exclude_benchmarks && benchmarked(point.time)) {
                    let window = start + (point.time - start - 1) / step * step;
                    expected.entry(window).or_default().push(point);
                }
            }
            let query = Query {
                gpus: "0".parse().unwrap(),
                start: Some(Timestamp(start)),
                end: Some(Timestamp(end)),
                step: Some(std::time::Duration::from_millis(step as u64)),
                exclude_benchmarks,
                ..query(metric)
            };
            let series = rig.average(&query).series;
            let windows: Vec<Window> = series.into_iter().flat_map(|s| s.windows).collect();
            assert_eq!(windows.len(), expected.len(), "seed {seed}: {query:?}");
            for (got, (from, points)) in windows.iter().zip(expected) {
                let sum = |term: fn(&Point) -> f64| points.iter().map(|p| term(p)).sum::<f64>();
                let (covered, increase) = (sum(|p| p.weight as f64) / 1e3, sum(|p| p.increase));
                let values = points.iter().map(|point| point.value);
                let agrees = if metric == &ENERGY {
                    close(got.increase, increase)
                        && (covered == 0.0 || close(got.rate, increase / covered))
                } else {
                    close(got.mean, sum(|p| p.value * p.weight as f64) / 1e3 / covered)
                        && got.min == values.clone().reduce(f64::min)
                        && got.max == values.reduce(f64::max)
                };
                let span = (from as f64 / 1e3, end.min(from + step) as f64 / 1e3);
                assert!(
                    agrees
                        && (got.start, got.end) == span
                        && (got.count, got.covered_seconds) == (points.len() as u64, covered),
                    "seed {seed}: {query:?}: {got:?}"
                );
                compared += 1;
            }
        }
    }
    assert!(compared > 5000, "only {compared} windows had samples");
    assert!(with_minutes > 30.0, "only {with_minutes} have minutes");
}

fn two_minutes() -> Rig {
    let rig = Rig::new();
    for n in 1..=120 {
        let values = [(&POWER, n as f64), (&ENERGY, (n % 100 * 300) as f64)];
        rig.writer.record(&frame(1, T0 + n * 1000, &values));
    }
    rig.writer.flush().unwrap();
    rig
}

#[test]
fn json_is_the_same_from_the_head_and_from_a_chunk() {
    let rig = two_minutes();
    let expected = json!({"metric": "gpu_power_watts", "series": [{
        "labels": {"gpu": "1", "uuid": "GPU-1a"},
        "windows": [{"start": 1798848000, "end": 1798848120, "count": 120,
            "covered_seconds": 120, "mean": 60.5, "min": 1.0, "max": 120.0}]}]});
    for chunks in [0.0, 1.0] {
        assert_eq!(select(rig.path(), "SELECT count(*) FROM chunks"), chunks);
        let printed = cli(rig.path(), &["average", POWER.name, "--format=json"]).unwrap();
        assert_eq!(printed.parse::<serde_json::Value>().unwrap(), expected);
        rig.writer.close().unwrap();
    }
}

#[test]
fn tables_have_units_and_csv_is_exact() {
    let rig = two_minutes();
    let args = ["average", ENERGY.name, "--start=2027-01-02", "--step=1m"];
    insta::assert_snapshot!(cli(rig.path(), &args).unwrap(), @r"
    gpu  uuid    start                end                  count  covered_seconds  increase  rate
    1    GPU-1a  2027-01-02 00:00:00  2027-01-02 00:01:00  60     59               17.70 kJ  300.0 W
    1    GPU-1a  2027-01-02 00:01:00  2027-01-02 00:02:00  60     60               17.70 kJ  295.0 W
    ");
    let args = [
        "average",
        POWER.name,
        "--end=1798848010",
        "--last=4s",
        "--format=csv",
    ];
    assert_eq!(
        cli(rig.path(), &args).unwrap(),
        "gpu,uuid,start,end,count,covered_seconds,mean,min,max\n1,GPU-1a,1798848006,1798848010,4,4,8.5,7,10\n"
    );
}

#[test]
fn a_bad_question_gets_its_cause() {
    let rig = two_minutes();
    let power = POWER.name;
    for (args, expected) in [
        (&["gpu_power_wats"][..], "did you mean gpu_power_watts?"),
        (&["gpuvitals_history_up"], "is not stored"),
        (&[power, "--gpu=7"], "has no GPU 7"),
        (&[power, "--gpu=3-1"], "reversed"),
        (
            &["gpu_app_transfers_total", "--gpu=0"],
            "belongs to the host",
        ),
        (&[power, "--step=5"], "with its unit"),
        (&[power, "--step=0s"], "1ms or more"),
        (&[power, "--start=tomorrow"], "Unix seconds"),
        (&[power, "--start=20", "--end=10"], "not before the end"),
        (&[power, "--start=20", "--last=1h"], "give one of them"),
    ] {
        refused(rig.path(), &[&["average"], args].concat(), expected);
    }
    let nowhere = rig.path().join("nowhere");
    refused(&nowhere, &["average", power], "there is no history in");
    assert!(!nowhere.exists());
}

#[test]
fn a_gpu_keeps_its_past_when_its_index_changes() {
    let rig = two_minutes();
    let moved = Gpu { index: 5, ..gpu(1) };
    rig.writer.record(&Record::Inventory(vec![moved]));
    rig.writer.flush().unwrap();
    let series = &rig.average(&query(&POWER)).series[0];
    assert_eq!(
        (&*series.labels["gpu"], series.windows[0].count),
        ("5", 120)
    );
}
