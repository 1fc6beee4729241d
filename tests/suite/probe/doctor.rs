use std::fs;

use serde::Deserialize;

use crate::support::gpuvitals;
use crate::support::nvml::{LOST, Nvml};

#[derive(Debug, Deserialize)]
struct Finding {
    gpus: Vec<u32>,
    subject: String,
    status: String,
    detail: String,
    readings: Vec<String>,
}

#[derive(Debug, Deserialize)]
struct Report {
    #[serde(skip)]
    passed: bool,
    findings: Vec<Finding>,
}

impl Report {
    #[track_caller]
    fn find(&self, subject: &str, status: &str) -> &Finding {
        let wanted = |finding: &&Finding| finding.subject == subject && finding.status == status;
        let found = self.findings.iter().find(wanted);
        found.unwrap_or_else(|| panic!("no {subject} is {status} in {self:#?}"))
    }

    fn gpus(&self, status: &str) -> Vec<u32> {
        let wanted = |finding: &&Finding| finding.subject == "gpu" && finding.status == status;
        self.findings
            .iter()
            .filter(wanted)
            .flat_map(|finding| finding.gpus.clone())
            .collect()
    }
}

fn doctor(host: &Nvml, flags: &[&str]) -> Report {
    let output = host
        .apply(&mut gpuvitals())
        .args(["doctor", "--format", "json", "--run-dir"])
        .arg(host.path("run"))
        .args(flags)
        .output()
        .unwrap();
    let report = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    Report {
        passed: output.status.success(),
        ..report
    }
}

#[test]
fn a_healthy_host_passes_and_what_its_gpus_lack_is_said_once() {
    let report = doctor(&Nvml::new(3), &[]);
    assert!(report.passed, "{report:#?}");
    assert_eq!(report.gpus("ok"), [0, 1, 2]);
    let lacking = report.find("sensors", "unsupported");
    assert_eq!(lacking.gpus, [0, 1, 2]);
    assert_eq!(
        lacking.readings,
        ["gpu_module_power_watts", "gpu_fan_speed_ratio"]
    );
}

#[test]
fn each_missing_reading_has_its_cause_and_remedy() {
    let host = Nvml::new(2);
    host.set(1, "pci/replay_counter", "error 4");
    host.set(1, "events", "error 4");
    fs::remove_file(host.path("root/dev/kmsg")).unwrap();
    let report = doctor(&host, &[]);
    assert!(report.passed);
    let denied = report.find("pcie", "denied");
    assert_eq!(
        (&*denied.gpus, &*denied.readings[0]),
        (&[1][..], "gpu_pcie_replays_total")
    );
    assert!(denied.detail.contains("run as root"));
    assert_eq!(report.find("xid", "denied").gpus, [1]);
    assert!(
        report
            .find("kernel-log", "denied")
            .detail
            .contains("CAP_SYSLOG")
    );

    host.set(0, "energy", "error 999");
    host.set(0, "temperature/gpu_temp", "345 C");
    let report = doctor(&host, &[]);
    assert!(!report.passed);
    assert_eq!(
        report.find("energy", "failing").readings,
        ["gpu_energy_joules_total"]
    );
    assert_eq!(
        report.find("temperature", "implausible").readings,
        ["gpu_temperature_celsius"]
    );
}

#[test]
fn hung_and_lost_gpus_are_named_and_the_others_are_read() {
    let host = Nvml::new(5);
    host.set(1, "fault", "hang");
    host.set(2, "fault", LOST);
    host.set(3, "pci/tx_util", "hang");
    let report = doctor(&host, &["--timeout", "5s"]);
    assert!(!report.passed);
    assert_eq!(
        [
            report.gpus("ok"),
            report.gpus("down"),
            report.gpus("failing")
        ],
        [vec![0, 4], vec![1, 2], vec![3]]
    );
    let hung = &report.find("gpu", "down").detail;
    assert!(
        hung.contains(&host.uuid(1)) && hung.contains("does not answer"),
        "{hung}"
    );
}

#[test]
fn gpus_of_another_job_or_driver_are_no_fault_but_a_dead_card_is() {
    let host = Nvml::new(2);
    host.set(0, "fault", "error 4");
    fs::remove_file(host.path("root/dev/nvidia1")).unwrap();
    host.add_card("00000000:A0:00.0", Some("vfio-pci"), "", "");
    let report = doctor(&host, &[]);
    assert!(report.passed, "{report:#?}");
    assert_eq!([report.gpus("denied"), report.gpus("ok")], [[0], [1]]);
    assert_eq!(
        report.find("00000000:A0:00.0", "hidden").detail,
        "bound to vfio-pci"
    );

    host.add_card("00000000:B0:00.0", Some("nvidia"), "GPU-????", "5");
    let report = doctor(&host, &[]);
    assert!(!report.passed);
    assert!(
        report
            .find("00000000:B0:00.0", "missing")
            .detail
            .contains("RmInitAdapter")
    );
}

#[test]
fn each_way_in_which_nvml_does_not_start_has_its_remedy() {
    type Break = fn(&Nvml);
    let cases: [(Break, &str); 7] = [
        (Nvml::remove_library, "install the NVIDIA driver"),
        (|host| host.set_driver("init", "error 9"), "modprobe nvidia"),
        (
            |host| host.set_driver("init", "error 18"),
            "different versions",
        ),
        (|host| host.set_driver("init", "crash"), "NVML crashes"),
        (
            |host| {
                host.set_driver("init", "error 999");
                fs::create_dir_all(host.path("root/etc/nv_tegra_release")).unwrap();
            },
            "Jetson",
        ),
        (
            |host| {
                host.remove_library();
                fs::write(host.path("root/dev/dxg"), "").unwrap();
            },
            "/usr/lib/wsl/lib",
        ),
        (
            |host| {
                host.set_driver("init", "error 999");
                super::lock_out(host);
            },
            "restart the container",
        ),
    ];
    for (damage, remedy) in cases {
        let host = Nvml::new(1);
        damage(&host);
        let report = doctor(&host, &[]);
        assert!(
            !report.passed && report.find("driver", "down").detail.contains(remedy),
            "{report:#?}"
        );
    }
    let host = Nvml::new(1);
    host.set_driver("init", "hang");
    assert!(
        doctor(&host, &["--timeout", "500ms"])
            .find("driver", "down")
            .detail
            .contains("does not answer")
    );
}

#[test]
fn the_group_in_which_nvml_crashes_is_found_and_can_be_left_out() {
    let host = Nvml::new(1);
    host.set(0, "utilization/encoder_util", "crash");
    let report = doctor(&host, &[]);
    let failing = report.findings.iter().filter(|f| f.status == "failing");
    assert_eq!(failing.count(), 1);
    assert!(
        report
            .find("video", "failing")
            .detail
            .contains("--probe.disable video")
    );
    assert!(doctor(&host, &["--probe.disable", "video"]).passed);
}
