//! `gpuvitals run`, on a program that knows its own counts and on the stand-in driver.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{EXIT_SECONDS, dead_ends, reported, succeed, url};
use crate::support::cuda::{Host, SOUND};
use crate::support::daemon::Daemon;
use crate::support::{eventually, gpuvitals, repository, shared_library};

struct Scene {
    host: Host,
    daemon: Daemon,
    program: PathBuf,
}

impl Scene {
    fn new() -> Self {
        let host = Host::new(&[SOUND]);
        let program = host.nvml.path("counted");
        let mut compiler = Command::new("c++");
        compiler
            .args(["-std=c++20", "-Wall", "-Werror"])
            .arg(repository().join("tests/hardware/counted.cpp"))
            .args(["-l:libcuda.so.1".as_ref(), "-L".as_ref(), &*host.library]);
        succeed(compiler.arg("-o").arg(&program));
        Self {
            host,
            daemon: Daemon::start(&[]),
            program,
        }
    }

    /// `gpuvitals run` with these flags on a shell script, in which `$0` is the program.
    fn run(&self, flags: &str, script: &str) -> Command {
        let mut command = self.host.command(&format!("run {flags} -- sh -c"));
        command.arg(script).arg(&self.program);
        command.env("GPUVITALS_PUSH_URL", url(&self.daemon));
        command.env("CUDA_HOME", self.host.nvml.path("no-toolkit"));
        command
    }

    fn ended_run(&self) -> Value {
        let is_over = |runs: &[Value]| runs.len() == 1 && runs[0]["ended"] == true;
        let has_counts = |runs: &[Value]| runs[0]["copies"].is_object();
        reported(&self.daemon, |runs| is_over(runs) && has_counts(runs)).remove(0)
    }
}

#[track_caller]
fn assert_counts(run: &Value, printed: &str, times: u64) {
    let own: Value = printed.lines().next().unwrap().parse().unwrap();
    let own = own.as_object().unwrap();
    assert_eq!(own.len(), 10);
    for (name, count) in own {
        let group = if name.starts_with("cuda") {
            "gpu_statistics"
        } else {
            "copies"
        };
        assert_eq!(run[group][name], times * count.as_u64().unwrap(), "{name}");
    }
}

fn cupti() -> String {
    let (main, folder) = ("tests/stand-ins/cupti/cupti.cpp", "tests/stand-ins/cupti");
    let folder = shared_library(main, &[folder], &[], &["libcupti.so.13"]);
    format!(
        "--kernels --cupti {}",
        folder.join("libcupti.so.13").display()
    )
}

