//! Memory bandwidth: copy, triad and read. `kernels/memory.cu` explains the data.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::bench::Benchmark;
use crate::bench::cuda::device::{Buffer, Device};
use crate::bench::suite::Module;
use crate::bench::worker::RunError;
use crate::bench::worker::session::{Config, Plan};

pub const VECTOR_BYTES: u64 = 16;
pub const LARGEST_TILE_BYTES: u64 = 1024 * 8 * VECTOR_BYTES;

/// Word `i` is `first + i * step`, wrapping.
#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    first: u32,
    step: u32,
}

impl Pattern {
    pub const ZERO: Self = Self { first: 0, step: 0 };

    /// One that differs in every word from all before it, so that old data cannot pass a check.
    pub fn fresh() -> Self {
        static MADE: AtomicU32 = AtomicU32::new(1);
        Self {
            first: MADE
                .fetch_add(1, Ordering::Relaxed)
                .wrapping_mul(0x85eb_ca6b),
            step: 0x9e37_79b1,
        }
    }

    pub const fn new(first: u32, step: u32) -> Self {
        Self { first, step }
    }

    /// The pattern with every bit the other way.
    pub fn inverted(self) -> Self {
        Self::new(!self.first, self.step.wrapping_neg())
    }

    /// The pattern as it goes on after `bytes`.
    pub fn after(self, bytes: u64) -> Self {
        let passed = self.step.wrapping_mul((bytes / 4) as u32);
        Self::new(self.first.wrapping_add(passed), self.step)
    }

    fn plus(self, scale: u32, other: Self) -> Self {
        Self {
            first: self.first.wrapping_add(scale.wrapping_mul(other.first)),
            step: self.step.wrapping_add(scale.wrapping_mul(other.step)),
        }
    }

    fn sum(self, words: u64) -> u32 {
        let steps = (words * (words - 1) / 2) as u32;
        self.first
            .wrapping_mul(words as u32)
            .wrapping_add(self.step.wrapping_mul(steps))
    }

    pub fn write(self, device: &mut Device, buffer: Buffer) -> Result<Self, RunError> {
        let fill = device.kernel(
            Module::Memory,
            "fill",
            device.properties.multiprocessors * 8,
            256,
        )?;
        device.launch(
            fill,
            &[
                buffer.address,
                buffer.bytes / 4,
                self.first.into(),
                self.step.into(),
            ],
        )?;
        Ok(self)
    }

    pub fn check(self, device: &mut Device, buffer: Buffer) -> Result<(), RunError> {
        match self.count_wrong(device, buffer)? {
            0 => Ok(()),
            wrong => Err(RunError::Wrong(format!(
                "{wrong} of {} words were wrong",
                buffer.bytes / 4
            ))),
        }
    }

    /// The number of words in `buffer` that differ from the pattern.
    pub fn count_wrong(self, device: &mut Device, buffer: Buffer) -> Result<u32, RunError> {
        let count = device.kernel(
            Module::Memory,
            "count_right",
            device.properties.multiprocessors * 8,
            256,
        )?;
        let arguments = [
            buffer.address,
            buffer.bytes / VECTOR_BYTES,
            self.first.into(),
            self.step.into(),
            device.tally(),
        ];
        device.launch(count, &arguments)?;
        Ok(((buffer.bytes / 4) as u32).wrapping_sub(device.take_tally()?))
    }
}

pub fn plan(device: &Device) -> Result<Plan, RunError> {
    if device.arena.bytes < 4 * device.properties.l2_bytes {
        return Err(RunError::Unsupported(
            "the memory that a run may take is not well beyond the L2 cache".into(),
        ));
    }
    // With `blocks_per_sm` 0, each tile has a block of its own.
    let parameters: [(&str, &[i64]); 4] = [
        ("threads", &[128, 256, 512, 1024]),
        ("blocks_per_sm", &[0, 2, 4, 8, 16, 32]),
        ("unroll", &[1, 2, 4, 8]),
        ("streaming", &[0, 1]),
    ];
    Plan::new(
        &parameters,
        |_| true,
        "threads=256,blocks_per_sm=4,unroll=1,streaming=0",
    )
}

/// Bytes read plus bytes written a second.
pub fn sample(
    device: &mut Device,
    benchmark: Benchmark,
    config: Config<'_>,
    seconds: f64,
) -> Result<f64, RunError> {
    let (name, buffers) = match benchmark {
        Benchmark::MemoryCopy => ("copy", 2),
        Benchmark::MemoryTriad => ("triad", 3),
        _ => ("read", 1),
    };
    let arena = device.arena;
    let [a, b, c] = [0, 1, 2].map(|index| arena.part(index % buffers, buffers));
    let (threads, unroll, vectors) = (
        config.get("threads"),
        config.get("unroll"),
        a.bytes / VECTOR_BYTES,
    );
    let blocks = match config.get("blocks_per_sm") {
        0 => vectors as u32 / (threads * unroll),
        each => each * device.properties.multiprocessors,
    };
    let kernel = device.kernel(
        Module::Memory,
        &format!("{name}_{unroll}_{}", config.get("streaming")),
        blocks,
        threads,
    )?;
    let source = Pattern::fresh().write(device, b)?;
    let time = |device: &mut Device, arguments: &[u64]| {
        device.time_for(seconds, |device| device.launch(kernel, arguments))
    };
    let timing = match benchmark {
        Benchmark::MemoryCopy => {
            let timing = time(device, &[a.address, b.address, vectors])?;
            source.check(device, a)?;
            timing
        }
        Benchmark::MemoryTriad => {
            const SCALE: u32 = 6;
            let scaled = Pattern::fresh().write(device, c)?;
            let timing = time(
                device,
                &[a.address, b.address, c.address, SCALE.into(), vectors],
            )?;
            source.plus(SCALE, scaled).check(device, a)?;
            timing
        }
        _ => {
            let timing = time(device, &[b.address, vectors, device.tally()])?;
            if device.take_tally()? != source.sum(b.bytes / 4).wrapping_mul(timing.repetitions) {
                return Err(RunError::Wrong(
                    "the sum of the words read was wrong".into(),
                ));
            }
            // Over an even number of passes, a flipped high bit cancels out of the sum.
            source.check(device, b)?;
            timing
        }
    };
    Ok(arena.bytes as f64 / timing.seconds)
}
