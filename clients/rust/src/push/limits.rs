//! The limits on pushes, which the clients keep to and the daemon enforces.

use std::time::Duration;

pub const BODY_BYTES: usize = 128 << 10;
/// Of the name of an application, a run, a GPU or an instruction.
pub const NAME_BYTES: usize = 128;
pub const TOKEN_FILE_BYTES: u64 = 4096;
pub const APPS: usize = 64;
/// Ranks that have not ended, of all runs together.
pub const RANKS: usize = 1024;
/// Names in one rank's run, and names with series of their own in one application.
pub const INSTRUCTIONS: usize = 256;
/// Names in all ranks together. With it, the state of all ranks fits into one commit.
pub const INSTRUCTIONS_IN_ALL: usize = 16_384;
/// After this long without a push, a rank has ended.
pub const SILENCE: Duration = Duration::from_mins(5);
/// After this long without a push, a run leaves memory, and its gauges go.
pub const RUN_MEMORY: Duration = Duration::from_mins(15);
/// After this long without a push, an application's counters go.
pub const APP_MEMORY: Duration = Duration::from_hours(24);
