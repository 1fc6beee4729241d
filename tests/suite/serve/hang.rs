//! The warning of a hung job, from readings second by second.

use std::sync::Arc;
use std::time::Duration;

use gpuvitals::internal::health;
use gpuvitals::internal::probe::demo::gpus;
use gpuvitals::model::catalogue::readings::*;
use gpuvitals::model::{
    Fault, Frame, Moment, Record, Sample, Source, Workload, WorkloadKind, WorkloadState,
};
use gpuvitals::monitor::LoadMonitor;

type Second = Vec<Sample>;

/// A simulated stretch of readings: utilization, memory utilization and power.
fn steady(seconds: usize, values: [f64; 3]) -> Vec<Second> {
    let metrics = [&UTILIZATION, &MEMORY_UTILIZATION, &POWER].into_iter();
    vec![
        metrics
            .zip(values)
            .map(|(metric, value)| Sample::new(metric, value))
            .collect();
        seconds
    ]
}

const WORK: [f64; 3] = [1.0, 0.5, 600.0];
const SPIN: [f64; 3] = [1.0, 0.0, 130.0];
const IDLE: [f64; 3] = [0.0, 0.0, 115.0];

/// The seconds at which the first GPU has the warning. Each GPU has its job's name and its readings.
fn warned(each: &[(&str, Vec<Second>)]) -> Vec<usize> {
    let (mut monitor, gpus) = (LoadMonitor::new(Duration::from_secs(1)), gpus());
    monitor.observe(Record::Inventory(gpus[..each.len()].into()));
    let is_warned = |&second: &usize| {
        let at = Moment::default() + Duration::from_secs(second as u64);
        for (gpu, (_, seconds)) in gpus.iter().zip(each) {
            let (gpu, samples) = (Some(gpu.uuid.clone()), seconds[second].clone());
            let mut frame = Frame {
                source: Source::Readings,
                gpu,
                at,
                samples,
            };
            monitor.integrate(&mut frame);
            monitor.observe(Record::Frame(frame));
        }
        let mut snapshot = monitor.snapshot(at);
        for (gpu, (job, _)) in snapshot.gpus.iter_mut().zip(each) {
            gpu.workloads = Arc::new([WorkloadState {
                workload: Workload::new(WorkloadKind::Job, job),
                holds: Vec::new(),
                processes: Some(1.0),
                memory_bytes: None,
                held_seconds: None,
                busy_seconds: None,
                energy_joules: None,
            }]);
        }
        health::assess(&mut snapshot);
        snapshot.gpus[0].faults == [Fault::JobHang]
    };
    (0..each[0].1.len()).filter(is_warned).collect()
}

#[test]
fn a_hang_is_named_within_a_minute_and_ends_when_the_work_goes_on() {
    let job = [steady(30, WORK), steady(1000, SPIN), steady(10, WORK)].concat();
    assert_eq!(
        warned(&[("a", job.clone()), ("a", job)]),
        Vec::from_iter(70..1030)
    );
}

#[test]
fn a_gpu_that_waits_for_a_checkpoint_of_its_own_job_is_not_hung() {
    let waits = [steady(30, WORK), steady(100, SPIN)].concat();
    let saves = [steady(30, WORK), steady(100, IDLE)].concat();
    assert_eq!(
        warned(&[("a", waits.clone()), ("a", saves.clone())]),
        [0; 0]
    );
    assert_eq!(warned(&[("a", waits), ("b", saves)]).first(), Some(&70));
}

#[test]
fn each_sign_of_a_hang_is_needed() {
    let after_work = |rest: Vec<Second>| [steady(30, WORK), rest].concat();
    let mut computing = steady(100, SPIN);
    (computing.iter_mut()).for_each(|second| second.push(Sample::new(&FP64_ACTIVITY, 0.2)));
    let swinging = vec![[steady(10, SPIN), steady(10, [1.0, 0.0, 200.0])].concat(); 5].concat();
    for (case, seconds) in [
        ("it never worked", steady(100, SPIN)),
        (
            "it worked long ago",
            after_work([steady(700, IDLE), steady(100, SPIN)].concat()),
        ),
        (
            "it has memory traffic",
            after_work(steady(100, [1.0, 0.03, 130.0])),
        ),
        (
            "it is not fully utilized",
            after_work(steady(100, [0.9, 0.0, 130.0])),
        ),
        (
            "its power stays high",
            after_work(steady(100, [1.0, 0.0, 550.0])),
        ),
        ("its power is not flat", after_work(swinging)),
        ("it computes", after_work(computing)),
    ] {
        assert_eq!(warned(&[("a", seconds)]), [0; 0], "{case}");
    }
}
