//! Long runs, in which nothing may pile up and nothing may be stored wrongly.

mod driver;
pub mod footprint;
mod live;
mod month;
mod users;

use std::env;
use std::path::Path;
use std::process::Command;

use gpuvitals::history::{Error, Query, Reader, StoredSeries};
use gpuvitals::model::catalogue;

const ALONE: &str = "TEST_RUNS_ALONE";

/// Runs the calling test again in a process of its own, whose memory, descriptors and threads are
/// then that test's.
fn alone(test: impl FnOnce()) {
    if env::var_os(ALONE).is_some() {
        return test();
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([&name, "--exact", "--include-ignored", "--nocapture"]);
    let output = command.env(ALONE, "1").output().unwrap();
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{}", output.status);
    assert!(String::from_utf8_lossy(&output.stdout).contains(" 1 passed"));
}

/// The same command, with the build that `TEST_BINARY` names, such as the release's.
pub fn retarget(command: &Command) -> Command {
    let program = env::var_os("TEST_BINARY");
    let mut other = Command::new(program.as_deref().unwrap_or(command.get_program()));
    other.args(command.get_args());
    with_environment(other, command)
}

pub fn with_environment(mut command: Command, of: &Command) -> Command {
    for (name, value) in of.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command
}

/// Hands `each` the raw samples of a metric, series after series.
fn each_sample(dir: &Path, metric: &str, mut each: impl FnMut(&StoredSeries, i64, f64)) {
    let query = Query {
        metric: Some(catalogue::find(metric).unwrap()),
        ..Query::default()
    };
    let exported = Reader::open(dir).unwrap().export(&query, |series, column| {
        (column.samples()).for_each(|(time, value)| each(series, time, value));
        Ok::<_, Error>(())
    });
    exported.unwrap();
}

/// One number from the file, as any SQLite client would read it.
pub fn select(dir: &Path, sql: &str) -> f64 {
    let flags = rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY;
    let db = rusqlite::Connection::open_with_flags(dir.join("history.db"), flags).unwrap();
    db.query_row(sql, [], |row| row.get(0)).unwrap()
}

fn log_bytes(dir: &Path) -> u64 {
    dir.join("history.db-wal").metadata().unwrap().len()
}
