//! Reads the history as averages, as raw samples or through SQL.

pub mod average;
pub mod parts;
pub mod query;
pub mod query_text;
mod samples_table;
mod scan;
pub mod sql;
