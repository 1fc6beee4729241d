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
    /// Gives the module's PTX, and the place where its checksum is kept.
    fn file(self) -> (&'static str, &'static OnceLock<u32>) {
        macro_rules! file {
            ($name:literal) => {{
                static CHECKSUM: OnceLock<u32> = OnceLock::new();
                (include_str!(concat!("../kernels/ptx/", $name)), &CHECKSUM)
            }};
        }
        match self {
            Self::Memory => file!("memory.ptx"),
            Self::Fma => file!("fma.ptx"),
            Self::Mma => file!("mma.ptx"),
            Self::Wgmma => file!("wgmma.ptx"),
            Self::Deep => file!("deep.ptx"),
            Self::DeepMma => file!("deep_mma.ptx"),
            Self::DeepWgmma => file!("deep_wgmma.ptx"),
        }
    }

    pub fn ptx(self) -> &'static str {
        self.file().0
    }

    pub fn checksum(self) -> u32 {
        let (ptx, checksum) = self.file();
        *checksum.get_or_init(|| crc32fast::hash(ptx.as_bytes()))
    }
}
