use std::fs;

use rustix::process::Signal;

use super::{GPU_0, GPU_1, events, failures, let_run, lock_out, page_where, watch};
use crate::support::daemon::Daemon;
use crate::support::eventually;
use crate::support::nvml::{LOST, Nvml};

const POWER: &str = "gpu_power_watts";
const CRASHES: &str = "gpuvitals_probe_crashes_total";
const MISSING: &str = "gpuvitals_missing_device_info";

/// The daemon's children, the oldest first.
fn children(daemon: &Daemon) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{}/task", daemon.id())).unwrap();
    let lists = threads
        .flatten()
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    lists
        .collect::<String>()
        .split_whitespace()
        .map(String::from)
        .collect()
}

/// A process's threads and open files.
fn resources(id: &str) -> [usize; 2] {
    ["task", "fd"].map(|folder| {
        fs::read_dir(format!("/proc/{id}/{folder}"))
            .unwrap()
            .count()
    })
}

#[test]
fn a_hung_or_lost_gpu_leaves_the_others_fresh_and_comes_back_by_itself() {
    for fault in ["hang", LOST, "error 999"] {
        let host = Nvml::new(3);
        let mut daemon = watch(&host, &[]);
        page_where(&daemon, "all are listened to", |page| {
            page.find("gpu_xid_last_code", &[]).len() == 3
        });
        let probe = children(&daemon).remove(0);
        let [threads, files] = resources(&probe);

        host.set(1, "fault", fault);
        daemon.await_value("gpu_up", GPU_1, Some(0.0));
        host.set(2, "temperature/gpu_temp", "77 C");
        daemon.await_value("gpu_temperature_celsius", &[("gpu", "2")], Some(77.0));
        // Long enough for a survey to be sent.
        let page = let_run(&daemon, 2.0);
        for series in page
            .series
            .iter()
            .filter(|series| series.labels.get("gpu").is_some_and(|gpu| gpu == "1"))
        {
            let kept = [
                "gpu_up",
                "gpu_info",
                "gpu_sample_timestamp",
                "gpu_xid",
                "gpu_read_failures",
                "gpu_bench",
            ];
            assert!(
                kept.iter().any(|name| series.name.starts_with(name)),
                "{fault}: {series:?}"
            );
        }
        assert_eq!(page.value("gpuvitals_driver_up", &[]), Some(1.0));
        assert_eq!(daemon.get("/-/healthy").0, 200);
        let now = children(&daemon);
        assert!(now.len() <= 2 && now[0] == probe, "{fault}: {now:?}");
        eventually("nothing has piled up", || {
            (resources(&probe) <= [threads, files]).then_some(())
        });

        host.set(1, "fault", "none");
        daemon.await_value(POWER, GPU_1, Some(71.25));
        eventually("the survey is gone", || {
            (children(&daemon).len() == 1).then_some(())
        });
        daemon.stop();
        let kinds: Vec<String> = events(&daemon).into_iter().map(|event| event.0).collect();
        assert!(
            kinds.ends_with(&["down".into(), "up".into()]),
            "{fault}: {kinds:?}"
        );
    }
}

#[test]
fn a_gpu_that_only_a_new_process_can_read_comes_back_too() {
    for fault in ["wedge", "latch 15"] {
        let host = Nvml::new(2);
        let daemon = watch(&host, &[]);
        daemon.await_value(POWER, GPU_1, Some(71.25));
        host.set(1, "fault", fault);
        // The fault has taken hold, and no survey has met it yet.
        let stamp = |gpu| {
            daemon
                .scrape()
                .value("gpu_sample_timestamp_seconds", gpu)
                .unwrap()
        };
        eventually("the GPU falls behind", || {
            (stamp(GPU_0) > stamp(GPU_1) + 1.0).then_some(())
        });
        host.set(1, "temperature/gpu_temp", "50 C");
        host.set(1, "fault", "none");
        let page = daemon.await_value("gpu_temperature_celsius", GPU_1, Some(50.0));
        assert_eq!(page.value(CRASHES, &[]), Some(0.0));
    }
}

#[test]
fn gpus_that_are_hung_or_lost_at_the_start_are_down_under_their_own_uuids() {
    let host = Nvml::new(4);
    host.set(1, "fault", "hang");
    host.set(2, "fault", LOST);
    let daemon = watch(&host, &[]);
    for (gpu, up) in [(0, 1.0), (1, 0.0), (2, 0.0), (3, 1.0)] {
        daemon.await_value(
            "gpu_up",
            &[("gpu", &gpu.to_string()), ("uuid", &host.uuid(gpu))],
            Some(up),
        );
    }
    assert_eq!(
        daemon
            .await_value("gpuvitals_driver_up", &[], Some(1.0))
            .value(MISSING, &[]),
        None
    );
    host.change(|values| values.retain(|path, _| !path.ends_with("/fault")));
    page_where(&daemon, "all four are read", |page| {
        page.find(POWER, &[]).len() == 4
    });
}

