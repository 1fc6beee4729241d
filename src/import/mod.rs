//! Reads `nvidia-smi --query-gpu=… --format=csv` logs into rows of samples.

mod cards;
mod cells;
mod columns;
mod lines;
mod log;
mod times;

pub use cards::Card;
pub use log::{Log, Options, Report, Row, Skipped};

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

/// A cell as it is quoted in a message.
fn quoted(cell: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(&cell[..cell.len().min(40)]))
}
