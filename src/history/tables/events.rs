//! What the status page looks up.

use rusqlite::OptionalExtension;

use crate::history::{Reader, Result};
use crate::model::{Event, Timestamp, Uuid};

impl Reader {
    /// The latest XIDs of one GPU or of all, newest first.
    pub fn recent_xids(&self, gpu: Option<&Uuid>, limit: u32) -> Result<Vec<Event>> {
        let mut select = self.db.prepare_cached(
            "SELECT time_ms, uuid, kind, code, message FROM event_log
             WHERE kind = 'xid' AND (?1 IS NULL OR uuid = ?1) ORDER BY id DESC LIMIT ?2",
        )?;
        let events = select.query_map((gpu.map(Uuid::as_str), limit), |row| {
            Ok(Event {
                time: Timestamp(row.get(0)?),
                gpu: row.get::<_, Option<String>>(1)?.as_deref().map(Into::into),
                kind: row.get(2)?,
                code: row.get(3)?,
                message: row.get(4)?,
            })
        })?;
        Ok(events.collect::<Result<_, _>>()?)
    }

    /// Why the result that was finished at this time has its verdict.
    pub fn verdict_reason(
        &self,
        gpu: &Uuid,
        benchmark: &str,
        finished: Timestamp,
    ) -> Result<Option<String>> {
        let mut select = self.db.prepare_cached(
            "SELECT reason FROM benchmark_log
             WHERE uuid = ? AND finished_ms = ? AND benchmark = ? ORDER BY id DESC",
        )?;
        let key = (gpu.as_str(), finished.0, benchmark);
        Ok(select.query_row(key, |row| row.get(0)).optional()?)
    }
}
