//! Logged samples are staged in a temporary file, and then merged into the history.

mod merge;
pub mod staging;
