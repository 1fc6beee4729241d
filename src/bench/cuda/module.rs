//! Carries the kernels in the binary, as the PTX that is compiled from `kernels`.

use std::sync::OnceLock;

/// A module is one file of kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Module {
    Memory,
    Fma,
    Mma,
    Wgmma,
    Deep,
    DeepMma,
    DeepWgmma,
}

impl Module {
    pub fn ptx(self) -> &'static str {
        match self {
            Self::Memory => include_str!("../kernels/ptx/memory.ptx"),
            Self::Fma => include_str!("../kernels/ptx/fma.ptx"),
            Self::Mma => include_str!("../kernels/ptx/mma.ptx"),
            Self::Wgmma => include_str!("../kernels/ptx/wgmma.ptx"),
            Self::Deep => include_str!("../kernels/ptx/deep.ptx"),
            Self::DeepMma => include_str!("../kernels/ptx/deep_mma.ptx"),
            Self::DeepWgmma => include_str!("../kernels/ptx/deep_wgmma.ptx"),
        }
    }

    pub fn checksum(self) -> u32 {
        static CHECKSUMS: [OnceLock<u32>; 7] = [const { OnceLock::new() }; 7];
        *CHECKSUMS[self as usize].get_or_init(|| crc32fast::hash(self.ptx().as_bytes()))
    }
}
