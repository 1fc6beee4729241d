//! Reads dcgm-exporter's job-mapping directory. Each file is named `<gpu>` or
//! `<gpu>.<GPU instance>`, and has one job a line.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytes;
use rustix::fs::{Mode, OFlags};

use crate::model::{Workload, WorkloadKind};
use crate::workloads::listing::{HolderSource, Origin};
use crate::workloads::{Allocation, Device, Listing};

pub static SOURCE: HolderSource = HolderSource {
    origin: Origin("job_mapping"),
    flag: "workloads.job-mapping-dir",
    variable: "GPUVITALS_WORKLOADS_JOB_MAPPING_DIR",
    value_name: "DIR",
    help: "dcgm-exporter's job-mapping directory: a file for each GPU, with a job a line",
    every: 1,
    read,
};

const MOST_FILES: usize = 4096;
const MOST_JOBS: usize = 65_536;
const LARGEST_FILE_BYTES: u64 = 64 << 10;
const LONGEST_ID_BYTES: usize = 256;

pub fn read(dir: &Path) -> Listing {
    let problem = |path: &Path, error: io::Error| {
        format!("cannot read {path:?}: {error}; mend it, or change --workloads.job-mapping-dir")
    };
    let files = match files_in(dir) {
        Ok(files) => files,
        Err(error) => return Listing::failed(problem(dir, error)),
    };
    let (mut holds, mut failure) = (Vec::new(), None);
    for file in files {
        let Some(device) = file.file_name().to_str().and_then(device) else {
            continue;
        };
        match jobs(&file.path()) {
            Ok(text) => holds.extend(ids(&text).map(|id| Allocation {
                workload: Workload::new(WorkloadKind::Job, id),
                device: device.clone(),
            })),
            // An epilog has just removed it.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) if error.kind() == io::ErrorKind::IsADirectory => {}
            Err(error) => failure = Some(problem(&file.path(), error)),
        }
        if holds.len() > MOST_JOBS {
            let error = io::Error::other(format!("its files name over {MOST_JOBS} jobs"));
            return Listing::failed(problem(dir, error));
        }
    }
    Listing {
        holds: Some(holds),
        problem: failure,
    }
}

fn files_in(dir: &Path) -> io::Result<Vec<fs::DirEntry>> {
    let files: Vec<_> = fs::read_dir(dir)?.take(MOST_FILES + 1).collect();
    if files.len() > MOST_FILES {
        return Err(io::Error::other(format!(
            "it holds over {MOST_FILES} files"
        )));
    }
    files.into_iter().collect()
}

fn device(name: &str) -> Option<Device> {
    Some(match name.split_once('.') {
        Some((gpu, instance)) => Device::Index(gpu.parse().ok()?, Some(instance.parse().ok()?)),
        None => Device::Index(name.parse().ok()?, None),
    })
}

fn ids(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.split(['\n', '\r']).map(str::trim);
    lines.filter(|line| !line.is_empty())
}

fn jobs(path: &Path) -> io::Result<String> {
    // What is read here is published, so a link must not lead to another file.
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let text = io::read_to_string(DecodeReaderBytes::new(file).take(LARGEST_FILE_BYTES + 1))?;
    if text.len() as u64 > LARGEST_FILE_BYTES {
        return Err(io::Error::other("it is over 64 KiB"));
    }
    if ids(&text).any(|id| id.len() > LONGEST_ID_BYTES || id.contains(['\0', '\u{fffd}'])) {
        return Err(io::Error::other(
            "a line is not a job's id of at most 256 bytes of UTF-8",
        ));
    }
    Ok(text)
}
