//! What a card is made of, and the peaks that follow from it.

use crate::bench::Benchmark;
use crate::bench::suite::Module;

#[derive(Clone, Debug)]
pub struct Properties {
    pub capability: (u32, u32),
    pub multiprocessors: u32,
    pub threads_per_multiprocessor: u32,
    pub memory_bytes: u64,
    pub l2_bytes: u64,
    /// `None` where the GPU shares the host's memory.
    pub memory_bytes_per_second: Option<f64>,
    pub fp32_per_fp64: u32,
}

impl Properties {
    /// Whether every kernel has run on a real card of this architecture.
    pub fn is_proven(&self) -> bool {
        self.capability == (9, 0)
    }

    /// Why the card cannot run a file of kernels, if it cannot.
    pub fn refusal(&self, module: Module) -> Option<&'static str> {
        match module {
            _ if self.capability < (7, 0) => Some("the kernels need Volta or later"),
            Module::Wgmma | Module::DeepWgmma if self.capability != (9, 0) => {
                Some("only Hopper has wgmma")
            }
            Module::Mma | Module::DeepMma if self.capability < (8, 0) => {
                Some("the tensor kernels need Ampere or later")
            }
            _ => None,
        }
    }

    /// The size of a run's buffers. A run may take 2 GiB and 5% of the card, with its context, its
    /// kernels and one more small allocation.
    pub fn arena_bytes(&self, context_bytes: u64) -> u64 {
        let limit = (self.memory_bytes / 20).min(2 << 30);
        (limit / 8 * 5).min(limit.saturating_sub(context_bytes / 4 * 5))
    }

    /// The theoretical limit, at the clock that the multiprocessors ran at.
    pub fn peak(&self, benchmark: Benchmark, sm_clock_hertz: Option<f64>) -> Option<f64> {
        // Multiply-adds a multiprocessor and clock. Where a tensor rate is missing, it depends on
        // the product and not on the architecture alone.
        let rates = match self.capability {
            (7, 0 | 5) => Some((64.0, None)),
            (8, 0) => Some((64.0, Some(1024.0))),
            (9, 0) => Some((128.0, Some(2048.0))),
            (8, 6 | 9) | (10, 0) => Some((128.0, None)),
            _ => None,
        };
        let multiply_adds = match benchmark {
            _ if benchmark.is_memory() => {
                return self.memory_bytes_per_second;
            }
            Benchmark::Fp32 => rates?.0,
            Benchmark::Fp64 => rates?.0 / f64::from(self.fp32_per_fp64.max(1)),
            Benchmark::TensorMma | Benchmark::TensorWgmma => rates?.1?,
            _ => return None,
        };
        Some(2.0 * multiply_adds * f64::from(self.multiprocessors) * sm_clock_hertz?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn a100() -> Properties {
        Properties {
            capability: (8, 0),
            multiprocessors: 108,
            threads_per_multiprocessor: 2048,
            memory_bytes: 80 << 30,
            l2_bytes: 40 << 20,
            memory_bytes_per_second: Some(2.039e12),
            fp32_per_fp64: 2,
        }
    }

    #[test]
    fn peaks_match_the_data_sheet() {
        let teraflops =
            |benchmark| (a100().peak(benchmark, Some(1.41e9)).unwrap() / 1e11).round() / 10.0;
        assert_eq!(teraflops(Benchmark::Fp32), 19.5);
        assert_eq!(teraflops(Benchmark::Fp64), 9.7);
        assert_eq!(teraflops(Benchmark::TensorMma), 311.9);
    }

    #[test]
    fn an_unknown_architecture_or_clock_has_no_peak() {
        let future = Properties {
            capability: (14, 0),
            ..a100()
        };
        assert_eq!(future.peak(Benchmark::Fp32, Some(1e9)), None);
        assert_eq!(a100().peak(Benchmark::Fp32, None), None);
    }

    #[test]
    fn buffers_shrink_with_the_card_and_make_room_for_the_context() {
        for (properties, context, arena) in [
            (81920, 530, 1280),
            (16384, 100, 511),
            (10240, 240, 212),
            (2048, 200, 0),
        ] {
            let properties = Properties {
                memory_bytes: properties << 20,
                ..a100()
            };
            assert_eq!(properties.arena_bytes(context << 20) >> 20, arena);
        }
    }
}
