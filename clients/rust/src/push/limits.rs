//! Sets the limits on pushes, which the clients keep to and the daemon enforces.

use std::time::Duration;

pub const BODY_BYTES: usize = 128 << 10;
/// The name of an application, a run, a GPU or an instruction may be this long.
pub const NAME_BYTES: usize = 128;
pub const TOKEN_FILE_BYTES: u64 = 4096;
pub const APPS: usize = 64;
/// All runs together may have this many ranks that have not ended.
pub const RANKS: usize = 1024;
/// One rank may have this many instruction names. In one application, as many names get series of
/// their own.
pub const INSTRUCTIONS: usize = 256;
/// All ranks together may have this many instruction names, so that their state fits into one
/// commit.
pub const INSTRUCTIONS_IN_ALL: usize = 16_384;
/// After this long without a push, a rank has ended.
pub const SILENCE: Duration = Duration::from_mins(5);
/// After this long without a push, a run leaves memory, and its gauges go.
pub const RUN_MEMORY: Duration = Duration::from_mins(15);
/// After this long without a push, an application's counters go.
pub const APP_MEMORY: Duration = Duration::from_hours(24);
