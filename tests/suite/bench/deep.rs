//! `gpuvitals bench --deep`, on the faults that only it can find.

use std::fs;
use std::time::{Duration, Instant};

use gpuvitals::bench::Benchmark;
use rustix::process::{Pid, Signal, kill_process};

use super::{Run, await_context, succeed};
use crate::support::cuda::{Card, Host, SOUND, faulty};
use crate::support::eventually;

const DEEP: &str = "--deep --duration 1s";

/// The benchmarks of one GPU that are not healthy, each with its verdict and reason.
fn findings(run: &Run, gpu: usize) -> Vec<String> {
    let all = run.results(gpu).iter();
    let bad = all.filter(|result| result["verdict"] != "healthy");
    let text = |result: &serde_json::Value| {
        ["benchmark", "verdict", "reason"].map(|key| result[key].as_str().unwrap().to_owned())
    };
    bad.map(|result| text(result).join(": ")).collect()
}

#[test]
fn sound_cards_pass_every_kernel_and_link_with_their_memory_swept() {
    let host = Host::new(&[SOUND; 3]);
    let run = Run::expect(&host, DEEP, 0);
    let launched = host.take_launched();
    let checked = launched.iter().filter(|name| name.starts_with("checked"));
    assert_eq!(checked.count(), 11, "{launched:?}");
    for gpu in 0..3 {
        assert_eq!(
            run.results(gpu).len(),
            Benchmark::DEEP.len() + 1,
            "two peers"
        );
        let swept = run.json["gpus"][gpu]["load"]["swept_bytes"]
            .as_f64()
            .unwrap();
        assert!(swept > 0.98 * f64::from(32 << 20), "{swept}");
    }
    // The stand-in counts the work that is really done: 2,048 BF16 multiply-adds a clock on each of
    // two multiprocessors at 1 MHz, times what it allows this shape of launch.
    for (format, factor) in [("tf32", 0.5), ("bf16", 1.0), ("fp8", 2.0), ("int8", 2.0)] {
        let rate = run.result(0, &format!("deep_{format}"))["value"]
            .as_f64()
            .unwrap();
        let share = rate / (2.0 * 2048.0 * 2e6 * factor);
        assert!((0.9..0.92).contains(&share), "{format}: {share}");
    }
    let stored = "SELECT count(*) FROM benchmarks WHERE benchmark LIKE 'deep%'";
    let mut sql = host.command("sql --format csv");
    sql.arg(stored);
    assert!(succeed(sql).ends_with("\n33\n"));
}

#[test]
fn a_bad_address_or_multiprocessor_passes_the_short_benchmarks_and_is_named_here() {
    let host = Host::new(&[faulty("bad_address"), faulty("bad_multiprocessor"), SOUND]);
    Run::expect(
        &host,
        "--gpus 0,1 --benchmarks memory_copy,fp32,tensor_wgmma",
        0,
    );
    let run = Run::expect(&host, DEEP, 1);
    let [memory] = &findings(&run, 0)[..] else {
        panic!("{run:#?}");
    };
    // Three quarters of 32 MiB, less the tally and the matrices, which are not swept.
    assert!(memory.starts_with("deep_memory: wrong: 1 of "), "{memory}");
    assert!(memory.contains("the first at byte 0x17d4000 "), "{memory}");
    let [int8] = &findings(&run, 1)[..] else {
        panic!("{run:#?}");
    };
    assert!(int8.starts_with("deep_int8: wrong: 1 of "), "{int8}");
    assert!(int8.contains("wrong on multiprocessor 1, "), "{int8}");
    assert!(run.errors.contains("GPU 1: deep_int8: 1 of "), "{run:#?}");
    assert_eq!(findings(&run, 2), [""; 0]);
}

#[test]
fn what_goes_wrong_only_when_hot_is_found() {
    let host = Host::new(&[faulty("hot_wrong"), faulty("hot_slow"), SOUND, SOUND]);
    let run = Run::expect(&host, DEEP, 1);
    assert_eq!(run.result(0, "deep_fp16")["verdict"], "wrong");
    assert_eq!(
        run.result(1, "deep_fp16")["reason"],
        "50% below its siblings"
    );
    assert!(findings(&run, 2).is_empty() && findings(&run, 3).is_empty());

    let alone = Run::expect(&Host::new(&[faulty("hot_slow")]), DEEP, 1);
    assert_eq!(
        alone.result(0, "deep_fp16")["reason"],
        "50% below its speed when cold"
    );
}

#[test]
fn each_duration_keeps_its_baseline_however_often_another_runs() {
    let host = Host::new(&[SOUND]);
    Run::expect(&host, DEEP, 0);
    // These rows stand for ten checks of another duration before this one, and ten after it.
    let db = rusqlite::Connection::open(host.nvml.path("data/history.db")).unwrap();
    db.execute_batch(
        "CREATE TEMP TABLE one AS SELECT * FROM benchmark_log;
         CREATE TEMP TABLE others AS SELECT one.* FROM one, json_each('[0,1,2,3,4,5,6,7,8,9]');
         UPDATE others SET id = NULL, config = 'duration=60s';
         UPDATE one SET id = NULL;
         DELETE FROM benchmark_log;
         INSERT INTO benchmark_log SELECT * FROM others;
         INSERT INTO benchmark_log SELECT * FROM one;
         INSERT INTO benchmark_log SELECT * FROM others;",
    )
    .unwrap();
    let run = Run::expect(&host, DEEP, 0);
    assert_eq!(
        run.result(0, "deep_fp16")["reason"],
        "100% of its own baseline"
    );
}

