//! Defines the push format, which this crate shares with the daemon. Its Rust types are not a
//! stable interface.

mod fields;
pub mod limits;
mod message;
pub mod summary;
mod token;
mod values;

pub use fields::{AllocatorField, CopyField, DistributedField, Field, GpuField, Group, Quantity};
pub use message::{Instruction, Push, Refusal, as_name};
pub use summary::Summary;
pub use token::read_token;
pub use values::{Amount, Values, raise};

/// Instructions count under this name once there is no room for their own.
pub const OTHER_INSTRUCTIONS: &str = "(other)";
