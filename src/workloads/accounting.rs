//! Joins the probe's records with what the sources said last. It does no I/O and reads no clock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::attribution::Tenants;
use super::device::MigDevices;
use super::meter::Meter;
use super::processes::{Owner, Owners};
use super::series::WorkloadSeries;
use super::{Allocation, Limits, Listing, Origin};
use crate::model::catalogue::{readings, workloads};
use crate::model::{
    Frame, Gpu, Moment, Process, Record, Sample, Snapshot, Source, Timestamp, Usage, Uuid,
    Workload, WorkloadKind, WorkloadState, stale_after,
};

/// What a source or the process list said is out of date after this long.
const FRESH_FOR: Duration = Duration::from_secs(12);
/// The holders of a source that fails are kept for this long, which outlasts a restart of it.
const KEPT_FOR: Duration = Duration::from_secs(60);
/// A benchmark's process can be in the last list for this long after its claim.
const AFTER_BENCHMARK: Duration = Duration::from_secs(3);

pub struct Accounting {
    limits: Limits,
    /// After this long without readings, a GPU is accounted for without them.
    stale_after: Duration,
    sources: BTreeMap<Origin, SourceState>,
    owners: Owners,
    unknown: Owner,
    /// Some process has been traced to a job.
    jobs_have_cgroups: bool,
    gpus: Vec<State>,
    first_tick: Option<Moment>,
    /// The last record of the sources said this of whether each was up.
    last_tick: Vec<(Origin, bool)>,
}

#[derive(Default)]
struct SourceState {
    holds: Vec<Allocation>,
    listed: Moment,
    /// The pair has the time of the last read, and what was wrong then.
    last: Option<(Moment, Option<String>)>,
}

impl SourceState {
    fn is_fresh(&self, now: Moment) -> bool {
        matches!(self.last, Some((at, _)) if now.since(at) < FRESH_FOR)
    }

    fn is_up(&self, now: Moment) -> bool {
        self.is_fresh(now) && matches!(self.last, Some((_, None)))
    }
}

type Shown = (Arc<[WorkloadState]>, Arc<Vec<Sample>>);

struct State {
    gpu: Gpu,
    mig: MigDevices,
    processes: Option<(Moment, Vec<Process>)>,
    /// One of our benchmarks has claimed the GPU. `released` is the last time that such a claim may
    /// have been in force.
    is_claimed: bool,
    released: Option<Moment>,
    read: Option<Moment>,
    meter: Meter,
    attributed_joules: f64,
    series: WorkloadSeries,
    /// Snapshots are given this copy until the next tick.
    shown: Option<Shown>,
}

impl Accounting {
    /// Starts the accounts. `interval` is that of the readings, and `origins` are the sources that
    /// will be read.
    pub fn new(limits: Limits, interval: Duration, origins: &[Origin]) -> Self {
        Self {
            limits,
            stale_after: stale_after(interval),
            sources: (origins
                .iter()
                .map(|&origin| (origin, SourceState::default())))
            .collect(),
            owners: Owners::new(),
            unknown: Owner::unknown(),
            jobs_have_cgroups: false,
            gpus: Vec::new(),
            first_tick: None,
            last_tick: Vec::new(),
        }
    }

    /// Takes one read of a source, and says whether its problem has changed.
    pub fn handle(&mut self, origin: Origin, listing: Listing, now: Moment) -> bool {
        let source = self.sources.entry(origin).or_default();
        if let Some(mut holds) = listing.holds {
            holds.sort_by(|a, b| a.workload.cmp(&b.workload));
            // A workload that stays the same `Arc` is known again without reading its names.
            if holds != source.holds {
                source.holds = holds;
            }
            source.listed = now;
        }
        let before = source.last.replace((now, listing.problem.clone()));
        before.and_then(|(_, problem)| problem) != listing.problem
    }

    /// Gives the processes on all GPUs, which the caller looks up for [`Self::name`].
    pub fn pids(&self) -> Vec<u32> {
        let lists = self
            .gpus
            .iter()
            .filter_map(|state| state.processes.as_ref());
        lists
            .flat_map(|(_, list)| list)
            .map(|process| process.pid)
            .collect()
    }