#[test]
fn a_gpu_that_spoils_its_copies_with_every_peer_is_blamed_alone() {
    let run = Run::expect(&Host::new(&[SOUND, SOUND, faulty("bad_path")]), DEEP, 1);
    assert!(findings(&run, 0).is_empty() && findings(&run, 1).is_empty());
    assert_eq!(findings(&run, 2).len(), 2, "{run:#?}");
}

#[test]
fn one_bad_link_is_named_and_a_path_that_spoils_all_copies_is_the_hosts() {
    let host = Host::new(&[SOUND, SOUND, faulty("bad_link")]);
    let run = Run::expect(&host, DEEP, 1);
    assert_eq!(findings(&run, 1), [""; 0]);
    for (gpu, peer) in [(0, 2), (2, 0)] {
        let worst = run.results(gpu).last().unwrap();
        assert_eq!(findings(&run, gpu).len(), 1);
        assert_eq!(worst["verdict"], "wrong");
        assert_eq!(worst["conditions"]["peer"], host.nvml.uuid(peer).as_str());
    }

    let run = Run::expect(&Host::new(&[faulty("bad_path"); 2]), DEEP, 2);
    assert!(run.errors.contains("IOMMU"), "{run:#?}");
    assert!(findings(&run, 0).is_empty() && findings(&run, 1).is_empty());
}

#[test]
fn a_kernel_that_is_new_to_a_model_condemns_a_card_only_if_a_sibling_passes_it() {
    let ampere = |fault| Card {
        capability: (8, 0),
        ..faulty(fault)
    };
    let host = Host::new(&[ampere("no_tensor"), ampere("none")]);
    let alone = Run::expect(&host, &format!("{DEEP} --gpus 0"), 0);
    let unsupported = &alone.json["gpus"][0]["unsupported"];
    assert!(
        unsupported["deep_tf32"]
            .to_string()
            .contains("never worked")
    );
    assert_eq!(unsupported["deep_fp8"], "only Hopper has wgmma");
    let both = Run::expect(&host, DEEP, 1);
    assert_eq!(both.result(0, "deep_tf32")["verdict"], "wrong");
    assert_eq!(findings(&both, 1), [""; 0]);

    // The deep check's kernels are new to Hopper too.
    let hoppers = Run::expect(&Host::new(&[faulty("no_tensor"); 2]), DEEP, 0);
    let unsupported = hoppers.json["gpus"][1]["unsupported"].as_object().unwrap();
    assert_eq!(unsupported.len(), 5, "{hoppers:#?}");
}

#[test]
fn a_gpu_that_hangs_crashes_or_is_taken_ends_no_others_check() {
    let host = Host::new(&[faulty("hang"), faulty("crash"), SOUND, SOUND, SOUND]);
    succeed(host.command("reserve 2 --job training"));
    let jobs = host.nvml.path("jobs");
    fs::create_dir(&jobs).unwrap();
    fs::write(jobs.join("3"), "77\n").unwrap();
    let flags = format!(
        "--timeout 10s --workloads.job-mapping-dir {}",
        jobs.display()
    );
    let run = Run::expect(&host, &format!("{DEEP} {flags}"), 2);
    for (gpu, cause) in ["hung", "crashed", "reserved", "holds it"]
        .iter()
        .enumerate()
    {
        let error = run.json["gpus"][gpu]["error"].as_str().unwrap();
        assert!(error.contains(cause), "{error}");
        assert_eq!(run.results(gpu).len(), 0);
    }
    assert_eq!(run.results(4).len(), Benchmark::DEEP.len() - 1);
}

#[test]
fn ctrl_c_or_ctrl_z_ends_a_burn_in_and_keeps_what_was_wrong() {
    interrupt_a_burn_in(Signal::INT);
    interrupt_a_burn_in(Signal::TSTP);
}

fn interrupt_a_burn_in(signal: Signal) {
    let host = Host::new(&[faulty("bad_multiprocessor")]);
    let child = Run::start(&host, "--deep --duration 2h");
    eventually("a second round has begun", || {
        let rounds = fs::read_to_string(host.nvml.path("rounds")).ok()?;
        (rounds.len() > 1).then_some(())
    });
    let start = Instant::now();
    kill_process(Pid::from_child(&child), signal).unwrap();
    let run = Run::end(child);
    assert!(start.elapsed() < Duration::from_secs(20));
    assert_eq!((run.code, run.results(0).len()), (1, 1), "{run:#?}");
    assert_eq!(host.contexts(), [0; 0]);
}

#[test]
fn ecc_errors_and_xids_that_the_load_brings_out_are_findings() {
    let host = Host::new(&[SOUND, SOUND]);
    let errors = "ecc_errors/volatile/dram_uncorrectable";
    host.nvml.set(1, errors, "5");
    let child = Run::start(&host, "--deep --duration 8s");
    await_context(&host);
    host.nvml.set(0, errors, "2");
    eventually("the load has begun", || {
        fs::read(host.nvml.path("rounds")).ok()
    });
    host.nvml.xid(1, 79);
    let run = Run::end(child);
    assert_eq!(run.code, 1, "{run:#?}");
    assert_eq!(
        findings(&run, 0),
        ["deep_memory: wrong: the load brought out 2 uncorrectable ECC errors"]
    );
    assert_eq!(findings(&run, 1), [""; 0], "old errors are not the load's");
    assert!(run.errors.contains("GPU 1: the load brought out XID 79"));
}

#[test]
fn a_duration_needs_the_deep_check_and_has_limits() {
    let host = Host::new(&[SOUND]);
    for (flags, problem) in [
        ("--duration 5s", "--deep"),
        ("--deep --duration 0s", "from 1s to 7d"),
        ("--deep --duration 8d", "from 1s to 7d"),
    ] {
        let run = Run::expect(&host, flags, 2);
        assert!(run.errors.contains(problem), "{run:#?}");
    }
}
