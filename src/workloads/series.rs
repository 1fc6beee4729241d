//! Keeps one GPU's series by workload. They end with their workload, and their number has a limit.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::Limits;
use super::attribution::{Tenant, Tenants};
use crate::model::catalogue::workloads::*;
use crate::model::{Amounts, Metric, Sample, Workload, WorkloadKind, WorkloadState};

#[derive(Debug, Default)]
pub struct WorkloadSeries {
    shown: BTreeMap<Arc<Workload>, Shown>,
    by_process: Vec<Sample>,
    pub unattributed_joules: Option<f64>,
}

#[derive(Debug, Default)]
struct Shown {
    /// The total counts from when the workload got its series.
    total: Amounts,
    holds: Vec<Option<u32>>,
    processes: Option<f64>,
    memory_bytes: Option<f64>,
}

impl WorkloadSeries {
    /// Counts a tick. `utilization` is the GPU's.
    pub fn advance(&mut self, tenants: Tenants, utilization: Option<f64>, limits: Limits) {
        if limits.by_process {
            self.by_process = by_process(&tenants, utilization, limits.series);
        }
        let in_doubt = tenants.in_doubt;
        let other = self.shown.last_entry();
        let other = other.filter(|last| last.key().kind == WorkloadKind::Other);
        let mut other = other.map(|other| other.remove()).unwrap_or_default();
        // Both lists are sorted, and mostly have the same workloads.
        let (mut tenants, mut new) = (tenants.by_workload.into_iter().peekable(), Vec::new());
        self.shown.retain(|workload, shown| {
            while let Some(tenant) = tenants.next_if(|&(its, _)| its != workload && its < workload)
            {
                new.push(tenant);
            }
            let own = tenants.next_if(|&(its, _)| its == workload);
            own.map(|(_, tenant)| shown.count(tenant, in_doubt))
                .is_some()
        });
        let mut rest: Option<Tenant> = None;
        for (workload, tenant) in new.into_iter().chain(tenants) {
            if self.shown.len() < limits.series {
                self.shown
                    .entry(workload.clone())
                    .or_default()
                    .count(tenant, in_doubt);
            } else {
                merge(rest.get_or_insert_default(), tenant);
            }
        }
        if let Some(rest) = rest {
            other.count(rest, in_doubt);
            self.shown
                .insert(Workload::new(WorkloadKind::Other, "other"), other);
        }
    }

    pub fn states(&self) -> Vec<WorkloadState> {
        let state = |(workload, shown): (&Arc<Workload>, &Shown)| WorkloadState {
            workload: workload.clone(),
            holds: shown.holds.clone(),
            processes: shown.processes,
            memory_bytes: shown.memory_bytes,
            held_seconds: (!shown.holds.is_empty()).then_some(shown.total.held_seconds),
            busy_seconds: shown.total.busy_seconds,
            energy_joules: shown.total.energy_joules,
        };
        self.shown.iter().map(state).collect()
    }

    /// Gives the series of `states`, with those by process and the energy that went to nobody.
    pub fn samples(&self, states: &[WorkloadState]) -> Vec<Sample> {
        let mut samples = self.by_process.clone();
        for shown in states {
            let workload = &shown.workload;
            let mut put = |metric: &'static Metric, more: &[&str], value: Option<f64>| {
                let sample =
                    |value| Sample::labelled(metric, workload.labels(more), rounded(value));
                samples.extend(value.map(sample));
            };
            let is_named_pod = !workload.namespace.is_empty();
            let pod = if is_named_pod { &workload.name } else { "" };
            put(&INFO, &[pod], Some(1.0));
            for instance in &shown.holds {
                let instance = instance.map(|id| id.to_string()).unwrap_or_default();
                put(&ALLOCATION, &[&instance], Some(1.0));
            }
            put(&PROCESSES, &[], shown.processes);
            put(&MEMORY_USED, &[], shown.memory_bytes);
            put(&HELD, &[], shown.held_seconds);
            put(&BUSY, &[], shown.busy_seconds);
            put(&ENERGY, &[], shown.energy_joules);
        }
        let rest = |joules| Sample::new(&UNATTRIBUTED_ENERGY, rounded(joules).max(0.0));
        samples.extend(self.unattributed_joules.map(rest));
        samples
    }
}

impl Shown {
    fn count(&mut self, tenant: Tenant, in_doubt: bool) {
        self.total.add(&tenant.amounts);
        let processes = tenant.processes.len() as f64;
        self.processes = (processes > 0.0 || !in_doubt).then_some(processes);
        self.memory_bytes = tenant.amounts.peak_memory_bytes;
        self.holds = tenant.holds;
    }
}

fn merge<'a>(rest: &mut Tenant<'a>, tenant: Tenant<'a>) {
    let sizes = [&*rest, &tenant].map(|tenant| tenant.amounts.peak_memory_bytes);
    rest.amounts.add(&tenant.amounts);
    rest.amounts.peak_memory_bytes = sizes.into_iter().flatten().reduce(|a, b| a + b);
    rest.processes.extend(tenant.processes);
    for instance in tenant.holds {
        if !rest.holds.contains(&instance) {
            rest.holds.push(instance);
        }
    }
}

/// Rounds to thousandths. Further digits are noise, and only lengthen the page.
fn rounded(value: f64) -> f64 {
    (value * 1e3).round() / 1e3
}

/// Gives the series of the `limit` processes with the most memory.
fn by_process(tenants: &Tenants, utilization: Option<f64>, limit: usize) -> Vec<Sample> {
    let mut samples = Vec::new();
    let mut all: Vec<_> = (tenants.by_workload.iter())
        .flat_map(|(workload, tenant)| tenant.processes.iter().map(move |own| (workload, own)))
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
    samples
}
