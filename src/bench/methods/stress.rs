//! Runs the deep check's arithmetic. One kernel is launched again and again on fresh data, and
//! every result is checked. `kernels/deep.h` and `kernels/chains.h` explain the checks.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use super::compute::{LAUNCH_SECONDS, longer};
use crate::bench::cuda::{Buffer, Device, Kernel, Module, RunError};

/// These two sizes must match `Problem` in `kernels/deep.h`.
const PRODUCT_ELEMENTS: u32 = 64 * 256;
pub const PROBLEM_BYTES: u64 = (2 * 64 + 256) * 128 + 4 * PRODUCT_ELEMENTS as u64;
/// Beyond this many rounds, FP32 chains would no longer be exact.
const MOST_ROUNDS: u32 = 1 << 15;
/// This many launches cannot overflow the tally, yet keep the GPU from idling between two checks.
const MOST_LAUNCHES: u32 = 16;

pub struct Stress {
    kernel: Kernel,
    /// A tensor kernel needs matrices. The tuple has the kernel that makes them, their buffer and
    /// their format.
    matrices: Option<(Kernel, Buffer, u32)>,
    /// Each thread checks `results` values, and does `multiply_adds` in one round of its loop.
    results: u32,
    multiply_adds: u32,
    rounds: u32,
    launches: u32,
    seed: u32,
}

impl Stress {
    /// Takes the kernel of `module` for the number format `name`. `problem` has room for its
    /// matrices.
    pub fn new(
        device: &mut Device,
        name: &str,
        module: Module,
        problem: Buffer,
    ) -> Result<Self, RunError> {
        // The order is that of `Format` in `kernels/common.h`; the numbers are each line's length.
        let formats = [
            ("tf32", 32),
            ("fp16", 64),
            ("bf16", 64),
            ("fp8", 128),
            ("int8", 128),
        ];
        let format = (0..).zip(formats).find(|(_, (known, _))| *known == name);
        let length = format.map_or(0, |(_, (_, length))| length);
        // A tensor kernel's round is two products.
        let (prefix, threads, results, multiply_adds) = match module {
            Module::DeepWgmma => ("wgmma_", 384, 128, 2 * 128 * length),
            Module::DeepMma => ("mma_", 512, 16, 2 * 16 * length),
            _ => ("", 1024, 4, 256),
        };
        // Each multiprocessor gets two blocks, so that none is left out where two blocks fit on
        // one.
        let blocks =
            device.properties.multiprocessors * if module == Module::DeepWgmma { 1 } else { 2 };
        let maker = device.kernel(Module::Deep, "make_problem", PRODUCT_ELEMENTS / 128, 128)?;
        Ok(Self {
            kernel: device.kernel(module, &format!("checked_{prefix}{name}"), blocks, threads)?,
            matrices: format.map(|(format, _)| (maker, problem, format)),
            results,
            multiply_adds,
            rounds: 1,
            launches: 1,
            seed: RandomState::new().hash_one(()) as u32,
        })
    }

    /// Keeps the GPU busy for about `time`, and gives the operations a second.
    pub fn run(&mut self, device: &mut Device, time: Duration) -> Result<f64, RunError> {
        let (start, threads) = (Instant::now(), self.kernel.blocks * self.kernel.threads);
        let (mut operations, mut seconds) = (0.0, 0.0);
        loop {
            let launches = self.launches;
            let taken =
                device.time_once(|device| (0..launches).try_for_each(|_| self.launch(device)))?;
            let (slots, results) = (device.take_slots()?, launches * threads * self.results);
            Self::check(&slots, results, device.properties.multiprocessors)?;
            let each = taken / f64::from(launches);
            let is_long_enough = each >= LAUNCH_SECONDS / 2.0 || self.rounds == MOST_ROUNDS;
            if !is_long_enough {
                self.rounds = longer(self.rounds, each).min(MOST_ROUNDS);
                continue;
            }
            let rounds = f64::from(self.rounds) + self.matrices.map_or(0.0, |_| 0.5);
            operations +=
                2.0 * f64::from(launches * threads) * rounds * f64::from(self.multiply_adds);
            seconds += taken;
            let lap = start.elapsed().as_secs_f64();
            if lap >= time.as_secs_f64() {
                self.launches = 1;
                return Ok(operations / seconds);
            }
            // The wall clock decides, so that a slow GPU does not overrun the check's duration.
            let left = (time.as_secs_f64() - lap) / (each * lap / seconds);
            self.launches = (left.ceil() as u32).clamp(1, MOST_LAUNCHES);
        }
    }

    fn launch(&mut self, device: &mut Device) -> Result<(), RunError> {
        self.seed = self.seed.wrapping_add(1);
        let mut data = self.seed.into();
        if let Some((maker, problem, format)) = self.matrices {
            device.launch(maker, &[problem.address, format.into(), data])?;
            data = problem.address;
        }
        device.launch(self.kernel, &[data, self.rounds.into(), device.tally()])
    }

    /// Checks the tally, whose `slots` count the right and the wrong results of each multiprocessor
    /// in turn.
    fn check(slots: &[u32], results: u32, multiprocessors: u32) -> Result<(), RunError> {
        let counts = slots.as_chunks::<2>().0;
        let right = counts.iter().map(|[right, _]| *right);
        let wrong = results.wrapping_sub(right.fold(0, u32::wrapping_add));
        let failing = (0..).zip(counts).filter(|(_, [_, wrong])| *wrong > 0);
        let failing: Vec<String> = failing.map(|(id, _): (u32, _)| id.to_string()).collect();
        let place = match &failing[..] {
            [] if wrong == 0 => return Ok(()),
            [] => "missing".into(),
            [one] => format!("wrong on multiprocessor {one}"),
            few if few.len() <= 8 => format!("wrong on multiprocessors {}", few.join(", ")),
            many => format!("wrong on {} multiprocessors", many.len()),
        };
        // A flaw in the kernel would show all over the GPU, and a flaw in the GPU in a few places.
        let error = if wrong > results / 2 || failing.len() > multiprocessors as usize / 2 {
            RunError::Garbled
        } else {
            RunError::Wrong
        };
        Err(error(format!("{wrong} of {results} results were {place}")))
    }
}