    /// Takes the owners of the processes. `benchmarked` lists the GPUs that one of our benchmarks
    /// has claimed.
    pub fn name(&mut self, owners: Owners, benchmarked: &[Uuid], now: Moment) {
        self.jobs_have_cgroups |=
            (owners.values()).any(|owner| owner.workload.kind == WorkloadKind::Job);
        self.owners = owners;
        for state in &mut self.gpus {
            if state.is_claimed {
                state.released = Some(now);
            }
            state.is_claimed = benchmarked.contains(&state.gpu.uuid);
        }
    }

    /// Tells whether the record lists a process that has yet to be looked up.
    pub fn has_unresolved_pids(&self, record: &Record) -> bool {
        let Record::Occupancy { occupancy, .. } = record else {
            return false;
        };
        let mut processes = occupancy.processes.iter().flatten();
        processes.any(|process| !self.owners.contains_key(&process.pid))
    }

    /// Tells whether a source was recently read in full.
    pub fn is_up(&self, origin: Origin, now: Moment) -> bool {
        (self.sources.get(&origin)).is_some_and(|source| source.is_up(now))
    }

    /// Gives the GPUs that are held, or `None` while that cannot be known.
    pub fn held(&self, now: Moment) -> Option<Vec<Uuid>> {
        let mut sources = self.sources.iter();
        let known = sources.all(|(&origin, source)| origin == Origin::PROC || source.is_up(now));
        let held =
            (self.gpus.iter()).filter(|state| holds(&self.sources, state, now).next().is_some());
        known.then(|| held.map(|state| state.gpu.uuid.clone()).collect())
    }

    /// Takes one of the probe's records. For a GPU's readings, it gives the usage of its workloads.
    pub fn observe(&mut self, record: &Record) -> Option<Record> {
        let position = |gpu: &Uuid| self.gpus.iter().position(|state| state.gpu.uuid == *gpu);
        match record {
            Record::Inventory(gpus) => self.set_inventory(gpus),
            Record::Occupancy { gpu, at, occupancy } => {
                if let Some(position) = position(gpu) {
                    let list = occupancy.processes.clone();
                    self.gpus[position].processes = list.map(|list| (*at, list));
                }
            }
            Record::Frame(frame) if frame.source == Source::Readings => {
                if let Some(position) = frame.gpu.as_ref().and_then(position) {
                    let state = &mut self.gpus[position];
                    state.read = Some(frame.at);
                    state.mig = mig_devices(frame);
                    return self.account(position, frame);
                }
            }
            _ => {}
        }
        None
    }

    /// Adds each GPU's workloads and their series to a snapshot. Making the labels costs more than
    /// the accounting, so it is done only here, and at most once a tick.
    pub fn fill(&mut self, snapshot: &mut Snapshot) {
        for state in &mut self.gpus {
            let (workloads, samples) = state.shown.get_or_insert_with(|| {
                let workloads = state.series.states();
                let samples = Arc::new(state.series.samples(&workloads));
                (workloads.into(), samples)
            });
            if let Some(gpu) = snapshot.gpu_mut(&state.gpu.uuid) {
                gpu.workloads = workloads.clone();
                gpu.samples.add(samples.clone());
            }
        }
    }

    /// Gives the state of the sources if it has changed, and follows the holders of GPUs that give
    /// no readings. Call it about once a second.
    pub fn tick(&mut self, now: Moment) -> Vec<Record> {
        let is_early = now.since(*self.first_tick.get_or_insert(now)) < FRESH_FOR;
        let tried = (self.sources.iter()).filter(|(_, source)| source.last.is_some() || !is_early);
        let up = tried.map(|(&origin, source)| (origin, source.is_up(now)));
        let mut records = Vec::new();
        if up.clone().ne(self.last_tick.iter().copied()) {
            self.last_tick = up.collect();
            let samples = self.last_tick.iter().map(|&(origin, is_up)| {
                let labels = vec![origin.0.into()];
                Sample::labelled(&workloads::SOURCE_UP, labels, is_up.into())
            });
            records.push(Record::Frame(frame(None, now, samples.collect())));
        }
        for position in 0..self.gpus.len() {
            if now.since(*self.gpus[position].read.get_or_insert(now)) >= self.stale_after {
                records.extend(self.account(position, &frame(None, now, Vec::new())));
            }
        }
        records
    }

