//! Puts the deep check's load on one GPU. Each round writes a pattern to the memory, heats the GPU
//! with arithmetic in every format, and then checks that the pattern is still there.

use std::time::{Duration, Instant};

use super::guard::Guard;
use super::round::round;
use crate::bench::Benchmark::{self, *};
use crate::bench::cuda::{Device, Module, RunError};
use crate::bench::deep::LEAST_ROUNDS;
use crate::bench::methods::stress::{PROBLEM_BYTES, Stress};
use crate::bench::methods::sweep::Sweep;
use crate::bench::protocol::Message;
use crate::child::Parent;
use crate::model::{Clock, SystemClock};

const LONGEST_ROUND: Duration = Duration::from_secs(1);

/// A round runs its kernels in this order, and shares its time among them by weight. Tensor cores
/// draw the most power, so they get most of the time, and the others stand between them. Where a
/// GPU has both kinds of tensor instruction, the reported speed is that of the later one.
const ROUND: [(Benchmark, Module, u32); 11] = [
    (DeepTf32, Module::DeepMma, 2),
    (DeepTf32, Module::DeepWgmma, 24),
    (DeepFp16, Module::DeepMma, 2),
    (DeepFp16, Module::DeepWgmma, 24),
    (DeepFp64, Module::Deep, 2),
    (DeepFp8, Module::DeepWgmma, 24),
    (DeepInt8, Module::DeepMma, 2),
    (DeepInt8, Module::DeepWgmma, 24),
    (DeepFp32, Module::Deep, 2),
    (DeepBf16, Module::DeepMma, 2),
    (DeepBf16, Module::DeepWgmma, 24),
];
/// `mma.sync` gets this weight on a GPU that has no `wgmma`.
const ONLY_TENSOR_WEIGHT: u32 = 24;

/// A part has one benchmark's kernels, each with its weight.
type Part = (Benchmark, Vec<(Stress, u32)>);

pub fn run(guard: &Guard, duration: Duration, parent: &Parent) -> Result<(), RunError> {
    let start = Instant::now();
    let mut device = guard.open_device()?;
    if let Some(reason) = device.properties.refusal(Module::Deep) {
        return Err(RunError::Other(reason.into()));
    }
    let mut parts = prepare(&mut device, parent)?;
    let mut sweep = Sweep::new(&mut device)?;
    guard.settle();
    parent.send(&Message::Sweeping {
        bytes: sweep.bytes(),
    });
    let weights = parts.iter().flat_map(|(_, kernels)| kernels);
    let weights: u32 = weights.map(|(_, weight)| weight).sum();
    let unit = LONGEST_ROUND.min(duration / (2 * LEAST_ROUNDS)) / weights;
    let mut last_round = Duration::ZERO;
    for done in 0.. {
        if done >= LEAST_ROUNDS && start.elapsed() + last_round > duration {
            break;
        }
        let (round_start, started) = (Instant::now(), SystemClock.now().wall);
        let written = sweep.write(&mut device)?;
        let mut outcomes = Vec::new();
        for (benchmark, kernels) in &mut parts {
            let mut each = kernels.iter_mut();
            let rate = each.try_fold(0.0, |_, (kernel, weight)| {
                kernel.run(&mut device, unit * *weight)
            });
            outcomes.push((*benchmark, rate));
        }
        let conditions = guard.conditions(&[guard.clocks()]);
        outcomes.push((DeepMemory, sweep.check(&mut device).map(|()| written)));
        for (benchmark, outcome) in outcomes {
            let properties = &device.properties;
            parent.send(&round(
                guard,
                properties,
                benchmark,
                started,
                &conditions,
                outcome,
            )?);
        }
        last_round = round_start.elapsed();
    }
    Ok(())
}

fn prepare(device: &mut Device, parent: &Parent) -> Result<Vec<Part>, RunError> {
    let problem = device.allocate(PROBLEM_BYTES)?;
    let has_wgmma = device.properties.refusal(Module::DeepWgmma).is_none();
    let mut parts = Vec::new();
    for rows in ROUND.chunk_by(|a, b| a.0 == b.0) {
        let (benchmark, mut kernels) = (rows[0].0, Vec::new());
        if let Some(reason) = device.properties.refusal(benchmark.module()) {
            let reason = reason.into();
            parent.send(&Message::Unsupported { benchmark, reason });
            continue;
        }
        let format = benchmark.name().trim_start_matches("deep_");
        for &(_, module, weight) in rows {
            let weight = match module {
                Module::DeepWgmma if !has_wgmma => continue,
                Module::DeepMma if !has_wgmma => ONLY_TENSOR_WEIGHT,
                _ => weight,
            };
            kernels.push((Stress::new(device, format, module, problem)?, weight));
        }
        parts.push((benchmark, kernels));
    }
    Ok(parts)
}
