//! Starting, stopping, and the demo.

use std::fs;
use std::net::TcpListener;

use rustix::process::Signal;

use super::{only_window, refusal};
use crate::support::daemon::Daemon;

#[test]
fn a_bad_flag_gets_one_line_with_the_remedy() {
    let cases = [
        (["--interval", "5"], "with its unit"),
        (["--interval", "10ms"], "100ms or more"),
        (["--gpus", "4-2"], "write 2-4"),
        (["--metric-names", "native,dcgm"], "dcgm-4.8"),
        (["--retention.size", "1KiB"], "256KiB"),
        (["--web.listen-address", "9480"], ":PORT"),
        (
            ["--web.listen-adress", "127.0.0.1:0"],
            "--web.listen-address",
        ),
        (["--push.token-file", ""], "--push.token-file"),
    ];
    for (flags, remedy) in cases {
        let error = refusal(&flags);
        assert!(error.contains(remedy), "{error}");
    }
}

#[test]
fn a_port_in_use_names_its_flag() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for flag in ["--web.listen-address", "--push.listen-address"] {
        let error = refusal(&[flag, &address]);
        assert!(error.contains("in use") && error.contains(flag), "{error}");
    }
}

#[test]
fn pushes_beyond_loopback_need_a_token() {
    // With the scrape port taken, the daemon opens no listener even if this check is broken.
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = format!("--web.listen-address={}", taken.local_addr().unwrap());
    assert!(refusal(&[&taken, "--push.listen-address=:0"]).contains("--push.token-file"));
}

#[test]
fn a_directory_that_cannot_be_written_or_is_taken_names_its_flag() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let below_a_file = file.path().join("directory");
    let daemon = Daemon::start(&[]);
    let cases = [
        ("--data-dir", &below_a_file),
        ("--run-dir", &below_a_file),
        ("--data-dir", &daemon.data_dir()),
    ];
    for (flag, path) in cases {
        let path = path.to_str().unwrap();
        let error = refusal(&[flag, path]);
        assert!(error.contains(path) && error.contains(flag), "{error}");
    }
}

#[test]
fn the_demo_says_that_it_is_simulated_and_leaves_nothing_behind() {
    let scratch = tempfile::tempdir().unwrap();
    let mut daemon = Daemon::start_with(|command| {
        let flags = ["--demo", "--gpus", "-1"];
        command.args(flags).env("TMPDIR", scratch.path())
    });
    let page = daemon.await_value("gpu_app_running_ranks", &[], Some(4.0));
    let gpus = page.find("gpu_info", &[]);
    assert_eq!(gpus.len(), 8);
    for gpu in gpus {
        assert!(gpu.labels["name"].to_lowercase().contains("simulated"));
    }
    assert!(only_window(&daemon, "gpu_power_watts", "&gpu=3")["mean"].as_f64() > Some(0.0));

    assert_eq!(daemon.end(Signal::INT).code(), Some(0));
    assert!(!daemon.data_dir().exists());
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0);
}

#[test]
fn the_front_page_links_to_pages_that_answer() {
    let daemon = Daemon::start(&["--demo"]);
    let (_, page) = daemon.get("/");
    let links = page.split("<a href=\"").skip(1);
    let links: Vec<&str> = links.filter_map(|link| link.split('"').next()).collect();
    assert!(links.contains(&"metrics"), "{page}");
    for link in links {
        let path = format!("/{}", link.replace("&amp;", "&"));
        assert_eq!(daemon.get(&path).0, 200, "{path}");
    }
}

#[test]
fn a_bad_query_gets_its_cause() {
    let daemon = Daemon::start(&["--demo"]);
    let cases = [
        ("metric=gpu_pwoer_watts", "did you mean gpu_power_watts"),
        ("metric=gpu_power_watts&step=5", "unit"),
        ("metric=gpu_power_watts&gpus=0", "gpus"),
    ];
    for (query, cause) in cases {
        let (status, body) = daemon.get(&format!("/api/v1/average?{query}"));
        assert!(status == 400 && body.contains(cause), "{status} {body}");
    }
}
