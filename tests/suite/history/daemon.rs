//! The history under a real daemon.

use gpuvitals::model::catalogue::readings::POWER;
use rustix::process::Signal;

use super::*;
use crate::support::daemon::Daemon;
use crate::support::eventually;
use crate::support::nvml::Nvml;

#[test]
fn a_daemon_answers_as_its_file_does_and_the_file_outlives_a_kill() {
    let host = Nvml::new(2);
    let mut daemon = Daemon::start_with(|command| host.apply(command).arg("--interval=100ms"));
    let dir = daemon.data_dir();
    let stored = eventually("samples are stored", || {
        Some(samples(&dir, &POWER)).filter(|stored| stored.len() > 10)
    });
    let end = format!("--end={}", seconds(stored[3].0).unwrap());
    let args = [
        "average",
        POWER.name,
        "--gpu=0",
        "--step=200ms",
        &end,
        "--exclude-benchmarks",
        "--format=json",
    ];
    let url = format!("--url=http://{}/", daemon.web);
    let nowhere = dir.join("nowhere");
    let asked = cli(&nowhere, &[&args[..], &[&url]].concat()).unwrap();
    assert!(asked.contains(r#""count":"#), "{asked}");
    refused(
        &nowhere,
        &["average", "gpu_power", &url],
        "did you mean gpu_power_watts?",
    );

    daemon.end(Signal::KILL);
    assert_eq!(cli(&dir, &args).unwrap(), asked);
    daemon.start_again();
    daemon.stop();
    assert_eq!(cli(&dir, &args).unwrap(), asked);
}
