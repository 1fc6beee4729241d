//! Defines what reading a log gives: its rows, and a report of what was skipped.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::model::Sample;

#[derive(Clone, Debug, Default)]
pub struct Row {
    /// The row's GPU has this place in the log's list of GPUs.
    pub gpu: usize,
    pub time_ms: i64,
    pub samples: Vec<Sample>,
    pub(super) line: u64,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub rows: u64,
    pub torn_lines: Skipped,
    /// These values lay outside their metric's plausible range.
    pub implausible_values: Skipped,
    pub unused_columns: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Skipped {
    pub count: u64,
    pub first_line: Option<u64>,
    pub first_cause: Option<String>,
}

impl Skipped {
    pub(super) fn add(&mut self, line: u64, cause: impl FnOnce() -> String) {
        self.count += 1;
        if self.first_line.is_none_or(|first| line < first) {
            (self.first_line, self.first_cause) = (Some(line), Some(cause()));
        }
    }
}
