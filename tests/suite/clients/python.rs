//! The Python client.

use serde_json::json;

use super::*;
use crate::support::repository;

/// Runs `script` with the client, the stand-in for PyTorch and no launcher's variables.
fn python(url: &str, script: &str) -> Command {
    let path = ["clients/python", "tests/suite/clients"].map(|folder| repository().join(folder));
    let mut command = Command::new("python3");
    command
        .args(["-B", "-c", &format!("import gpuvitals, os, time\n{script}")])
        .env_clear();
    command.envs(
        std::env::vars()
            .filter(|(name, _)| ["PATH", "HOME", "PYENV_VERSION"].contains(&name.as_str())),
    );
    command
        .env("PYTHONPATH", std::env::join_paths(path).unwrap())
        .env("GPUVITALS_PUSH_URL", url);
    command
}

/// Runs a script that must succeed without a warning.
#[track_caller]
fn quietly(command: &mut Command) {
    assert_eq!(succeed(command).1, "");
}

#[test]
#[ignore = "needs Python"]
fn pip_installs_a_typed_package_that_pushes_through_the_socket() {
    let (daemon, folder) = (Daemon::start(&[]), TempDir::new().unwrap());
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "install", "--target"])
        .arg(folder.path());
    succeed(pip.arg(repository().join("clients/python")));
    assert!(folder.path().join("gpuvitals/py.typed").exists());
    let socket = format!("unix:{}", daemon.run_dir().join("push.sock").display());
    let script = "with gpuvitals.start('train').communication(64): time.sleep(0.05)";
    quietly(python(&socket, script).env("PYTHONPATH", folder.path()));
    let page = daemon.await_value("gpu_app_communicated_bytes_total", &[], Some(64.0));
    assert!(page.value("gpu_app_communication_seconds_total", &[]) >= Some(0.05));
    assert_eq!(page.value("gpu_app_running_ranks", &[]), Some(0.0));
}

#[test]
#[ignore = "needs Python"]
fn one_line_reports_the_allocator_across_gpus_and_resets() {
    let folder = TempDir::new().unwrap();
    let (daemon, token) = guarded_daemon(&folder);
    let script = "
from stand_in_torch import cuda
gpuvitals.start('train', interval=0.02)
for reuse in [False, False, True]: cuda.allocate(1, 100, reuse)
input()
cuda.reset_accumulated_memory_stats(1)
cuda.allocate(1, 10)
cuda.allocate(0, 1)";
    let mut command = python(&url(&daemon), script);
    command
        .env("GPUVITALS_PUSH_TOKEN_FILE", token)
        .stdin(std::process::Stdio::piped());
    let mut child = command.spawn().unwrap();
    let page = daemon.await_value("gpu_app_memory_allocated_bytes", &[], Some(300.0));
    assert_eq!(
        page.value("gpu_app_allocations_total", &[("result", "reuse")]),
        Some(1.0)
    );
    std::io::Write::write_all(child.stdin.as_mut().unwrap(), b"\n").unwrap();
    assert!(child.wait().unwrap().success());

    let runs = reported(&daemon, |runs| {
        runs.iter()
            .any(|run| run["allocator"]["reserved_bytes"] == 211)
    });
    let counts = json!({"cudaAllocCount": 4, "cudaAllocSuccessCount": 4, "cudaAllocFailedCount": 0,
        "cudaAllocReuseCount": 1, "cudaDeAllocCount": 0});
    assert_eq!(runs[0]["gpu_statistics"], counts);
    assert_eq!(runs[0]["gpus"], json!(["GPU-1abc"]));
}

#[test]
#[ignore = "needs Python"]
fn timers_take_the_gpus_time_without_waiting_for_it() {
    let daemon = Daemon::start(&[]);
    let script = "
from stand_in_torch import cuda
cuda.allocate(1, 100)
reporter = gpuvitals.start('train')
with reporter.computation():
    cuda.queued_milliseconds += 90_000
    with reporter.communication(8): cuda.queued_milliseconds += 10_000
cuda.capturing = True
with reporter.instruction('captured'): pass
cuda.capturing = False
cuda.finished_milliseconds = 100_000";
    quietly(&mut python(&url(&daemon), script));
    let page = daemon.await_value("gpu_app_parallel_efficiency_ratio", &[], Some(0.9));
    // That allocation came before the run.
    assert_eq!(
        page.value("gpu_app_allocation_attempts_total", &[]),
        Some(0.0)
    );
}

#[test]
#[ignore = "needs Python"]
fn ranks_of_one_launch_share_a_run_and_a_second_launch_has_its_own() {
    let daemon = Daemon::start(&[]);
    let launchers = [
        ("RANK", ("TORCHELASTIC_RUN_ID", "none")),
        ("OMPI_COMM_WORLD_RANK", ("PMIX_NAMESPACE", "prterun-1")),
        ("SLURM_PROCID", ("SLURM_STEP_ID", "0")),
    ];
    for (variable, (name, value)) in launchers {
        for rank in ["0", "1", "0", "1"] {
            let mut command = python(
                &url(&daemon),
                "with gpuvitals.start('train').communication(1): pass",
            );
            command.envs([("SLURM_JOB_ID", "7"), ("SLURM_PROCID", "5")]);
            quietly(command.env(name, value).env(variable, rank));
        }
    }
    let both = |run: &Value| run["ranks"] == 2 && run["distributed"]["bytes_transferred"] == 2;
    let runs = reported(&daemon, |runs| runs.len() == 6 && runs.iter().all(both));
    let names: Vec<&Value> = runs[2..].iter().map(|run| &run["run"]).collect();
    assert_eq!(
        names,
        ["prterun-1", "prterun-1.2", "slurm-7-0", "slurm-7-0.2"]
    );
}

#[test]
#[ignore = "needs Python"]
fn odd_names_exceptions_and_forks_spoil_no_push() {
    let daemon = Daemon::start(&[]);
    let script = r#"
reporter = gpuvitals.start('train')
for number in range(600):
    with reporter.instruction(f'{number}\n\ud800' + 'é' * 200): pass
if os.fork() == 0:
    with reporter.communication(1000): raise SystemExit
os.wait()
try:
    with reporter.communication(5): raise KeyError
except KeyError: print('raised')"#;
    assert_eq!(succeed(&mut python(&url(&daemon), script)).0, "raised\n");
    let page = daemon.await_value("gpu_app_communicated_bytes_total", &[], Some(5.0));
    let calls = page
        .find("gpu_app_instruction_calls_total", &[])
        .into_iter();
    assert_eq!(calls.map(|series| series.value).sum::<f64>(), 600.0);
}

#[test]
#[ignore = "needs Python"]
fn an_absent_or_hung_daemon_costs_one_warning_at_most() {
    let script = "
started = time.monotonic()
with gpuvitals.start('train', interval=0.01) as reporter:
    with reporter.computation(): time.sleep(0.2)
print(time.monotonic() - started)";
    for ((url, _socket), warnings) in dead_ends().into_iter().zip([1, 0]) {
        let (seconds, log) = succeed(&mut python(&url, script));
        assert!(seconds.trim().parse::<f64>().unwrap() < EXIT_SECONDS);
        assert_eq!(log.lines().count(), warnings, "{log}");
    }
}
