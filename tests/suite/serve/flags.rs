//! What all the flags have in common, and a daemon that loses a thread.

use std::process::Command;
use std::time::Duration;

use crate::support::daemon::{self, Daemon};
use crate::support::nvml::{LOST, Nvml};
use crate::support::{eventually, gpuvitals};

fn text(command: &mut Command) -> String {
    let output = command.output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn every_switch_takes_1_and_0_from_its_variable() {
    let commands = text(gpuvitals().arg("--help"));
    let commands = commands
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1);
    let commands = commands.take_while(|line| !line.is_empty());
    let mut switches = 0;
    for line in commands.filter(|line| !line.starts_with("   ") && !line.contains("  help ")) {
        let name = line.split_whitespace().next().unwrap();
        let help = text(gpuvitals().args([name, "--help"]));
        for entry in help.split("\n      --").skip(1) {
            let takes_value = entry.split_whitespace().nth(1).unwrap().starts_with('<');
            let variable = entry
                .split_once("[env:")
                .and_then(|(_, rest)| rest.split_once('='));
            let Some((variable, _)) = variable.filter(|_| !takes_value) else {
                continue;
            };
            switches += 1;
            for value in ["1", "0"] {
                // The variables are read first, and the bad directory then ends the command.
                let mut command = gpuvitals();
                command
                    .args([name, "--data-dir=/dev/null/none"])
                    .env(variable.trim(), value);
                command.env("GPUVITALS_WEB_LISTEN_ADDRESS", "127.0.0.1:0");
                command.env("GPUVITALS_WEB_CONFIG_FILE", "/dev/null/none");
                let answer = text(&mut command);
                assert!(!answer.contains("invalid value"), "{variable}: {answer}");
            }
        }
    }
    assert!(switches >= 7, "{switches}");
}

#[test]
fn the_variables_that_name_a_run_do_not_filter_the_report() {
    let daemon = Daemon::start(&["--demo"]);
    let data = std::fs::read_dir(daemon.data_dir().parent().unwrap())
        .unwrap()
        .flatten();
    let mut data = data.map(|entry| entry.path());
    let data = data
        .find(|folder| folder.join("history.db").exists())
        .unwrap();
    let report = |flags: &[&str]| {
        let mut command = gpuvitals();
        command
            .arg("report")
            .args(flags)
            .arg("--data-dir")
            .arg(&data);
        command
            .env("GPUVITALS_RUN", "mine")
            .env("GPUVITALS_APP", "mine");
        command.output().unwrap()
    };
    assert!(report(&["--idle"]).status.success());
    eventually("the report has the demo's run", || {
        String::from_utf8(report(&[]).stdout)
            .unwrap()
            .contains("demo-training")
            .then_some(())
    });
}

#[test]
fn the_root_of_sys_proc_and_dev_is_a_flag() {
    let nvml = Nvml::new(1);
    nvml.add_card("00000000:E1:00.0", None, "GPU-unbound", "7");
    let doctor = |root: &std::path::Path| {
        let mut command = gpuvitals();
        nvml.apply(&mut command).env_remove("GPUVITALS_PATH_ROOTFS");
        text(command.args(["doctor", "--path.rootfs"]).arg(root))
    };
    assert!(doctor(&nvml.path("root")).contains("00000000:E1:00.0"));
    assert!(!doctor(&nvml.path("lib")).contains("00000000:E1:00.0"));
    assert!(doctor(&nvml.path("none")).contains("no such directory"));
}

#[test]
fn a_gpu_that_was_lost_from_the_start_has_its_own_page() {
    let nvml = Nvml::new(2);
    nvml.set(1, "fault", LOST);
    std::fs::remove_dir_all(nvml.path("root/proc/driver")).unwrap();
    let daemon = Daemon::start_with(|command| nvml.apply(command));
    daemon.await_value("gpu_up", &[("uuid", "unknown-1")], Some(0.0));
    let (status, page) = daemon.get("/?gpu=1");
    assert_eq!(status, 200);
    assert!(
        page.contains("unknown-1") && !page.contains("are missing"),
        "{page}"
    );
}

/// The test runs itself again, as a process that is the daemon with one more thread.
#[test]
fn a_panic_on_any_thread_stops_the_daemon_with_its_history_saved() {
    const IS_DAEMON: &str = "PANICKING_DAEMON";
    if let Some(log) = std::env::var_os(IS_DAEMON) {
        std::thread::spawn(move || {
            while !std::fs::read_to_string(&log)
                .unwrap()
                .contains("taking pushes at")
            {
                std::thread::sleep(Duration::from_millis(20));
            }
            panic!("on purpose");
        });
        let code = gpuvitals::cli::main(["gpuvitals", "--demo"].map(Into::into));
        std::process::exit(if code == std::process::ExitCode::FAILURE {
            41
        } else {
            40
        });
    }
    let home = tempfile::tempdir().unwrap();
    let (log, settings) = (home.path().join("log"), daemon::command(home.path()));
    let mut again = Command::new(std::env::current_exe().unwrap());
    again
        .args(["--nocapture", "a_panic_on_any_thread"])
        .env(IS_DAEMON, &log);
    again.envs(
        settings
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    let output = again
        .stderr(std::fs::File::create(&log).unwrap())
        .output()
        .unwrap();
    let log = std::fs::read_to_string(log).unwrap();
    assert_eq!(output.status.code(), Some(41), "{log}");
    assert!(
        log.contains("saved the history") && log.contains("a thread panicked"),
        "{log}"
    );
}
