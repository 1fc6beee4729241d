//! Runs users' own SQL, which can read the history and nothing else.

use std::collections::BTreeSet;
use std::path::Path;

use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
pub use rusqlite::types::Value as SqlValue;
use rusqlite::{Connection, ErrorCode};

use super::parts::Finder;
use super::samples_table;
use crate::history::format::head;
use crate::history::format::weights::Sums;
use crate::history::{Error, HOUR_MS, Reader, Result, hour_of, series};
use crate::model::{Storage, catalogue};

pub struct Sql<'a> {
    db: Connection,
    text: &'a str,
}

impl<'a> Sql<'a> {
    pub fn open(dir: &Path, text: &'a str) -> Result<Self> {
        let mut db = Reader::open(dir)?.db;
        db.execute_batch("BEGIN")?;
        samples_table::register(&db, Reader::open(dir)?)?;
        if text.to_lowercase().contains("hourly") {
            add_head_to_hourly(&db)?;
        }
        db.authorizer(Some(authorize))?;
        Ok(Self { db, text })
    }

    pub fn columns(&self) -> Result<Vec<String>> {
        let statement = self.db.prepare(self.text).map_err(explain)?;
        if statement.column_count() == 0 || !statement.readonly() {
            return Err(read_only());
        }
        Ok(statement.column_names().map(Into::into).collect())
    }

    pub fn rows<E: From<Error>>(
        &self,
        mut each: impl FnMut(Vec<SqlValue>) -> Result<(), E>,
    ) -> Result<(), E> {
        let count = self.columns()?.len();
        let mut statement = self.db.prepare(self.text).map_err(explain)?;
        let rows = statement.query_map([], |row| (0..count).map(|n| row.get(n)).collect());
        rows.map_err(explain)?
            .try_for_each(|row| each(row.map_err(explain)?))
    }
}

/// Allows only reading. A read-only connection alone would still let ATTACH and VACUUM INTO reach
/// other files.
fn authorize(context: AuthContext) -> Authorization {
    match context.action {
        AuthAction::Select
        | AuthAction::Read { .. }
        | AuthAction::Function { .. }
        | AuthAction::Recursive
        | AuthAction::Pragma {
            pragma_name: "table_info" | "table_list" | "integrity_check" | "quick_check",
            ..
        } => Authorization::Allow,
        _ => Authorization::Deny,
    }
}

fn read_only() -> Error {
    Error::Query("only a query that reads is allowed; give one SELECT".into())
}

fn explain(error: rusqlite::Error) -> Error {
    let code = match &error {
        rusqlite::Error::SqlInputError { error, .. } => Some(error.code),
        other => other.sqlite_error_code(),
    };
    let message = match (code, error) {
        (Some(ErrorCode::AuthorizationForStatementDenied), _)
        | (_, rusqlite::Error::MultipleStatement) => return read_only(),
        (_, rusqlite::Error::SqlInputError { msg, .. }) => msg,
        (None | Some(ErrorCode::Unknown | ErrorCode::TooBig), error) => error.to_string(),
        (_, error) => return error.into(),
    };
    let hint = match message.starts_with("no such table") {
        true => "; there are samples, hourly, events, runs, benchmarks, workloads and gpus",
        false => "",
    };
    Error::Query(format!("{}{hint}", message.replace('\n', " ")))
}

/// Shadows the stored view `hourly` with one that also has the hours not yet sealed.
fn add_head_to_hourly(db: &Connection) -> Result<()> {
    let stored = "SELECT sql FROM sqlite_schema WHERE name = 'hourly'";
    let recent = db
        .query_row(stored, [], |row| row.get::<_, String>(0))?
        .replace("VIEW hourly", "TEMP VIEW recent_hours")
        .replace("JOIN summaries", "JOIN recent_summaries");
    db.execute_batch(&format!(
        "CREATE TEMP TABLE recent_summaries (series_id INTEGER, hour, count, covered_ms, total, min, max);
         {recent};
         CREATE TEMP VIEW hourly AS
         SELECT * FROM main.hourly WHERE time NOT IN (SELECT hour * 3600 FROM recent_summaries)
         UNION ALL SELECT * FROM recent_hours"
    ))?;
    let mut insert = db.prepare("INSERT INTO recent_summaries VALUES (?, ?, ?, ?, ?, ?, ?)")?;
    let segments = head::segments(db)?;
    let hours: BTreeSet<i64> = segments.iter().map(|s| hour_of(s.last_ms)).collect();
    let finder = Finder::default();
    for series in series::list(db, None)? {
        if catalogue::find(&series.metric).is_some_and(|m| m.storage == Storage::Results) {
            continue;
        }
        for &hour in &hours {
            for part in finder.parts(db, &series, (hour * HOUR_MS, (hour + 1) * HOUR_MS))? {
                let Sums {
                    count,
                    covered_ms,
                    total,
                    min,
                    max,
                } = part.summary.sums;
                insert.execute((series.id, hour, count, covered_ms, total, min, max))?;
            }
        }
    }
    Ok(())
}
