//! Simulates the demo's application, which is a training run on four ranks.

use std::time::Duration;

use crate::apps::AllocatorField::{Allocated, Reserved};
use crate::apps::DistributedField::*;
use crate::apps::GpuField::*;
use crate::apps::{Amount, Apps, Instruction, Push};

const RANKS: u32 = 4;

/// Pushes each rank's values as they are when the run has lasted for `elapsed`.
pub fn push(apps: &Apps, elapsed: Duration) {
    for rank in 0..RANKS {
        // A push is refused only when real applications have taken all the room.
        let _ = apps.accept(&values(rank, elapsed));
    }
}

fn values(rank: u32, elapsed: Duration) -> Push {
    let seconds = elapsed.as_secs_f64();
    // Work comes in waves, but never goes backwards.
    let work = seconds + 8.0 * (seconds / 20.0).sin();
    let steps = (work * 6.0).floor();
    let computation = work * (0.56 + 0.03 * f64::from(rank));
    let instruction = |name: &str, calls: f64, share: f64| Instruction {
        name: name.into(),
        count: Amount(steps * calls),
        seconds: Amount(computation * share),
    };
    let per_step = [
        (ExecutedInstructions, 44.0),
        (AllocCount, 3.0),
        (AllocTime, 9e5),
        (AllocSuccessCount, 3.0),
        (AllocSuccessTime, 9e5),
        (AllocFailedCount, 0.0),
        (AllocReuseCount, 41.0),
        (DeAllocCount, 3.0),
        (DeAllocTime, 4e5),
        (ToDevCount, 2.0),
        (ToDevTime, 6e6),
        (FromDevCount, 1.0),
        (FromDevTime, 1e6),
    ];
    let distributed = [
        (ComputationTime, computation),
        (CommunicationTime, work * 0.71 - computation),
        (Synchronizations, steps),
        (BytesTransferred, steps * 268e6),
    ];
    let allocator = [(Allocated, 48e9 + steps % 7.0 * 1e9), (Reserved, 58e9)];
    Push {
        app: "demo-training".into(),
        run: "simulated".into(),
        rank,
        sequence: elapsed.as_millis() as u64,
        gpu_statistics: per_step
            .into_iter()
            .map(|(field, each)| (field, steps * each))
            .collect(),
        distributed: distributed.into_iter().collect(),
        allocator: allocator.into_iter().collect(),
        instructions: vec![
            instruction("matmul", 24.0, 0.62),
            instruction("attention", 12.0, 0.3),
            instruction("layer_norm", 8.0, 0.08),
        ],
        ..Push::default()
    }
}
