use prost::Message;
use tonic::Status;

use super::kubelet::{Answer, Kubelet, claimant, pod};
use super::*;
use crate::support::cuda::{Host, SOUND};

const GPU: &str = "nvidia.com/gpu";
const KUBELET: &[(&str, &str)] = &[("source", "kubelet")];
const ENERGY: &str = "gpu_workload_energy_joules_total";

#[test]
fn pods_hold_whole_gpus_replicas_and_mig_instances_under_both_kinds_of_name() {
    let host = Nvml::new(4);
    host.partition(2, &[(1, 0, "3g.40gb", 40192), (9, 0, "1g.10gb", 9856)]);
    let replica = |number| format!("{}::{number}", host.uuid(1));
    let kubelet = Kubelet::start(
        &host.path("socket"),
        vec![
            pod("whole", GPU, &[&host.uuid(0)]),
            pod(
                "first",
                "nvidia.com/gpu.shared",
                &[&replica(0), &replica(1)],
            ),
            pod("second", "example.org/renamed", &[&replica(2)]),
            pod("small", "nvidia.com/mig-1g.10gb", &["MIG-9-0-1g.10gb"]),
            pod("by-minor", GPU, &["nvidia0"]),
            pod("network", "nvidia.com/hostdev", &["0000:3b:00.2"]),
            claimant("net.example.org", "nic-0"),
        ],
    );
    let daemon = watch(&host, &[&kubelet.flag(), "--metric-names=native,dcgm-4.8"]);
    daemon.await_value(SOURCE_UP, KUBELET, Some(1.0));
    let all = [
        "0 pod whole",
        "1 pod first",
        "1 pod second",
        "2 pod small",
        "3 pod by-minor",
    ];
    let page = await_workloads(&daemon, &all);
    let whole = [
        ("pod", "whole"),
        ("namespace", "team"),
        ("container", "main"),
    ];
    assert_eq!(page.value(INFO, &whole), Some(1.0));
    assert_eq!(
        rows(
            &page,
            "gpu_workload_allocation_info",
            &["workload", "gpu_instance"]
        ),
        ["by-minor", "first", "second", "small 9", "whole"]
    );
    assert_eq!(
        rows(&page, "gpu_power_watts", &["gpu", "pod", "workload"]),
        ["0", "1", "2", "3"]
    );
    assert_eq!(
        rows(
            &page,
            "DCGM_FI_DEV_FB_USED",
            &["gpu", "GPU_I_ID", "namespace", "pod", "container"]
        ),
        [
            "0 team whole main",
            "1 team first main",
            "2 1",
            "2 9 team small main",
            "3 team by-minor main"
        ]
    );

    kubelet.answer(Answer::Pods(Vec::new()));
    let page = await_workloads(&daemon, &[]);
    assert!(!page.text.contains("gpu_workload") && !page.text.contains("pod="));
}

#[test]
fn pods_on_one_gpu_split_its_energy_by_what_their_processes_ran() {
    let host = Nvml::new(1);
    share_pids(&host);
    host.set(0, "energy", "1000 J");
    let mut pods = Vec::new();
    for (position, (name, percent)) in [("busy", "60 %"), ("light", "20 %")]
        .into_iter()
        .enumerate()
    {
        let id = position.to_string().repeat(64);
        write(&host, &format!("logs/{name}_team_main-{id}.log"), "");
        let cgroup = format!("0::/kubepods/besteffort/pod{}/{id}\n", &id[..32]);
        start(&host, 0, 10 + position as u32, &cgroup);
        host.set(0, &format!("processes/{position}/sm_util"), percent);
        pods.push(pod(name, GPU, &[&format!("{}::{position}", host.uuid(0))]));
    }
    let kubelet = Kubelet::start(&host.path("socket"), pods);
    let daemon = watch(&host, &[&kubelet.flag()]);
    daemon.await_value(MEMORY, &[("workload", "busy")], Some(10.0 * MIB));
    daemon.await_value(MEMORY, &[("workload", "light")], Some(11.0 * MIB));
    host.set(0, "energy", "1400 J");
    let page = daemon.await_value(ENERGY, &[("workload", "busy")], Some(300.0));
    assert_eq!(page.value(ENERGY, &[("workload", "light")]), Some(100.0));
    assert_eq!(
        page.value("gpu_unattributed_energy_joules_total", &[]),
        Some(0.0)
    );
}

#[test]
fn a_pod_is_not_charged_for_a_process_that_is_seen_to_be_outside_it() {
    let host = Nvml::new(1);
    share_pids(&host);
    start(&host, 0, 10, "0::/\n");
    let kubelet = Kubelet::start(&host.path("socket"), vec![pod("a", GPU, &[&host.uuid(0)])]);
    let daemon = watch(&host, &[&kubelet.flag()]);
    let page = await_workloads(&daemon, &["0 pod a", "0 unknown unknown"]);
    assert_eq!(page.value(MEMORY, &[("kind", "unknown")]), Some(10.0 * MIB));
    assert_eq!(page.value(MEMORY, &[("kind", "pod")]), Some(0.0));
}

