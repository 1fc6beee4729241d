//! Decides what needs an operator's attention. The rules are pure functions of values and a time.

pub mod hang;
pub mod loss;
mod marks;

use std::sync::Arc;

pub use marks::{activity, host_problems, marks};

use crate::model::catalogue::derived::FAULT;
use crate::model::{Fault, Sample, Snapshot};

/// Gives each GPU of a snapshot its faults, and their series.
pub fn assess(snapshot: &mut Snapshot) {
    for position in 0..snapshot.gpus.len() {
        let is_hung = hang::is_hung(&snapshot.gpus[position], &snapshot.gpus);
        let gpu = &mut snapshot.gpus[position];
        gpu.faults.extend(is_hung.then_some(Fault::JobHang));
        gpu.faults
            .extend(gpu.has_small_loss.then_some(Fault::SmallLoss));
        for fault in &gpu.faults {
            let labels = fault.labels().map(Into::into).into();
            gpu.samples
                .add(Arc::new([Sample::labelled(&FAULT, labels, 1.0)]));
        }
    }
}
