//! Makes the private folder that holds the library, beside a link to the real driver.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_void};
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use libloading::Library;
use tempfile::TempDir;

pub const LIBRARY: &str = "libcuda.so.1";
const CONTENTS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libcuda.so.1"));

pub fn make() -> anyhow::Result<TempDir> {
    let driver = find_driver().context("there is no CUDA driver")?;
    // Memory is the best place, since the counters change all the time, but containers forbid
    // running code from there.
    let in_memory = make_in("/dev/shm".as_ref(), &driver);
    in_memory.or_else(|_| {
        let temporary = std::path::absolute(std::env::temp_dir())?;
        make_in(&temporary, &driver).with_context(|| {
            format!("no library can be loaded from {temporary:?}; set TMPDIR to another folder")
        })
    })
}

/// Finds the driver's file that the loader would give the program.
fn find_driver() -> anyhow::Result<PathBuf> {
    // SAFETY: loading the driver starts nothing; `cuInit` would. `place` is written in full, and
    // its name lives as long as the library.
    unsafe {
        let driver = Library::new(LIBRARY).map_err(|error| anyhow!(error))?;
        let function = *driver.get::<*const c_void>(c"cuInit")?;
        let mut place = std::mem::zeroed();
        ensure!(
            libc::dladdr(function, &mut place) != 0,
            "its file is unknown"
        );
        let file = OsStr::from_bytes(CStr::from_ptr(place.dli_fname).to_bytes());
        Ok(std::path::absolute(file)?)
    }
}

fn make_in(parent: &Path, driver: &Path) -> anyhow::Result<TempDir> {
    ensure!(
        !parent.to_string_lossy().contains([':', ';', '$']),
        "the loader gives a meaning to a character of that name"
    );
    let folder = tempfile::Builder::new()
        .prefix("gpuvitals-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(parent)?;
    let library = folder.path().join(LIBRARY);
    fs::write(&library, CONTENTS)?;
    symlink(driver, folder.path().join("libgpuvitals-driver.so"))?;
    symlink(LIBRARY, folder.path().join("libcuda.so"))?;
    // A library that cannot be loaded would stop the program, so it is tried here first.
    // SAFETY: it does nothing until one of its functions is called.
    unsafe { Library::new(&library) }.map_err(|error| anyhow!(error))?;
    Ok(folder)
}
