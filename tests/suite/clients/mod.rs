//! The ways in for applications' counters, and the report on their runs.

mod java;
mod logs;
mod python;
mod report;
mod rust;
mod unmodified;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use crate::support::daemon::Daemon;
use crate::support::{eventually, gpuvitals};

/// The stdout and stderr of a command that must succeed.
#[track_caller]
fn succeed(command: &mut Command) -> (String, String) {
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success(), "{command:?}\n{out}\n{err}");
    (out, err)
}

fn command(name: &str, data_dir: &Path) -> Command {
    let mut command = gpuvitals();
    command.args([name, "--data-dir"]).arg(data_dir);
    command
}

/// The `runs` that a command prints as JSON.
#[track_caller]
fn runs(command: &mut Command) -> Vec<Value> {
    let printed: Value = succeed(command.arg("--format=json")).0.parse().unwrap();
    printed["runs"].as_array().unwrap().clone()
}

/// The daemon's runs, once `is_complete` holds for them.
fn reported(daemon: &Daemon, is_complete: impl Fn(&[Value]) -> bool) -> Vec<Value> {
    eventually("the runs are stored", || {
        Some(runs(&mut command("report", &daemon.data_dir()))).filter(|runs| is_complete(runs))
    })
}

fn url(daemon: &Daemon) -> String {
    format!("http://{}", daemon.push)
}

/// A daemon that wants a token, and the token's file.
fn guarded_daemon(folder: &TempDir) -> (Daemon, PathBuf) {
    let file = folder.path().join("token");
    std::fs::write(&file, "\u{feff}s3cret\r\n").unwrap();
    (
        Daemon::start(&["--push.token-file", file.to_str().unwrap()]),
        file,
    )
}

/// The URLs of a port that refuses connections, and of one that never answers.
fn dead_ends() -> [(String, Socket); 2] {
    [false, true].map(|listens| {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket
            .bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())
            .unwrap();
        if listens {
            socket.listen(16).unwrap();
        }
        let address = socket.local_addr().unwrap().as_socket().unwrap();
        (format!("http://{address}"), socket)
    })
}

/// A client waits 1 s at its end, and 5 s for a push. Below this it has not waited for the push.
const EXIT_SECONDS: f64 = 4.0;
