//! The probe, through the NVML stand-in.

mod doctor;
mod faults;
mod occupancy;
mod readings;
mod xid;

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::daemon::{Daemon, Page};
use crate::support::eventually;
use crate::support::nvml::Nvml;

const GPU_0: &[(&str, &str)] = &[("gpu", "0")];
const GPU_1: &[(&str, &str)] = &[("gpu", "1")];

fn watch(host: &Nvml, flags: &[&str]) -> Daemon {
    Daemon::start_with(|command| {
        host.apply(command)
            .env("GPUVITALS_INTERVAL", "100ms")
            .args(flags)
    })
}

#[track_caller]
fn page_where(daemon: &Daemon, what: &str, holds: impl Fn(&Page) -> bool) -> Page {
    eventually(what, || Some(daemon.scrape()).filter(&holds))
}

/// Waits until the first GPU has been read for so many more seconds.
fn let_run(daemon: &Daemon, seconds: f64) -> Page {
    let stamp = |page: &Page| page.value("gpu_sample_timestamp_seconds", GPU_0);
    let start = eventually("the first GPU is read", || stamp(&daemon.scrape()));
    page_where(daemon, "it is read on", |page| {
        stamp(page) >= Some(start + seconds)
    })
}

fn failures(page: &Page, group: &str, reason: &str) -> Option<f64> {
    page.value(
        "gpu_read_failures_total",
        &[("group", group), ("reason", reason)],
    )
}

/// The kinds and codes of a stopped daemon's events.
fn events(daemon: &Daemon) -> Vec<(String, Option<i64>)> {
    let database = rusqlite::Connection::open(daemon.data_dir().join("history.db")).unwrap();
    let mut query = database
        .prepare("select kind, code from event_log order by id")
        .unwrap();
    let rows = query.query_map([], |row| row.try_into()).unwrap();
    rows.map(Result::unwrap).collect()
}

/// Makes the control file one that not even root can open, as a device cgroup does.
fn lock_out(host: &Nvml) {
    let control = host.path("root/dev/nvidiactl");
    fs::remove_file(&control).unwrap();
    symlink("nvidiactl", control).unwrap();
}
