//! Stores what workloads took of each GPU, in a row for every five minutes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, Row, Statement, params};

use crate::history::{Reader, Result};
use crate::model::{Amounts, Timestamp, Usage, Uuid, Workload, WorkloadKind};

const SLOT_MS: i64 = 300_000;
/// An XID that ends a workload comes after the last tick that saw it.
const XID_GRACE_MS: i64 = 2000;

/// Gives the slot that holds a time. Like a window, a slot includes its end and not its start.
fn slot_of(time_ms: i64) -> i64 {
    time_ms.saturating_sub(1).div_euclid(SLOT_MS)
}

/// Pending usage is what the next commit adds to the rows. Each slot and GPU has a list of its own,
/// sorted by workload.
#[derive(Default)]
pub struct Pending(BTreeMap<(i64, Uuid), Vec<Usage>>);

impl Pending {
    /// Adds the usages, and gives the number of rows that are new.
    pub fn add(&mut self, usages: &[Usage]) -> usize {
        let mut new = 0;
        for tick in usages.chunk_by(|a, b| (a.end, &a.gpu) == (b.end, &b.gpu)) {
            let key = (slot_of(tick[0].end.0), tick[0].gpu.clone());
            let (sums, mut next) = (self.0.entry(key).or_default(), 0);
            for usage in tick {
                // A tick mostly has the workloads of the one before it, in the same order.
                let place = match sums.get(next) {
                    Some(sum) if sum.workload == usage.workload => Ok(next),
                    _ => sums.binary_search_by(|sum| sum.workload.cmp(&usage.workload)),
                };
                match place {
                    Ok(at) => sums[at].add(usage),
                    Err(at) => sums.insert(at, usage.clone()),
                }
                new += usize::from(place.is_err());
                next = 1 + place.unwrap_or_else(|at| at);
            }
        }
        new
    }

    pub fn write(&self, db: &Connection) -> Result<()> {
        let mut add = db.prepare_cached(
            "INSERT INTO workload_log
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)
             ON CONFLICT DO UPDATE SET
               first_ms = min(first_ms, ?3),
               last_ms = max(last_ms, ?4),
               held_seconds = held_seconds + ?5,
               gpu_seconds = gpu_seconds + ?6,
               idle_seconds = coalesce(idle_seconds + ?7, idle_seconds, ?7),
               throttled_seconds = coalesce(throttled_seconds + ?8, throttled_seconds, ?8),
               busy_seconds = coalesce(busy_seconds + ?9, busy_seconds, ?9),
               measured_seconds = measured_seconds + ?10,
               energy_joules = coalesce(energy_joules + ?11, energy_joules, ?11),
               peak_memory_bytes = coalesce(max(peak_memory_bytes, ?12), peak_memory_bytes, ?12)",
        )?;
        let mut find = db.prepare_cached(
            "SELECT id FROM placements WHERE (uuid, kind, name, namespace, container) = (?, ?, ?, ?, ?)",
        )?;
        for usage in self.0.values().flatten() {
            let amounts = &usage.amounts;
            add.execute(params![
                slot_of(usage.end.0),
                placement(db, &mut find, usage)?,
                usage.start.0,
                usage.end.0,
                amounts.held_seconds,
                amounts.gpu_seconds,
                amounts.idle_seconds,
                amounts.throttled_seconds,
                amounts.busy_seconds,
                amounts.measured_seconds,
                amounts.energy_joules,
                amounts.peak_memory_bytes,
            ])?;
        }
        Ok(())
    }
}

fn placement(db: &Connection, find: &mut Statement, usage: &Usage) -> rusqlite::Result<i64> {
    let Usage { gpu, workload, .. } = usage;
    let key = (
        gpu.as_str(),
        workload.kind.label(),
        &workload.name,
        &workload.namespace,
        &workload.container,
    );
    match find.query_row(key, |row| row.get(0)).optional()? {
        Some(id) => Ok(id),
        None => db
            .prepare_cached("INSERT INTO placements VALUES (NULL, ?, ?, ?, ?, ?)")?
            .insert(key),
    }
}

/// A `GpuUsage` says what one workload took of one GPU in a period.
#[derive(Clone, Debug, PartialEq)]
pub struct GpuUsage {
    pub usage: Usage,
    /// The index is the last one that the GPU had.
    pub index: Option<u32>,
    /// The GPU had these XIDs while the workload was on it. Each event's id maps to its code.
    pub xids: BTreeMap<i64, i64>,
}

/// The usage log answers for any number of periods from the stored usage.
pub struct UsageLog<'a> {
    db: &'a Connection,
    /// Each GPU's XIDs are listed in order of time, with their time, id and code.
    xids: HashMap<String, Vec<(i64, i64, i64)>>,
}

/// A period is the span `(start, end]` on some GPUs, or on all of them if `gpus` is `None`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Period {
    pub start: Timestamp,
    pub end: Timestamp,
    pub gpus: Option<Vec<Uuid>>,
}

impl Period {
    pub fn has(&self, gpu: &Uuid) -> bool {
        self.gpus.as_ref().is_none_or(|gpus| gpus.contains(gpu))
    }
}

