//! What workloads took of each GPU, in a row for every five minutes.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use rusqlite::{Connection, params};

use super::Result;
use crate::model::{Usage, Uuid, Workload};

const SLOT_MS: i64 = 300_000;

/// Like a window, a slot includes its end and not its start.
fn slot_of(time_ms: i64) -> i64 {
    time_ms.saturating_sub(1).div_euclid(SLOT_MS)
}

/// What the next commit adds to the rows.
#[derive(Default)]
pub struct Pending(HashMap<(i64, Uuid, Arc<Workload>), Usage>);

impl Pending {
    /// Returns how many rows are new.
    pub fn add(&mut self, usages: &[Usage]) -> usize {
        let before = self.0.len();
        for usage in usages {
            let key = (
                slot_of(usage.end.0),
                usage.gpu.clone(),
                usage.workload.clone(),
            );
            match self.0.entry(key) {
                Entry::Vacant(new) => drop(new.insert(usage.clone())),
                Entry::Occupied(mut sum) => {
                    let sum = sum.get_mut();
                    (sum.start, sum.end) = (sum.start.min(usage.start), sum.end.max(usage.end));
                    sum.amounts.add(&usage.amounts);
                }
            }
        }
        self.0.len() - before
    }

    pub fn write(&self, db: &Connection) -> Result<()> {
        for (
            (slot, gpu, workload),
            Usage {
                start,
                end,
                amounts,
                ..
            },
        ) in &self.0
        {
            db.prepare_cached(
                "INSERT INTO workload_log
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16)
                 ON CONFLICT DO UPDATE SET
                   first_ms = min(first_ms, ?7),
                   last_ms = max(last_ms, ?8),
                   held_seconds = held_seconds + ?9,
                   gpu_seconds = gpu_seconds + ?10,
                   idle_seconds = coalesce(idle_seconds + ?11, idle_seconds, ?11),
                   throttled_seconds = coalesce(throttled_seconds + ?12, throttled_seconds, ?12),
                   busy_seconds = coalesce(busy_seconds + ?13, busy_seconds, ?13),
                   measured_seconds = measured_seconds + ?14,
                   energy_joules = coalesce(energy_joules + ?15, energy_joules, ?15),
                   peak_memory_bytes = coalesce(max(peak_memory_bytes, ?16), peak_memory_bytes, ?16)",
            )?
            .execute(params![
                slot,
                gpu.as_str(),
                workload.kind.label(),
                workload.name,
                workload.namespace,
                workload.container,
                start.0,
                end.0,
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
