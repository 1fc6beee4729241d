//! The ways out of the history: averages, raw samples and SQL.

pub mod average;
pub mod query;
pub mod query_text;
pub mod reader;
pub mod samples_table;
pub mod scan;
pub mod sql;
