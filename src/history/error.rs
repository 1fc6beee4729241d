//! Lists what can go wrong with the history, and the remedy for each case.

use std::io;
use std::path::PathBuf;

use rusqlite::ErrorCode;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The request is at fault, not the history.
    #[error("{0}")]
    Query(String),
    #[error(
        "there is no history in {0}; pass the daemon's --data-dir, or start one with `gpuvitals serve` or `gpuvitals import`"
    )]
    Missing(PathBuf),
    #[error("another gpuvitals daemon writes to {0}; stop it, or pass another --data-dir")]
    InUse(PathBuf),
    #[error(
        "the history has format {0}, from a newer release; upgrade gpuvitals, or pass another --data-dir"
    )]
    Newer(usize),
    #[error(
        "the history is damaged ({0}); restore it from a backup, or move history.db* away to start a new one"
    )]
    Damaged(String),
    #[error("the history is not accessible ({0}); fix the permissions, or pass another --data-dir")]
    Denied(String),
    /// The trouble may pass. The disk is full or failing, or a lock has been held for too long.
    #[error("the history is not available ({0}); check its disk, and what else uses the file")]
    Unavailable(String),
    #[error("{0}: {1}")]
    At(PathBuf, Box<Error>),
}

impl Error {
    pub(super) fn at(self, path: impl Into<PathBuf>) -> Self {
        match self {
            Self::Newer(_) | Self::Damaged(_) | Self::Denied(_) | Self::Unavailable(_) => {
                Self::At(path.into(), Box::new(self))
            }
            other => other,
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        use ErrorCode::*;
        let cause = error.to_string();
        match error.sqlite_error_code() {
            Some(DatabaseCorrupt | NotADatabase) | None => Self::Damaged(cause),
            Some(PermissionDenied | ReadOnly | CannotOpen) => Self::Denied(cause),
            Some(_) => Self::Unavailable(cause),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::*;
        match error.kind() {
            PermissionDenied | ReadOnlyFilesystem | NotADirectory | AlreadyExists | NotFound => {
                Self::Denied(error.to_string())
            }
            _ => Self::Unavailable(error.to_string()),
        }
    }
}
