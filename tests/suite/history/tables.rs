//! Benchmark results, runs and events.

use gpuvitals::history::add_benchmark_results;
use gpuvitals::model::{AppRun, Event};

use super::*;

#[test]
fn results_keep_their_baseline_and_their_newest() {
    let dir = TempDir::new().unwrap();
    let verdict = |n| {
        if n < 3 {
            Verdict::Slow
        } else {
            Verdict::Healthy
        }
    };
    let mut results: Vec<BenchResult> = (0..100)
        .map(|n| result(T0 + n * HOUR, n as f64, verdict(n)))
        .collect();
    results[20].conditions.power_limit_watts = Some(300.0);
    results[21].conditions.pcie_link = Some((4, 8));
    results[22].driver_version = "590.2".into();
    add_benchmark_results(dir.path(), &[gpu(0)], &results).unwrap();
    let reader = Reader::open(dir.path()).unwrap();
    let (kept, after) = reader.benchmark_results(0).unwrap();
    let expected = [&results[3..13], &results[20..23], &results[90..]].concat();
    assert_eq!(kept, expected);
    assert_eq!(reader.benchmark_results(after), Ok((vec![], after)));
    add_benchmark_results(dir.path(), &[], &results[..1]).unwrap();
    assert_eq!(reader.benchmark_results(after).unwrap().0, results[..1]);
}

#[test]
fn a_guest_adds_results_beside_the_daemon_and_all_weigh_the_same() {
    let rig = Rig::new();
    let scheduled = result(T0, 1e12, Verdict::Healthy);
    rig.writer.record(&Record::Benchmark(Box::new(scheduled)));
    let by_hand = [
        result(T0 + 1000, 2e12, Verdict::Healthy),
        result(T0 + 2000, 9e12, Verdict::Wrong),
        result(T0 + 9 * HOUR, 6e12, Verdict::Healthy),
    ];
    add_benchmark_results(rig.path(), &[gpu(0)], &by_hand).unwrap();
    rig.writer.flush().unwrap();
    let window = rig.whole(&bench::BANDWIDTH);
    assert_eq!((window.count, window.mean), (3, Some(3e12)));
}

#[test]
fn the_last_push_of_a_run_and_every_event_survive_a_restart() {
    let rig = Rig::new();
    let run = |sequence, last_seen| AppRun {
        app: "it's; --".into(),
        run: "72c2".into(),
        rank: 1,
        sequence,
        gpu: Some(gpu(1).uuid),
        first_seen: Timestamp(T0),
        last_seen: Timestamp(last_seen),
        ended: false,
        statistics: format!(r#"{{"sequence":{sequence}}}"#),
    };
    let xid = Event {
        time: Timestamp(T0),
        gpu: Some(gpu(1).uuid),
        kind: "xid".into(),
        code: Some(31),
        message: "page fault".into(),
    };
    let last = run(u64::MAX, T0 + 5);
    for push in [run(1, T0), last.clone()] {
        rig.writer.record(&Record::Run(push));
        rig.writer.record(&Record::Event(xid.clone()));
        rig.writer.flush().unwrap();
    }
    let rig = rig.restart(T0);
    let reader = Reader::open(rig.path()).unwrap();
    assert_eq!(reader.run(&last.app, "72c2", 1), Ok(Some(last.clone())));
    assert_eq!(reader.run(&last.app, "72c2", 0), Ok(None));
    assert_eq!(reader.runs(Timestamp(T0 + 5)), Ok(vec![last]));
    assert_eq!(reader.runs(Timestamp(T0 + 6)), Ok(vec![]));
    let events = "SELECT count(*) FROM events WHERE gpu = 1 AND code = 31";
    assert_eq!(select(rig.path(), events), 2.0);
}
