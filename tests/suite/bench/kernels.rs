//! The kernels' own source, run on the CPU: right output passes and wrong output does not.

use std::collections::BTreeSet;

use gpuvitals::bench::Benchmark;

use super::Run;
use crate::support::cuda::{Card, Host, SOUND, faulty};

#[test]
fn every_shipped_kernel_runs_and_passes_its_check() {
    let host = Host::new(&[SOUND]);
    let run = Run::expect(&host, "--strategy exhaustive", 0);
    let lines = Benchmark::ALL
        .iter()
        .flat_map(|benchmark| benchmark.module().ptx().lines());
    let entries = lines.filter_map(|line| line.strip_prefix(".visible .entry ")?.split('(').next());
    assert_eq!(
        host.take_launched(),
        entries.map(String::from).collect::<BTreeSet<_>>()
    );
    assert_eq!(
        run.results(0).len(),
        Benchmark::ALL.len() - 1,
        "all but the copy to a peer"
    );

    // The stand-in counts the work that is really done, and its best launch runs at 95% of the peak.
    for benchmark in [
        "memory_copy",
        "memory_triad",
        "memory_read",
        "fp32",
        "fp64",
        "tensor_mma",
        "tensor_wgmma",
    ] {
        let figure = |name: &str| run.result(0, benchmark)[name].as_f64().unwrap();
        let share = figure("value") / figure("peak");
        assert!((0.935..=0.95).contains(&share), "{benchmark}: {share}");
        assert!(figure("tuning_gain") > 1.1, "{benchmark}");
    }
    assert_eq!(
        run.result(0, "memory_copy")["config"],
        "threads=256,blocks_per_sm=2,unroll=4,streaming=1"
    );
    let to_device = run.result(0, "host_to_device")["value"].as_f64().unwrap();
    assert!((to_device / 5e7 - 1.0).abs() < 0.01, "{to_device}");
}

#[test]
fn a_few_wrong_values_are_a_finding_in_every_benchmark_that_has_output() {
    let host = Host::new(&[faulty("corrupt")]);
    let run = Run::expect(&host, "", 1);
    let healthy = run
        .results(0)
        .iter()
        .filter(|result| result["verdict"] != "wrong");
    let healthy: Vec<_> = healthy
        .map(|result| result["benchmark"].as_str().unwrap())
        .collect();
    assert_eq!(healthy, ["context_start", "launch", "allocate", "free"]);
    let result = run.result(0, "memory_copy");
    assert!(result["value"].is_null());
    assert_eq!(
        result["reason"],
        "1 of 98304 words were wrong, in 2 of 2 runs"
    );
}

#[test]
fn a_kernel_that_does_nothing_cannot_pass() {
    let host = Host::new(&[faulty("idle")]);
    let run = Run::expect(
        &host,
        "--benchmarks memory_copy,memory_read,fp32,launch,allocate,free",
        1,
    );
    assert_eq!(
        run.results(0)
            .iter()
            .filter(|result| result["verdict"] == "wrong")
            .count(),
        6
    );
}

#[test]
fn a_tensor_kernel_condemns_a_gpu_only_after_it_has_worked_on_the_model() {
    let ampere = |card| Card {
        capability: (8, 0),
        ..card
    };
    let host = Host::new(&[faulty("no_tensor"), SOUND].map(ampere));
    let flags = "--benchmarks launch,tensor_mma --strategy random:samples=1";
    let unproven = Run::expect(&host, &format!("{flags} --gpus 0"), 0);
    let why = unproven.json["gpus"][0]["unsupported"]["tensor_mma"]
        .as_str()
        .unwrap();
    assert!(why.contains("never worked on this model"), "{why}");
    for gpus in ["all", "0"] {
        let proven = Run::expect(&host, &format!("{flags} --gpus {gpus}"), 1);
        assert_eq!(proven.result(0, "tensor_mma")["verdict"], "wrong");
    }
    let hopper = Host::new(&[faulty("no_tensor")]);
    Run::expect(&hopper, "--benchmarks tensor_wgmma", 1);
}

#[test]
fn wrong_output_counts_though_the_run_then_crashes() {
    let host = Host::new(&[faulty("dying")]);
    let run = Run::expect(&host, "--benchmarks launch,memory_copy,fp32", 1);
    assert_eq!(run.results(0).len(), 1);
    assert_eq!(run.result(0, "memory_copy")["verdict"], "wrong");
    assert!(run.errors.contains("crashed"), "{}", run.errors);
}

#[test]
fn a_peers_bad_memory_is_not_held_against_a_sound_gpu() {
    let host = Host::new(&[SOUND, faulty("corrupt")]);
    let run = Run::expect(&host, "--benchmarks peer_copy,memset", 1);
    assert_eq!(run.results(0).len(), 1);
    assert_eq!(
        [0, 1].map(|gpu| &run.result(gpu, "memset")["verdict"]),
        ["healthy", "wrong"]
    );
}

#[test]
fn a_card_gets_only_the_kernels_that_it_can_load() {
    let capabilities = [(7, 5), (8, 0), (12, 0), (6, 1)];
    let host = Host::new(&capabilities.map(|capability| Card {
        capability,
        ..SOUND
    }));
    let run = Run::expect(
        &host,
        "--benchmarks launch,tensor_mma,tensor_wgmma --strategy random:samples=1",
        2,
    );
    assert_eq!([0, 1, 2, 3].map(|gpu| run.results(gpu).len()), [1, 2, 2, 0]);
    assert!(run.result(2, "tensor_mma")["peak"].is_null());
    assert_eq!(
        run.errors,
        "error: GPU 3: it can run none of these benchmarks\n"
    );
}
