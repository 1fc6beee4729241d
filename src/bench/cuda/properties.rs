//! Describes what a GPU is made of, and works out its theoretical peaks.

use super::Module;

#[derive(Clone, Debug)]
pub struct Properties {
    pub capability: (u32, u32),
    pub multiprocessors: u32,
    pub threads_per_multiprocessor: u32,
    pub memory_bytes: u64,
    pub l2_bytes: u64,
    /// The bandwidth is `None` where the GPU shares the host's memory.
    pub memory_bytes_per_second: Option<f64>,
    pub fp32_per_fp64: u32,
}

impl Properties {
    /// Tells whether a file of kernels has run on a real GPU of this architecture.
    pub fn is_proven(&self, module: Module) -> bool {
        let is_deep = matches!(module, Module::Deep | Module::DeepMma | Module::DeepWgmma);
        self.capability == (9, 0) && !is_deep
    }

    /// Says why the GPU cannot run a file of kernels, if it cannot.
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

    /// Gives the size of a run's buffers. A run may take neither more than 2 GiB nor more than 5%
    /// of the GPU's memory, and that includes its context, its kernels and one more small
    /// allocation.
    pub fn arena_bytes(&self, context_bytes: u64) -> u64 {
        let limit = (self.memory_bytes / 20).min(2 << 30);
        (limit / 8 * 5).min(limit.saturating_sub(context_bytes / 4 * 5))
    }

    /// Gives the FP32 and the BF16 multiply-adds of one multiprocessor in one clock. Where a tensor
    /// rate is missing, it depends on the product and not on the architecture alone.
    fn multiply_adds(&self) -> Option<(f64, Option<f64>)> {
        match self.capability {
            (7, 0 | 5) => Some((64.0, None)),
            (8, 0) => Some((64.0, Some(1024.0))),
            (9, 0) => Some((128.0, Some(2048.0))),
            (8, 6 | 9) | (10, 0) => Some((128.0, None)),
            _ => None,
        }
    }

    fn peak(&self, multiply_adds: f64, sm_clock_hertz: Option<f64>) -> Option<f64> {
        Some(2.0 * multiply_adds * f64::from(self.multiprocessors) * sm_clock_hertz?)
    }

    pub fn fp32_peak(&self, sm_clock_hertz: Option<f64>) -> Option<f64> {
        self.peak(self.multiply_adds()?.0, sm_clock_hertz)
    }

    pub fn fp64_peak(&self, sm_clock_hertz: Option<f64>) -> Option<f64> {
        Some(self.fp32_peak(sm_clock_hertz)? / f64::from(self.fp32_per_fp64.max(1)))
    }

    pub fn tensor_peak(&self, sm_clock_hertz: Option<f64>) -> Option<f64> {
        self.peak(self.multiply_adds()?.1?, sm_clock_hertz)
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
        let teraflops = |peak: Option<f64>| (peak.unwrap() / 1e11).round() / 10.0;
        assert_eq!(teraflops(a100().fp32_peak(Some(1.41e9))), 19.5);
        assert_eq!(teraflops(a100().fp64_peak(Some(1.41e9))), 9.7);
        assert_eq!(teraflops(a100().tensor_peak(Some(1.41e9))), 311.9);
    }

    #[test]
    fn an_unknown_architecture_or_clock_has_no_peak() {
        let future = Properties {
            capability: (14, 0),
            ..a100()
        };
        assert_eq!(future.fp32_peak(Some(1e9)), None);
        assert_eq!(a100().fp32_peak(None), None);
    }

    #[test]
    fn buffers_shrink_with_the_card_and_make_room_for_the_context() {
        for (total, context, arena) in [
            (81920, 530, 1280),
            (16384, 100, 511),
            (10240, 240, 212),
            (2048, 200, 0),
        ] {
            let properties = Properties {
                memory_bytes: total << 20,
                ..a100()
            };
            assert_eq!(properties.arena_bytes(context << 20) >> 20, arena);
        }
    }
}
