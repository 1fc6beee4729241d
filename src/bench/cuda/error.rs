//! Lists the ways in which work on a GPU can go wrong.

use cudarc::driver::DriverError;
use cudarc::driver::sys::CUresult;

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// The GPU computed or moved something other than what it was asked to.
    #[error("{0}")]
    Wrong(String),
    /// A kernel's output was wrong all over, as it would be if this architecture laid out or rounded
    /// its operands in a way that the kernel does not expect.
    #[error("{0}")]
    Garbled(String),
    /// This GPU cannot run the benchmark.
    #[error("{0}")]
    Unsupported(String),
    #[error("CUDA failed with {:?} ({}); see `gpuvitals doctor` and the kernel log", .0.0, .0.0 as u32)]
    Cuda(#[from] DriverError),
    #[error("{0}")]
    Other(String),
}

impl RunError {
    pub fn is_out_of_memory(&self) -> bool {
        matches!(
            self,
            Self::Cuda(DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY))
        )
    }
}
