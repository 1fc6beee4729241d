//! One GPU's series by workload. They end with their workload, and there is a limit to them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::Limits;
use super::split::{Parties, Party};
use crate::model::catalogue::workloads::*;
use crate::model::{Amounts, Metric, Sample, Workload, WorkloadKind};

#[derive(Debug, Default)]
pub struct Series {
    /// Since each workload got its series.
    totals: BTreeMap<Arc<Workload>, Amounts>,
}

impl Series {
    /// Counts a tick. `utilization` is the GPU's.
    pub fn advance(
        &mut self,
        parties: Parties,
        utilization: Option<f64>,
        limits: Limits,
    ) -> Vec<Sample> {
        let mut samples = Vec::with_capacity(7 * parties.by_workload.len().min(limits.series) + 1);
        if limits.by_process {
            by_process(&parties, utilization, limits.series, &mut samples);
        }
        let mut before = std::mem::take(&mut self.totals);
        before.retain(|workload, _| {
            workload.kind == WorkloadKind::Other || parties.by_workload.contains_key(workload)
        });
        let shown = before.keys().filter(|old| old.kind != WorkloadKind::Other);
        let mut room = limits.series.saturating_sub(shown.count());
        let mut show = |workload: Arc<Workload>, party: Party, mut total: Amounts| {
            total.add(&party.amounts);
            let counted = !(parties.in_doubt && party.processes.is_empty());
            describe(&workload, &party, &total, counted, &mut samples);
            self.totals.insert(workload, total);
        };
        let mut rest: Option<Party> = None;
        for (workload, party) in parties.by_workload {
            match before.remove(&workload) {
                Some(total) => show(workload, party, total),
                None if room > 0 => {
                    room -= 1;
                    show(workload, party, Amounts::default());
                }
                None => merge(rest.get_or_insert_default(), party),
            }
        }
        if let Some(rest) = rest {
            let other = Workload::new(WorkloadKind::Other, "other");
            let total = before.remove(&other).unwrap_or_default();
            show(other, rest, total);
        }
        samples
    }
}

fn merge<'a>(rest: &mut Party<'a>, party: Party<'a>) {
    let sizes = [&*rest, &party].map(|party| party.amounts.peak_memory_bytes);
    rest.amounts.add(&party.amounts);
    rest.amounts.peak_memory_bytes = sizes.into_iter().flatten().reduce(|a, b| a + b);
    rest.processes.extend(party.processes);
    for instance in party.holds {
        if !rest.holds.contains(&instance) {
            rest.holds.push(instance);
        }
    }
}

/// Further digits are rounding noise, and only lengthen the page.
pub fn rounded(value: f64) -> f64 {
    (value * 1e3).round() / 1e3
}

fn describe(
    workload: &Workload,
    party: &Party,
    total: &Amounts,
    counted: bool,
    samples: &mut Vec<Sample>,
) {
    let mut put = |metric: &'static Metric, more: &[&str], value: Option<f64>| {
        let sample = |value| Sample::labelled(metric, workload.labels(more), rounded(value));
        samples.extend(value.map(sample));
    };
    let is_named_pod = !workload.namespace.is_empty();
    put(
        &INFO,
        &[if is_named_pod { &workload.name } else { "" }],
        Some(1.0),
    );
    for instance in &party.holds {
        let instance = instance.map(|id| id.to_string()).unwrap_or_default();
        put(&ALLOCATION, &[&instance], Some(1.0));
    }
    put(
        &PROCESSES,
        &[],
        counted.then_some(party.processes.len() as f64),
    );
    put(&MEMORY_USED, &[], party.amounts.peak_memory_bytes);
    put(
        &HELD,
        &[],
        (!party.holds.is_empty()).then_some(total.held_seconds),
    );
    put(&BUSY, &[], total.busy_seconds);
    put(&ENERGY, &[], total.energy_joules);
}

/// The processes with most memory.
fn by_process(
    parties: &Parties,
    utilization: Option<f64>,
    limit: usize,
    samples: &mut Vec<Sample>,
) {
    let mut all: Vec<_> = (parties.by_workload.iter())
        .flat_map(|(workload, party)| party.processes.iter().map(move |own| (workload, own)))
        .collect();
    // One process can be on two MIG instances, and a series must not come twice.
    all.sort_by_key(|(_, (process, _))| process.pid);
    let alone = all.len() == 1;
    let mut merged: Vec<_> = (all.chunk_by(|a, b| a.1.0.pid == b.1.0.pid))
        .map(|same| {
            let bytes: Option<u64> = same.iter().map(|(_, (own, _))| own.memory_bytes).sum();
            (bytes, same[0])
        })
        .collect();
    merged.sort_by_key(|(bytes, _)| Reverse(*bytes));
    for (bytes, (workload, (process, owner))) in merged.into_iter().take(limit) {
        let labels = workload.labels(&[&process.pid.to_string(), &owner.program]);
        let own = process
            .utilization_percent
            .map(|percent| f64::from(percent) / 100.0);
        let values = [
            (&PROCESS_MEMORY_USED, bytes.map(|bytes| bytes as f64)),
            (&PROCESS_UTILIZATION, own.or(utilization.filter(|_| alone))),
        ];
        for (metric, value) in values {
            samples.extend(value.map(|value| Sample::labelled(metric, labels.clone(), value)));
        }
    }
}
