//! Puts a thin layer over the CUDA driver. Only a benchmark's child process calls the driver.

mod device;
mod error;
mod module;
mod properties;

pub use device::{Buffer, Device, Kernel};
pub use error::RunError;
pub use module::Module;
pub use properties::Properties;
