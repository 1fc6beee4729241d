//! Lays samples out in the file. A released format never changes, and
//! `docs/internals/file-format.md` describes it.

pub mod block;
pub mod chunk;
pub mod codec;
pub mod head;
pub mod minutes;
pub mod weights;
