//! The handle through which the history is read. Its queries are in `read` and `tables`.

use std::path::Path;

use rusqlite::Connection;

use super::{Result, database};

/// A reader has a read-only view of the history, and works with or without a daemon.
pub struct Reader {
    pub(super) db: Connection,
}

impl Reader {
    pub fn open(dir: &Path) -> Result<Self> {
        let db = database::open_to_read(dir).map_err(|error| error.at(dir))?;
        Ok(Self { db })
    }
}
