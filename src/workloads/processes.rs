//! Finds the workload of each process that NVML lists, from `/proc`.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::{Listing, cgroup};
use crate::model::{Workload, WorkloadKind};

/// The kernel gives the host's PID namespace this fixed number.
const HOST_NAMESPACE: &str = "pid:[4026531836]";
/// A process is looked up again after about this long, since it may have been moved.
const LIFETIME: Duration = Duration::from_secs(30);
/// This time applies instead to a process that is gone, or whose pod has no name yet.
const SHORT_LIFETIME: Duration = Duration::from_millis(2500);
const BENCHMARK_RUN: &[u8] = b"gpuvitals\0bench-run\0";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub workload: Arc<Workload>,
    /// The flag is false if the owner may be a holder under another name. That goes for a process
    /// that cannot be looked up, a pod known only by its UID, and a job whose cgroup does not give
    /// its number.
    pub is_named: bool,
    /// The kernel knows the program by this short name.
    pub program: String,
    pub is_benchmark: bool,
}

impl Owner {
    pub fn new(workload: Arc<Workload>, is_named: bool) -> Self {
        Self {
            workload,
            is_named,
            program: String::new(),
            is_benchmark: false,
        }
    }

    pub fn unknown() -> Self {
        Self::new(Workload::new(WorkloadKind::Unknown, "unknown"), false)
    }
}

/// Owners are listed by process id. A process that has not been looked up, or has just ended, is
/// missing.
pub type Owners = HashMap<u32, Arc<Owner>>;

pub struct Processes {
    proc: PathBuf,
    container_log_dir: PathBuf,
    /// Pods are listed by container id. The list is read again when a container is missing from it.
    pods: HashMap<String, Arc<Workload>>,
    problem: Option<String>,
    /// Each process's owner is kept with the time of its next lookup.
    known: HashMap<u32, (Option<Arc<Owner>>, Duration)>,
}

impl Processes {
    pub fn new(proc: PathBuf, container_log_dir: PathBuf) -> Self {
        let namespace = fs::read_link(proc.join("self/ns/pid"));
        let problem = if !namespace.is_ok_and(|link| link == Path::new(HOST_NAMESPACE)) {
            Some(
                "our process ids are not the host's, so processes are unknown; run the container with --pid=host or hostPID",
            )
        } else if File::open(proc.join("1/cgroup")).is_err() {
            Some(
                "/proc hides other users' processes, so they are unknown; join the group of its gid= option",
            )
        } else {
            None
        };
        Self {
            proc,
            container_log_dir,
            pods: HashMap::new(),
            problem: problem.map(Into::into),
            known: HashMap::new(),
        }
    }

    /// Gives a listing without holders, which only says whether processes can be looked up.
    pub fn listing(&self) -> Listing {
        Listing {
            holds: None,
            problem: self.problem.clone(),
        }
    }

    /// Gives the owners of these processes. All others are forgotten, since their ids will be
    /// reused.
    pub fn owners(&mut self, pids: &[u32], now: Duration) -> Owners {
        let pods = LazyCell::new(|| pods_by_container(&self.container_log_dir));
        let pod = |id: &str| self.pods.get(id).or_else(|| pods.get(id)).cloned();
        let unknown = LazyCell::new(|| Arc::new(Owner::unknown()));
        let mut known = HashMap::with_capacity(pids.len());
        for &pid in pids {
            let before = self.known.get(&pid);
            known.entry(pid).or_insert_with(|| match before {
                _ if self.problem.is_some() => (Some(Arc::clone(&unknown)), now),
                Some(before) if now < before.1 => before.clone(),
                _ => match self.look_up(pid, pod) {
                    Some(owner) if before.is_none() && !owner.is_named => {
                        (Some(Arc::new(owner)), now + SHORT_LIFETIME)
                    }
                    // The ranks of a job start together, but are not all due together.
                    Some(owner) => (Some(Arc::new(owner)), now + LIFETIME * (64 + pid % 64) / 96),
                    // NVML lists a process for a moment after its end.
                    None => {
                        let last = |(owner, _): &(Option<_>, _)| {
                            owner.clone().unwrap_or_else(|| Arc::clone(&unknown))
                        };
                        (before.map(last), now + SHORT_LIFETIME)
                    }
                },
            });
        }
        let owners = known.iter();
        let owners = owners.filter_map(|(&pid, (owner, _))| Some((pid, owner.clone()?)));
        let owners = owners.collect();
        self.known = known;
        if let Some(pods) = LazyCell::get(&pods) {
            self.pods.clone_from(pods);
        }
        owners
    }

    fn look_up(&self, pid: u32, pod: impl Fn(&str) -> Option<Arc<Workload>>) -> Option<Owner> {
        let read = |file: &str| {
            let mut bytes = Vec::with_capacity(4096);
            let file = File::open(self.proc.join(format!("{pid}/{file}"))).ok()?;
            file.take(64 << 10).read_to_end(&mut bytes).ok()?;
            Some(bytes)
        };
        let text = read("cgroup")?;
        let text = String::from_utf8_lossy(&text);
        let in_none = || Owner::new(Owner::unknown().workload, true);
        let mut owner = cgroup::parse(&text).map_or_else(in_none, |found| {
            let by_name = |name| Workload::new(found.kind, name);
            match (found.kind, found.container.and_then(pod)) {
                (_, Some(pod)) => Owner::new(pod, true),
                (WorkloadKind::Pod, _) => Owner::new(by_name(&found.name.replace('_', "-")), false),
                (WorkloadKind::Job, _) => {
                    Owner::new(by_name(found.name), found.name.parse::<u64>().is_ok())
                }
                _ => Owner::new(by_name(found.name), true),
            }
        });
        let program = read("comm").unwrap_or_default();
        owner.program = String::from_utf8_lossy(program.trim_ascii_end()).into();
        // Reading a command line waits for the process's memory, so only our own program's is read.
        owner.is_benchmark = owner.program == "gpuvitals"
            && read("cmdline").is_some_and(|line| line == BENCHMARK_RUN);
        Some(owner)
    }
}

/// Finds each container's pod. The kubelet's API has no ids that a cgroup has, but the names of its
/// links to the containers' logs do: `<pod>_<namespace>_<container>-<id>.log`. A long name loses
/// the end of its id.
fn pods_by_container(dir: &Path) -> HashMap<String, Arc<Workload>> {
    let links = fs::read_dir(dir).into_iter().flatten().flatten();
    let pod = |link: fs::DirEntry| {
        let name = link.file_name().into_string().ok()?;
        let (names, id) = name.strip_suffix(".log")?.rsplit_once('-')?;
        let (pod, rest) = names.split_once('_')?;
        let (namespace, container) = rest.split_once('_')?;
        Some((
            id.get(..cgroup::SHORT_ID)?.into(),
            Workload::pod(namespace, pod, container),
        ))
    };
    links.filter_map(pod).collect()
}
