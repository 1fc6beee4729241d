//! How samples are laid out in the file. Released formats never change; see `docs/internals/file-format.md`.

pub mod block;
pub mod chunk;
pub mod codec;
pub mod head;
pub mod minutes;
pub mod weights;
