//! Scheduled benchmarks in the daemon.

use super::{Run, await_context, succeed};
use crate::support::cuda::{Card, Host, SOUND, faulty};
use crate::support::daemon::Daemon;
use crate::support::eventually;

const BANDWIDTH: &str = "gpu_bench_bandwidth_bytes_per_second";
const COPY_ON_0: &[(&str, &str)] = &[("gpu", "0"), ("benchmark", "memory_copy")];

fn daemon(host: &Host, every: &str) -> Daemon {
    let flags = [
        "--interval=100ms",
        "--bench.idle-for=300ms",
        "--bench.benchmarks=memory_copy",
        "--bench.every",
        every,
    ];
    Daemon::start_with(|command| host.apply(command).args(flags))
}

fn await_count(daemon: &Daemon, counter: &str, gpu: &str, reason: &str) {
    eventually(&format!("{counter} counts {reason} on GPU {gpu}"), || {
        daemon
            .scrape()
            .value(counter, &[("gpu", gpu), ("reason", reason)])
            .filter(|&count| count >= 1.0)
    });
}

#[test]
fn an_idle_gpu_is_tuned_and_its_result_survives_a_restart() {
    let host = Host::new(&[SOUND]);
    let mut daemon = daemon(&host, "6h");
    let before = daemon.await_value("gpu_bench_healthy", COPY_ON_0, Some(1.0));
    let bandwidth = before.value(BANDWIDTH, COPY_ON_0).unwrap();
    assert!((1.8e8..=1.9e8).contains(&bandwidth), "{bandwidth}");
    assert_eq!(
        before.value("gpu_bench_peak_ratio", COPY_ON_0),
        Some(bandwidth / 2e8)
    );
    assert!(
        before
            .value("gpu_bench_tuning_gain_ratio", COPY_ON_0)
            .unwrap()
            > 1.1
    );
    assert!(
        before.find("gpu_bench_config_info", COPY_ON_0)[0].labels["config"].contains("unroll=4")
    );
    let own = [("app", "gpuvitals-bench"), ("result", "success")];
    assert_eq!(before.value("gpu_app_allocations_total", &own), Some(2.0));
    daemon.stop();

    host.take_launched();
    daemon.start_again();
    let after = daemon.await_value(BANDWIDTH, COPY_ON_0, Some(bandwidth));
    for name in ["gpu_bench_config_info", "gpu_bench_timestamp_seconds"] {
        assert_eq!(after.find(name, &[]), before.find(name, &[]));
    }
    let (_, average) = daemon.get(&format!("/api/v1/average?metric={BANDWIDTH}"));
    assert!(
        average.contains("\"count\":1,") && average.contains("memory_copy"),
        "{average}"
    );
    assert!(host.take_launched().is_empty());
}

#[test]
fn the_slow_gpu_is_found_without_waiting_for_the_next_period() {
    let host = Host::new(&[
        Card {
            speed: 0.8,
            ..SOUND
        },
        SOUND,
    ]);
    // This makes the slow one run first, with nothing to be compared with.
    succeed(host.command("reserve 1 --job 1"));
    let daemon = daemon(&host, "6h");
    daemon.await_value("gpu_bench_healthy", COPY_ON_0, Some(1.0));
    succeed(host.command("free --job 1"));
    let page = daemon.await_value("gpu_bench_healthy", COPY_ON_0, Some(0.0));
    assert_eq!(page.value("gpu_bench_healthy", &[("gpu", "1")]), Some(1.0));
    assert!(
        daemon
            .log()
            .contains("GPU 0 is slow in memory_copy: 20% below its siblings")
    );
}

#[test]
fn every_obstacle_is_counted_by_name_and_no_kernel_runs() {
    let host = Host::new(&[SOUND; 9]);
    let nvml = &host.nvml;
    nvml.set(0, "utilization/gpu_util", "3 %");
    nvml.set(1, "fb_memory_usage/used", "300 MiB");
    nvml.add_process(2, 4242, "C", "1 MiB");
    nvml.set(3, "utilization/gpu_util", "N/A");
    nvml.partition(4, &[(1, 0, "1g.10gb", 9984)]);
    nvml.set(5, "compute_mode", "Exclusive_Process");
    nvml.set(6, "display_active", "Enabled");
    succeed(host.command("reserve 7 --job 1"));
    nvml.set_suspended(8, true);
    let daemon = daemon(&host, "6h");
    let reasons = [
        "busy",
        "busy",
        "busy",
        "unknown",
        "mig",
        "exclusive",
        "display",
        "reserved",
        "suspended",
    ];
    for (gpu, reason) in reasons.iter().enumerate() {
        await_count(&daemon, "gpu_bench_skips_total", &gpu.to_string(), reason);
    }
    assert!(host.take_launched().is_empty());
    nvml.set(0, "utilization/gpu_util", "0 %");
    let page = daemon.await_value("gpu_bench_healthy", COPY_ON_0, Some(1.0));
    assert_eq!(page.find("gpu_bench_healthy", &[]).len(), 1);
}

