//! Reads the history as averages, as raw samples or through SQL.

pub mod average;
pub mod query;
pub mod query_text;
pub mod reader;
mod samples_table;
mod scan;
pub mod sql;
