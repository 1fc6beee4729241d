//! Simulates the demo's workloads. There are a training pod, three served models of which two share
//! a GPU, short jobs, and a notebook that holds a GPU and does nothing.

use std::sync::Arc;

use super::processes::{Owner, Owners};
use super::{Allocation, Device};
use crate::model::{Timestamp, Workload, WorkloadKind};

/// Gives the workload of each simulated process. A process's id is 100 times its GPU's index, plus
/// 1 or 2.
fn workloads(now: Timestamp) -> Vec<(u32, Arc<Workload>)> {
    let training = Workload::pod("demo-research", "pretrain-0", "trainer");
    let mut all = Vec::from([1, 101, 201, 301].map(|pid| (pid, training.clone())));
    all.extend([
        (401, Workload::pod("demo-serving", "chat-0", "server")),
        (501, Workload::pod("demo-serving", "embeddings-0", "server")),
        (502, Workload::pod("demo-serving", "reranker-0", "server")),
        (701, Workload::pod("demo-research", "notebook-0", "jupyter")),
    ]);
    // The job holds its GPU from a little before its work to a little after.
    let time = now.0 / 1000 + 5;
    if time % 50 < 30 {
        let id = (time / 50 % 100_000).to_string();
        all.push((601, Workload::new(WorkloadKind::Job, &id)));
    }
    all
}

pub fn holds(now: Timestamp) -> Vec<Allocation> {
    let allocation = |(pid, workload)| Allocation {
        workload,
        device: Device::Index(pid / 100, None),
    };
    workloads(now).into_iter().map(allocation).collect()
}

pub fn owners(now: Timestamp) -> Owners {
    let owner = |(pid, workload)| {
        let program = "python".into();
        (
            pid,
            Arc::new(Owner {
                program,
                ..Owner::new(workload, true)
            }),
        )
    };
    workloads(now).into_iter().map(owner).collect()
}
