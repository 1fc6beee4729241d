//! Workloads, through the daemon: a gRPC server for the kubelet, and sample `/proc` trees.

mod jobs;
mod kubelet;
mod pods;
mod processes;
mod report;

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::Value;

use crate::support::daemon::{Daemon, Page};
use crate::support::nvml::Nvml;
use crate::support::{eventually, gpuvitals};

const INFO: &str = "gpu_workload_info";
const MEMORY: &str = "gpu_workload_memory_used_bytes";
const SOURCE_UP: &str = "gpuvitals_workload_source_up";
const MIB: f64 = 1_048_576.0;

fn write(host: &Nvml, file: &str, text: impl AsRef<[u8]>) {
    let path = host.path(file);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(host.path("draft"), text).unwrap();
    fs::rename(host.path("draft"), path).unwrap();
}

/// Puts us in the host's PID namespace.
fn share_pids(host: &Nvml) {
    crate::support::nvml::share_pids(&host.path("root/proc"));
}

/// Starts a process that has as many MiB as its id says.
fn start(host: &Nvml, gpu: u32, pid: u32, cgroup: &str) {
    write(host, &format!("root/proc/{pid}/cgroup"), cgroup);
    write(host, &format!("root/proc/{pid}/comm"), "python3\n");
    write(
        host,
        &format!("root/proc/{pid}/cmdline"),
        "python3\0--key=secret\0",
    );
    host.add_process(gpu, pid, "C", &format!("{pid} MiB"));
}

/// Gives a command the simulated host, with its `logs` and its `run` directory.
fn apply<'a>(host: &Nvml, command: &'a mut Command) -> &'a mut Command {
    host.apply(command)
        .env("GPUVITALS_INTERVAL", "100ms")
        .env("GPUVITALS_RUN_DIR", host.path("run"))
        .env("GPUVITALS_DATA_DIR", host.path("data"))
        .env("GPUVITALS_WORKLOADS_CONTAINER_LOG_DIR", host.path("logs"))
}

fn watch(host: &Nvml, flags: &[&str]) -> Daemon {
    Daemon::start_with(|command| apply(host, command).args(flags))
}

/// The exit code and the output of a command on the simulated host.
fn run(host: &Nvml, words: &str) -> (i32, String) {
    let mut command = gpuvitals();
    let output = apply(host, &mut command).args(words.split(' ')).output();
    let output = output.unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text)
}

/// Doctor's exit code, and its status and detail for one subject.
fn doctor(host: &Nvml, flag: &str, subject: &str) -> (i32, String) {
    let (code, text) = run(host, format!("doctor --format json {flag}").trim_end());
    let json: Value = serde_json::from_str(&text).unwrap();
    let mut findings = json["findings"].as_array().unwrap().iter();
    let found = findings.find(|found| found["subject"] == subject).unwrap();
    let [status, detail] = ["status", "detail"].map(|key| found[key].as_str().unwrap());
    (code, format!("{status}: {detail}"))
}

/// Each series of a metric as the values of these labels, sorted.
fn rows(page: &Page, metric: &str, labels: &[&str]) -> Vec<String> {
    let series = page.find(metric, &[]).into_iter();
    let row = series.map(|series| {
        let values = labels.iter().filter_map(|&label| series.labels.get(label));
        values.cloned().collect::<Vec<_>>().join(" ")
    });
    let mut rows: Vec<String> = row.collect();
    rows.sort();
    rows
}

/// Scrapes until the workloads are these, each as `gpu kind workload`.
#[track_caller]
fn await_workloads(daemon: &Daemon, expected: &[&str]) -> Page {
    eventually(&format!("the workloads are {expected:?}"), || {
        Some(daemon.scrape())
            .filter(|page| rows(page, INFO, &["gpu", "kind", "workload"]) == expected)
    })
}

#[test]
fn the_demo_has_a_shared_gpu_and_an_idle_holder() {
    let daemon = Daemon::start(&["--demo"]);
    eventually("the status page has them without a scrape", || {
        daemon.get("/").1.contains("notebook-0").then_some(())
    });
    let busy =
        |page: &Page, name| page.value("gpu_workload_busy_seconds_total", &[("workload", name)]);
    let page = eventually("two pods have worked", || {
        Some(daemon.scrape()).filter(|page| {
            busy(page, "reranker-0") > Some(0.0) && busy(page, "embeddings-0") > Some(0.0)
        })
    });
    assert_eq!(page.find(INFO, &[("gpu", "5")]).len(), 2);
    assert_eq!(busy(&page, "notebook-0"), Some(0.0));
}
