//! Reads `nvidia-smi --query-gpu=… --format=csv` logs into rows of samples, and SystemDS's
//! `-stats` output into runs.

mod cells;
mod columns;
mod contents;
mod gpus;
mod lines;
mod log;
mod output;
mod systemds;
mod times;

pub use contents::{Contents, identify};
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
pub use gpus::LogGpu;
pub use log::{Log, Options};
pub use output::{Report, Row, Skipped};
pub use systemds::Runs;

/// If this much input has nothing to import in it, it is no log, and may have no end.
const MOST_SKIPPED_BYTES: u64 = 1 << 30;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Read(#[from] std::io::Error),
    /// The text gives the cause and the remedy.
    #[error("{0}")]
    Refused(String),
}

/// A fault says why a line gives no row.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Fault {
    /// The line is skipped.
    Torn(String),
    /// Going on would mean guessing.
    Fatal(String),
}

/// Decodes the input into UTF-8, because PowerShell redirects into UTF-16.
fn as_utf8<R: std::io::Read>(input: R) -> DecodeReaderBytes<R, Vec<u8>> {
    let mut decoder = DecodeReaderBytesBuilder::new();
    decoder.utf8_passthru(true).strip_bom(true).build(input)
}

/// Quotes a cell for a message.
fn quoted(cell: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(&cell[..cell.len().min(40)]))
}
