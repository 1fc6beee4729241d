//! Writes known data to the GPU's memory, and checks that it comes back. `kernels/memory.cu`
//! explains the data.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::bench::cuda::{Buffer, Device, Module, RunError};

pub const VECTOR_BYTES: u64 = 16;

/// Word `i` of a pattern is `first + i * step`, in wrapping arithmetic.
#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    first: u32,
    step: u32,
}

impl Pattern {
    pub const ZERO: Self = Self { first: 0, step: 0 };

    /// Gives a pattern that differs in every word from all before it, so that old data cannot pass
    /// a check.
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

    /// Gives the pattern with every bit flipped.
    pub fn inverted(self) -> Self {
        Self::new(!self.first, self.step.wrapping_neg())
    }

    /// Gives the pattern as it goes on after `bytes`.
    pub fn after(self, bytes: u64) -> Self {
        let passed = self.step.wrapping_mul((bytes / 4) as u32);
        Self::new(self.first.wrapping_add(passed), self.step)
    }

    pub fn plus(self, scale: u32, other: Self) -> Self {
        Self {
            first: self.first.wrapping_add(scale.wrapping_mul(other.first)),
            step: self.step.wrapping_add(scale.wrapping_mul(other.step)),
        }
    }

    pub fn sum(self, words: u64) -> u32 {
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

    /// Counts the words in `buffer` that differ from the pattern.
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