#[test]
fn a_run_that_gives_way_is_counted_and_leaves_no_result() {
    let host = Host::new(&[faulty("hang")]);
    let daemon = daemon(&host, "1s");
    await_context(&host);
    daemon.await_value("gpu_bench_running", &[], Some(1.0));
    host.nvml.add_process(0, 4242, "C", "500 MiB");
    await_count(&daemon, "gpu_bench_skips_total", "0", "process");
    let page = daemon.await_value("gpu_bench_running", &[], Some(0.0));
    assert!(page.find("gpu_bench_healthy", &[]).is_empty());
    assert_eq!(host.contexts(), [0; 0]);
}

#[test]
fn a_run_by_hand_shows_as_running_too() {
    let host = Host::new(&[faulty("hang")]);
    let daemon = daemon(&host, "off");
    daemon.await_value("gpu_bench_running", &[], Some(0.0));
    let run = Run::start(&host, "--benchmarks fp32");
    daemon.await_value("gpu_bench_running", &[], Some(1.0));
    succeed(host.command("reserve 0 --job training"));
    assert_eq!(Run::end(run).code, 2);
    daemon.await_value("gpu_bench_running", &[], Some(0.0));
}

#[test]
fn failed_runs_are_counted_and_the_daemon_goes_on() {
    let host = Host::new(&[faulty("hang"), faulty("crash"), faulty("error"), SOUND]);
    let mut daemon = Daemon::start_with(|command| {
        host.apply(command).args([
            "--interval=100ms",
            "--bench.idle-for=300ms",
            "--bench.every=6h",
            "--bench.benchmarks=launch",
            "--bench.timeout=3s",
        ])
    });
    for (gpu, reason) in [("0", "hung"), ("1", "crashed"), ("2", "error")] {
        await_count(&daemon, "gpu_bench_failures_total", gpu, reason);
    }
    let page = daemon.await_value("gpu_bench_healthy", &[("gpu", "3")], Some(1.0));
    let failures = page.find("gpu_bench_failures_total", &[]);
    assert_eq!(failures.iter().map(|series| series.value).sum::<f64>(), 3.0);
    daemon.stop();
}

#[test]
fn shutdown_does_not_wait_for_a_run() {
    let host = Host::new(&[faulty("hang")]);
    let mut daemon = daemon(&host, "6h");
    await_context(&host);
    daemon.stop();
    assert!(daemon.log().contains("reason=\"shutdown\""));
    assert_eq!(host.contexts(), [0; 0]);
}

#[test]
fn with_the_schedule_off_the_pool_and_a_commands_results_are_still_exported() {
    let host = Host::new(&[SOUND; 3]);
    host.nvml.set(1, "fb_memory_usage/free", "1000 MiB");
    let daemon = daemon(&host, "off");
    let page = daemon.await_value(
        "gpuvitals_pool_memory_budget_bytes",
        &[],
        Some(900.0 * 1048576.0),
    );
    assert_eq!(page.value("gpuvitals_devices", &[]), Some(3.0));
    succeed(host.command("reserve 1-2 --job 1"));
    daemon.await_value("gpuvitals_pool_available_devices", &[], Some(1.0));
    assert!(host.take_launched().is_empty());
    let run = Run::expect(&host, "--gpus 0 --benchmarks memory_copy", 0);
    daemon.await_value(
        BANDWIDTH,
        COPY_ON_0,
        run.result(0, "memory_copy")["value"].as_f64(),
    );
}

