//! `gpuvitals bench`: verdicts, stored results, exit codes, and giving way.

use super::{Run, await_context, succeed};
use crate::support::cuda::{Card, Host, SOUND, faulty};
use crate::support::eventually;

const COPY: &str = "--benchmarks memory_copy";

#[test]
fn a_search_serves_later_runs_and_siblings_until_the_driver_changes() {
    let host = Host::new(&[SOUND, SOUND]);
    let copies = || {
        host.take_launched()
            .iter()
            .filter(|name| name.starts_with("copy"))
            .count()
    };
    let first = Run::expect(&host, &format!("{COPY} --gpus 0"), 0);
    assert!(copies() > 1);
    let later = Run::expect(&host, COPY, 0);
    assert_eq!(copies(), 1);
    for field in ["config", "tuning_gain"] {
        assert_eq!(
            later.result(1, "memory_copy")[field],
            first.result(0, "memory_copy")[field]
        );
    }
    assert_eq!(
        later.result(0, "memory_copy")["reason"],
        "100% of its own baseline"
    );
    assert_eq!(
        later.result(1, "memory_copy")["reason"],
        "100% of its siblings"
    );
    host.nvml.set_driver("driver_version", "590.44.01");
    Run::expect(&host, COPY, 0);
    assert!(copies() > 1);
}

#[test]
fn each_strategy_improves_on_the_untuned_launch() {
    let host = Host::new(&[SOUND]);
    for strategy in [
        "random:samples=30",
        "genetic:population=8,generations=4",
        "bayesian:initial_samples=5",
        "annealing",
    ] {
        let run = Run::expect(&host, &format!("{COPY} --strategy {strategy} --force"), 0);
        let gain = run.result(0, "memory_copy")["tuning_gain"]
            .as_f64()
            .unwrap();
        assert!(gain > 1.05, "{strategy}: {gain}");
    }
}

#[test]
fn the_slow_one_of_four_is_named_though_it_ran_first() {
    let host = Host::new(&[
        Card {
            speed: 0.85,
            ..SOUND
        },
        SOUND,
        SOUND,
        SOUND,
    ]);
    host.nvml.set(
        0,
        "clocks_event_reasons/clocks_event_reason_hw_power_brake_slowdown",
        "Active",
    );
    let run = Run::expect(&host, COPY, 1);
    let verdicts = [0, 1, 2, 3].map(|gpu| &run.result(gpu, "memory_copy")["verdict"]);
    assert_eq!(verdicts, ["slow", "healthy", "healthy", "healthy"]);
    assert_eq!(
        run.result(0, "memory_copy")["reason"],
        "15% below its siblings; throttled by hw_power_brake"
    );
}

#[test]
fn a_lone_card_is_held_to_its_baseline_and_to_its_peak() {
    let host = Host::new(&[SOUND]);
    Run::expect(&host, COPY, 0);
    host.install(&[Card {
        speed: 0.88,
        ..SOUND
    }]);
    assert_eq!(
        Run::expect(&host, COPY, 1).result(0, "memory_copy")["reason"],
        "12% below its own baseline"
    );
    host.install(&[Card {
        speed: 0.35,
        ..SOUND
    }]);
    assert_eq!(
        Run::expect(&host, "--benchmarks fp32", 1).result(0, "fp32")["reason"],
        "only 33% of its theoretical peak"
    );
}

#[test]
fn copies_go_to_an_idle_neighbour_that_can_be_reached() {
    let host = Host::new(&[SOUND, SOUND, SOUND, faulty("no_peers")]);
    host.nvml.add_process(1, 4242, "C", "500 MiB");
    let run = Run::expect(&host, "--benchmarks peer_copy,launch", 2);
    let copy = run.result(0, "peer_copy");
    assert_eq!(copy["conditions"]["peer"], host.nvml.uuid(2));
    assert!(
        (copy["value"].as_f64().unwrap() / 1e8 - 1.0).abs() < 0.01,
        "{copy}"
    );
    assert!(
        run.errors
            .starts_with("error: GPU 1: another process is using it"),
        "{}",
        run.errors
    );
    assert!(run.json["gpus"][3]["unsupported"]["peer_copy"].is_string());
}

