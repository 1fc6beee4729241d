//! The daemon while the driver comes, goes and crashes.

use std::fs;

use rustix::process::Signal;

use super::{only_window, watch};
use crate::support::daemon::Daemon;
use crate::support::nvml::Nvml;
use crate::support::{eventually, gpuvitals};

const DRIVER_UP: &str = "gpuvitals_driver_up";

/// Whether the daemon has the driver's library loaded, and how many of its children have.
fn holders(daemon: &Daemon) -> (bool, usize) {
    let read = |path: String| fs::read_to_string(path).unwrap_or_default();
    let holds = |id: &str| read(format!("/proc/{id}/maps")).contains("libnvidia-ml");
    let threads = fs::read_dir(format!("/proc/{}/task", daemon.id())).unwrap();
    let children = |thread: fs::DirEntry| read(format!("{}/children", thread.path().display()));
    let children: String = threads.flatten().map(children).collect();
    let children = children.split_whitespace().filter(|id| holds(id));
    (holds(&daemon.id().to_string()), children.count())
}

#[test]
fn without_a_driver_it_serves_says_so_once_and_attaches_later() {
    let host = Nvml::new(1);
    host.remove_library();
    let daemon = watch(&host, &[]);
    let page = daemon.await_value(DRIVER_UP, &[], Some(0.0));
    assert!(
        page.series
            .iter()
            .all(|series| series.name.starts_with("gpuvitals_"))
    );
    assert_eq!(daemon.get("/-/healthy").0, 200);
    // Time for several more attempts.
    std::thread::sleep(std::time::Duration::from_secs(2));
    let log = daemon.log();
    assert_eq!(log.matches("libnvidia-ml").count(), 1, "{log}");

    host.install_library(&[]);
    daemon.await_value("gpu_power_watts", &[], Some(71.25));
    daemon.await_value(DRIVER_UP, &[], Some(1.0));
}

#[test]
fn signals_let_go_of_the_driver_and_take_it_again() {
    let host = Nvml::new(1);
    let daemon = watch(&host, &[]);
    daemon.await_value(DRIVER_UP, &[], Some(1.0));
    assert_eq!(holders(&daemon), (false, 1));

    daemon.signal(Signal::USR1);
    daemon.await_value(DRIVER_UP, &[], Some(0.0));
    let page = daemon.await_value("gpu_up", &[], Some(0.0));
    assert_eq!(page.value("gpu_power_watts", &[]), None);
    assert_eq!(holders(&daemon), (false, 0));

    daemon.signal(Signal::USR2);
    daemon.await_value("gpu_up", &[], Some(1.0));
}

#[test]
fn a_crash_of_the_probe_costs_no_counter() {
    let host = Nvml::new(1);
    host.set(0, "utilization/gpu_util", "100 %");
    let daemon = watch(&host, &[]);
    let busy = || daemon.scrape().value("gpu_busy_seconds_total", &[]);
    daemon.await_value("gpu_xid_last_code", &[], Some(0.0));
    host.xid(0, 31);
    daemon.await_value("gpu_xid_errors_total", &[("xid", "31")], Some(1.0));
    let before = eventually("the GPU has been busy", || {
        busy().filter(|&time| time > 1.0)
    });

    host.set(0, "temperature/gpu_temp", "crash");
    daemon.await_value("gpu_up", &[], Some(0.0));
    host.set(0, "utilization/gpu_util", "0 %");
    host.set(0, "temperature/gpu_temp", "40 C");
    let page = daemon.await_value("gpu_temperature_celsius", &[], Some(40.0));
    assert!(page.value("gpu_busy_seconds_total", &[]) >= Some(before));
    assert_eq!(
        page.value("gpu_xid_errors_total", &[("xid", "31")]),
        Some(1.0)
    );
}

#[test]
fn sigterm_saves_the_last_readings_for_the_command_and_the_next_daemon() {
    let host = Nvml::new(4);
    let mut daemon = watch(&host, &["--gpus", "1,3"]);
    daemon.await_value("gpu_power_watts", &[("gpu", "3")], Some(71.25));
    host.set(3, "gpu_power_readings/average_power_draw", "698.5 W");
    let page = daemon.await_value("gpu_power_watts", &[("gpu", "3")], Some(698.5));
    assert_eq!(page.find("gpu_up", &[]).len(), 2);
    daemon.stop();

    let mut average = gpuvitals();
    average.args([
        "average",
        "gpu_power_watts",
        "--gpu",
        "3",
        "--format",
        "json",
        "--data-dir",
    ]);
    let printed = average.arg(daemon.data_dir()).output().unwrap().stdout;
    let printed: serde_json::Value = serde_json::from_slice(&printed).unwrap();
    assert_eq!(printed["series"][0]["labels"]["uuid"], host.uuid(3));

    host.remove_library();
    daemon.start_again();
    let window = only_window(&daemon, "gpu_power_watts", "&gpu=3");
    assert_eq!(
        (&window["min"], &window["max"]),
        (&71.25.into(), &698.5.into())
    );
    assert_eq!(window, printed["series"][0]["windows"][0]);
}

#[test]
fn an_average_covers_what_a_scrape_has_just_shown() {
    let host = Nvml::new(1);
    let daemon = watch(&host, &[]);
    for degrees in [50.0, 60.0] {
        host.set(0, "temperature/gpu_temp", degrees);
        daemon.await_value("gpu_temperature_celsius", &[], Some(degrees));
        assert_eq!(
            only_window(&daemon, "gpu_temperature_celsius", "")["max"],
            degrees
        );
    }
}

#[test]
fn a_query_that_waits_for_the_disk_delays_no_scrape() {
    let daemon = watch(&Nvml::new(0), &[]);
    let database = rusqlite::Connection::open(daemon.data_dir().join("history.db")).unwrap();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    daemon.push(r#"{"app": "a", "run": "r", "sequence": 1}"#);
    daemon.scrape();
    std::thread::scope(|scope| {
        let query = scope.spawn(|| daemon.get("/api/v1/average?metric=gpu_power_watts"));
        for _ in 0..20 {
            daemon.scrape();
        }
        assert!(!query.is_finished());
        database.execute_batch("COMMIT").unwrap();
        assert_eq!(query.join().unwrap().0, 200);
    });
}
