//! A history of so many days: ten series of each GPU at 1 Hz, every other reading once an hour,
//! and benchmark results, jobs and application runs at the rate of a busy host.

use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use gpuvitals::history::{Retention, Writer};
use gpuvitals::model::catalogue::readings;
use gpuvitals::model::{
    Amounts, AppRun, Frame, Gpu, ManualClock, Moment, Record, Sample, Source, Timestamp, Usage,
    Workload, WorkloadKind,
};

use crate::common::process::Process;
use crate::common::telemetry::{GPUS, Telemetry};
use crate::common::{DAY, corpus};
use crate::host::Host;
use crate::support::gpuvitals;

pub fn build(dir: &Path, host: &Host, days: i64) {
    let first_hour = (jiff::Timestamp::now().as_second() - days * DAY) / 3600;
    let gpu = |gpu: Gpu| Gpu {
        uuid: host.nvml.uuid(gpu.index).as_str().into(),
        ..gpu
    };
    let gpus: Vec<Gpu> = gpuvitals::internal::probe::demo::gpus()
        .into_iter()
        .map(gpu)
        .collect();
    let clock = Arc::new(ManualClock::default());
    let writer = Writer::open(dir, Retention::default(), clock.clone(), Arc::new(drop)).unwrap();
    writer.record(&Record::Inventory(gpus.clone()));
    for hour in first_hour..first_hour + days * 24 {
        let wall = Timestamp(hour * 3_600_000 + 1000);
        for record in gpus.iter().flat_map(|gpu| an_hour_of(gpu, wall)) {
            writer.record(&record);
        }
        if hour % 6 == 0 {
            let mut results = gpuvitals::bench::demo::results(&gpus, true, wall);
            let newest = results.iter().map(|result| result.finished).max().unwrap();
            results.retain(|result| newest.0 - result.finished.0 < 3_600_000);
            for result in results {
                writer.record(&Record::Benchmark(Box::new(result)));
            }
            clock.set(Moment {
                wall,
                ..Moment::default()
            });
            writer.flush().unwrap();
        }
    }
    writer.close().unwrap();

    let mut import = gpuvitals();
    import
        .args(["import", "-", "--timezone=UTC", "--data-dir"])
        .arg(dir);
    let mut import = Process(
        import
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let pipe = import.0.stdin.take().unwrap();
    let telemetry = Telemetry::new(&corpus(), GPUS);
    telemetry
        .write(pipe, first_hour * 3600, days * DAY, true)
        .unwrap();
    import.finish();
}

/// A new job with an application's run in it, and a frame.
fn an_hour_of(gpu: &Gpu, start: Timestamp) -> [Record; 3] {
    let name = format!("job-{}", start.0 / 3_600_000);
    let workload = Workload::new(WorkloadKind::Job, &name);
    let usage = |slot: i64| Usage {
        gpu: gpu.uuid.clone(),
        workload: workload.clone(),
        start: Timestamp(start.0 + slot * 300_000),
        end: Timestamp(start.0 + slot * 300_000 + 299_000),
        amounts: Amounts {
            held_seconds: 299.0,
            gpu_seconds: 299.0,
            measured_seconds: 299.0,
            busy_seconds: Some(250.5),
            energy_joules: Some(123_456.7),
            ..Amounts::default()
        },
    };
    let statistics = serde_json::json!({"app": "train", "run": name, "sequence": 720,
        "gpu_statistics": {"cudaToDevCount": 2605, "cudaToDevTime": 136_000_000},
        "distributed": {"computation_time": 90.0, "communication_time": 10.0}});
    let run = AppRun {
        app: "train".into(),
        run: name,
        rank: gpu.index,
        sequence: 720,
        gpu: Some(gpu.uuid.clone()),
        first_seen: start,
        last_seen: Timestamp(start.0 + 3_500_000),
        ended: true,
        statistics: statistics.to_string(),
    };
    let plain = readings::ALL
        .iter()
        .filter(|metric| metric.labels.is_empty());
    let frame = Frame {
        source: Source::Readings,
        gpu: Some(gpu.uuid.clone()),
        at: Moment {
            wall: start,
            ..Moment::default()
        },
        samples: plain.map(|metric| Sample::new(metric, 1.0)).collect(),
    };
    [
        Record::Usage((0..12).map(usage).collect()),
        Record::Run(run),
        Record::Frame(frame),
    ]
}