#[test]
fn a_gpu_that_nobody_can_name_is_down_under_its_index_until_it_answers() {
    let host = Nvml::new(2);
    host.set(1, "fault", LOST);
    fs::remove_dir_all(host.path("root/proc")).unwrap();
    let daemon = watch(&host, &[]);
    daemon.await_value("gpu_up", &[("gpu", "1"), ("uuid", "unknown-1")], Some(0.0));
    host.set(1, "fault", "none");
    let page = daemon.await_value("gpu_up", &[("uuid", &host.uuid(1))], Some(1.0));
    assert!(!page.text.contains("unknown-1"));
}

#[test]
fn a_card_on_the_bus_that_nvml_lacks_is_reported_until_it_appears() {
    let host = Nvml::new(2);
    host.set_driver("attached_gpus", 1);
    host.add_card("00000000:A0:00.0", Some("vfio-pci"), "", "");
    let daemon = watch(&host, &[]);
    let page = daemon.await_value(MISSING, &[], Some(1.0));
    assert_eq!(
        page.find(MISSING, &[])[0].labels["pci_bus_id"],
        "00000000:1B:00.0"
    );
    host.set_driver("attached_gpus", 2);
    daemon.await_value(POWER, GPU_1, Some(71.25));
    daemon.await_value(MISSING, &[], None);
}

#[test]
fn a_gpu_that_vanishes_stays_down_under_its_uuid_until_the_operator_reattaches() {
    let host = Nvml::new(2);
    let (gone, kept) = (host.uuid(0), host.uuid(1));
    let daemon = watch(&host, &["--gpus", "0,1"]);
    daemon.await_value(POWER, GPU_1, Some(71.25));
    host.set_driver("fault", "crash");
    page_where(&daemon, "it has crashed", |page| {
        page.value(CRASHES, &[]) > Some(0.0)
    });
    // The second GPU becomes the first.
    host.change(|values| {
        values.retain(|path, _| !path.starts_with("0/") && path != "fault");
        let moved = values.iter().filter_map(|(path, value)| {
            Some((format!("0/{}", path.strip_prefix("1/")?), value.clone()))
        });
        values.extend(moved.collect::<Vec<_>>());
        values.insert("attached_gpus".into(), "1".into());
    });
    daemon.await_value(POWER, &[("gpu", "0"), ("uuid", &kept)], Some(71.25));
    daemon.await_value("gpu_up", &[("uuid", &gone)], Some(0.0));

    daemon.signal(Signal::USR1);
    eventually("the driver is released", || {
        children(&daemon).is_empty().then_some(())
    });
    daemon.signal(Signal::USR2);
    daemon.await_value("gpu_up", &[("uuid", &gone)], None);
    daemon.await_value("gpu_up", &[], Some(1.0));
}

#[test]
fn a_working_session_outlasts_a_driver_upgrade_until_it_is_worth_nothing() {
    let host = Nvml::new(2);
    let daemon = watch(&host, &[]);
    daemon.await_value(POWER, GPU_1, Some(71.25));
    host.set_driver("init", "error 18");
    host.set(1, "fault", LOST);
    assert_eq!(
        let_run(&daemon, 5.0).value("gpuvitals_driver_up", &[]),
        Some(1.0)
    );

    host.set(0, "fault", "error 9");
    eventually("the mismatch is named", || {
        daemon.log().contains("different versions").then_some(())
    });
    host.change(|values| values.retain(|path, _| !path.ends_with("/fault") && path != "init"));
    host.set_driver("driver_version", "590.10.01");
    daemon.await_value(POWER, GPU_0, Some(71.25));
}

#[test]
fn a_driver_that_hangs_at_the_start_is_reported_and_taken_when_it_answers() {
    let host = Nvml::new(1);
    host.set_driver("init", "hang");
    let daemon = watch(&host, &[]);
    eventually("it is reported", || {
        daemon
            .log()
            .contains("driver does not answer")
            .then_some(())
    });
    assert!(children(&daemon).len() <= 2);
    host.set_driver("init", "none");
    daemon.await_value("gpu_up", &[], Some(1.0));
}

#[test]
fn a_host_without_gpus_serves_and_finds_one_that_is_added() {
    let host = Nvml::new(1);
    host.set_driver("attached_gpus", 0);
    fs::remove_dir_all(host.path("root/sys")).unwrap();
    let daemon = watch(&host, &[]);
    assert_eq!(
        daemon
            .await_value("gpuvitals_driver_up", &[], Some(1.0))
            .value("gpu_up", &[]),
        None
    );
    host.set_driver("attached_gpus", 1);
    daemon.await_value("gpu_up", &[], Some(1.0));
}

