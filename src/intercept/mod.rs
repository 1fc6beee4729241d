//! Collects counters from a CUDA program that calls no client, for `gpuvitals run`.
//!
//! The `library` stands in front of the driver in each of the program's processes, and adds to the
//! `counters` in a private folder. The `relay` is a process beside the program that pushes them.

mod counters;
mod folder;
mod rank;
pub mod relay;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use counters::{CUPTI_VARIABLE, FOLDER_VARIABLE};
use gpuvitals_client::Options;

const SEARCH_PATH: &str = "LD_LIBRARY_PATH";
/// The driver loads the library that this names, and calls it before its first context.
const INJECTION: &str = "CUDA_INJECTION64_PATH";

/// Starts the relay for this process, and gives the variables that the program must be run with.
/// This process is then to become the program.
pub fn start(
    options: Options,
    times_kernels: bool,
    cupti: Option<PathBuf>,
) -> anyhow::Result<Vec<(&'static str, OsString)>> {
    let outer = env::var_os(FOLDER_VARIABLE).filter(|outer| Path::new(outer).exists());
    ensure!(
        outer.is_none(),
        "another `gpuvitals run` is counting already"
    );
    let is_profiled = env::var_os(INJECTION).is_some_and(|tool| !tool.is_empty());
    ensure!(
        !(times_kernels && is_profiled),
        "{INJECTION} names another tool; leave out --kernels"
    );
    let folder = folder::make()?;
    relay::start(folder.path(), options).context("the relay does not start")?;
    let folder = folder.keep();
    // An empty entry would stand for the working directory.
    let inherited = env::var_os(SEARCH_PATH).filter(|path| !path.is_empty());
    let mut search = folder.clone().into_os_string();
    search.extend(inherited.into_iter().flat_map(|path| [":".into(), path]));
    let mut variables = vec![(SEARCH_PATH, search)];
    if times_kernels {
        variables.push((INJECTION, folder.join(folder::LIBRARY).into()));
        let cupti = cupti.or_else(cupti_of_toolkit);
        variables.extend(cupti.map(|file| (CUPTI_VARIABLE, file.into())));
    }
    variables.push((FOLDER_VARIABLE, folder.into()));
    Ok(variables)
}

fn cupti_of_toolkit() -> Option<PathBuf> {
    let toolkit = PathBuf::from(env::var_os("CUDA_HOME").unwrap_or("/usr/local/cuda".into()));
    let places = ["lib64/libcupti.so", "extras/CUPTI/lib64/libcupti.so"];
    let mut files = places.into_iter().map(|place| toolkit.join(place));
    files.find(|file| file.exists())
}
