//! The daemon, through its ports, its signals and its log.

mod clients;
mod driver;
mod flags;
mod hang;
mod life;
mod page;
mod prometheus;
mod push;
mod reference;

use serde_json::Value;

use crate::support::daemon::{self, Daemon};
use crate::support::nvml::Nvml;

/// A daemon that reads this simulated host ten times a second.
fn watch(host: &Nvml, flags: &[&str]) -> Daemon {
    Daemon::start_with(|command| {
        let command = host.apply(command).env("NODE_NAME", "node-1");
        command.env("GPUVITALS_INTERVAL", "100ms").args(flags)
    })
}

/// The one line with which `serve` refuses these flags.
#[track_caller]
pub fn refusal(flags: &[&str]) -> String {
    let home = tempfile::tempdir().unwrap();
    let mut command = daemon::command(home.path());
    command.args(flags);
    let mut command = assert_cmd::Command::from_std(command);
    let output = command
        .timeout(std::time::Duration::from_secs(60))
        .output()
        .unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(
        matches!(output.status.code(), Some(1 | 2)),
        "{flags:?}: {error}"
    );
    assert_eq!(error.lines().count(), 1, "{error}");
    error
}

/// The average over all that is stored of the one series that `metric` and `more` select.
#[track_caller]
fn only_window(daemon: &Daemon, metric: &str, more: &str) -> Value {
    let (status, body) = daemon.get(&format!("/api/v1/average?metric={metric}{more}"));
    assert_eq!(status, 200, "{body}");
    let answer: Value = serde_json::from_str(&body).unwrap();
    let lengths = [&answer["series"], &answer["series"][0]["windows"]]
        .map(|list| list.as_array().map(Vec::len));
    assert_eq!(lengths, [Some(1); 2], "{body}");
    answer["series"][0]["windows"][0].clone()
}
