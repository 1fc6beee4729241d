//! Finds a process's workload in `/proc/PID/cgroup`, under cgroups v1 and v2.
//!
//! Seen from a container, a path starts with `/..` in place of the folders that it has in common
//! with ours, so no rule looks at the start of a path.

use crate::model::WorkloadKind::{self, *};

/// Runtimes show this many digits of a container's id.
pub const SHORT_ID: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cgroup<'a> {
    pub kind: WorkloadKind,
    /// The name is a pod's UID, a job's id, the short id of a container, or a unit's name.
    pub name: &'a str,
    /// In a pod, the container has this short id.
    pub container: Option<&'a str>,
}

/// Parses the file's text. Under v1 each line is another hierarchy, and the one that says most
/// counts.
pub fn parse(text: &str) -> Option<Cgroup<'_>> {
    let paths = text.lines().filter_map(|line| line.splitn(3, ':').nth(2));
    let rank = |cgroup: &Cgroup| (cgroup.kind, cgroup.container.is_none());
    paths.filter_map(of_path).min_by_key(rank)
}

/// Parses one path. The outermost pod, job or container counts, since its owner can make any cgroup
/// inside it.
fn of_path(path: &str) -> Option<Cgroup<'_>> {
    // containerd joins a slice, its own name and an id with colons.
    let parts: Vec<&str> = path.split(['/', ':']).collect();
    let found = |kind, name| Cgroup {
        kind,
        name,
        container: None,
    };
    let outermost = parts.iter().enumerate().find_map(|(position, part)| {
        let (before, after) = (&parts[..position], &parts[position + 1..]);
        if let Some(uid) = pod_uid(part) {
            let container = after.iter().find_map(|part| Some(container_id(part)?.1));
            return Some(Cgroup {
                container,
                ..found(Pod, uid)
            });
        }
        if let Some((prefix, id)) = container_id(part) {
            return Some(found(runtime(prefix, before.last()), id));
        }
        Some(found(Job, job_id(part, before, after)?))
    });
    let is_unit = |part: &&&str| part.ends_with(".service") || part.ends_with(".scope");
    outermost.or_else(|| Some(found(Unit, parts.iter().rfind(is_unit)?)))
}

/// Finds the UID in `pod<UID>`, or in `kubepods-burstable-pod<UID>.slice`, where it has
/// underscores.
fn pod_uid(part: &str) -> Option<&str> {
    let (_, uid) = part.trim_end_matches(".slice").rsplit_once("pod")?;
    let is_uid = |byte: u8| byte.is_ascii_hexdigit() || b"-_".contains(&byte);
    // A static pod has a hash instead. Podman's `libpod-<ID>` is longer than either.
    ([32, 36].contains(&uid.len()) && uid.bytes().all(is_uid)).then_some(uid)
}

/// Gives the prefix and the short id of `<ID>` or `<prefix>-<ID>.scope`.
fn container_id(part: &str) -> Option<(&str, &str)> {
    let part = part.trim_end_matches(".scope");
    let (prefix, id) = part.rsplit_once('-').unwrap_or(("", part));
    let is_id = id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id.then(|| (prefix, &id[..SHORT_ID]))
}

fn runtime(prefix: &str, parent: Option<&&str>) -> WorkloadKind {
    let named = Some(prefix).filter(|prefix| !prefix.is_empty());
    match named.or(parent.copied()).unwrap_or_default() {
        "docker" => Docker,
        // containerd's cgroups are named after its namespaces.
        "nerdctl" | "cri-containerd" | "containerd" | "default" => Containerd,
        name if name.starts_with("libpod") => Podman,
        _ => Container,
    }
}

