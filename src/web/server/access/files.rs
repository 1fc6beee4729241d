//! Reads the files that the settings come from, and remembers their texts to notice changes.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

const FILE_BYTES: u64 = 1 << 20;

/// `Files` lists the files that settings came from, each with its text if it could be read.
#[derive(Default, PartialEq)]
pub struct Files(Vec<(PathBuf, Option<String>)>);

impl Files {
    pub fn read(&mut self, path: &Path) -> anyhow::Result<String> {
        let text = text(path);
        self.0.push((path.into(), text.as_ref().ok().cloned()));
        text
    }

    /// Reads the same files as they are now. Their texts are compared, because times of
    /// modification miss a swapped link or a copy that keeps them.
    pub fn again(&self) -> Self {
        let paths = self.0.iter().map(|(path, _)| path);
        Self(paths.map(|path| (path.clone(), text(path).ok())).collect())
    }
}

fn text(path: &Path) -> anyhow::Result<String> {
    let read = || {
        ensure!(
            std::fs::metadata(path)?.is_file(),
            "it must be a regular file"
        );
        let mut text = String::new();
        let file = File::open(path)?;
        let mut decoded = encoding_rs_io::DecodeReaderBytesBuilder::new();
        let mut decoded = decoded.strip_bom(true).build(file).take(FILE_BYTES + 1);
        decoded.read_to_string(&mut text)?;
        ensure!(text.len() as u64 <= FILE_BYTES, "it is over 1 MiB");
        Ok(text)
    };
    read().with_context(|| format!("cannot read {path:?} as text"))
}
