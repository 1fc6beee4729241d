//! Writes and reads the table of events, such as XIDs.

use rusqlite::Connection;

use crate::history::{Reader, Result};
use crate::model::{Event, Timestamp, Uuid};

pub fn add_event(db: &Connection, event: &Event) -> Result<()> {
    let uuid = event.gpu.as_ref().map(|uuid| uuid.as_str());
    db.prepare_cached("INSERT INTO event_log VALUES (NULL, ?, ?, ?, ?, ?)")?
        .execute((event.time.0, uuid, &event.kind, event.code, &event.message))?;
    Ok(())
}

#[doc(hidden)]
impl Reader {
    /// Gives the latest XIDs of one GPU or of all, newest first.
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
}
