//! Files that other programs write: the scheduler's, the kernel's and the operator's.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::time::Duration;

use gpuvitals::internal::apps::read_token;
use gpuvitals::internal::reservations::{Claims, Holder};
use gpuvitals::internal::web::Access;
use gpuvitals::internal::workloads::Processes;
use gpuvitals::internal::workloads::sources::job_mapping;
use gpuvitals::tune::TuningStrategy;
use gpuvitals::tune::recording::Recording;
use tempfile::{NamedTempFile, TempDir};

use super::{fuzz, fuzz_text};
use crate::support::daemon::Daemon;
use crate::support::gpuvitals;
use crate::support::nvml::Nvml;

#[test]
fn a_search_space_can_be_searched() {
    let sample = "block,layout,time_ms,\r\n128,rows,0.91,\r\n128,\"a,b\",,\r\n\r\n256,rows,0.74,\r\n512,tiles,0.55,\r\n";
    fuzz_text(2000, &[sample], |text| {
        let Ok(recording) = Recording::parse(text) else {
            return false;
        };
        let strategy = TuningStrategy::Bayesian {
            initial_samples: Some(2),
        };
        let outcome = recording.replay(&strategy, 4, 1);
        assert_eq!(outcome.trace.len(), recording.space.len().min(4));
        assert!((0.0..=1.0).contains(&recording.score(&outcome)));
        true
    });
}

#[test]
fn a_token_fits_in_a_header() {
    let file = NamedTempFile::new().unwrap();
    fuzz(500, &["\u{feff}s3cret\r\n"], |text| {
        fs::write(&file, text).unwrap();
        let fits = |token: String| http::HeaderValue::from_str(&token).unwrap();
        read_token(file.path()).map(fits).is_ok()
    });
}

#[test]
fn a_web_configuration_is_taken_or_its_file_is_named() {
    let (dir, key) = (
        TempDir::new().unwrap(),
        rcgen::generate_simple_self_signed([]).unwrap(),
    );
    fs::write(dir.path().join("c"), key.cert.pem()).unwrap();
    fs::write(dir.path().join("k"), key.signing_key.serialize_pem()).unwrap();
    let samples = [
        "tls_server_config:\n  cert_file: c\n  key_file: k\n  min_version: TLS12\n  curve_preferences: [X25519]\n  client_ca_file: c\n  client_auth_type: RequireAndVerifyClientCert\n  client_allowed_sans: [a.test, 127.0.0.9]\n".into(),
        format!("basic_auth_users:\n  a: $2y$04${}\n", ".".repeat(53)),
        "rate_limit: {interval: 1s, burst: 5}\nhttp_server_config:\n  headers: {X-XSS-Protection: '1'}\n".into(),
    ];
    // A name with a slash could lead out of the folder.
    let stays = |byte: &u8| if *byte == b'/' { b'.' } else { *byte };
    let file = dir.path().join("web.yml");
    fuzz(1000, &samples, |text| {
        fs::write(&file, Vec::from_iter(text.iter().map(stays))).unwrap();
        let is_named = |error| assert!(format!("{error:#}").contains("web.yml"));
        Access::open(Some(&file)).map_err(is_named).is_ok()
    });
}

#[test]
fn a_job_mapping_names_jobs_or_a_problem() {
    let dir = TempDir::new().unwrap();
    fuzz(
        1000,
        &[&b"4711\r\n4712_3\n"[..], b"\xff\xfe1\x002\x00"],
        |text| {
            fs::write(dir.path().join("0.1"), text).unwrap();
            let listing = job_mapping::read(dir.path());
            for hold in listing.holds.unwrap() {
                assert!(listing.problem.is_none() && (1..=256).contains(&hold.workload.name.len()));
            }
            listing.problem.is_none()
        },
    );
}