#[doc(hidden)]
impl Reader {
    pub fn usage(&self) -> Result<UsageLog<'_>> {
        let mut select = self.db.prepare(
            "SELECT uuid, time_ms, id, code FROM event_log
             WHERE kind = 'xid' AND uuid NOT NULL AND code NOT NULL ORDER BY time_ms",
        )?;
        let mut xids = HashMap::<String, Vec<_>>::new();
        for row in select.query_map([], |row| row.try_into())? {
            let (uuid, time, id, code) = row?;
            xids.entry(uuid).or_default().push((time, id, code));
        }
        Ok(UsageLog { db: &self.db, xids })
    }
}

impl UsageLog<'_> {
    /// Gives the usage in a period, sorted by workload and then by GPU. A row that the period cuts
    /// counts in proportion.
    pub fn within(&self, period: &Period) -> Result<Vec<GpuUsage>> {
        // Most runs name no GPU, and a report asks for each of them.
        if period.gpus.as_ref().is_some_and(Vec::is_empty) {
            return Ok(Vec::new());
        }
        let mut select = self.db.prepare_cached(
            "SELECT placements.*, workload_log.*, gpu_index FROM workload_log
             CROSS JOIN placements ON placements.id = placement_id LEFT JOIN gpus USING (uuid)
             WHERE slot BETWEEN ? AND ? AND last_ms > ?3 AND first_ms < ?4 AND ?3 < ?4",
        )?;
        let (start, end) = (period.start.0, period.end.0);
        let mut rows = select.query((slot_of(start), slot_of(end) + 1, start, end))?;
        let mut sums = HashMap::<i64, GpuUsage>::new();
        while let Some(row) = rows.next()? {
            let placement = row.get(0)?;
            let mut usage = read(row, sums.get(&placement).map(|sum| &sum.usage))?;
            if !period.has(&usage.gpu) {
                continue;
            }
            let whole = usage.end.0 - usage.start.0;
            (usage.start, usage.end) = (usage.start.max(period.start), usage.end.min(period.end));
            if whole > 0 {
                usage
                    .amounts
                    .scale((usage.end.0 - usage.start.0) as f64 / whole as f64);
            }
            let index = row.get(18)?;
            let sum = sums.entry(placement).or_insert_with(|| GpuUsage {
                usage: Usage {
                    amounts: Amounts::default(),
                    ..usage.clone()
                },
                index,
                xids: BTreeMap::new(),
            });
            sum.usage.add(&usage);
            let xids = self
                .xids
                .get(usage.gpu.as_str())
                .map_or(&[][..], Vec::as_slice);
            let after = |time| xids.partition_point(|xid| xid.0 <= time);
            let during = &xids[after(usage.start.0)..after(end.min(usage.end.0 + XID_GRACE_MS))];
            sum.xids
                .extend(during.iter().map(|&(_, id, code)| (id, code)));
        }
        let mut used: Vec<GpuUsage> = sums.into_values().collect();
        used.sort_by_cached_key(|GpuUsage { usage, index, .. }| {
            (usage.workload.clone(), *index, usage.gpu.clone())
        });
        Ok(used)
    }
}

fn read_workload(row: &Row) -> rusqlite::Result<Arc<Workload>> {
    let kind: String = row.get(2)?;
    let kind = WorkloadKind::ALL
        .into_iter()
        .find(|own| own.label() == kind);
    Ok(Arc::new(Workload {
        kind: kind.unwrap_or(WorkloadKind::Unknown),
        name: row.get(3)?,
        namespace: row.get(4)?,
        container: row.get(5)?,
    }))
}

/// Reads a usage from the columns of `placements` and of `workload_log`. The GPU and the workload
/// are taken from an `earlier` row if there is one.
fn read(row: &Row, earlier: Option<&Usage>) -> rusqlite::Result<Usage> {
    let (gpu, workload) = match earlier {
        Some(usage) => (usage.gpu.clone(), usage.workload.clone()),
        None => (
            row.get::<_, String>(1)?.as_str().into(),
            read_workload(row)?,
        ),
    };
    Ok(Usage {
        gpu,
        workload,
        start: Timestamp(row.get(8)?),
        end: Timestamp(row.get(9)?),
        amounts: Amounts {
            held_seconds: row.get(10)?,
            gpu_seconds: row.get(11)?,
            idle_seconds: row.get(12)?,
            throttled_seconds: row.get(13)?,
            busy_seconds: row.get(14)?,
            measured_seconds: row.get(15)?,
            energy_joules: row.get(16)?,
            peak_memory_bytes: row.get(17)?,
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pending_usage_adds_up_by_slot_gpu_and_workload_in_any_order() {
        let usage = |(name, gpu, end): (&str, &str, i64)| Usage {
            workload: Workload::new(WorkloadKind::Job, name),
            gpu: gpu.into(),
            start: Timestamp(end - 1),
            end: Timestamp(end),
            amounts: Amounts {
                held_seconds: 1.0,
                ..Amounts::default()
            },
        };
        let mut pending = Pending::default();
        assert_eq!(pending.add(&[("c", "0", 1), ("a", "0", 1)].map(usage)), 2);
        let next = [
            ("a", "0", 2),
            ("b", "0", 2),
            ("c", "0", 2),
            ("a", "1", 2),
            ("a", "0", SLOT_MS + 1),
        ];
        assert_eq!(pending.add(&next.map(usage)), 3);
        let sums = pending.0.values().flatten();
        let sums = sums.map(|sum| {
            format!(
                "{}{}={}",
                sum.workload.name, sum.gpu, sum.amounts.held_seconds
            )
        });
        assert_eq!(
            Vec::from_iter(sums),
            ["a0=2", "b0=1", "c0=2", "a1=1", "a0=1"]
        );
    }
}
