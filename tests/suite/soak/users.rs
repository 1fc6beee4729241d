//! Those who use a soaking daemon. Each takes one turn at a time, and keeps its own account.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::driver::{GPUS, IDLE_GPU};
use crate::support::daemon::Daemon;
use crate::support::nvml::Nvml;

/// Prometheus gives up on a scrape after this long.
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(10);
pub const TRANSFERS: &str = "gpu_app_transfers_total";
pub const APP: (&str, &str) = ("app", "soak");
/// Each rank's count rises by this much with each of its pushes.
pub const TRANSFERS_A_PUSH: usize = 3;
pub const IMPORTED_ROWS: usize = 300;

#[derive(Default)]
pub struct Scraper {
    /// The busy GPUs' power as it was shown: index, time and the value's bits.
    pub shown: BTreeSet<(u32, i64, u64)>,
    pub slowest: Duration,
    pub transfers: f64,
}

impl Scraper {
    pub fn scrape(&mut self, daemon: &Daemon) {
        let start = Instant::now();
        let page = daemon.scrape();
        self.slowest = self.slowest.max(start.elapsed());
        assert!(
            self.slowest < SCRAPE_TIMEOUT,
            "a scrape took {:?}",
            self.slowest
        );
        assert_eq!(page.find("gpu_up", &[]).len(), GPUS as usize);
        for trouble in ["write_failures", "dropped_records"] {
            let count = page.value(&format!("gpuvitals_history_{trouble}_total"), &[]);
            assert_eq!(count.unwrap_or(0.0), 0.0, "{trouble}");
        }
        let transfers = page.value(TRANSFERS, &[APP]).unwrap_or(0.0);
        assert!(transfers >= self.transfers, "a counter fell");
        self.transfers = transfers;
        for gpu in 0..IDLE_GPU {
            let value = |name| page.value(name, &[("gpu", &gpu.to_string())]);
            if let Some(watts) = value("gpu_power_watts") {
                let time = value("gpu_sample_timestamp_seconds").unwrap() * 1e3;
                self.shown
                    .insert((gpu, time.round() as i64, watts.to_bits()));
            }
        }
    }
}

/// Four ranks take turns, in runs of 25 pushes each. Every tenth push is sent twice.
pub fn push(daemon: &Daemon, turn: usize) {
    let (run, sequence, rank) = (turn / 100, turn % 100 / 4 + 1, turn % 4);
    let push = json!({
        "app": APP.1, "run": run.to_string(), "rank": rank, "sequence": sequence, "final": sequence == 25,
        "gpu_statistics": {"cudaToDevCount": sequence * TRANSFERS_A_PUSH},
        "distributed": {"computation_time": sequence, "communication_time": 1},
        "instructions": [{"name": format!("kernel-{}", run % 8), "count": sequence, "seconds": 0.5}],
    });
    assert_eq!(daemon.push(&push), (200, r#"{"counted":true}"#.into()));
    if turn.is_multiple_of(10) {
        assert_eq!(daemon.push(&push), (200, r#"{"counted":false}"#.into()));
    }
}

pub fn query(daemon: &Daemon, turn: usize) {
    let (path, expected) = [
        ("/api/v1/average?metric=gpu_power_watts", "\"mean\""),
        (
            "/api/v1/average?metric=gpu_utilization_ratio&last=1m&step=1s",
            "\"mean\"",
        ),
        (
            "/api/v1/average?metric=gpu_energy_joules_total&gpu=0,1&step=1m",
            "\"increase\"",
        ),
        ("/", "<svg"),
        ("/?gpu=2&range=1h", "<svg"),
    ][turn % 5];
    let (status, body) = daemon.get(path);
    assert!(status == 200 && body.contains(expected), "{path}: {body}");
}

/// A new job holds GPU 0.
pub fn submit(nvml: &Nvml, turn: usize) {
    let (draft, file) = (nvml.path("job"), nvml.path("jobs/0"));
    fs::write(&draft, format!("{turn}\n")).unwrap();
    fs::rename(draft, file).unwrap();
}

/// Imports the next five minutes of another host's log, in which the power is 100 W plus the second.
pub fn import(mut command: Command, turn: usize) {
    let row = |row| {
        let time = jiff::Timestamp::from_second(1_700_000_000 + row as i64).unwrap();
        format!("{time}, {} W\n", 100 + row % IMPORTED_ROWS)
    };
    let rows: String = (turn * IMPORTED_ROWS..(turn + 1) * IMPORTED_ROWS)
        .map(row)
        .collect();
    command.args(["import", "-", "--source=elsewhere", "--format=json"]);
    let mut command = assert_cmd::Command::from_std(command);
    let run = command
        .write_stdin(format!("timestamp, power.draw [W]\n{rows}"))
        .assert();
    let said: Value = serde_json::from_slice(&run.success().get_output().stdout).unwrap();
    assert_eq!(said["logs"][0]["added"], IMPORTED_ROWS);
}

/// Reads the history from a process of its own.
pub fn read(mut command: Command, turn: usize) {
    let words: &[&str] = match turn % 3 {
        0 => &[
            "sql",
            "SELECT gpu, avg(value) FROM samples WHERE metric = 'gpu_power_watts' GROUP BY gpu",
        ],
        1 => &["report"],
        _ => &["export", "gpu_temperature_celsius", "--last=1m"],
    };
    command.args(words);
    assert_cmd::Command::from_std(command).assert().success();
}