#[test]
fn a_run_that_fails_gives_its_cause_and_spares_the_other_gpus() {
    let host = Host::new(&[
        faulty("hang"),
        faulty("crash"),
        faulty("error"),
        SOUND,
        SOUND,
        SOUND,
    ]);
    host.nvml.partition(3, &[(1, 0, "1g.10gb", 9984)]);
    host.nvml.set(4, "fb_memory_usage/used", "500 MiB");
    let run = Run::expect(&host, "--benchmarks launch --timeout 4s", 2);
    let causes = [
        "hung",
        "SIGABRT",
        "CUDA_ERROR_LAUNCH_FAILED (719)",
        "MIG",
        "another process",
    ];
    assert_eq!(run.errors.lines().count(), causes.len(), "{}", run.errors);
    for (line, cause) in run.errors.lines().zip(causes) {
        assert!(line.contains(cause), "{line}");
    }
    assert_eq!(run.result(5, "launch")["verdict"], "healthy");
    assert_eq!(host.contexts(), [0; 0]);
}

#[test]
fn without_a_driver_or_with_a_bad_list_it_exits_2() {
    let host = Host::new(&[SOUND]);
    assert!(
        Run::expect(&host, "--gpus 1", 2)
            .errors
            .contains("there is no GPU 1")
    );
    assert!(
        Run::expect(&host, "--benchmarks fp16", 2)
            .errors
            .contains("memory_copy")
    );
    assert!(
        Run::expect(&host, "--data-dir /proc/nowhere", 2)
            .errors
            .contains("--data-dir")
    );
    assert!(host.take_launched().is_empty());
    host.nvml.remove_library();
    assert!(Run::expect(&host, "", 2).errors.contains("libnvidia-ml"));
}

#[test]
fn a_run_gives_way_to_a_listed_process_and_to_a_hidden_one() {
    let arrivals: [fn(&Host); 2] = [
        |host| host.nvml.add_process(0, 4242, "G", "20 MiB"),
        |host| host.nvml.set(0, "fb_memory_usage/used", "400 MiB"),
    ];
    for arrive in arrivals {
        let host = Host::new(&[faulty("hang")]);
        let bench = Run::start(&host, COPY);
        eventually("a kernel runs", || {
            (!host.take_launched().is_empty()).then_some(())
        });
        arrive(&host);
        let run = Run::end(bench);
        assert!(
            run.code == 2 && run.errors.contains("another process"),
            "{run:?}"
        );
        assert_eq!(host.contexts(), [0; 0]);
    }
}

#[test]
fn a_run_dies_with_its_parent() {
    let host = Host::new(&[faulty("hang")]);
    let mut bench = Run::start(&host, COPY);
    await_context(&host);
    bench.kill().unwrap();
    bench.wait().unwrap();
    eventually("the run is gone", || {
        host.contexts().is_empty().then_some(())
    });
    host.install(&[SOUND]);
    Run::expect(&host, "--benchmarks launch", 0);
}

#[test]
fn two_commands_take_turns() {
    let host = Host::new(&[SOUND]);
    let runs = [(); 2].map(|()| Run::start(&host, COPY)).map(Run::end);
    assert!(runs.iter().all(|run| run.code == 0), "{runs:?}");
}

#[test]
fn forced_results_are_shown_and_not_stored() {
    let host = Host::new(&[SOUND]);
    host.nvml.add_process(0, 4242, "C", "500 MiB");
    succeed(host.command("reserve 0 --job 1"));
    let table = succeed(host.command(&format!("bench {COPY} --force")));
    let row = table.lines().nth(1).unwrap();
    assert!(
        ["memory_copy", "MB/s", "healthy"]
            .iter()
            .all(|cell| row.contains(cell)),
        "{table}"
    );
    assert!(!host.nvml.path("data/history.db").exists());
}
