//! What workloads cost: the daemon's CPU time with 500 processes on 8 GPUs, and memory over 100,000
//! short jobs. The GPUs, the kubelet and `/proc` are those of the tests.

mod common;
#[allow(dead_code)]
#[path = "../tests/suite/workloads/kubelet.rs"]
mod kubelet;
#[allow(dead_code)]
#[path = "../tests/suite/support/mod.rs"]
mod support;

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use gpuvitals::history::{Query, Reader, Retention, Writer};
use gpuvitals::internal::exposition::{Exposition, Names};
use gpuvitals::internal::probe::demo::gpus;
use gpuvitals::internal::workloads::{Accounting, Limits, Origin, Processes};
use gpuvitals::model::catalogue::readings::{ENERGY, UTILIZATION};
use gpuvitals::model::{Clock, Frame, Occupancy, Process, Record, Sample, Source, SystemClock};
use gpuvitals::monitor::LoadMonitor;
use kubelet::{Kubelet, pod};
use support::daemon::Daemon;
use support::eventually;
use support::nvml::{Nvml, share_pids};

const PROCESSES: u32 = 500;
/// It spans a second lookup of every process.
const MEASURE_FOR: Duration = Duration::from_secs(40);
const JOBS: u32 = 100_000;

fn main() {
    println!("| Jobs so far | Anonymous memory |\n|---|---|");
    short_jobs();
    println!(
        "| Processes | Pods | CPU a tick | Above the first row | CPU a scrape |\n|---|---|---|---|---|"
    );
    let mut idle = None;
    for (processes, pods) in [
        (0, 0),
        (PROCESSES, 8),
        (PROCESSES, 64),
        (PROCESSES, PROCESSES),
    ] {
        let (tick, scrape) = milliseconds(processes, pods);
        let more = tick - *idle.get_or_insert(tick);
        println!("| {processes} | {pods} | {tick:.1} ms | {more:.1} ms | {scrape:.1} ms |");
    }
}

fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

/// For a tick and for a scrape, over all threads of the daemon.
/// The probe child is left out: its time is the stand-in's.
fn milliseconds(processes: u32, pods: u32) -> (f64, f64) {
    let host = Nvml::new(8);
    share_pids(&host.path("root/proc"));
    let holder = |number: u32| {
        let name = format!("inference-7c9d5b6f4-{number:05}");
        write(
            &host.path(&format!("logs/{name}_team_main-{number:f<64}.log")),
            "",
        );
        pod(
            &name,
            "nvidia.com/gpu",
            &[&format!("{}::{number}", host.uuid(number % 8))],
        )
    };
    let kubelet = Kubelet::start(&host.path("socket"), (0..pods).map(holder).collect());
    for number in 0..processes {
        let (pid, pod) = (1000 + number, number % pods);
        let cgroup = format!("0::/kubepods/besteffort/pod{pod:032x}/{pod:f<64}\n");
        write(&host.path(&format!("root/proc/{pid}/cgroup")), &cgroup);
        write(&host.path(&format!("root/proc/{pid}/comm")), "python3\n");
        host.add_process(pod % 8, pid, "C", "100 MiB");
        host.set(pod % 8, &format!("processes/{}/sm_util", number / 8), "1 %");
    }
    let daemon = Daemon::start_with(|command| {
        let command = host.apply(command).arg(kubelet.flag());
        command.env("GPUVITALS_WORKLOADS_CONTAINER_LOG_DIR", host.path("logs"))
    });
    eventually("every process has its pod", || {
        let page = daemon.scrape();
        let counts = page.find("gpu_workload_processes", &[("namespace", "team")]);
        (counts.iter().map(|count| count.value).sum::<f64>() == f64::from(processes)).then_some(())
    });
    let cpu_seconds = || common::process::cpu_seconds(daemon.id());
    let (start, before) = (Instant::now(), cpu_seconds());
    sleep(MEASURE_FOR);
    let tick = 1e3 * (cpu_seconds() - before) / start.elapsed().as_secs_f64();
    // Each scrape finds a new tick.
    let mut scrapes = [(); 5].map(|()| {
        sleep(Duration::from_millis(1100));
        let before = cpu_seconds();
        daemon.get("/metrics");
        1e3 * (cpu_seconds() - before)
    });
    scrapes.sort_by(f64::total_cmp);
    (tick, scrapes[2])
}

/// Each tick has a new Slurm job on each GPU. The daemon's parts run in this process, on a clock
/// that does not wait.
fn short_jobs() {
    let dir = tempfile::tempdir().unwrap();
    let (proc, data) = (dir.path().join("proc"), dir.path().join("data"));
    share_pids(&proc);
    let (gpus, interval, mut now) = (gpus(), Duration::from_secs(1), SystemClock.now());
    let limits = Limits {
        series: 64,
        by_process: true,
    };
    let mut accounting = Accounting::new(limits, interval, &[Origin::PROC]);
    let mut processes = Processes::new(proc.clone(), dir.path().join("logs"));
    let mut monitor = LoadMonitor::new(interval);
    let mut exposition = Exposition::new(vec![Names::Native], String::new());
    let history = Writer::open(
        &data,
        Retention::default(),
        Arc::new(SystemClock),
        Arc::new(drop),
    )
    .unwrap();
    accounting.observe(&Record::Inventory(gpus.clone()));
    monitor.observe(Record::Inventory(gpus.clone()));
    for job in 0..JOBS {
        let (gpu, pid) = (&gpus[job as usize % 8].uuid, 1000 + job % 4096);
        if job % 8 == 0 {
            now = now + interval;
        }
        let cgroup = format!("0::/slurmstepd.scope/job_{job}/step_0\n");
        write(&proc.join(format!("{pid}/cgroup")), &cgroup);
        accounting.observe(&Record::Occupancy {
            gpu: gpu.clone(),
            at: now,
            occupancy: Occupancy {
                processes: Some(vec![Process {
                    pid,
                    ..Process::default()
                }]),
                ..Occupancy::default()
            },
        });
        accounting.handle(Origin::PROC, processes.listing(), now);
        accounting.name(
            processes.owners(&accounting.pids(), now.monotonic),
            &[],
            now,
        );
        let readings = Record::Frame(Frame {
            source: Source::Readings,
            gpu: Some(gpu.clone()),
            at: now,
            samples: vec![
                Sample::new(&UTILIZATION, 1.0),
                Sample::new(&ENERGY, job.into()),
            ],
        });
        history.record(&accounting.observe(&readings).unwrap());
        // A commit and a scrape every 15 ticks.
        if job % 120 == 0 {
            history.flush().unwrap();
            let mut snapshot = monitor.snapshot(now);
            accounting.fill(&mut snapshot);
            exposition.render(&snapshot).unwrap();
        }
        if [1000, 10_000, 50_000, JOBS].contains(&(job + 1)) {
            let status = fs::read_to_string("/proc/self/status").unwrap();
            let size = status
                .lines()
                .find_map(|line| line.strip_prefix("RssAnon:"));
            println!("| {} | {} |", job + 1, size.unwrap().trim());
        }
    }
    history.close().unwrap();
    let reader = Reader::open(&data).unwrap();
    let period = reader.period(&Query::default()).unwrap();
    let stored = reader.usage().unwrap().within(&period).unwrap().len();
    assert_eq!(stored, JOBS as usize);
    let bytes = fs::metadata(data.join("history.db")).unwrap().len();
    println!(
        "\nAll are in the history, at {} bytes each.\n",
        bytes / u64::from(JOBS)
    );
}