    fn set_inventory(&mut self, gpus: &[Gpu]) {
        self.gpus
            .retain(|state| gpus.iter().any(|gpu| gpu.uuid == state.gpu.uuid));
        for gpu in gpus {
            match self.gpus.iter_mut().find(|old| old.gpu.uuid == gpu.uuid) {
                Some(old) => old.gpu = gpu.clone(),
                None => self.gpus.push(State {
                    gpu: gpu.clone(),
                    mig: Vec::new(),
                    processes: None,
                    is_claimed: false,
                    released: None,
                    read: None,
                    meter: Meter::default(),
                    attributed_joules: 0.0,
                    series: WorkloadSeries::default(),
                    shown: None,
                }),
            }
        }
    }

    fn account(&mut self, position: usize, readings: &Frame) -> Option<Record> {
        let now = readings.at;
        let holds = holds(&self.sources, &self.gpus[position], now);
        let mut holds: Vec<_> = holds.map(|(holder, part)| (holder.clone(), part)).collect();
        holds.sort();
        holds.dedup();
        let state = &mut self.gpus[position];
        let mut tick = state.meter.tick(readings, self.stale_after * 2);
        let proc = self.sources.get(&Origin::PROC);
        let [is_prompt, is_hosts] = [SourceState::is_fresh, SourceState::is_up]
            .map(|is| proc.is_some_and(|proc| is(proc, now)));

        let list = (state.processes.as_ref()).filter(|(at, _)| now.since(*at) < FRESH_FOR);
        let listed = list.map_or(&[][..], |(_, list)| list);
        // A new process waits for its lookup, unless lookups are stuck.
        let mut named: Vec<(&Process, &Owner)> = (listed.iter())
            .filter_map(|process| {
                let owner = self.owners.get(&process.pid).map(|owner| &**owner);
                Some((process, owner.or((!is_prompt).then_some(&self.unknown))?))
            })
            .collect();
        // In a container, NVML may leave out the processes of others.
        let is_whole =
            list.is_some() && named.len() == listed.len() && (is_hosts || !listed.is_empty());
        let is_recent = |at| now.since(at) < AFTER_BENCHMARK;
        if state.is_claimed || state.released.is_some_and(is_recent) {
            let count = named.len();
            named.retain(|(_, owner)| {
                !(owner.is_benchmark || count == 1 && owner.workload.kind == WorkloadKind::Unknown)
            });
            if named.len() < count {
                tick.joules = None;
                tick.parts
                    .iter_mut()
                    .for_each(|part| part.utilization = None);
            }
        }

        let mut tenants = Tenants::gather(&holds, named.into_iter(), self.jobs_have_cgroups);
        tenants.in_doubt |= !is_whole;
        state.attributed_joules += tenants.split(&tick);
        let gpu = &state.gpu.uuid;
        let usages = tenants.by_workload.iter().map(|(workload, tenant)| Usage {
            workload: Arc::clone(workload),
            gpu: gpu.clone(),
            start: Timestamp(now.wall.0 - (tick.seconds * 1e3).round() as i64),
            end: now.wall,
            amounts: tenant.amounts,
        });
        let usages: Vec<Usage> = usages.collect();
        let utilization = readings.value(&readings::UTILIZATION);
        state.series.advance(tenants, utilization, self.limits);
        let measured = state.meter.joules.filter(|_| !readings.samples.is_empty());
        state.series.unattributed_joules = measured.map(|all| all - state.attributed_joules);
        state.shown = None;
        (!usages.is_empty()).then_some(Record::Usage(usages))
    }
}

/// Gives the holders of a GPU, each with its MIG instance.
fn holds<'a>(
    sources: &'a BTreeMap<Origin, SourceState>,
    state: &'a State,
    now: Moment,
) -> impl Iterator<Item = (&'a Arc<Workload>, Option<u32>)> {
    let kept = (sources.values()).filter(move |source| now.since(source.listed) < KEPT_FOR);
    kept.flat_map(|source| &source.holds)
        .filter_map(|allocation| {
            Some((
                &allocation.workload,
                allocation.device.locate(&state.gpu, &state.mig)?,
            ))
        })
}

fn mig_devices(frame: &Frame) -> MigDevices {
    let devices = frame
        .samples
        .iter()
        .filter(|sample| sample.metric == &readings::MIG_INFO);
    let device = |info: &Sample| Some((info.labels[2].to_string(), info.labels[0].parse().ok()?));
    devices.filter_map(device).collect()
}

fn frame(gpu: Option<Uuid>, at: Moment, samples: Vec<Sample>) -> Frame {
    Frame {
        source: Source::Workloads,
        gpu,
        at,
        samples,
    }
}