#[test]
fn a_damaged_reservation_is_not_overlooked() {
    let dir = TempDir::new().unwrap();
    let claims = Claims::new([dir.path().into()]);
    let _held = claims
        .publish(Holder::Process, vec!["GPU-1".into()])
        .unwrap();
    let file = claims.all().unwrap().remove(0).file;
    fuzz(1000, &[fs::read(&file).unwrap()], |text| {
        fs::write(&file, text).unwrap();
        let listed = claims.list();
        assert_eq!(listed.len(), 1);
        listed[0].is_ok()
    });
}

#[test]
fn every_process_has_an_owner_whatever_its_cgroup_and_log_are_called() {
    let dir = TempDir::new().unwrap();
    let [proc, logs] = ["proc", "logs"].map(|name| dir.path().join(name));
    for folder in [&proc.join("1"), &proc.join("self/ns"), &logs] {
        fs::create_dir_all(folder).unwrap();
    }
    symlink("pid:[4026531836]", proc.join("self/ns/pid")).unwrap();
    let (id, uid) = (
        "0123456789abcdef".repeat(4),
        "7d1f2c3e_0a4b_4c5d_8e6f_9a0b1c2d3e4f",
    );
    let samples = [
        format!(
            "train-0_team_main-{id}.log\n0::/kubepods.slice/kubepods-pod{uid}.slice/cri-containerd-{id}.scope\n"
        ),
        format!("log\n0::/system.slice/docker-{id}.scope\n"),
        "log\n5:pids:/system.slice/slurmd.service\n3:devices:/slurm/uid_7/job_12/step_0\n".into(),
    ];
    fuzz_text(2000, &samples.each_ref().map(String::as_str), |text| {
        let (name, cgroup) = text.split_once('\n').unwrap_or(("", text));
        let name = name[..name.floor_char_boundary(200)].replace(['/', '\0'], "");
        let link = logs.join(format!("a{name}"));
        fs::write(&link, "").unwrap();
        fs::write(proc.join("1/cgroup"), cgroup).unwrap();
        let owners = Processes::new(proc.clone(), logs.clone()).owners(&[1], Duration::ZERO);
        fs::remove_file(link).unwrap();
        owners[&1].is_named
    });
}

#[test]
fn an_xid_is_heard_after_any_line_of_the_kernel_log() {
    let host = Nvml::new(2);
    let daemon = Daemon::start_with(|command| host.apply(command).arg("--interval=100ms"));
    daemon.await_value("gpu_xid_last_code", &[("gpu", "1")], Some(0.0));
    let mut log = OpenOptions::new()
        .append(true)
        .open(host.path("root/dev/kmsg"))
        .unwrap();
    let sample = b"4,917,5210334,-;NVRM: Xid (PCI:0000:1a:00 GPU-I:05): 31, pid=7\n";
    for line in super::damaged(300, &[sample]) {
        log.write_all(&[&line[..], b"\n"].concat()).unwrap();
    }
    host.log_xid(1, 62);
    let page = daemon.await_value("gpu_xid_last_code", &[("gpu", "1")], Some(62.0));
    assert!(page.value("gpu_xid_errors_total", &[("gpu", "0"), ("xid", "31")]) > Some(0.0));
    assert!(!daemon.log().contains("panicked"));
}

#[test]
fn doctor_gives_its_findings_whatever_the_driver_says_of_a_card() {
    let host = Nvml::new(1);
    let file = host.path("root/proc/driver/nvidia/gpus/0000:1a:00.0/information");
    // NVML does not list this card, so doctor has only the file to go by.
    host.set_driver("attached_gpus", 0);
    for text in super::damaged(10, &[&fs::read(&file).unwrap()]) {
        fs::write(&file, &text).unwrap();
        let mut doctor = gpuvitals();
        host.apply(&mut doctor).args(["doctor", "--format=json"]);
        doctor
            .env("GPUVITALS_DATA_DIR", host.path("data"))
            .env("GPUVITALS_RUN_DIR", host.path("run"));
        let said = serde_json::from_slice::<serde_json::Value>(&doctor.output().unwrap().stdout);
        assert!(
            said.is_ok_and(|said| said["findings"].is_array()),
            "{}",
            text.escape_ascii()
        );
    }
}