#[test]
fn counts_equal_the_programs_own_and_are_pushed_before_it_exits() {
    let scene = Scene::new();
    let (printed, errors) = succeed(&mut scene.run("--app job --run first", r#"exec "$0""#));
    assert_eq!(errors, "");
    let to_device = [("app", "job"), ("direction", "to_device")];
    let page = scene.daemon.scrape();
    assert_eq!(
        page.value("gpu_app_transfers_total", &to_device),
        Some(81.0)
    );
    assert_eq!(
        page.value("gpu_app_transferred_bytes_total", &to_device),
        Some(66_738.0)
    );
    assert!(page.value("gpu_app_transfer_seconds_total", &to_device) > Some(0.0));
    let run = scene.ended_run();
    assert_counts(&run, &printed, 1);
    assert_eq!(run["run"], "first");
    assert_eq!(run["gpus"], json!([scene.host.nvml.uuid(0)]));
    assert_eq!(
        run["instructions"],
        json!([]),
        "kernels are timed only when asked"
    );
}

#[test]
fn processes_add_up_by_rank_and_a_killed_one_loses_nothing() {
    let scene = Scene::new();
    let script = r#""$0" & RANK=1 "$0" & wait; RANK=1 "$0" kill; true"#;
    let (printed, _) = succeed(&mut scene.run("", script));
    let frees = |runs: &[Value]| {
        runs.iter()
            .any(|run| run["gpu_statistics"]["cudaDeAllocCount"] == 120)
    };
    reported(&scene.daemon, frees);
    let run = scene.ended_run();
    assert_counts(&run, &printed, 3);
    assert_eq!((&run["app"], &run["ranks"]), (&json!("sh"), &json!(2)));
}

#[test]
fn kernels_and_communication_are_timed_when_asked() {
    let scene = Scene::new();
    let (printed, errors) = succeed(&mut scene.run(&cupti(), r#"exec "$0""#));
    assert_eq!(errors, "");
    let run = scene.ended_run();
    assert_counts(&run, &printed, 1);
    let kernels = json!([
        {"name": "saxpy", "count": 700, "seconds": 0.7},
        {"name": "ncclDevKernel_AllReduce_Fake", "count": 30, "seconds": 0.03},
    ]);
    assert_eq!(run["instructions"], kernels);
    assert_eq!(run["distributed"]["communication_time"], 0.03);
    assert_eq!(run["distributed"]["computation_time"], 0.7);
}

#[test]
fn without_cupti_or_beside_a_profiler_the_rest_is_still_counted() {
    for (flags, problem) in [
        ("--kernels".into(), "no libcupti"),
        (cupti(), "a profiler has it"),
    ] {
        let scene = Scene::new();
        let mut command = scene.run(&flags, r#"exec "$0""#);
        let (printed, errors) = succeed(command.env("CUPTI_STAND_IN_TAKEN", "1"));
        assert!(errors.contains(problem), "{errors}");
        assert_counts(&scene.ended_run(), &printed, 1);
    }
}

#[test]
fn the_program_keeps_its_process_id_its_status_and_its_signals() {
    let scene = Scene::new();
    let status = scene.run("", r#"exec "$0" 7"#).output().unwrap().status;
    assert_eq!(status.code(), Some(7));

    let script = r#"echo $$; echo "$GPUVITALS_RUN_FOLDER"; exec "$0" wait"#;
    let mut child = scene
        .run("", script)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let lines: Vec<String> = lines.take(3).map(Result::unwrap).collect();
    assert_eq!(lines[0], child.id().to_string());
    assert!(Path::new(&lines[1]).exists());
    kill_process(Pid::from_child(&child), Signal::USR1).unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(Signal::USR1.as_raw()));
    eventually("the folder is removed", || fs::metadata(&lines[1]).err());

    let script = "grep -E '^Sig(Ign|Blk)' /proc/self/status; ls /proc/self/fd";
    let plain = succeed(Command::new("sh").args(["-c", script]));
    assert_eq!(succeed(&mut scene.run("", script)), plain);
    let missing = scene.host.command("run no-such-program").output().unwrap();
    assert_eq!(missing.status.code(), Some(127));
}

#[test]
fn with_no_daemon_no_driver_or_a_second_run_the_program_runs_all_the_same() {
    let scene = Scene::new();
    for (url, _socket) in dead_ends() {
        let start = Instant::now();
        let mut command = scene.run("", r#"exec "$0""#);
        let (printed, _) = succeed(command.env("GPUVITALS_PUSH_URL", url));
        assert!(printed.contains("cudaToDevCount"));
        assert!(start.elapsed().as_secs_f64() < EXIT_SECONDS);
    }

    let broken = scene.host.nvml.path("broken");
    fs::create_dir(&broken).unwrap();
    fs::write(broken.join("libcuda.so.1"), "no library").unwrap();
    let mut command = gpuvitals();
    command
        .args(["run", "echo", "--app", "fine"])
        .env("LD_LIBRARY_PATH", broken);
    let (printed, errors) = succeed(&mut command);
    assert_eq!(printed, "--app fine\n");
    assert!(
        errors.contains("uncounted: there is no CUDA driver"),
        "{errors}"
    );

    let nested = format!(r#"exec '{}' run "$0""#, env!("CARGO_BIN_EXE_gpuvitals"));
    let (printed, _) = succeed(&mut scene.run("", &nested));
    assert_counts(&scene.ended_run(), &printed, 1);
}
