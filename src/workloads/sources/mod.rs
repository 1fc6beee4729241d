//! Reads the sources that say which workload holds which GPU.

pub mod job_mapping;
pub mod kubelet;
pub mod reservations;

use std::path::PathBuf;
use std::time::Duration;

use super::listing::{HolderSource, Listing};

/// A source that is listed here gets its flag, its thread, its metric and its row in `doctor`.
pub static ALL: &[&HolderSource] = &[&kubelet::SOURCE, &job_mapping::SOURCE];

/// The operator has given these places to read workloads from.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    pub holders: Vec<(&'static HolderSource, PathBuf)>,
    pub container_log_dir: PathBuf,
    pub proc_dir: PathBuf,
}

impl Sources {
    /// Reads every source of holders, as one listing.
    pub fn read_within(&self, timeout: Duration) -> Listing {
        let sources = self.holders.clone();
        Listing::within(timeout, move || {
            let (mut holds, mut problem) = (Vec::new(), None);
            for listing in sources.iter().map(|(source, path)| (source.read)(path)) {
                holds.extend(listing.holds.into_iter().flatten());
                problem = problem.or(listing.problem);
            }
            let holds = Some(holds);
            Listing { holds, problem }
        })
    }
}
