//! Shares one tick of one GPU among its workloads.

use std::sync::Arc;

use super::processes::Owner;
use crate::model::{Amounts, Process, Workload, WorkloadKind};

/// A tick has what the board did between two readings.
#[derive(Debug, Default)]
pub struct Tick {
    pub seconds: f64,
    pub joules: Option<f64>,
    pub throttled: Option<bool>,
    /// The parts are the MIG instances, or else the whole GPU.
    pub parts: Vec<Part>,
}

#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub instance: Option<u32>,
    /// The size is the part's fraction of the GPU.
    pub size: f64,
    pub utilization: Option<f64>,
}

/// A tenant is a workload that holds or uses one GPU.
#[derive(Debug, Default)]
pub struct Tenant<'a> {
    /// The tenant holds these MIG instances, where `None` stands for the whole GPU.
    pub holds: Vec<Option<u32>>,
    pub processes: Vec<(&'a Process, &'a Owner)>,
    pub amounts: Amounts,
}

#[derive(Debug, Default)]
pub struct Tenants<'a> {
    /// The list is sorted, and has each workload once.
    pub by_workload: Vec<(&'a Arc<Workload>, Tenant<'a>)>,
    /// A holder without processes may have some that are not known to be its own.
    pub in_doubt: bool,
}

fn overlap(a: Option<u32>, b: Option<u32>) -> bool {
    a.is_none() || b.is_none() || a == b
}

/// Tells whether a process on a device with one holder is that holder's.
fn belongs(owner: &Owner, holder: &Workload, jobs_have_cgroups: bool) -> bool {
    use WorkloadKind::*;
    match owner.workload.kind {
        Unknown if !owner.is_named => true,
        kind @ (Pod | Job) => !owner.is_named && kind == holder.kind,
        // Schedulers other than Slurm run their jobs in units and containers.
        _ => holder.kind == Job && !jobs_have_cgroups,
    }
}

impl<'a> Tenants<'a> {
    /// Groups the holders and the processes by workload. `holds` must be sorted, and have no entry
    /// twice. `jobs_have_cgroups` says that a job's processes are traced to it on this host, so
    /// that it need not be given others.
    pub fn gather(
        holds: &'a [(Arc<Workload>, Option<u32>)],
        processes: impl Iterator<Item = (&'a Process, &'a Owner)>,
        jobs_have_cgroups: bool,
    ) -> Self {
        let holders = holds.chunk_by(|a, b| a.0 == b.0).map(|own| {
            let holds = own.iter().map(|&(_, instance)| instance).collect();
            (
                &own[0].0,
                Tenant {
                    holds,
                    ..Tenant::default()
                },
            )
        });
        let mut tenants = Self {
            by_workload: holders.collect(),
            in_doubt: false,
        };
        for (process, owner) in processes {
            let on_device = |(_, instance): &&(_, _)| overlap(*instance, process.gpu_instance);
            let mut holders = holds.iter().filter(on_device).map(|(holder, _)| holder);
            let sole = holders
                .next()
                .filter(|first| holders.all(|other| other == *first));
            let holder = sole.filter(|holder| belongs(owner, holder, jobs_have_cgroups));
            // A job can start a container outside its own cgroup.
            let may_belong = sole.is_some_and(|holder| belongs(owner, holder, false));
            tenants.in_doubt |= holder.is_none() && (may_belong || !owner.is_named);
            let tenant = tenants.tenant(holder.unwrap_or(&owner.workload));
            tenant.processes.push((process, owner));
        }
        tenants
    }

    fn tenant(&mut self, workload: &'a Arc<Workload>) -> &mut Tenant<'a> {
        let all = &mut self.by_workload;
        match all.binary_search_by_key(&workload, |&(other, _)| other) {
            Ok(at) => &mut all[at].1,
            Err(at) => &mut all.insert_mut(at, (workload, Tenant::default())).1,
        }
    }

    /// Fills in each tenant's amounts, and returns the energy that went to them.
    pub fn split(&mut self, tick: &Tick) -> f64 {
        tick.parts.iter().for_each(|part| self.share(tick, part));
        let mut joules = 0.0;
        for (_, tenant) in &mut self.by_workload {
            let sizes = tenant.processes.iter().map(|(own, _)| own.memory_bytes);
            let known = !(self.in_doubt && tenant.processes.is_empty());
            let bytes = sizes.map(|bytes| Some(bytes? as f64));
            let bytes = bytes.fold(known.then_some(0.0), |sum, more| Some(sum? + more?));
            tenant.amounts.peak_memory_bytes = bytes;
            tenant.amounts.held_seconds = tick.seconds * f64::from(!tenant.holds.is_empty());
            joules += tenant.amounts.energy_joules.unwrap_or_default();
        }
        joules
    }

    fn share(&mut self, tick: &Tick, part: &Part) {
        // The list has each tenant on this part, with the utilization of its processes there if it
        // has any.
        let mut present: Vec<(&mut Amounts, Option<f64>)> = Vec::new();
        for (_, tenant) in &mut self.by_workload {
            let own = tenant.processes.iter().map(|(process, _)| process);
            let activity = own
                .filter(|own| part.instance.is_none() || own.gpu_instance == part.instance)
                .map(|own| f64::from(own.utilization_percent.unwrap_or_default()))
                .reduce(|a, b| a + b);
            let holds = tenant
                .holds
                .iter()
                .any(|&held| overlap(held, part.instance));
            if holds || activity.is_some() {
                present.push((&mut tenant.amounts, activity));
            }
        }
        let activities = present.iter().filter_map(|(_, activity)| *activity);
        let (users, total) = (activities.clone().count() as f64, activities.sum::<f64>());
        let (tenants, seconds) = (present.len() as f64, tick.seconds * part.size);
        for (amounts, activity) in present {
            let weight = match activity {
                Some(activity) if total > 0.0 => Some(activity / total),
                Some(_) => Some(1.0 / users),
                None if users == 0.0 => Some(1.0 / tenants),
                None => (!self.in_doubt).then_some(0.0),
            };
            // Without a process nothing runs, even on a MIG instance that has no utilization.
            let vacant = activity.is_none() && !self.in_doubt;
            let busy = (part.utilization.zip(weight)).map(|(busy, weight)| busy * weight);
            let busy = busy.or(vacant.then_some(0.0));
            let while_so = |so: bool| f64::from(so) * seconds / tenants;
            amounts.add(&Amounts {
                gpu_seconds: while_so(true),
                measured_seconds: busy.map_or(0.0, |_| seconds),
                busy_seconds: busy.map(|busy| busy * seconds),
                idle_seconds: busy.map(|busy| while_so(busy == 0.0)),
                throttled_seconds: tick.throttled.map(while_so),
                energy_joules: (tick.joules.zip(weight))
                    .map(|(all, weight)| all * part.size * weight),
                ..Amounts::default()
            });
        }
    }
}
