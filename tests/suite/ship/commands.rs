//! `health`, `completions`, and `cargo install`.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use super::crates::{Committed, cargo};
use super::{output, read};
use crate::support::cuda::{Host, SOUND};
use crate::support::daemon::Daemon;
use crate::support::gpuvitals;
use crate::support::nvml::Nvml;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[test]
fn health_follows_the_daemon_and_not_the_driver() {
    let host = Nvml::new(1);
    host.remove_library();
    let mut daemon = Daemon::start_with(|command| host.apply(command));
    daemon.await_value("gpuvitals_driver_up", &[], Some(0.0));
    let mut health = assert_cmd::Command::from_std(gpuvitals());
    health.args(["health", "--web.listen-address", &daemon.web]);
    health.assert().success();
    daemon.signal(Signal::STOP);
    let errors = health.assert().code(1).get_output().stderr.clone();
    assert!(errors.starts_with(b"error: no daemon answers at 127.0.0.1:"));
    daemon.signal(Signal::CONT);
    health.assert().success();
    daemon.stop();
}

#[test]
fn bash_completes_public_subcommands_and_flags() {
    let folder = TempDir::new().unwrap();
    let script = output(gpuvitals().args(["completions", "bash"]));
    fs::write(folder.path().join("script"), script).unwrap();
    let complete = |line: &str| {
        let program = format!(
            r#". ./script; COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _gpuvitals gpuvitals "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[*]}}""#
        );
        output(
            Command::new("bash")
                .current_dir(&folder)
                .args(["-c", &program]),
        )
    };
    assert_eq!(complete("gpuvitals be"), "bench\n");
    assert_eq!(complete("gpuvitals --retention.s"), "--retention.size\n");
    assert_eq!(complete("gpuvitals bench --str"), "--strategy\n");
    for shell in ["zsh", "fish"] {
        let script = output(gpuvitals().args(["completions", shell]));
        assert!(script.contains("retention.size"), "{shell}");
    }
}

#[test]
fn the_chart_and_the_changelog_have_this_version() {
    let chart = super::yaml(&read("deploy/helm/gpuvitals/Chart.yaml"));
    assert_eq!(chart["appVersion"], VERSION);
    assert!(read("CHANGELOG.md").contains(&format!("## {VERSION}")));
}

/// It installs what is committed. The optimised build is left to the test of the image.
#[test]
#[ignore = "takes minutes"]
fn by_hand_cargo_install_from_git_and_from_the_crate_gives_a_working_binary() {
    let committed = Committed::new();
    let unpacked = format!("gpuvitals-{VERSION}");
    // The package asks a registry for the client, which is in none.
    let patch = format!("patch.crates-io.gpuvitals-client.path='gpuvitals-client-{VERSION}'");
    let (url, commit) = (&committed.url, &committed.commit);
    let sources: [&[&str]; 2] = [
        &["--git", url, "--rev", commit, "gpuvitals"],
        &["--path", &unpacked, "--config", &patch],
    ];
    for source in sources {
        let root = TempDir::new().unwrap();
        let mut install = cargo("install --debug --locked --root");
        install.arg(root.path()).args(source);
        output(install.current_dir(&committed.packages));
        let host = Host::new(&[SOUND]);
        let installed = || {
            let mut command = Command::new(root.path().join("bin/gpuvitals"));
            host.apply(&mut command).current_dir(&root);
            command
        };
        let daemon = Daemon::start_with(|command| {
            *command = installed();
            command.args(super::node::ON_LOOPBACK)
        });
        daemon.await_value("gpu_power_watts", &[], Some(71.25));
        output(installed().args(["bench", "--benchmarks", "memory_copy"]));
        daemon.await_value("gpu_bench_healthy", &[], Some(1.0));
        let average =
            output(installed().args(["average", "gpu_power_watts", "--url", &daemon.web]));
        assert!(average.contains("71.2"), "{average}");
    }
}
