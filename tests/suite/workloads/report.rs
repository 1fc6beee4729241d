use std::sync::Arc;
use std::time::Duration;

use gpuvitals::history::{Retention, Writer};
use gpuvitals::internal::probe::demo::gpus;
use gpuvitals::model::catalogue::readings::POWER;
use gpuvitals::model::{
    Amounts, AppRun, Event, Frame, ManualClock, Moment, Record, Sample, Source, Timestamp, Usage,
    Workload, WorkloadKind,
};
use rustix::process::Signal;
use serde_json::json;

use super::*;

/// 2027-01-02T00:00:00Z, in seconds.
const T0: i64 = 1_798_848_000;

fn at(seconds: i64) -> Timestamp {
    Timestamp((T0 + seconds) * 1000)
}

fn report(host: &Nvml, flags: &str) -> Value {
    let (code, text) = run(host, format!("report --format json {flags}").trim_end());
    assert_eq!(code, 0, "{text}");
    serde_json::from_str(text.lines().next().unwrap()).unwrap()
}

/// An hour in which a pod works on GPU 0 and leaves GPU 1 idle, with a run in its second quarter,
/// and a job holds GPU 2 for nothing. A day later the raw samples have expired.
fn an_hour() -> Nvml {
    let (host, gpus, clock) = (Nvml::new(1), gpus(), Arc::new(ManualClock::default()));
    let retention = Retention {
        time: Some(Duration::from_secs(60)),
        ..Retention::default()
    };
    let writer =
        Writer::open(&host.path("data"), retention, clock.clone(), Arc::new(drop)).unwrap();
    writer.record(&Record::Inventory(gpus.clone()));
    let (pod, job) = (
        Workload::pod("team", "train", "main"),
        Workload::new(WorkloadKind::Job, "=7"),
    );
    for end in (10..=3600).step_by(10) {
        let usage = |workload: &Arc<Workload>, gpu: usize, busy: f64| Usage {
            workload: workload.clone(),
            gpu: gpus[gpu].uuid.clone(),
            start: at(end - 10),
            end: at(end),
            amounts: Amounts {
                held_seconds: 10.0,
                gpu_seconds: 10.0,
                measured_seconds: 10.0,
                busy_seconds: Some(busy),
                idle_seconds: Some(if busy > 0.0 { 0.0 } else { 10.0 }),
                throttled_seconds: Some(busy / 8.0),
                energy_joules: Some(1000.0 + 500.0 * busy),
                peak_memory_bytes: (busy > 0.0).then_some((5000 - end) as f64),
            },
        };
        writer.record(&Record::Usage(vec![
            usage(&pod, 0, 8.0),
            usage(&pod, 1, 0.0),
        ]));
        if end <= 1800 {
            writer.record(&Record::Usage(vec![usage(&job, 2, 0.0)]));
        }
        if end % 700 == 0 {
            writer.flush().unwrap();
        }
    }
    for (gpu, seconds, code) in [
        (0, 301, 13),
        (0, 1000, 13),
        (1, 3601, 79),
        (2, 2000, 48),
        (3, 5, 31),
    ] {
        writer.record(&Record::Event(Event {
            time: at(seconds),
            gpu: Some(gpus[gpu].uuid.clone()),
            kind: "xid".into(),
            code: Some(code),
            message: String::new(),
        }));
    }
    writer.record(&Record::Run(AppRun {
        app: "app".into(),
        run: "r".into(),
        rank: 0,
        sequence: 1,
        gpu: Some(gpus[0].uuid.clone()),
        first_seen: at(900),
        last_seen: at(1800),
        ended: true,
        statistics: json!({"app": "app", "run": "r", "sequence": 1}).to_string(),
    }));
    writer.record(&Record::Frame(Frame {
        source: Source::Readings,
        gpu: Some(gpus[0].uuid.clone()),
        at: Moment {
            wall: at(10),
            ..Moment::default()
        },
        samples: vec![Sample::new(&POWER, 1.0)],
    }));
    for seconds in [7200, 86_400] {
        clock.set(Moment {
            wall: at(seconds),
            monotonic: Duration::from_secs(seconds as u64),
        });
        writer.flush().unwrap();
    }
    writer.close().unwrap();
    let (code, samples) = run(&host, "export --format csv");
    assert!(code == 0 && !samples.contains(POWER.name), "{samples}");
    host
}

#[test]
fn workloads_and_runs_are_listed_after_the_raw_samples_have_gone() {
    let host = an_hour();
    let (start, half, end) = (T0, T0 + 1800, T0 + 3600);
    let expected = [
        "kind,name,namespace,container,gpus,first_seen,last_seen,gpu_hours,utilization,idle_hours,\
         peak_memory_bytes,energy_joules,throttled_seconds,xids,unused_gpus"
            .into(),
        format!("pod,train,team,main,0 1,{start},{end},2,0.4,1,4990,2160000,360,13x2 79,1"),
        format!("job,'=7,,,2,{start},{half},0.5,0,0.5,,180000,0,,2"),
        format!(
            "run,r,app,,0,{},{half},0.25,0.8,0,4090,450000,90,13,",
            T0 + 900
        ),
    ];
    assert_eq!(
        Vec::from_iter(run(&host, "report --format csv").1.lines()),
        expected
    );
    let json = report(&host, "");
    assert_eq!(json["workloads"][0]["xids"], json!({"13": 2, "79": 1}));
    assert_eq!(json["workloads"][1]["peak_memory_bytes"], Value::Null);
    assert_eq!(json["runs"][0]["energy_joules"], 450_000.0);
    assert!(run(&host, "report").1.contains("2.160 MJ"));
    assert!(
        run(&host, "report --run r --format csv")
            .1
            .contains("app,r,run,energy_joules,450000,")
    );
}

