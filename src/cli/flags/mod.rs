//! Defines the flags and value types that several subcommands share.

pub mod bench;
pub mod filter;
pub mod probe;
pub mod workloads;
use std::path::{Path, PathBuf};

use anyhow::Context;
use bytesize::ByteSize;
use clap::Args;

use crate::history::{self, Reader};
use crate::reservations::Claims;

pub const WEB_ADDRESS: &str = ":9480";
/// The systemd unit and the image both keep the history here.
const SERVICE_DATA_DIR: &str = "/var/lib/gpuvitals";
const HOST_RUN_DIR: &str = "/run/gpuvitals";

#[derive(Args, Clone, Debug)]
pub struct DataDir {
    /// Directory of the history [default: $XDG_STATE_HOME/gpuvitals or ~/.local/state/gpuvitals]
    #[arg(long = "data-dir", env = "GPUVITALS_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
}

impl DataDir {
    pub fn path(&self) -> anyhow::Result<PathBuf> {
        if let Some(given) = &self.data_dir {
            return Ok(given.clone());
        }
        let state = std::env::var_os("XDG_STATE_HOME")
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
            .or_else(|| Some(std::env::home_dir()?.join(".local/state")))
            .context("this user has no home directory for the history; pass --data-dir")?;
        Ok(state.join("gpuvitals"))
    }

    /// Gives the directory to read, which without the flag may be that of the host's service.
    pub fn path_to_read(&self) -> anyhow::Result<PathBuf> {
        if self.data_dir.is_some() {
            return self.path();
        }
        let (path, note) = history::locate(self.path().ok(), SERVICE_DATA_DIR.as_ref());
        note.inspect(|note| eprintln!("{note}"));
        path.map_or_else(|| self.path(), Ok)
    }

    pub fn reader(&self) -> anyhow::Result<Reader> {
        Ok(Reader::open(&self.path_to_read()?)?)
    }
}

#[derive(Args, Clone, Debug)]
pub struct RootFs {
    /// Directory that holds the host's /sys, /proc and /dev, as in node_exporter
    #[arg(long = "path.rootfs", env = "GPUVITALS_PATH_ROOTFS", value_parser = directory)]
    #[arg(value_name = "DIR", default_value = "/")]
    pub rootfs: PathBuf,
}

fn directory(text: &str) -> Result<PathBuf, &'static str> {
    Some(PathBuf::from(text))
        .filter(|path| path.is_dir())
        .ok_or("there is no such directory")
}

#[derive(Args, Clone, Debug)]
pub struct RunDir {
    /// Directory of reservations and push.sock [default: /run/gpuvitals if it is writable, else the data directory]
    #[arg(long = "run-dir", env = "GPUVITALS_RUN_DIR", value_name = "DIR")]
    pub run_dir: Option<PathBuf>,
}

impl RunDir {
    pub fn path(&self, data_dir: &DataDir) -> anyhow::Result<PathBuf> {
        let host_wide = Path::new(HOST_RUN_DIR);
        let writable = |path: &Path| rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok();
        match &self.run_dir {
            Some(given) => Ok(given.clone()),
            None if writable(host_wide) || writable(Path::new("/run")) => Ok(host_wide.into()),
            None => data_dir.path(),
        }
    }

    /// Gives the places of the claims. A user who cannot write the host's run directory still heeds
    /// the reservations there, and can add to them once its `reservations` folder exists.
    pub fn claims(&self, data_dir: &DataDir) -> Claims {
        match &self.run_dir {
            Some(given) => Claims::new([given.clone()]),
            None => Claims::new([HOST_RUN_DIR.into()].into_iter().chain(data_dir.path())),
        }
    }
}

/// Parses a size with a unit, such as `2GiB`.
pub fn size(text: &str) -> Result<u64, String> {
    match text.parse::<ByteSize>() {
        Ok(size) if text.ends_with(char::is_alphabetic) => Ok(size.as_u64()),
        _ => Err("write a size with its unit, such as 500MB or 2GiB".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_need_a_unit() {
        assert_eq!(size("2GiB"), Ok(2 << 30));
        for text in ["5", "-5GiB", "", "soon"] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
