//! Defines what a source of workloads is, and what one read of it gives.

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use super::device::Device;
use crate::model::{Gpu, Workload};

/// An origin names a source, and is its `source` label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin(pub &'static str);

impl Origin {
    pub const RESERVATIONS: Self = Self("reservations");
    /// This source names the users of a GPU, and lists no holders.
    pub const PROC: Self = Self("proc");
}

/// The operator turns on a source of holders by giving its path to a flag.
#[derive(Debug)]
pub struct HolderSource {
    pub origin: Origin,
    pub flag: &'static str,
    pub variable: &'static str,
    pub value_name: &'static str,
    pub help: &'static str,
    /// The source is read every so many seconds, or intervals if those are shorter.
    pub every: u32,
    /// A read may block.
    pub read: fn(&Path) -> Listing,
}

/// An allocation is a device that a workload was given, whether it uses it or not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation {
    pub workload: Arc<Workload>,
    pub device: Device,
}

/// A listing is the result of one read of a source.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listing {
    /// The list is `None` if nothing could be read.
    pub holds: Option<Vec<Allocation>>,
    /// If there may be holders beside these, one line gives the cause and the remedy.
    pub problem: Option<String>,
}

impl Listing {
    /// Reads on a thread of its own, since a directory may be on a file system that hangs. The
    /// caller waits for no longer than `timeout`, and leaves a late thread behind.
    pub fn within(timeout: Duration, read: impl FnOnce() -> Self + Send + 'static) -> Self {
        let (sender, answer) = mpsc::channel();
        thread::spawn(move || sender.send(read()));
        let late = |_| Self::failed("reading it does not finish; check its file system".into());
        answer.recv_timeout(timeout).unwrap_or_else(late)
    }

    /// Tells whether a workload holds this GPU, which must not be split by MIG.
    pub fn holds(&self, gpu: &Gpu) -> bool {
        let mut holds = self.holds.iter().flatten();
        holds.any(|allocation| allocation.device.locate(gpu, &Vec::new()).is_some())
    }

    pub fn whole(holds: Vec<Allocation>) -> Self {
        Self {
            holds: Some(holds),
            problem: None,
        }
    }

    pub fn failed(problem: String) -> Self {
        Self {
            holds: None,
            problem: Some(problem),
        }
    }
}
