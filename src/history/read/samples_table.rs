//! Provides the virtual table `samples`, which unpacks only the series and hours that a query's
//! filters allow.
//!
//! SQLite calls it only on the thread that runs the query. The mutex lets the table and its cursors
//! share one reader, and is never held from one call to the next.

use std::borrow::Cow;
use std::ffi::{CStr, c_int};
use std::sync::{Arc, Mutex, PoisonError};

use rusqlite::types::ValueRef;
use rusqlite::vtab::{
    Context, Filters, IndexConstraintOp, IndexInfo, Module, OrderBy, VTab, VTabConnection,
    VTabCursor, sqlite3_vtab, sqlite3_vtab_cursor,
};
use rusqlite::{Connection, Error, Result};

use super::parts::Finder;
use super::scan::Scan;
use crate::history::{self, Reader, hour_of, series};

const SCHEMA: &CStr =
    c"CREATE TABLE x(metric TEXT, gpu INTEGER, uuid TEXT, labels TEXT, time REAL, value REAL)";
/// The first columns, this many of them, are the same throughout a series.
const SERIES_COLUMNS: u32 = 4;

/// The table reads through a connection of its own, which stays in one transaction.
type Source = Arc<Mutex<(Reader, Finder)>>;

pub fn register(db: &Connection, reader: Reader) -> Result<()> {
    const MODULE: Module<Table> = Module::eponymous_only_module();
    reader.db.execute_batch("BEGIN")?;
    let source = Arc::new(Mutex::new((reader, Finder::default())));
    db.create_module(c"samples", &MODULE, Some(source))
}

#[repr(C)]
struct Table {
    base: sqlite3_vtab,
    source: Source,
}

#[repr(C)]
struct Cursor {
    base: sqlite3_vtab_cursor,
    source: Source,
    scan: Scan,
    labels: String,
    row: usize,
}

#[expect(unsafe_code)]
// SAFETY: `Table` is `repr(C)` and starts with SQLite's base struct.
unsafe impl VTab<'_> for Table {
    type Aux = Source;
    type Cursor = Cursor;

    fn connect(
        _: &mut VTabConnection,
        source: Option<&Source>,
        _: &[u8],
        _: &[u8],
        _: &[u8],
        _: &[&[u8]],
    ) -> Result<(Cow<'static, CStr>, Self)> {
        let table = Self {
            base: sqlite3_vtab::default(),
            source: source.ok_or(Error::InvalidQuery)?.clone(),
        };
        Ok((SCHEMA.into(), table))
    }

    /// Writes a plan with a letter for each filter. SQLite checks them all again, so they may be
    /// loose. Digits after them are the columns to order the series by, which spares a GROUP BY its
    /// sort.
    fn best_index(&self, info: &mut IndexInfo) -> Result<bool> {
        use IndexConstraintOp::*;
        let mut usable = Vec::new();
        for (index, constraint) in info.constraints().enumerate() {
            let (letter, share) = match (constraint.column(), constraint.operator()) {
                (0, SQLITE_INDEX_CONSTRAINT_EQ) => ('m', 0.02),
                (1, SQLITE_INDEX_CONSTRAINT_EQ) => ('g', 0.2),
                (2, SQLITE_INDEX_CONSTRAINT_EQ) => ('u', 0.2),
                (4, SQLITE_INDEX_CONSTRAINT_EQ) => ('=', 0.01),
                (4, SQLITE_INDEX_CONSTRAINT_GT | SQLITE_INDEX_CONSTRAINT_GE) => ('>', 0.1),
                (4, SQLITE_INDEX_CONSTRAINT_LT | SQLITE_INDEX_CONSTRAINT_LE) => ('<', 0.1),
                _ => continue,
            };
            if constraint.is_usable() && info.collation(index)? == "BINARY" {
                usable.push((index, letter, share));
            }
        }
        let (mut plan, mut rows) = (String::new(), 1e9);
        for (index, letter, share) in usable {
            plan.push(letter);
            rows *= share;
            let argument = plan.len() as c_int;
            info.constraint_usage(index).set_argv_index(argument);
        }
        let digit = |by: OrderBy| {
            let digit = char::from_digit(by.column().try_into().ok()?, SERIES_COLUMNS);
            digit.filter(|_| !by.is_order_by_desc())
        };
        if let Some(order) = info.order_bys().map(digit).collect::<Option<String>>() {
            plan += &order;
            info.set_order_by_consumed(true);
        }
        info.set_idx_str(&plan);
        info.set_estimated_cost(rows + 3600.0);
        info.set_estimated_rows(rows as i64 + 1);
        Ok(true)
    }

    fn open(&mut self) -> Result<Cursor> {
        Ok(Cursor {
            base: sqlite3_vtab_cursor::default(),
            source: self.source.clone(),
            scan: Scan::default(),
            labels: String::new(),
            row: 0,
        })
    }
}

