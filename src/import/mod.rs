//! Reads `nvidia-smi --query-gpu=… --format=csv` logs into rows of samples, and SystemDS's
//! `-stats` output into runs.

mod cards;
mod cells;
mod columns;
mod contents;
mod lines;
mod log;
pub mod systemds;
mod times;

pub use cards::LogGpu;
pub use contents::{Contents, identify};
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
pub use log::{Log, Options, Report, Row, Skipped};
pub use systemds::runs::Runs;

/// So much input with nothing to import in it is no log, and may have no end.
const HOPELESS_BYTES: u64 = 1 << 30;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Read(#[from] std::io::Error),
    /// The cause and the remedy.
    #[error("{0}")]
    Refused(String),
}

/// Why a line gives no row.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Fault {
    /// The line is skipped.
    Torn(String),
    /// Going on would mean guessing.
    Fatal(String),
}

/// PowerShell redirects into UTF-16.
fn as_utf8<R: std::io::Read>(input: R) -> DecodeReaderBytes<R, Vec<u8>> {
    let mut decoder = DecodeReaderBytesBuilder::new();
    decoder.utf8_passthru(true).strip_bom(true).build(input)
}

/// A cell as it is quoted in a message.
fn quoted(cell: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(&cell[..cell.len().min(40)]))
}