/// Finds the id in Slurm's `job_<ID>`, or takes whatever else holds the steps of a job under
/// slurmstepd.
fn job_id<'a>(part: &'a str, before: &[&str], after: &[&str]) -> Option<&'a str> {
    let under_slurm = before.iter().any(|part| part.contains("slurm"));
    let has_steps = after.first().is_some_and(|part| part.starts_with("step_"));
    match part.strip_prefix("job_") {
        Some(id) => (under_slurm || has_steps).then_some(id),
        None => (under_slurm && has_steps).then_some(part),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const ID: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
    const UID: &str = "7d1f2c3e-0a4b-4c5d-8e6f-9a0b1c2d3e4f";

    fn named(text: &str) -> Option<(WorkloadKind, String, bool)> {
        let text = text.replace("ID", ID).replace("U-U", UID);
        let text = text.replace("U_U", &UID.replace('-', "_"));
        let cgroup = parse(&text)?;
        let name = cgroup.name.replace(UID, "U-U");
        let name = name.replace(&UID.replace('-', "_"), "U_U");
        Some((cgroup.kind, name, cgroup.container == Some(&ID[..SHORT_ID])))
    }

    #[test]
    fn each_runtimes_paths_name_their_workload() {
        const SHORT: &str = "0123456789ab";
        #[rustfmt::skip]
        let paths = [
            ("/kubepods/burstable/podU-U/ID", Pod, "U-U"),
            ("/kubepods.slice/kubepods-podU_U.slice/cri-containerd-ID.scope", Pod, "U_U"),
            ("/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podU_U.slice/crio-ID.scope/container", Pod, "U_U"),
            ("/system.slice/containerd.service/kubepods-besteffort-podU_U.slice:cri-containerd:ID", Pod, "U_U"),
            ("/../../podU-U/ID", Pod, "U-U"),
            ("/docker/ID", Docker, SHORT),
            ("/system.slice/docker-ID.scope", Docker, SHORT),
            ("/../docker-ID.scope/system.slice/inner.service", Docker, SHORT),
            ("/docker/ID/slurm/uid_0/job_1/step_0", Docker, SHORT),
            ("/system.slice/nerdctl-ID.scope", Containerd, SHORT),
            ("/default/ID", Containerd, SHORT),
            ("/user.slice/user-1000.slice/user@1000.service/user.slice/libpod-ID.scope/container", Podman, SHORT),
            ("/libpod_parent/libpod-ID", Podman, SHORT),
            ("/system.slice/model.service/libpod-payload-ID", Podman, SHORT),
            ("/../ID", Container, SHORT),
            ("/slurm/uid_1000/job_4711/step_batch/task_0", Job, "4711"),
            ("/slurm_node1/uid_1000/job_4711", Job, "4711"),
            ("/system.slice/slurmstepd.scope/job_4711/step_0/user/task_0/libpod-ID", Job, "4711"),
            ("/system.slice/slurmstepd.scope/s5K1KKYAYG5D00/step_0/user/task_0", Job, "s5K1KKYAYG5D00"),
            ("/system.slice/ollama.service", Unit, "ollama.service"),
            ("/system.slice/batch.service/job_1", Unit, "batch.service"),
            ("/user.slice/user-1000.slice/user@1000.service/app.slice/lab.service", Unit, "lab.service"),
            ("/user.slice/user-1000.slice/session-3.scope", Unit, "session-3.scope"),
        ];
        for (path, kind, name) in paths {
            let expected = Some((kind, name.into(), kind == Pod));
            assert_eq!(named(&format!("0::{path}\n")), expected, "{path}");
        }
        assert_eq!(named("0::/\n"), None);
    }

    #[test]
    fn under_v1_the_hierarchy_that_says_most_counts() {
        let text = "5:pids:/system.slice/slurmd.service\n4:cpu,cpuacct:/\n\
            3:devices:/slurm/uid_7/job_12/step_0\n1:name=systemd:/system.slice/slurmd.service\n";
        assert_eq!(named(text), Some((Job, "12".into(), false)));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn nothing_made_inside_a_job_renames_it(
            inner in "(/(pod[0-9a-f]{32}|docker-[0-9a-f]{64}|job_[0-9]|step_0|\\PC{0,9}(\\.scope)?)){0,4}"
        ) {
            let text = format!("0::/slurmstepd.scope/job_12/step_0{inner}");
            prop_assert_eq!(parse(&text).map(|found| (found.kind, found.name)), Some((Job, "12")));
        }
    }
}