fn failed(error: history::Error) -> Error {
    Error::ModuleError(error.to_string())
}

impl Cursor {
    fn next_hour(&mut self) -> Result<()> {
        let (reader, finder) = &*self.source.lock().unwrap_or_else(PoisonError::into_inner);
        self.scan.advance(&reader.db, finder).map_err(failed)?;
        let series = self.scan.series.as_ref();
        self.labels = series.map(|s| s.labels_json()).unwrap_or_default();
        self.row = 0;
        Ok(())
    }
}

#[expect(unsafe_code)]
// SAFETY: `Cursor` is `repr(C)` and starts with SQLite's base struct.
unsafe impl VTabCursor for Cursor {
    fn filter(&mut self, _: c_int, plan: Option<&str>, arguments: &Filters) -> Result<()> {
        let (mut metric, mut gpu, mut uuid) = (None, None, None);
        let (mut start, mut end) = (i64::MIN, i64::MAX);
        for (letter, value) in plan.unwrap_or_default().chars().zip(arguments.iter()) {
            let milliseconds = match value {
                ValueRef::Integer(seconds) => Some(seconds.saturating_mul(1000)),
                ValueRef::Real(seconds) => Some((seconds * 1e3) as i64),
                _ => None,
            };
            match (letter, milliseconds) {
                ('m', _) => metric = value.as_str().ok(),
                ('g', _) => gpu = value.as_i64().ok(),
                ('u', _) => uuid = value.as_str().ok(),
                (_, None) => {}
                (_, Some(time)) => {
                    if letter != '<' {
                        start = start.max(time.saturating_sub(2));
                    }
                    if letter != '>' {
                        end = end.min(time.saturating_add(1));
                    }
                }
            }
        }
        let source = self.source.lock().unwrap_or_else(PoisonError::into_inner);
        let mut series = series::list(&source.0.db, metric).map_err(failed)?;
        drop(source);
        series.retain(|series| {
            (gpu.is_none() || series.gpu.map(i64::from) == gpu)
                && (uuid.is_none() || series.uuid.as_deref() == uuid)
        });
        for column in plan.unwrap_or_default().chars().rev() {
            match column {
                '0' => series.sort_by(|a, b| a.metric.cmp(&b.metric)),
                '1' => series.sort_by_key(|series| series.gpu),
                '2' => series.sort_by(|a, b| a.uuid.cmp(&b.uuid)),
                '3' => series.sort_by_cached_key(|series| series.labels_json()),
                _ => break,
            }
        }
        self.scan = Scan::new(series, (start, end));
        self.next_hour()
    }

    fn next(&mut self) -> Result<()> {
        self.row += 1;
        if self.eof() { self.next_hour() } else { Ok(()) }
    }

    fn eof(&self) -> bool {
        self.row >= self.scan.column.times.len()
    }

    fn column(&self, context: &mut Context, column: c_int) -> Result<()> {
        let series = self.scan.series.as_ref().ok_or(Error::InvalidQuery)?;
        match column {
            0 => context.set_result(&series.metric),
            1 => context.set_result(series.gpu),
            2 => context.set_result(&series.uuid),
            3 => context.set_result(&self.labels),
            4 => context.set_result(self.scan.column.times[self.row] as f64 / 1e3),
            _ => context.set_result(self.scan.column.values[self.row]),
        }
    }

    /// Gives an id that is the same under any filter, as SQLite merges the branches of an OR by it.
    fn rowid(&self) -> Result<i64> {
        let series = self.scan.series.as_ref().ok_or(Error::InvalidQuery)?;
        let hour = hour_of(self.scan.column.times[self.row]) & 0xf_ffff;
        Ok(series.id << 42 | hour << 22 | (self.scan.skipped + self.row) as i64)
    }
}
