//! The library's counters and reporter.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gpuvitals::internal::apps::{Group, limits};
use gpuvitals_client::GpuField::*;
use gpuvitals_client::{DistributedStats, GpuField, GpuStatistics, Options, Reporter};

use super::*;

#[allow(dead_code)]
#[path = "../../../clients/rust/examples/training.rs"]
mod example;

const TRANSFERS: &str = "gpu_app_transfers_total";

fn options(url: String) -> Options {
    Options {
        url,
        run: "r".into(),
        token_file: None,
        interval: Duration::from_millis(20),
        ..Options::new("train")
    }
}

#[test]
fn threads_lose_no_count_and_a_timer_moves_its_pair() {
    let gpu = GpuStatistics::default();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..50_000).for_each(|_| gpu.add(EvictCount, 1)));
        }
    });
    for time in [EvictSizeTime, InitTime] {
        let _timer = gpu.timer(time);
        std::thread::sleep(Duration::from_millis(2));
    }
    let moved: Vec<_> = GpuField::ALL
        .iter()
        .copied()
        .filter(|&field| gpu.get(field) > 0)
        .collect();
    assert_eq!(moved, [InitTime, EvictCount, EvictSizeCount, EvictSizeTime]);
    assert_eq!((gpu.get(EvictCount), gpu.get(EvictSizeCount)), (200_000, 1));
    assert!(gpu.get(EvictSizeTime) >= 2_000_000);
}

#[test]
fn the_summary_and_the_report_show_what_came_after_the_reset() {
    let (gpu, distributed) = (GpuStatistics::default(), DistributedStats::default());
    gpu.add(EvictCount, 9);
    gpu.instruction("old").add(Duration::from_secs(9));
    distributed.add_communication(Duration::from_secs(9), 9);
    gpu.reset();
    distributed.reset();
    assert_eq!(distributed.parallel_efficiency(), None);

    gpu.add(ToDevCount, 2605);
    gpu.add(ToDevTime, 136_000_000);
    gpu.instruction("add").add(Duration::from_millis(250));
    gpu.instruction("matmul").add(Duration::from_secs(2));
    distributed.add_computation(Duration::from_secs(90));
    distributed.add_communication(Duration::from_secs(10), 4096);
    distributed.set_load_balance(0.93);
    assert_eq!(distributed.parallel_efficiency(), Some(0.9));
    insta::assert_snapshot!(format!("{gpu}\n{}", distributed.report()), @r"
    GPU statistics
      cudaToDevCount                            2605
      cudaToDevTime                         0.136000 s
    Slowest instructions
      matmul                                2.000000 s          1 calls
      add                                   0.250000 s          1 calls
    Distributed statistics
      Computation time     90.000 s
      Communication time   10.000 s
      Parallel efficiency  90.0 %
      Load balance ratio   0.930
      Synchronizations     1
      Data transferred     4096 bytes
    ");
}

#[test]
fn a_reporter_adds_up_across_resets_and_ends_its_run() {
    let folder = TempDir::new().unwrap();
    let (daemon, token) = guarded_daemon(&folder);
    let (gpu, distributed) = (
        Arc::<GpuStatistics>::default(),
        Arc::<DistributedStats>::default(),
    );
    let options = Options {
        token_file: Some(token),
        ..options(url(&daemon))
    };
    let reporter = Reporter::start(options, gpu.clone(), distributed.clone());
    gpu.add(ToDevCount, 5);
    daemon.await_value(TRANSFERS, &[("app", "train")], Some(5.0));

    // None of these may cost the other values their push.
    distributed.set_load_balance(f64::INFINITY);
    for number in 0..2 * limits::INSTRUCTIONS {
        drop(
            gpu.instruction(&format!("{number}\n{}", "é".repeat(200)))
                .start(),
        );
    }
    gpu.add(ToDevCount, 2);
    gpu.reset();
    gpu.add(ToDevCount, 1);
    distributed.add_computation(Duration::from_secs(3));
    distributed.add_communication(Duration::from_secs(1), 64);
    drop(reporter);
    let page = daemon.await_value("gpu_app_running_ranks", &[], Some(0.0));
    assert_eq!(page.value(TRANSFERS, &[]), Some(8.0));
    assert_eq!(
        page.value("gpu_app_parallel_efficiency_ratio", &[]),
        Some(0.75)
    );
    let calls = page
        .find("gpu_app_instruction_calls_total", &[])
        .into_iter();
    assert_eq!(calls.map(|series| series.value).sum::<f64>(), 512.0);
}

#[test]
fn a_second_run_of_the_same_name_counts_too() {
    let daemon = Daemon::start(&[]);
    for (count, total) in [(100, 100.0), (7, 107.0)] {
        let gpu = Arc::<GpuStatistics>::default();
        gpu.add(ToDevCount, count);
        drop(Reporter::start(options(url(&daemon)), gpu, Arc::default()));
        daemon.await_value(TRANSFERS, &[], Some(total));
    }
    let runs = reported(&daemon, |runs| runs.len() == 2);
    assert_eq!([&runs[0]["run"], &runs[1]["run"]], ["r", "r.2"]);
}

#[test]
fn an_absent_or_hung_daemon_does_not_hold_the_application() {
    for (url, _socket) in dead_ends() {
        let started = Instant::now();
        drop(Reporter::start(
            options(url),
            Arc::default(),
            Arc::default(),
        ));
        assert!(started.elapsed().as_secs_f64() < EXIT_SECONDS);
    }
}

#[test]
fn the_example_reports_one_run_of_two_ranks() {
    let daemon = Daemon::start(&[]);
    example::launch(options(url(&daemon)));
    let runs = reported(&daemon, |runs| {
        runs.iter()
            .any(|run| run["gpu_statistics"]["cudaToDevCount"] == 100)
    });
    assert_eq!((runs.len(), &runs[0]["ranks"]), (1, &2.into()));
}