#[test]
fn the_demo_has_results_for_all_and_one_slow_gpu() {
    let daemon = Daemon::start(&["--demo"]);
    let page = daemon.await_value(
        "gpu_bench_healthy",
        &[("gpu", "5"), ("benchmark", "fp32")],
        Some(0.0),
    );
    eventually("all GPUs have results", || {
        (daemon
            .scrape()
            .find(BANDWIDTH, &[("benchmark", "memory_copy")])
            .len()
            == 8)
            .then_some(())
    });
    let mut unhealthy = page
        .find("gpu_bench_healthy", &[])
        .into_iter()
        .filter(|series| series.value == 0.0);
    assert!(unhealthy.all(|series| series.labels["gpu"] == "5"));
}

#[test]
fn serving_as_a_peer_does_not_make_a_gpu_busy() {
    let host = Host::new(&[SOUND, SOUND]);
    let flags = [
        "--interval=100ms",
        "--bench.idle-for=3s",
        "--bench.every=6h",
        "--bench.benchmarks=peer_copy,fp64",
    ];
    let daemon = Daemon::start_with(|command| host.apply(command).args(flags));
    // A slow start may count a skip before the first run.
    let before = eventually("a run starts", || {
        Some(daemon.scrape()).filter(|page| {
            page.find("gpu_bench_running", &[])
                .iter()
                .filter(|series| series.value == 1.0)
                .count()
                == 2
        })
    });
    let after = eventually("both have run", || {
        Some(daemon.scrape())
            .filter(|page| page.find(BANDWIDTH, &[("benchmark", "peer_copy")]).len() == 2)
    });
    assert_eq!(
        after.find("gpu_bench_skips_total", &[]),
        before.find("gpu_bench_skips_total", &[])
    );
}

#[test]
fn a_run_ends_when_a_job_is_given_its_gpu() {
    let host = Host::new(&[faulty("hang")]);
    let mapping = tempfile::tempdir().unwrap();
    let flags = [
        "--interval=100ms",
        "--bench.idle-for=300ms",
        "--bench.every=6h",
        "--bench.timeout=5m",
        "--workloads.job-mapping-dir",
    ];
    let daemon = Daemon::start_with(|command| host.apply(command).args(flags).arg(mapping.path()));
    await_context(&host);
    std::fs::write(mapping.path().join("0"), "4711\n").unwrap();
    await_count(&daemon, "gpu_bench_skips_total", "0", "held");
    assert_eq!(host.contexts(), [0; 0]);
}

#[test]
fn the_driver_is_not_called_released_while_a_run_still_has_it() {
    let host = Host::new(&[faulty("hang")]);
    let daemon = daemon(&host, "1s");
    await_context(&host);
    daemon.signal(rustix::process::Signal::USR1);
    daemon.await_value("gpuvitals_driver_up", &[], Some(0.0));
    assert_eq!(host.contexts(), [0; 0]);
    await_count(&daemon, "gpu_bench_skips_total", "0", "released");
    daemon.signal(rustix::process::Signal::USR2);
    await_context(&host);
}

#[test]
fn without_a_peer_copy_a_run_takes_one_gpu() {
    let host = Host::new(&[faulty("hang"); 2]);
    let daemon = daemon(&host, "6h");
    await_context(&host);
    let page = daemon.scrape();
    let running = page.find("gpu_bench_running", &[]);
    assert_eq!(running.iter().map(|series| series.value).sum::<f64>(), 1.0);
}

#[test]
fn a_small_loss_that_repeats_is_a_warning_until_the_speed_is_back() {
    let host = Host::new(&[SOUND]);
    let daemon = daemon(&host, "off");
    let run = |speed, times| {
        host.install(&[Card { speed, ..SOUND }]);
        (0..times).for_each(|_| drop(Run::expect(&host, "--benchmarks memory_copy", 0)));
    };
    let loss = [("fault", "small_loss"), ("severity", "warning")];
    run(1.0, 10);
    run(0.97, 1);
    let page = daemon.await_value("gpu_bench_allowed_loss_ratio", COPY_ON_0, Some(0.02));
    assert_eq!(page.value("gpu_fault", &loss), None);
    run(0.97, 1);
    let page = daemon.await_value("gpu_fault", &loss, Some(1.0));
    assert_eq!(page.value("gpu_bench_healthy", COPY_ON_0), Some(1.0));
    assert!(daemon.get("/").1.contains("small loss"));
    run(1.0, 1);
    daemon.await_value("gpu_fault", &loss, None);
}
