//! Keeps glibc's heap close to what is in use. Left alone, it gives each thread an arena, and each
//! arena keeps the most that it ever held.
#![allow(unsafe_code)]

use std::time::Duration;

pub const TRIM_EVERY: Duration = Duration::from_secs(10);

/// Makes all threads share one arena. Call it before the first thread starts.
pub fn share_one_arena() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it sets a number, and takes no pointer.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Gives free pages back to the system, such as those of a large answer or of sealing.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only free memory, under the allocator's lock.
    unsafe {
        libc::malloc_trim(0);
    }
}
