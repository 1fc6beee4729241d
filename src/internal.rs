//! What this package's own tests and benchmarks reach into. It may change in any release.

pub mod apps {
    pub use crate::apps::{
        AllocatorField, Amount, Apps, CopyField, DistributedField, Field, GpuField, Group,
        Instruction, Outcome, Push, RunStore, Values, limits, metric_of, read_token,
    };
}

pub mod child {
    pub use crate::child::{Child, Received};
}

pub mod exposition {
    pub use crate::exposition::{Exposition, Names};
}

pub mod health {
    pub use crate::health::assess;
}

pub mod import {
    pub use crate::import::{Contents, Error, Log, LogGpu, Options, Row, identify};
}

pub mod probe {
    pub use crate::probe::{Options, demo};
}

pub mod reservations {
    pub use crate::reservations::{Claim, Claims, Holder};
}

pub mod web {
    pub use crate::web::{Access, limits};
}

pub mod workloads {
    pub use crate::workloads::{
        Accounting, Allocation, Device, Limits, Listing, Origin, Owners, Processes, sources,
    };
}
