//! The hook, called with the variables that Slurm documents. No Slurm takes part.

use std::fs;
use std::process::Command;

use super::output;
use crate::support::cuda::{Card, Host, SOUND, faulty};
use crate::support::daemon::Daemon;
use crate::support::repository;

fn hook(host: &Host, context: &str, gpus: &str) -> Command {
    fs::create_dir_all(host.nvml.path("data")).unwrap();
    let mut command = Command::new(repository().join("deploy/slurm/gpuvitals-hook"));
    host.apply(command.env_clear()).envs([
        ("GPUVITALS_PROGRAM", env!("CARGO_BIN_EXE_gpuvitals")),
        ("SLURM_SCRIPT_CONTEXT", &format!("{context}_slurmd")),
        ("GPUVITALS_LOGGER", "cat"),
        ("SLURM_JOB_ID", "4711"),
        ("SLURM_JOB_GPUS", gpus),
        ("CUDA_VISIBLE_DEVICES", gpus),
    ]);
    command
}

#[track_caller]
fn assert_ends(command: &mut Command, code: i32, message: &str) {
    let done = command.output().unwrap();
    let said = String::from_utf8_lossy(&done.stderr);
    assert_eq!(done.status.code(), Some(code), "{said}");
    assert!(said.contains(message), "{said}");
}

#[test]
fn a_jobs_gpus_are_reserved_from_prolog_to_epilog_and_then_examined() {
    let host = Host::new(&[SOUND; 3]);
    let daemon = Daemon::start_with(|command| host.apply(command));
    let available =
        |count| daemon.await_value("gpuvitals_pool_available_devices", &[], Some(count));
    output(&mut hook(&host, "prolog", ""));
    output(hook(&host, "prolog", "1").env("CUDA_VISIBLE_DEVICES", "MIG-0a"));
    output(&mut hook(&host, "prolog", "0,2"));
    available(1.0);
    // A UUID says more than Slurm's own number.
    output(hook(&host, "prolog", "0").env("CUDA_VISIBLE_DEVICES", host.nvml.uuid(1)));
    available(0.0);
    assert_eq!(hook(&host, "epilog", "2").output().unwrap().stderr, b"");
    available(3.0);
    let page = daemon.await_value("gpu_bench_healthy", &[("benchmark", "fp32")], Some(1.0));
    assert_eq!(page.find("gpu_bench_healthy", &[("gpu", "2")]).len(), 2);
}

#[test]
fn a_wrong_gpu_drains_the_node_and_a_slow_one_only_if_asked() {
    let slow = Card {
        speed: 0.3,
        ..SOUND
    };
    for (card, code) in [(slow, 0), (faulty("corrupt"), 1)] {
        let host = Host::new(&[card]);
        let mut epilog = hook(&host, "epilog", "0");
        let said = "job 4711: one of GPUs 0 is slow or wrong";
        assert_ends(&mut epilog, code, said);
        assert_ends(epilog.env("GPUVITALS_EPILOG_DRAIN", "slow|wrong"), 1, said);
        output(epilog.env("GPUVITALS_EPILOG_BENCHMARKS", ""));
    }
}

#[test]
fn nothing_that_keeps_a_benchmark_from_running_drains_the_node() {
    let host = Host::new(&[faulty("hang"), faulty("crash"), SOUND]);
    host.nvml.add_process(2, 1, "C", "500 MiB");
    let unexamined = |epilog: &mut Command| assert_ends(epilog, 0, "were not examined");
    unexamined(hook(&host, "epilog", "0").env("GPUVITALS_EPILOG_TIMEOUT", "1"));
    for gpu in ["1", "2", "9"] {
        unexamined(&mut hook(&host, "epilog", gpu));
    }
    for setting in [
        ("GPUVITALS_PROGRAM", "/missing"),
        ("GPUVITALS_PROGRAM", "false"),
        ("GPUVITALS_DATA_DIR", "/missing"),
    ] {
        unexamined(hook(&host, "epilog", "0").envs([setting]));
    }
    host.nvml.remove_library();
    unexamined(&mut hook(&host, "epilog", "0"));
    assert_ends(&mut hook(&host, "prolog", "0"), 0, "are not reserved");
}
