//! Writes the daemon's records to the history, and keeps the history within its limits.

mod batch;
pub mod retention;
pub mod writer;
