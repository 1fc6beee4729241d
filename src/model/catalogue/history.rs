//! Lists the metrics that describe the history itself.

use super::Unit::*;
use super::{Storage, counter, gauge};

metrics! {
    UP = gauge("gpuvitals_history_up", None, "1 if the last write to the history succeeded, else 0.").of_host().stored(Storage::None);
    WRITTEN = gauge("gpuvitals_history_write_timestamp_seconds", Seconds, "Unix time at which the history was last up to date.").of_host().stored(Storage::None);
    SIZE = gauge("gpuvitals_history_size_bytes", Bytes, "Size of the history's file and its write-ahead log.").of_host().stored(Storage::None);
    FAILURES = counter("gpuvitals_history_write_failures_total", None, "Writes to the history that failed and were tried again.").of_host().stored(Storage::None);
    DROPPED = counter("gpuvitals_history_dropped_records_total", None, "Records lost because the history could not be written for too long.").of_host().stored(Storage::None);
}
