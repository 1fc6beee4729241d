//! The push API, over TCP and the Unix socket.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use gpuvitals::internal::apps::{GpuField, Group, limits};
use gpuvitals::internal::web::limits::COMMIT_TIME;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{only_window, refusal};
use crate::support::daemon::{Daemon, client, status_and_body};

const TRANSFERS: &str = "gpu_app_transfers_total";

fn copies(sequence: u64, count: u64) -> Value {
    json!({"app": "train", "run": "r", "sequence": sequence, "gpu_statistics": {"cudaToDevCount": count}})
}

fn transfers(daemon: &Daemon) -> Option<f64> {
    daemon.scrape().value(TRANSFERS, &[])
}

/// Posts a valid push with these headers, and returns the status.
fn post(daemon: &Daemon, headers: &[(&str, &str)]) -> u16 {
    let mut request = client().post(format!("http://{}/api/v1/statistics", daemon.push));
    for &(name, value) in headers {
        request = request.header(name, value);
    }
    status_and_body(request.send(copies(1, 5).to_string()).unwrap()).0
}

fn push_to_socket(daemon: &Daemon, push: Value) -> String {
    let mut socket = UnixStream::connect(daemon.run_dir().join("push.sock")).unwrap();
    let (body, mut answer) = (push.to_string(), String::new());
    let head = "POST /api/v1/statistics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Type: application/json";
    write!(
        socket,
        "{head}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    socket.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn a_push_is_in_the_very_next_scrape() {
    let daemon = Daemon::start(&[]);
    let push = json!({"app": "tr\"ain\\", "run": "72c2", "rank": 0, "sequence": 7, "gpu": "GPU-1",
        "gpu_statistics": {"cudaToDevCount": 2605, "cudaToDevTime": 136000000, "cudaAllocReuseCount": 9},
        "distributed": {"computation_time": 90.0, "communication_time": 10.0, "load_balance_ratio": 0.93},
        "instructions": [{"name": "gpu_ba+*", "count": 3, "seconds": 1.5}],
        "allocator": {"reserved_bytes": 4096}});
    assert_eq!(daemon.push(&push), (200, r#"{"counted":true}"#.into()));
    assert_eq!(daemon.push(&push), (200, r#"{"counted":false}"#.into()));

    let (page, app) = (daemon.scrape(), ("app", "tr\"ain\\"));
    let expected = [
        (TRANSFERS, ("direction", "to_device"), 2605.0),
        (
            "gpu_app_transfer_seconds_total",
            ("direction", "to_device"),
            0.136,
        ),
        ("gpu_app_allocations_total", ("result", "reuse"), 9.0),
        (
            "gpu_app_instruction_seconds_total",
            ("instruction", "gpu_ba+*"),
            1.5,
        ),
        ("gpu_app_parallel_efficiency_ratio", app, 0.9),
        ("gpu_app_load_balance_ratio", app, 0.93),
        ("gpu_app_memory_reserved_bytes", app, 4096.0),
    ];
    for (name, label, value) in expected {
        assert_eq!(page.value(name, &[app, label]), Some(value), "{name}");
    }
}

#[test]
fn a_restart_counts_nothing_twice_on_the_page_or_in_the_history() {
    let mut daemon = Daemon::start(&[]);
    daemon.push(copies(1, 100));
    daemon.stop();

    daemon.start_again();
    assert_eq!(transfers(&daemon), Some(0.0));
    daemon.push(copies(1, 100));
    daemon.push(copies(2, 130));
    assert_eq!(transfers(&daemon), Some(30.0));
    daemon.stop();

    daemon.start_again();
    assert_eq!(only_window(&daemon, TRANSFERS, "")["increase"], 130.0);
}

#[test]
fn what_a_scrape_has_shown_is_not_counted_again_after_a_kill() {
    let mut daemon = Daemon::start(&[]);
    // The second scrape comes hard on the heels of a commit.
    for (sequence, count) in [(0, 60), (1, 100)] {
        daemon.push(copies(sequence, count));
        assert_eq!(transfers(&daemon), Some(count as f64));
    }
    daemon.end(Signal::KILL);

    daemon.start_again();
    // The socket that the killed daemon left is replaced.
    assert!(push_to_socket(&daemon, copies(2, 130)).starts_with("HTTP/1.1 200"));
    assert_eq!(transfers(&daemon), Some(30.0));
    daemon.stop();
    assert!(!daemon.run_dir().join("push.sock").exists());
}

#[test]
fn a_history_that_cannot_commit_delays_a_scrape_only_briefly() {
    let daemon = Daemon::start(&[]);
    daemon.push(copies(1, 100));
    let other = rusqlite::Connection::open(daemon.data_dir().join("history.db")).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    daemon.push(copies(2, 130));
    let start = Instant::now();
    assert_eq!(transfers(&daemon), Some(130.0));
    assert!((COMMIT_TIME..COMMIT_TIME * 5).contains(&start.elapsed()));
}

#[test]
fn a_second_daemon_leaves_the_socket_to_the_first() {
    let first = Daemon::start(&[]);
    let mut second = Daemon::start(&["--run-dir", first.run_dir().to_str().unwrap()]);
    assert!(second.log().contains("--run-dir"), "{}", second.log());
    second.stop();
    push_to_socket(&first, copies(1, 5));
    assert_eq!(transfers(&first), Some(5.0));
}

#[test]
fn a_bad_push_names_its_fault_and_changes_nothing() {
    let daemon = Daemon::start(&[]);
    let mut negative = copies(1, 5);
    negative["gpu_statistics"]["cudaEvictCount"] = json!(-1);
    let too_long = copies(1, 5).to_string() + &" ".repeat(limits::BODY_BYTES);
    let cases = [
        (negative.to_string(), 400, "gpu_statistics.cudaEvictCount"),
        (r#"{"app": "a", "run": "r"}"#.into(), 400, "sequence"),
        ("{".into(), 400, "EOF"),
        (too_long, 413, "limit"),
    ];
    for (body, expected, words) in cases {
        let (status, answer) = daemon.push(body);
        assert_eq!(status, expected, "{answer}");
        assert!(answer.contains(words), "{answer}");
    }
    assert!(!daemon.scrape().text.contains("gpu_app_"));
}

#[test]
fn a_browser_cannot_push_and_nobody_can_on_the_scrape_port() {
    let daemon = Daemon::start(&[]);
    let json = ("Content-Type", "application/json");
    assert_eq!(post(&daemon, &[json, ("Origin", "null")]), 403);
    assert_eq!(post(&daemon, &[("Content-Type", "text/plain")]), 415);
    let preflight = client().options(format!("http://{}/api/v1/statistics", daemon.push));
    let preflight = preflight.call().unwrap();
    assert!(
        !preflight
            .headers()
            .contains_key("access-control-allow-origin")
    );
    let request = client().post(format!("http://{}/api/v1/statistics", daemon.web));
    let request = request.header(json.0, json.1);
    assert_eq!(
        request.send(copies(1, 5).to_string()).unwrap().status(),
        404
    );
    assert_eq!(transfers(&daemon), None);

    let with_charset = ("Content-Type", "Application/JSON; charset=utf-8");
    assert_eq!(post(&daemon, &[with_charset]), 200);
}

#[test]
fn with_a_token_file_pushes_over_tcp_need_the_token() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("token");
    let flags = ["--push.token-file", file.to_str().unwrap()];
    fs::write(&file, " \n").unwrap();
    assert!(refusal(&flags).contains("one word"));

    fs::write(&file, "\u{feff}s3cret\r\n").unwrap();
    let daemon = Daemon::start(&flags);
    let json = ("Content-Type", "application/json");
    assert_eq!(post(&daemon, &[json]), 401);
    for wrong in ["Bearer s3cre", "Bearer s3creT", "Bearer ", "Basic s3cret"] {
        assert_eq!(post(&daemon, &[json, ("Authorization", wrong)]), 401);
    }
    assert_eq!(transfers(&daemon), None);
    assert_eq!(
        post(&daemon, &[json, ("Authorization", "Bearer s3cret")]),
        200
    );
    push_to_socket(&daemon, copies(2, 7));
    assert_eq!(transfers(&daemon), Some(7.0));
}

#[test]
fn the_largest_push_that_the_limits_allow_is_taken() {
    let daemon = Daemon::start(&[]);
    let name = |n| format!("{n:0>width$}", width = limits::NAME_BYTES);
    let instruction = |n| json!({"name": name(n), "count": i64::MAX, "seconds": 1.0 / 3.0});
    let instructions: Value = (0..limits::INSTRUCTIONS).map(instruction).collect();
    let fields = GpuField::FIELDS.iter();
    let statistics: Value = fields.map(|field| (field.name, i64::MAX)).collect();
    let push = json!({"app": name(0), "run": name(0), "sequence": 0, "gpu_statistics": statistics, "instructions": instructions});
    assert_eq!(daemon.push(format!("{push:#}")).0, 200);
    let page = daemon.scrape();
    let calls = page.find("gpu_app_instruction_calls_total", &[]);
    assert_eq!(calls.len(), limits::INSTRUCTIONS);
}
