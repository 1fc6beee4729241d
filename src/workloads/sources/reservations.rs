//! Lists the jobs that hold GPUs through `gpuvitals reserve --job`.

use crate::model::{Workload, WorkloadKind};
use crate::reservations::{Claim, Claims, Holder};
use crate::workloads::{Allocation, Device, Listing};

/// Gives the jobs, and all the claims that could be read.
pub fn read(claims: &Claims) -> (Listing, Vec<Claim>) {
    let (mut known, mut problem) = (Vec::new(), None);
    for claim in claims.list() {
        match claim {
            Ok(claim) => known.push(claim),
            Err(error) => problem = Some(error.to_string()),
        }
    }
    let mut holds = Vec::new();
    for claim in &known {
        if let Holder::Job { id, .. } = &claim.holder {
            holds.extend(claim.gpus.iter().map(|gpu| Allocation {
                workload: Workload::new(WorkloadKind::Job, id),
                device: Device::Uuid(gpu.to_string(), None),
            }));
        }
    }
    let holds = Some(holds);
    (Listing { holds, problem }, known)
}
