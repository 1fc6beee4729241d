//! Runs the daemon as a deployment would: with its variables, and with its mounts as folders of a
//! simulated host. A path that is not mounted leads to a folder that the host does not see.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use super::output;
use crate::support::cuda::{Host, SOUND};
use crate::support::daemon::Daemon;
use crate::support::gpuvitals;

/// Flags win over a deployment's variables.
pub const ON_LOOPBACK: [&str; 2] = [
    "--web.listen-address=127.0.0.1:0",
    "--push.listen-address=127.0.0.1:0",
];

pub struct Node {
    pub host: Host,
    pub variables: BTreeMap<String, String>,
    /// From the daemon's path to the host's.
    pub mounts: BTreeMap<String, String>,
}

impl Node {
    pub fn new() -> Self {
        Self {
            host: Host::new(&[SOUND, SOUND]),
            variables: BTreeMap::new(),
            mounts: BTreeMap::new(),
        }
    }

    /// With the variables that the Dockerfile sets.
    pub fn with_image() -> Self {
        let mut node = Self::new();
        node.set(&super::read("Dockerfile"));
        node
    }

    /// Takes each word of the form `GPUVITALS_NAME=value`.
    pub fn set(&mut self, words: &str) {
        let ours = words
            .split_whitespace()
            .filter(|word| word.starts_with("GPUVITALS_"));
        let pairs = ours.filter_map(|word| word.split_once('='));
        self.variables
            .extend(pairs.map(|(name, value)| (name.into(), value.into())));
    }

    pub fn on_host(&self, path: &str) -> PathBuf {
        self.host.nvml.path(&format!("host{path}"))
    }

    pub fn inside(&self, path: &str) -> PathBuf {
        let mounted = self.mounts.iter().find_map(|(inner, outer)| {
            Some(
                self.on_host(outer)
                    .join(Path::new(path).strip_prefix(inner).ok()?),
            )
        });
        mounted.unwrap_or_else(|| self.host.nvml.path(&format!("private{path}")))
    }

    /// A benchmark that the deployment allows is due at once.
    pub fn start(&self) -> Daemon {
        let help = output(gpuvitals().args(["serve", "--help"]));
        for mount in self.mounts.values() {
            fs::create_dir_all(self.on_host(mount)).unwrap();
        }
        Daemon::start_with(|command| {
            self.host.apply(command).env_remove("GPUVITALS_BENCH_EVERY");
            command.env("GPUVITALS_RUN_DIR", self.inside("/run/gpuvitals"));
            for (name, value) in &self.variables {
                let known = help.contains(&format!("{name}="));
                assert!(known || !name.starts_with("GPUVITALS_"), "{name}");
                match value.starts_with('/') {
                    true => command.env(name, self.inside(value)),
                    false => command.env(name, value),
                };
            }
            command.args(ON_LOOPBACK).args([
                "--interval=100ms",
                "--bench.idle-for=300ms",
                "--bench.benchmarks=memory_copy",
            ])
        })
    }

    /// Starts the daemon with GPU 0 reserved from the host, and pushes from there.
    pub fn start_and_reach(&self) -> Daemon {
        let run_dir = self.on_host("/run/gpuvitals");
        output(
            self.host
                .command("reserve 0 --job 7 --run-dir")
                .arg(&run_dir),
        );
        let daemon = self.start();
        assert_reached(&daemon, &run_dir);
        daemon
    }
}

/// One GPU of two is reserved in `run_dir`, and a push to its socket counts.
pub fn assert_reached(daemon: &Daemon, run_dir: &Path) {
    daemon.await_value("gpuvitals_pool_available_devices", &[], Some(1.0));
    let mut socket = UnixStream::connect(run_dir.join("push.sock")).unwrap();
    let body = r#"{"app": "shipped", "run": "1", "sequence": 1}"#;
    let head = "POST /api/v1/statistics HTTP/1.0\r\nContent-Type: application/json";
    write!(
        socket,
        "{head}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    socket.read_to_end(&mut Vec::new()).unwrap();
    daemon.await_value("gpu_app_running_ranks", &[("app", "shipped")], Some(1.0));
}

/// The free GPU gets its benchmark, and the reserved one does not.
pub fn assert_only_gpu_1_is_benchmarked(daemon: &Daemon) {
    let page = daemon.await_value("gpu_bench_healthy", &[("gpu", "1")], Some(1.0));
    assert_eq!(page.value("gpu_bench_healthy", &[("gpu", "0")]), None);
}
