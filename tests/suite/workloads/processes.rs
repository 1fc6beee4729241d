use std::time::Duration;

use gpuvitals::internal::workloads::Processes;

use super::*;

const ID: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
const PROC: &[(&str, &str)] = &[("source", "proc")];

fn crowded() -> Nvml {
    let host = Nvml::new(2);
    let cgroups = [
        format!("0::/system.slice/docker-{ID}.scope\n"),
        format!("0::/system.slice/docker-{ID}.scope\n"),
        format!("0::/machine.slice/libpod-{ID}.scope/container\n"),
        format!("9:memory:/default/{ID}\n1:name=systemd:/\n"),
        "5:devices:/slurm/uid_7/job_12/step_0\n1:name=systemd:/system.slice/slurmd.service\n"
            .into(),
        "0::/system.slice/a\"b\\x2d.service\n".into(),
        format!("0::/kubepods-pod7d1f2c3e_0a4b_4c5d_8e6f_9a0b1c2d3e4f.slice/crio-{ID}.scope\n"),
    ];
    for (cgroup, pid) in cgroups.iter().zip(10..) {
        start(&host, 0, pid, cgroup);
    }
    // It has no entry in /proc.
    host.add_process(1, 99, "G", "N/A");
    host
}

#[test]
fn each_process_is_traced_to_its_workload_and_its_series_end_with_it() {
    let host = crowded();
    share_pids(&host);
    let daemon = watch(&host, &[]);
    let page = await_workloads(
        &daemon,
        &[
            "0 containerd 0123456789ab",
            "0 docker 0123456789ab",
            "0 job 12",
            "0 pod 7d1f2c3e-0a4b-4c5d-8e6f-9a0b1c2d3e4f",
            "0 podman 0123456789ab",
            "0 unit a\"b\\x2d.service",
            "1 unknown unknown",
        ],
    );
    assert_eq!(page.value(MEMORY, &[("kind", "docker")]), Some(21.0 * MIB));
    assert_eq!(
        page.value("gpu_workload_processes", &[("kind", "docker")]),
        Some(2.0)
    );
    assert_eq!(page.value(MEMORY, &[("gpu", "1")]), None);
    for absent in ["gpu_process_", "python3", "gpu_workload_held", "pod=\""] {
        assert!(!page.text.contains(absent), "{absent}");
    }
    daemon.await_value(SOURCE_UP, PROC, Some(1.0));
    host.clear_processes(0);
    await_workloads(&daemon, &["1 unknown unknown"]);
}

#[test]
fn in_another_pid_namespace_every_process_is_unknown() {
    let host = crowded();
    share_pids(&host);
    fs::remove_file(host.path("root/proc/self/ns/pid")).unwrap();
    symlink("pid:[4026532999]", host.path("root/proc/self/ns/pid")).unwrap();
    let daemon = watch(&host, &["--workloads.processes"]);
    let page = await_workloads(&daemon, &["0 unknown unknown", "1 unknown unknown"]);
    assert_eq!(page.value(MEMORY, &[("gpu", "0")]), Some(91.0 * MIB));
    assert!(!page.text.contains("python3"));
    daemon.await_value(SOURCE_UP, PROC, Some(0.0));
    let (code, finding) = doctor(&host, "", "proc");
    assert!(code == 0 && finding.contains("hostPID"), "{finding}");
}

#[test]
fn series_by_process_are_asked_for_limited_and_without_command_lines() {
    let host = crowded();
    share_pids(&host);
    host.set(0, "processes/6/sm_util", "35 %");
    let daemon = watch(&host, &["--workloads.processes", "--workloads.limit=2"]);
    let page = daemon.await_value(
        "gpu_process_utilization_ratio",
        &[("pid", "16")],
        Some(0.35),
    );
    assert_eq!(
        rows(
            &page,
            "gpu_process_memory_used_bytes",
            &["pid", "process", "kind"]
        ),
        ["15 python3 unit", "16 python3 pod"]
    );
    let memory = page.find(MEMORY, &[("gpu", "0")]);
    assert_eq!(memory.len(), 3);
    assert_eq!(
        memory.iter().map(|series| series.value).sum::<f64>(),
        91.0 * MIB
    );
    assert!(!page.text.contains("secret"));
}

#[test]
fn under_mig_a_process_counts_on_its_own_instance() {
    let host = Nvml::new(1);
    host.partition(0, &[(1, 0, "3g.40gb", 40192), (9, 0, "1g.10gb", 9856)]);
    host.add_process(0, 5, "C", "5 MiB");
    host.set(0, "processes/0/gpu_instance_id", 9);
    write(&host, "jobs/0.1", "large");
    write(&host, "jobs/0.9", "small");
    let daemon = watch(&host, &[&super::jobs::flag(&host)]);
    let page = daemon.await_value(MEMORY, &[("workload", "small")], Some(5.0 * MIB));
    assert_eq!(page.value(MEMORY, &[("workload", "large")]), Some(0.0));
}

#[test]
fn a_lookup_that_hangs_delays_no_reading() {
    let host = Nvml::new(1);
    share_pids(&host);
    fs::create_dir(host.path("root/proc/7")).unwrap();
    let pipe = host.path("root/proc/7/cgroup");
    rustix::fs::mkfifoat(rustix::fs::CWD, pipe, rustix::fs::Mode::RUSR).unwrap();
    host.add_process(0, 7, "C", "7 MiB");
    let mut daemon = watch(&host, &[]);
    await_workloads(&daemon, &["0 unknown unknown"]);
    let page = daemon.await_value(SOURCE_UP, PROC, Some(0.0));
    assert_eq!(page.value("gpu_up", &[]), Some(1.0));
    daemon.stop();
}

#[test]
fn a_process_is_looked_up_again_when_its_id_is_reused_or_after_a_while() {
    let host = Nvml::new(1);
    share_pids(&host);
    let mut processes = Processes::new(host.path("root/proc"), host.path("logs"));
    let mut name = |cgroup: &str, pids: &[u32], seconds| {
        write(&host, "root/proc/7/cgroup", format!("0::/{cgroup}\n"));
        let owners = processes.owners(pids, Duration::from_secs(seconds));
        owners
            .get(&7)
            .map_or(String::new(), |owner| owner.workload.name.clone())
    };
    assert_eq!(name("a.service", &[7], 0), "a.service");
    assert_eq!(name("b.service", &[7], 1), "a.service");
    assert_eq!(name("b.service", &[7], 41), "b.service");
    assert_eq!(name("b.service", &[], 42), "");
    let (uid, pod) = (&ID[..32], format!("pod{}/{ID}", &ID[..32]));
    assert_eq!(name(&pod, &[7], 43), uid);
    write(
        &host,
        &format!("logs/web-0_team_side-car-{}.log", &ID[..20]),
        "",
    );
    assert_eq!(name(&pod, &[7], 46), "web-0");
}

#[test]
fn a_benchmark_run_is_told_by_its_whole_command_line() {
    let host = Nvml::new(1);
    share_pids(&host);
    for (pid, line) in [(7, "gpuvitals\0bench-run\0"), (8, "gpuvitals\0probe\0")] {
        start(&host, 0, pid, "0::/system.slice/gpuvitals.service\n");
        write(&host, &format!("root/proc/{pid}/comm"), "gpuvitals\n");
        write(&host, &format!("root/proc/{pid}/cmdline"), line);
    }
    let mut processes = Processes::new(host.path("root/proc"), host.path("logs"));
    let owners = processes.owners(&[7, 8], Duration::ZERO);
    assert_eq!([7, 8].map(|pid| owners[&pid].is_benchmark), [true, false]);
}
