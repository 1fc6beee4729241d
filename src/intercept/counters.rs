//! Keeps one rank's counters in a file that its processes and the relay all map into memory.
//!
//! This file is compiled into the binary and into the library, so it uses the standard library
//! only. Counting takes no lock and no system call, and what was counted outlives a killed process.
#![allow(unsafe_code, dead_code)]

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};

/// This variable names the folder of the library, the ranks' files and the relay's socket.
pub const FOLDER_VARIABLE: &str = "GPUVITALS_RUN_FOLDER";
/// This variable names the CUPTI to load if the program has none of its own.
pub const CUPTI_VARIABLE: &str = "GPUVITALS_CUPTI";
/// A rank's file has this name, followed by the rank's number.
pub const RANK_FILE: &str = "rank-";
const KERNELS: usize = 1024;
/// A longer name is cut, and can then no longer be demangled.
const NAME_BYTES: usize = 2024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Allocation,
    FailedAllocation,
    Free,
    Memset,
    ToDevice,
    FromDevice,
    OnDevice,
}

#[repr(C)]
pub struct Total {
    pub count: AtomicU64,
    pub nanoseconds: AtomicU64,
}

impl Total {
    pub fn add(&self, nanoseconds: u64) {
        self.count.fetch_add(1, Relaxed);
        self.nanoseconds.fetch_add(nanoseconds, Relaxed);
    }
}

#[repr(C)]
pub struct Kernel {
    pub total: Total,
    /// The length stays 0 until the name has been written.
    length: AtomicU64,
    name: [AtomicU8; NAME_BYTES],
}

impl Kernel {
    pub fn name(&self) -> Vec<u8> {
        let bytes = self.name.iter().take(self.length.load(Acquire) as usize);
        bytes.map(|byte| byte.load(Relaxed)).collect()
    }
}

#[repr(C)]
pub struct Counters {
    /// This many processes have begun to count and have not exited in order.
    pub processes: AtomicU64,
    /// The first GPU that memory was allocated on has this UUID, in two big-endian halves.
    pub gpu: [AtomicU64; 2],
    operations: [(Total, AtomicU64); Operation::OnDevice as usize + 1],
    /// NCCL's kernels add their device time to `communication`, and all others to `computation`.
    pub communication: Total,
    pub computation: Total,
    /// Work on the device is counted here if there is no room for its name.
    pub unnamed: Total,
    kernels_used: AtomicU64,
    kernels: [Kernel; KERNELS],
}

unsafe extern "C" {
    fn mmap(
        at: usize,
        bytes: usize,
        access: c_int,
        flags: c_int,
        fd: c_int,
        offset: i64,
    ) -> *mut c_void;
    fn posix_fallocate(fd: c_int, offset: i64, bytes: i64) -> c_int;
}

impl Counters {
    /// Maps a rank's file for the rest of this process's life, and makes it if it is new.
    pub fn open(file: &Path) -> io::Result<&'static Self> {
        const READ_AND_WRITE: c_int = 3;
        const SHARED: c_int = 1;
        let mut options = File::options();
        let file = options.read(true).write(true).create(true).open(file)?;
        let (fd, bytes) = (file.as_raw_fd(), size_of::<Self>());
        // SAFETY: the file is as long as the mapping, and has its room, so that no store can fault.
        // Every field is an atomic number, for which any bytes are a value.
        unsafe {
            match posix_fallocate(fd, 0, bytes as i64) {
                0 => {}
                code => return Err(io::Error::from_raw_os_error(code)),
            }
            match mmap(0, bytes, READ_AND_WRITE, SHARED, fd, 0) {
                failed if failed as isize == -1 => Err(io::Error::last_os_error()),
                memory => Ok(&*memory.cast()),
            }
        }
    }

    /// Gives the total of one kind of call, and the bytes that those calls copied.
    pub fn of(&self, operation: Operation) -> &(Total, AtomicU64) {
        &self.operations[operation as usize]
    }

    /// Lists the kernels so far. Two processes that meet a new kernel at the same moment may each
    /// add it.
    pub fn kernels(&self) -> &[Kernel] {
        &self.kernels[..KERNELS.min(self.kernels_used.load(Relaxed) as usize)]
    }

    /// Finds or makes the total of a kernel. It is slow, so callers keep the answer.
    pub fn kernel(&self, name: &[u8]) -> &Total {
        let name = &name[..name.len().min(NAME_BYTES)];
        let is_it = |known: &&Kernel| {
            known.length.load(Relaxed) == name.len() as u64 && known.name() == name
        };
        let add = || {
            let new = (self.kernels).get(self.kernels_used.fetch_add(1, Relaxed) as usize)?;
            (new.name.iter().zip(name)).for_each(|(to, &byte)| to.store(byte, Relaxed));
            new.length.store(name.len() as u64, Release);
            Some(new)
        };
        let found = self.kernels().iter().find(is_it).or_else(add);
        found.map_or(&self.unnamed, |kernel| &kernel.total)
    }
}

/// Gives the path of the relay's socket in the open `folder`, whose own path may be too long for a
/// socket's address.
pub fn socket_in(folder: &File) -> PathBuf {
    format!("/proc/self/fd/{}/relay.sock", folder.as_raw_fd()).into()
}
