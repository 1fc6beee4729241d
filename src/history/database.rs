//! Opens the history's file, checks its format version, and provides the locks beside it.
//!
//! Three locks coordinate the processes that share a history. Whoever needs several takes them in
//! this order:
//! - The daemon locks the directory for as long as it runs, which keeps a second daemon out.
//! - An import, an upgrade and retention lock `import.lock`. The first two wait for it, but
//!   retention skips its turn.
//! - Every write transaction takes SQLite's write lock, and waits up to `LOCK_WAIT` for it.
//!
//! Readers take none of them.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, TransactionBehavior};
use rusqlite_migration::{M, Migrations};

use super::{Error, Result};

const APPLICATION_ID: i64 = 0x4750_5556;
const MIGRATIONS: &[M] = &[M::up(include_str!("../../sql/migrations/1.sql"))];
/// A commit writes whole pages, and a chunk leaves part of one empty, so small pages waste less.
pub const PAGE_BYTES: u64 = 512;
const LOCK_WAIT: Duration = Duration::from_secs(10);

pub fn file(dir: &Path) -> PathBuf {
    dir.join("history.db")
}

fn log(dir: &Path) -> PathBuf {
    dir.join("history.db-wal")
}

/// Gives the path of the import lock. An import holds it from its first chunk to its last, and
/// retention holds it while it deletes.
pub fn import_lock(dir: &Path) -> PathBuf {
    dir.join("import.lock")
}

pub fn size_bytes(dir: &Path) -> u64 {
    let size = |path| fs::metadata(path).map_or(0, |file| file.len());
    size(file(dir)) + size(log(dir))
}

/// Locks the file, or gives `None` if another process has the lock.
pub fn try_lock(file: File) -> Result<Option<File>> {
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

/// Creates or upgrades the history. A file that is not ours, or is newer, is left untouched.
pub fn open_to_write(dir: &Path) -> Result<Connection> {
    fs::create_dir_all(dir)?;
    // SQLite would quietly fall back to reading.
    for path in [dir.to_owned(), file(dir)] {
        if path.exists() {
            rustix::fs::access(&path, rustix::fs::Access::WRITE_OK)
                .map_err(std::io::Error::from)?;
        }
    }
    let mut db = Connection::open(std::path::absolute(file(dir))?)?;
    configure(&db)?;
    if format(&db)? < MIGRATIONS.len() {
        let one_at_a_time = File::create(import_lock(dir))?;
        one_at_a_time.lock()?;
        db.pragma_update(None, "page_size", PAGE_BYTES as i64)?;
        db.pragma_update(None, "auto_vacuum", "incremental")?;
        db.pragma_update(None, "journal_mode", "wal")?;
        let migrated = Migrations::from_slice(MIGRATIONS).to_latest(&mut db);
        migrated.map_err(|error| match error {
            rusqlite_migration::Error::RusqliteError { err, .. } => err.into(),
            other => Error::Damaged(other.to_string()),
        })?;
    }
    // A backup made with VACUUM INTO has lost its journal mode.
    db.pragma_update(None, "journal_mode", "wal")?;
    db.pragma_update(None, "synchronous", "full")?;
    db.set_transaction_behavior(TransactionBehavior::Immediate);
    Ok(db)
}

pub fn open_to_read(dir: &Path) -> Result<Connection> {
    if !file(dir).try_exists()? {
        return Err(Error::Missing(dir.into()));
    }
    let path = std::path::absolute(file(dir))?;
    let open = |name: &Path| {
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY
            | OpenFlags::SQLITE_OPEN_URI
            | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let db = Connection::open_with_flags(name, flags)?;
        configure(&db)?;
        match format(&db)? {
            0 => Err(Error::Missing(dir.into())),
            _ => Ok(db),
        }
    };
    match open(&path) {
        // Without a write-ahead log there is no writer. A reader that may not create the log has to
        // tell SQLite so.
        Err(Error::Denied(_)) if !log(dir).exists() => {
            let bytes = path.as_os_str().as_encoded_bytes().iter();
            let escaped: String = bytes.map(|byte| format!("%{byte:02x}")).collect();
            open(Path::new(&format!("file:{escaped}?immutable=1")))
        }
        opened => opened,
    }
}

fn configure(db: &Connection) -> Result<()> {
    db.busy_timeout(LOCK_WAIT)?;
    // This keeps the log's files, without which other users could not read.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    Ok(db.pragma_update(None, "cache_size", -512)?)
}

/// Gives the file's format version, which is 0 for an empty file.
fn format(db: &Connection) -> Result<usize> {
    let (application, version, tables): (i64, u32, i64) = db.query_row(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
         FROM pragma_application_id, pragma_user_version",
        [],
        |row| row.try_into(),
    )?;
    if application != APPLICATION_ID && (tables > 0 || version > 0) {
        return Err(Error::Damaged("it is another program's database".into()));
    }
    match version as usize {
        newer if newer > MIGRATIONS.len() => Err(Error::Newer(newer)),
        known => Ok(known),
    }
}

/// Gives up to `pages` free pages back to the file system, or all of them if `pages` is 0.
pub fn shrink(db: &Connection, pages: u32) -> Result<()> {
    Ok(db.pragma(None, "incremental_vacuum", pages, |_| Ok(()))?)
}

/// Moves the log into the file and empties it, unless someone is using it.
pub fn checkpoint(db: &Connection) -> Result<()> {
    db.busy_timeout(Duration::ZERO)?;
    let done = db.pragma(None, "wal_checkpoint", "truncate", |_| Ok(()));
    db.busy_timeout(LOCK_WAIT)?;
    Ok(done?)
}
