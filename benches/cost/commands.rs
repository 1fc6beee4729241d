//! Each command, page and client, on small and large inputs.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use gpuvitals::history::{Query, Reader};

use crate::common::process::Process;
use crate::common::{corpus, median, report};
use crate::exporter::Exporter;
use crate::host::Host;
use crate::stored;
use crate::support::daemon::Daemon;
use crate::support::{gpuvitals, repository};

/// Runs it up to five times, and prints the medians.
fn time(who: &str, what: &str, command: &mut Command) {
    let (mut runs, began) = (Vec::new(), Instant::now());
    while runs.len() < 5 && began.elapsed() < Duration::from_secs(5) {
        let start = Instant::now();
        let (cpu, peak) = Process(command.stdout(Stdio::null()).spawn().unwrap()).finish();
        runs.push([start.elapsed().as_secs_f64() * 1e3, cpu * 1e3, peak]);
    }
    let [wall, cpu, peak] = [0, 1, 2].map(|n| median(runs.iter().map(|run| run[n]).collect()));
    println!("{who:<22} {what:<52} {wall:>8.1} ms {cpu:>8.1} ms of CPU {peak:>6.1} MiB");
}

pub fn without_history() {
    for gpus in [8, 64] {
        let (host, who) = (Host::new(gpus, 0), format!("{gpus} GPUs"));
        let daemon = Daemon::start_with(|command| host.apply(command));
        let lines = ["doctor", "health", "reserve all -- true"];
        for line in lines {
            let mut command = gpuvitals();
            command
                .args(line.split(' '))
                .env("GPUVITALS_WEB_LISTEN_ADDRESS", &daemon.web);
            command.env("GPUVITALS_RUN_DIR", daemon.run_dir());
            time(
                &who,
                line,
                host.apply(command.env("GPUVITALS_DATA_DIR", daemon.data_dir())),
            );
        }
    }
    for (space, budget) in [("coulomb-rtx2080ti", 50), ("gemm-rtx3090", 500)] {
        let mut command = gpuvitals();
        command.args(["tune", &format!("--budget={budget}"), "--replay"]);
        command.arg(corpus().join(format!("search-spaces/{space}.csv")));
        time(space, &format!("tune --budget {budget}"), &mut command);
    }
    let daemon = Daemon::start(&["--demo"]);
    for blocks in [0, 1_000_000] {
        let script = format!(
            "import gpuvitals\nreporter = gpuvitals.start('train')\n\
             for _ in range({blocks}):\n  with reporter.computation(): pass"
        );
        let mut python = Command::new("python3");
        python
            .args(["-B", "-c", &script])
            .env("PYTHONPATH", repository().join("clients/python"));
        python.env("GPUVITALS_PUSH_URL", format!("http://{}", daemon.push));
        time(
            "Python",
            &format!("a run of {blocks} timed blocks"),
            &mut python,
        );
    }
}

pub fn with_history(days: i64) {
    let (host, who) = (Host::new(8, 0), format!("{days} days"));
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    stored::build(dir.path(), &host, days);
    let example = |name| std::fs::read_to_string(repository().join("sql/examples").join(name));
    let [energy, idle] = ["energy-by-day.sql", "idle-gpu-hours.sql"].map(|n| example(n).unwrap());
    let hottest = "SELECT gpu, max(value) FROM samples WHERE metric = 'gpu_temperature_celsius'
                   AND time > unixepoch('now', '-1 day') GROUP BY gpu";
    let mut cases = vec![
        ("sql: energy by day", vec!["sql", "--", &energy]),
        ("sql: idle GPU-hours", vec!["sql", "--", &idle]),
        (
            "sql: the last day's samples of a metric",
            vec!["sql", hottest],
        ),
    ];
    let lines = [
        "average gpu_power_watts",
        "average gpu_power_watts --step 1h",
        "average gpu_power_watts --step 1h --format csv",
        "average gpu_power_watts --step 7m --format json",
        "export gpu_power_watts --last 1d",
        "export gpu_power_watts --last 1d --format openmetrics",
        "report",
        "report --last 1d",
        "report --app train --format json",
    ];
    cases.extend(lines.map(|line| (line, line.split(' ').collect())));
    for (what, args) in cases {
        time(
            &who,
            what,
            gpuvitals().args(args).env("GPUVITALS_DATA_DIR", dir.path()),
        );
    }

    let query = Query {
        metric: Some(&gpuvitals::model::catalogue::readings::POWER),
        ..Query::default()
    };
    let ask = |_| {
        let start = Instant::now();
        let answer = Reader::open(dir.path()).unwrap().average(&query).unwrap();
        assert_eq!(answer.series.len(), 16);
        start.elapsed().as_secs_f64() * 1e3
    };
    report(
        &who,
        "ms, Reader::open and Reader::average",
        median((0..9).map(ask).collect()),
    );

    let flag = format!("--data-dir={}", dir.path().display());
    let first_reading = |_| {
        let start = Instant::now();
        let exporter = Exporter::ours(&host, &[&flag]);
        let page = String::from_utf8(exporter.connect().get("/metrics", "identity")).unwrap();
        let took = start.elapsed();
        assert_eq!(page.matches("\ngpu_power_watts{").count(), 8);
        took.as_secs_f64() * 1e3
    };
    let starts: Vec<f64> = (0..9).map(first_reading).collect();
    report(&who, "ms from start to the first readings", median(starts));
    let exporter = Exporter::ours(&host, &[&flag]);
    for path in [
        "/-/ready",
        "/metrics",
        "/",
        "/?range=24h",
        "/api/v1/average?metric=gpu_power_watts",
    ] {
        report(
            &who,
            &format!("CPU ms, {path}"),
            exporter.lone(path, "gzip", 9),
        );
    }
    std::thread::sleep(Duration::from_secs(15));
    report(&who, "PSS, MiB, 15 s after those", exporter.mebibytes());
}
