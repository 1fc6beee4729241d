//! Describes who holds or uses a GPU, and what they took of it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Labels, Timestamp, Uuid};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum WorkloadKind {
    Pod,
    Job,
    Docker,
    Containerd,
    Podman,
    /// The workload is a container whose cgroup does not name its runtime.
    Container,
    Unit,
    Unknown,
    /// Workloads for whose series there is no room are summed under this kind. It sorts last.
    Other,
}

impl WorkloadKind {
    pub const ALL: [Self; 9] = [
        Self::Pod,
        Self::Job,
        Self::Docker,
        Self::Containerd,
        Self::Podman,
        Self::Container,
        Self::Unit,
        Self::Unknown,
        Self::Other,
    ];

    /// Gives the value of the `kind` label.
    pub fn label(self) -> &'static str {
        match self {
            Self::Pod => "pod",
            Self::Job => "job",
            Self::Docker => "docker",
            Self::Containerd => "containerd",
            Self::Podman => "podman",
            Self::Container => "container",
            Self::Unit => "unit",
            Self::Unknown => "unknown",
            Self::Other => "other",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Workload {
    pub kind: WorkloadKind,
    pub name: String,
    /// The namespace and the container are empty except for a pod whose name is known.
    pub namespace: String,
    pub container: String,
}

impl Workload {
    pub fn new(kind: WorkloadKind, name: &str) -> Arc<Self> {
        Arc::new(Self {
            kind,
            name: name.into(),
            namespace: String::new(),
            container: String::new(),
        })
    }

    pub fn pod(namespace: &str, name: &str, container: &str) -> Arc<Self> {
        Arc::new(Self {
            kind: WorkloadKind::Pod,
            name: name.into(),
            namespace: namespace.into(),
            container: container.into(),
        })
    }

    /// Gives the labels that every workload's series starts with, and then `more`.
    pub fn labels(&self, more: &[&str]) -> Labels {
        let own = [&*self.name, &self.namespace, &self.container];
        let texts = own.iter().chain(more).map(|&text| text.to_owned().into());
        [self.kind.label().into()]
            .into_iter()
            .chain(texts)
            .collect()
    }
}

/// A usage says what one workload took of one GPU in the span `(start, end]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub workload: Arc<Workload>,
    pub gpu: Uuid,
    pub start: Timestamp,
    pub end: Timestamp,
    pub amounts: Amounts,
}

impl Usage {
    pub fn add(&mut self, more: &Self) {
        (self.start, self.end) = (self.start.min(more.start), self.end.max(more.end));
        self.amounts.add(&more.amounts);
    }
}

/// Amounts add up over time. One that could not be read is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Amounts {
    /// The workload held the GPU, or a part of it, for this long.
    pub held_seconds: f64,
    /// This much of the GPU's time was the workload's part. All workloads together have at most one
    /// second a second.
    pub gpu_seconds: f64,
    /// The busy time could have been this long at most.
    pub measured_seconds: f64,
    pub busy_seconds: Option<f64>,
    /// The workload ran nothing for this part of `gpu_seconds`.
    pub idle_seconds: Option<f64>,
    /// Power or heat held the clocks down for this part of `gpu_seconds`.
    pub throttled_seconds: Option<f64>,
    pub energy_joules: Option<f64>,
    pub peak_memory_bytes: Option<f64>,
}

impl Amounts {
    /// Scales the amounts down to a `part` of the time that they cover. The peak stays as it is.
    pub fn scale(&mut self, part: f64) {
        let known = [
            &mut self.held_seconds,
            &mut self.gpu_seconds,
            &mut self.measured_seconds,
        ];
        let optional = [
            &mut self.busy_seconds,
            &mut self.idle_seconds,
            &mut self.throttled_seconds,
            &mut self.energy_joules,
        ];
        for amount in known.into_iter().chain(optional.into_iter().flatten()) {
            *amount *= part;
        }
    }

    pub fn add(&mut self, more: &Self) {
        fn join(own: &mut Option<f64>, more: Option<f64>, by: fn(f64, f64) -> f64) {
            *own = own.iter().copied().chain(more).reduce(by);
        }
        let sum = |a, b| a + b;
        self.held_seconds += more.held_seconds;
        self.gpu_seconds += more.gpu_seconds;
        self.measured_seconds += more.measured_seconds;
        join(&mut self.busy_seconds, more.busy_seconds, sum);
        join(&mut self.idle_seconds, more.idle_seconds, sum);
        join(&mut self.throttled_seconds, more.throttled_seconds, sum);
        join(&mut self.energy_joules, more.energy_joules, sum);
        join(
            &mut self.peak_memory_bytes,
            more.peak_memory_bytes,
            f64::max,
        );
    }
}
