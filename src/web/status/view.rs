//! Picks the part of a snapshot that one page shows.

use crate::health;
use crate::model::{GpuSnapshot, Snapshot, Timestamp};

pub struct View {
    pub now: Timestamp,
    /// A close-up is the page of one GPU.
    pub is_close_up: bool,
    pub host_problems: Vec<String>,
    pub gpus: Vec<GpuSnapshot>,
}

impl View {
    /// Shows every GPU, or only the one with the `chosen` index.
    pub fn of(mut snapshot: Snapshot, chosen: Option<u32>) -> Self {
        (snapshot.gpus).retain(|state| chosen.is_none_or(|index| index == state.gpu.index));
        Self {
            now: snapshot.at.wall,
            is_close_up: chosen.is_some(),
            host_problems: health::host_problems(&snapshot),
            gpus: snapshot.gpus,
        }
    }
}