#[test]
fn a_report_keeps_to_its_period_its_gpus_and_its_workload() {
    let host = an_hour();
    let column = |flags: &str, key: &str| -> Value {
        let json = report(&host, flags);
        json["workloads"]
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| entry[key].clone())
            .collect()
    };
    // Neither time is at the edge of a stored row, and the three parts add up.
    let (a, b) = (T0 + 100, T0 + 2000);
    assert_eq!(
        column(&format!("--end {a}"), "energy_joules"),
        json!([60_000.0, 10_000.0])
    );
    assert_eq!(
        column(&format!("--start {a} --end {b}"), "energy_joules"),
        json!([1_140_000.0, 170_000.0])
    );
    assert_eq!(
        column(&format!("--start {b}"), "energy_joules"),
        json!([960_000.0])
    );
    assert_eq!(report(&host, &format!("--start {b}"))["runs"], json!([]));
    assert_eq!(column("--gpu 1", "gpu_hours"), json!([1.0]));
    assert_eq!(column("--idle", "unused_gpus"), json!([[1], [2]]));
    assert_eq!(column("--idle --gpu 0", "name"), json!([]));
    assert_eq!(column("--workload other/train", "name"), json!([]));
    let by_gpu = &column("--workload team/train", "by_gpu")[0];
    assert_eq!([0, 1].map(|gpu| &by_gpu[gpu]["utilization"]), [0.8, 0.0]);
    assert_eq!(
        run(&host, "report --workload train --format csv")
            .1
            .lines()
            .count(),
        3
    );
    let (code, error) = run(&host, "report --gpu 9");
    assert!(code == 1 && error.contains("no GPU"), "{error}");
}

#[test]
fn a_run_is_listed_whole_if_one_of_its_ranks_is_in_the_period_and_on_the_gpus() {
    let (host, gpus) = (an_hour(), gpus());
    let rank = |run: &str, rank: u32, seconds| AppRun {
        app: "other".into(),
        run: run.into(),
        rank,
        sequence: 1,
        gpu: Some(gpus[rank as usize].uuid.clone()),
        first_seen: at(seconds),
        last_seen: at(seconds + 10),
        ended: true,
        statistics: json!({"app": "other", "run": run, "sequence": 1}).to_string(),
    };
    let ranks = [rank("a", 0, 0), rank("b", 2, 50), rank("a", 1, 100)];
    gpuvitals::history::add_runs(&host.path("data"), &ranks).unwrap();
    for (flags, expected) in [
        ("--app other".into(), "a:2 b:1"),
        ("--run b".into(), "b:1"),
        ("--gpu 0".into(), "a:2 r:1"),
        (format!("--start {}", T0 + 60), "a:2 r:1"),
        (format!("--start {} --gpu 0", T0 + 60), "r:1"),
        (format!("--end {}", T0 + 49), "a:2"),
    ] {
        let json = report(&host, &flags);
        let runs = json["runs"].as_array().unwrap().iter();
        let runs = runs.map(|run| format!("{}:{}", run["run"].as_str().unwrap(), run["ranks"]));
        assert_eq!(Vec::from_iter(runs).join(" "), expected, "{flags}");
    }
}

#[test]
fn a_jobs_figures_go_on_after_a_crash_and_a_restart() {
    let host = Nvml::new(1);
    host.set(0, "energy", "1000 J");
    assert_eq!(run(&host, "reserve 0 --job 5").0, 0);
    let mut daemon = watch(&host, &[]);
    let energy = "gpu_workload_energy_joules_total";
    let stored = |key: &str| report(&host, "")["workloads"][0][key].clone();
    daemon.await_value(energy, &[], Some(0.0));
    host.set(0, "energy", "1300 J");
    eventually("the energy is stored", || {
        (stored("energy_joules") == 300.0).then_some(())
    });
    daemon.end(Signal::KILL);
    let first_seen = stored("first_seen");

    // Nobody saw who used this.
    host.set(0, "energy", "2000 J");
    daemon.start_again();
    daemon.await_value(energy, &[], Some(0.0));
    daemon.await_value("gpu_xid_last_code", &[], Some(0.0));
    host.xid(0, 31);
    host.set(0, "energy", "2050 J");
    daemon.await_value(energy, &[], Some(50.0));
    daemon.await_value("gpu_xid_last_code", &[], Some(31.0));
    daemon.stop();
    assert_eq!(report(&host, "")["workloads"].as_array().unwrap().len(), 1);
    assert_eq!(
        ["energy_joules", "first_seen", "xids", "unused_gpus"].map(stored),
        [json!(350.0), first_seen, json!({"31": 1}), json!([0])]
    );
}
