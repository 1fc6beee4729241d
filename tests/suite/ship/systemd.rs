//! The unit, as `systemd-analyze` reads it. No systemd runs it.

use std::fs;

use tempfile::TempDir;

use super::node::{Node, assert_only_gpu_1_is_benchmarked};
use super::{output, read, tool};

const UNIT: &str = "deploy/systemd/gpuvitals.service";

#[test]
fn the_host_reaches_the_daemon_and_reservations_steer_its_benchmarks() {
    let mut node = Node::new();
    for (key, value) in read(UNIT).lines().filter_map(|line| line.split_once('=')) {
        // All else is read-only to the service.
        let writable = match key {
            "RuntimeDirectory" => format!("/run/{value}"),
            "StateDirectory" => format!("/var/lib/{value}"),
            "Environment" => {
                node.set(value);
                continue;
            }
            _ => continue,
        };
        node.mounts.insert(writable.clone(), writable);
    }
    assert_only_gpu_1_is_benchmarked(&node.start_and_reach());
    assert!(node.on_host("/var/lib/gpuvitals/history.db").exists());
}

#[test]
#[ignore = "needs systemd-analyze"]
fn the_unit_is_valid_and_its_exposure_is_at_most_two_and_a_half() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("gpuvitals.service");
    let unit = read(UNIT).replace("/usr/local/bin/gpuvitals", env!("CARGO_BIN_EXE_gpuvitals"));
    fs::write(&file, unit).unwrap();
    // A misspelt key is only a warning.
    let mut verify = assert_cmd::Command::from_std(tool("systemd-analyze", "verify"));
    verify.arg(&file).assert().success().stderr("");
    output(tool("systemd-analyze", "security --offline=true --threshold=25").arg(&file));
}
