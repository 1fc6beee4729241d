//! The daemon's way into the history, and the retention that keeps its size.

pub mod batch;
pub mod retention;
pub mod writer;