#[test]
fn a_rare_read_that_blocks_delays_no_tick_and_its_values_expire() {
    let host = Nvml::new(1);
    let daemon = watch(&host, &[]);
    daemon.await_value("gpu_pcie_replays_total", &[], Some(12.0));
    host.set(0, "pci/tx_util", "hang");
    daemon.await_value("gpu_pcie_replays_total", &[], None);
    let page = page_where(&daemon, "the stall is counted", |page| {
        failures(page, "pcie", "stalled").is_some()
    });
    assert_eq!(page.value(POWER, &[]), Some(71.25));
    host.set(0, "pci/tx_util", "1 KB/s");
    daemon.await_value("gpu_pcie_transmit_bytes_per_second", &[], Some(1024.0));
}

#[test]
fn a_suspended_gpu_gets_no_call() {
    let host = Nvml::new(2);
    host.set_suspended(1, false);
    let daemon = watch(&host, &[]);
    daemon.await_value("gpu_suspended", GPU_1, Some(0.0));
    host.set_suspended(1, true);
    daemon.await_value("gpu_suspended", GPU_1, Some(1.0));
    // A read that had begun is over by then.
    let_run(&daemon, 1.0);
    host.set(1, "fault", "crash");
    let page = let_run(&daemon, 4.0);
    assert_eq!(page.value(CRASHES, &[]), Some(0.0));
    assert_eq!(
        (page.value("gpu_up", GPU_1), page.value(POWER, GPU_1)),
        (Some(1.0), None)
    );
    host.set(1, "fault", "none");
    host.set_suspended(1, false);
    daemon.await_value(POWER, GPU_1, Some(71.25));
}

#[test]
fn an_idle_pause_leaves_alone_only_an_idle_gpu_that_may_suspend() {
    let host = Nvml::new(2);
    host.set_suspended(1, false);
    host.set(1, "utilization/gpu_util", "40 %");
    let daemon = watch(&host, &["--probe.idle-pause", "1h"]);
    daemon.await_value(POWER, GPU_1, Some(71.25));
    assert_eq!(let_run(&daemon, 0.5).value(POWER, GPU_1), Some(71.25));
    host.set(1, "utilization/gpu_util", "0 %");
    daemon.await_value(POWER, GPU_1, None);
    let page = let_run(&daemon, 0.5);
    assert_eq!(
        (page.value("gpu_suspended", GPU_1), page.value(POWER, GPU_0)),
        (Some(0.0), Some(71.25))
    );
}

#[test]
fn a_container_that_loses_its_devices_says_why_and_can_exit_for_a_restart() {
    let host = Nvml::new(1);
    let staying = watch(&host, &[]);
    let mut leaving = watch(&host, &["--probe.exit-when-denied"]);
    let_run(&leaving, 1.0);
    lock_out(&host);
    host.set_driver("fault", "error 999");
    for daemon in [&staying, &leaving] {
        eventually("the cause is named", || {
            daemon.log().contains("systemd reload").then_some(())
        });
    }
    // SIGCONT leaves the ending to the daemon.
    assert_eq!(leaving.end(Signal::CONT).code(), Some(0));
    staying.await_value("gpuvitals_driver_up", &[], Some(0.0));
}

#[test]
fn inside_a_job_only_its_own_gpu_is_served_with_index_and_minor_apart() {
    let host = Nvml::new(3);
    for (gpu, minor) in [(0, 2), (1, 1)] {
        host.set(gpu, "fault", "error 4");
        fs::remove_file(host.path(&format!("root/dev/nvidia{minor}"))).unwrap();
    }
    let page = watch(&host, &[]).await_value("gpuvitals_driver_up", &[], Some(1.0));
    assert_eq!(
        (page.value("gpu_up", &[]), page.value(MISSING, &[])),
        (Some(1.0), None)
    );
    assert_eq!(
        page.value(
            "gpu_info",
            &[("gpu", "2"), ("minor", "0"), ("uuid", &host.uuid(2))]
        ),
        Some(1.0)
    );
}

#[test]
fn the_probe_dies_with_a_daemon_that_is_killed() {
    let host = Nvml::new(1);
    let mut daemon = watch(&host, &[]);
    daemon.await_value(POWER, &[], Some(71.25));
    let probe = children(&daemon).remove(0);
    host.set(0, "fault", "wedge");
    daemon.end(Signal::KILL);
    // A zombie has no mappings.
    let maps = || fs::read(format!("/proc/{probe}/maps")).unwrap_or_default();
    eventually("the probe is gone", || maps().is_empty().then_some(()));
}