#[test]
fn a_claimed_gpu_is_held_by_its_minor_number_and_no_claim_stops_the_benchmarks() {
    let host = Nvml::new(4);
    let claims = ["gpu-0", "gpu-1-mig-9-0-4", "gpu-vfio-2"];
    let pods = claims.map(|device| claimant("gpu.nvidia.com", device));
    let kubelet = Kubelet::start(&host.path("socket"), pods.into());
    let daemon = watch(&host, &[&kubelet.flag()]);
    daemon.await_value(SOURCE_UP, KUBELET, Some(1.0));
    await_workloads(&daemon, &["3 pod claimant"]);
}

#[test]
fn a_reply_above_four_mebibytes_is_read() {
    let host = Nvml::new(1);
    let id = "x".repeat(250);
    let mut pods = vec![pod("filler", "example.org/thing", &[id.as_str(); 100]); 200];
    pods.push(pod("last", GPU, &[&host.uuid(0)]));
    assert!(pods.iter().map(Message::encoded_len).sum::<usize>() > 4 << 20);
    let kubelet = Kubelet::start(&host.path("socket"), pods);
    await_workloads(&watch(&host, &[&kubelet.flag()]), &["0 pod last"]);
}

#[test]
fn a_missing_refusing_or_silent_kubelet_costs_no_reading_and_shows_in_a_metric_and_in_doctor() {
    let host = Nvml::new(1);
    let (socket, pods) = (host.path("socket"), vec![pod("a", GPU, &[&host.uuid(0)])]);
    let flag = Kubelet::start(&socket, Vec::new()).flag();
    let daemon = watch(&host, &[&flag]);
    let mut percent = 0;
    let mut expect_failure = |cause: &str| {
        daemon.await_value(SOURCE_UP, KUBELET, Some(0.0));
        percent += 25;
        host.set(0, "utilization/gpu_util", format!("{percent} %"));
        daemon.await_value(
            "gpu_utilization_ratio",
            &[],
            Some(f64::from(percent) / 100.0),
        );
        let (code, finding) = doctor(&host, &flag, "kubelet");
        assert!(
            code == 1 && finding.starts_with("failing") && finding.contains(cause),
            "{finding}"
        );
        eventually("the cause is logged", || {
            daemon.log().contains(cause).then_some(())
        });
    };
    expect_failure("No such file");

    let kubelet = Kubelet::start(&socket, pods.clone());
    for (answer, cause) in [
        (
            Answer::Refusal(Status::resource_exhausted("too many calls")),
            "too many calls",
        ),
        (
            Answer::Pods([pods.clone(), vec![claimant("gpu.nvidia.com", "card-3")]].concat()),
            "card-3",
        ),
        (Answer::Silence, "has not answered"),
    ] {
        kubelet.answer(Answer::Pods(pods.clone()));
        daemon.await_value(SOURCE_UP, KUBELET, Some(1.0));
        assert_eq!(
            doctor(&host, &flag, "kubelet"),
            (0, "ok: devices held: 1".into())
        );
        kubelet.answer(answer);
        expect_failure(cause);
        await_workloads(&daemon, &["0 pod a"]);
    }
    assert_eq!(daemon.log().matches("No such file").count(), 1);
}

#[test]
fn no_benchmark_runs_on_a_held_gpu_or_while_the_kubelet_is_down_and_a_run_is_no_workload() {
    let host = Host::new(&[SOUND; 2]);
    let kubelet = Kubelet::start(&host.nvml.path("socket"), Vec::new());
    kubelet.answer(Answer::Refusal(Status::unavailable("starting")));
    let flags = [
        "--bench.idle-for=300ms",
        "--bench.every=6h",
        "--bench.benchmarks=memory_copy",
    ];
    let mut daemon = Daemon::start_with(|command| {
        host.apply(command)
            .args(flags)
            .arg("--interval=100ms")
            .arg(kubelet.flag())
    });
    let await_skip = |gpu, reason| {
        daemon.await_value(
            "gpu_bench_skips_total",
            &[("gpu", gpu), ("reason", reason)],
            Some(1.0),
        )
    };
    await_skip("0", "holders_unknown");
    await_skip("1", "holders_unknown");
    assert!(host.take_launched().is_empty());

    kubelet.answer(Answer::Pods(vec![pod("idle", GPU, &[&host.nvml.uuid(0)])]));
    await_skip("0", "held");
    let page = daemon.await_value("gpu_bench_healthy", &[("gpu", "1")], Some(1.0));
    assert_eq!(rows(&page, "gpu_bench_healthy", &["gpu"]), ["1"]);

    kubelet.answer(Answer::Pods(Vec::new()));
    daemon.await_value("gpu_bench_healthy", &[("gpu", "0")], Some(1.0));
    daemon.stop();
    let mut sql = host.command("sql --format csv");
    let stored = sql
        .arg("SELECT DISTINCT workload FROM workloads")
        .output()
        .unwrap();
    assert_eq!(stored.stdout, b"workload\nidle\n");
}
