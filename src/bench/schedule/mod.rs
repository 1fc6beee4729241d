//! Schedules the host's benchmarks. It follows the probe's records, plans the next run, and gives
//! the benchmark and pool metrics. The daemon supplies the time and the claims, and carries out the
//! runs.

mod per_gpu;
mod series;
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

pub use per_gpu::Timing;
use per_gpu::{Load, Schedule};
use series::Shown;

use super::{Baselines, Benchmark, RunOutcome, Skip, choose_peer};
use crate::model::catalogue::readings;
use crate::model::{BenchResult, DriverState, Gpu, Moment, Record, Snapshot, Source, Uuid};
use crate::reservations::Claim;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlannedRun {
    pub gpu: Gpu,
    pub peer: Option<Uuid>,
}

impl PlannedRun {
    pub fn uses(&self, gpu: &Uuid) -> bool {
        self.gpu.uuid == *gpu || self.peer.as_ref() == Some(gpu)
    }
}

pub struct Scheduler {
    timing: Timing,
    needs_peer: bool,
    gpus: Vec<Gpu>,
    states: HashMap<Uuid, State>,
    baselines: Baselines,
    running: Option<PlannedRun>,
}

struct State {
    schedule: Schedule,
    free_bytes: Option<(Duration, f64)>,
    /// The GPU was reserved or held when a run was last asked for.
    is_taken: bool,
    /// Snapshots are given this copy until something changes.
    shown: Option<Shown>,
}

fn jitter() -> f64 {
    RandomState::new().hash_one(()) as f64 / u64::MAX as f64
}

fn first_schedule(timing: Timing, baselines: &Baselines, gpu: &Uuid, now: Moment) -> Schedule {
    let scheduled = baselines.latest(gpu).filter(|(kind, _)| !kind.is_deep());
    let last = scheduled.map(|(_, result)| result.finished).max();
    let age = last.and_then(|last| now.wall.since(last));
    Schedule::new(timing, now.monotonic, age, jitter())
}

impl Scheduler {
    /// Makes a scheduler. `needs_peer` tells whether the chosen benchmarks include a copy to
    /// another GPU.
    pub fn new(timing: Timing, needs_peer: bool) -> Self {
        Self {
            timing,
            needs_peer,
            gpus: Vec::new(),
            states: HashMap::new(),
            baselines: Baselines::default(),
            running: None,
        }
    }

    pub fn baselines(&self) -> &Baselines {
        &self.baselines
    }

    pub fn observe(&mut self, record: &Record, now: impl FnOnce() -> Moment) {
        // While it lasts, a run watches its GPUs itself, and what the probe sees is mostly the run.
        let unused = |gpu: &Uuid| !self.running.as_ref().is_some_and(|run| run.uses(gpu));
        match record {
            Record::Inventory(gpus) => self.set_inventory(gpus, now()),
            // A run would take a driver again that the operator has had released.
            Record::Driver(DriverState::Down { .. }) => {
                for state in self.states.values_mut() {
                    state.schedule.forget();
                    state.free_bytes = None;
                }
            }
            Record::Frame(frame) if frame.source == Source::Readings => {
                if let Some(gpu) = &frame.gpu
                    && let Some(state) = self.states.get_mut(gpu)
                {
                    let at = frame.at.monotonic;
                    let load = Load {
                        utilization: frame.value(&readings::UTILIZATION),
                        memory_used_bytes: frame.value(&readings::MEMORY_USED),
                    };
                    if unused(gpu) {
                        state.schedule.observe_load(at, load);
                    }
                    state.free_bytes = frame.value(&readings::MEMORY_FREE).map(|free| (at, free));
                }
            }
            Record::Occupancy { gpu, at, occupancy } if unused(gpu) => {
                if let Some(state) = self.states.get_mut(gpu) {
                    state.schedule.observe_occupancy(at.monotonic, occupancy);
                }
            }
            _ => {}
        }
    }

    fn set_inventory(&mut self, gpus: &[Gpu], now: Moment) {
        for Gpu { uuid, .. } in gpus {
            let state = self.states.entry(uuid.clone()).or_insert_with(|| State {
                schedule: first_schedule(self.timing, &self.baselines, uuid, now),
                free_bytes: None,
                is_taken: false,
                shown: None,
            });
            state.shown = None;
        }
        self.gpus = gpus.to_vec();
    }

    /// Takes the results from before the start, which say when each GPU is due.
    pub fn resume(&mut self, results: Vec<BenchResult>, now: Moment) {
        self.learn(results);
        for (gpu, state) in &mut self.states {
            state.schedule = first_schedule(self.timing, &self.baselines, gpu, now);
        }
    }

    /// Takes results of the daemon's own runs, or those that the history holds.
    pub fn learn(&mut self, results: impl IntoIterator<Item = BenchResult>) {
        for result in results {
            // A verdict on one GPU can excuse another's copy to it.
            self.states
                .values_mut()
                .for_each(|state| state.shown = None);
            self.baselines.add(result);
        }
    }

    /// Gives the run to start now, if any. `held` lists the GPUs that pods and jobs hold. Both it
    /// and `claims` are `None` when they cannot be read.
    pub fn next(
        &mut self,
        now: Duration,
        claims: Option<&[Claim]>,
        held: Option<&[Uuid]>,
    ) -> Option<PlannedRun> {
        let reserved = |gpu: &Uuid| {
            claims
                .unwrap_or_default()
                .iter()
                .any(|claim| claim.reserves(gpu))
        };
        let is_held = |gpu: &Uuid| held.unwrap_or_default().contains(gpu);
        for (gpu, state) in &mut self.states {
            // A GPU that was taken at the last call may have been so until just now.
            let was_taken = std::mem::replace(&mut state.is_taken, reserved(gpu) || is_held(gpu));
            if was_taken || state.is_taken {
                state.schedule.observe_reservation(now);
            }
        }
        if self.running.is_some()
            || !self
                .states
                .values()
                .all(|state| state.schedule.has_settled(now))
        {
            return None;
        }
        let mut free = Vec::new();
        for gpu in &self.gpus {
            let state = self.states.get_mut(&gpu.uuid)?;
            let obstacle = match claims {
                None => Err(Skip::Unknown),
                _ if reserved(&gpu.uuid) => Err(Skip::Reserved),
                _ if held.is_none() => Err(Skip::HoldersUnknown),
                _ if is_held(&gpu.uuid) => Err(Skip::Held),
                Some(claims) if claims.iter().any(Claim::is_benchmark) => Err(Skip::OtherBenchmark),
                _ => state.schedule.idleness(now),
            };
            match (obstacle, state.schedule.overdue(now)) {
                (Ok(()), overdue) => free.push((gpu, overdue, state.schedule.is_backing_off())),
                (Err(reason), Some(_)) => {
                    if state.schedule.skip(now, reason) {
                        state.shown = None;
                    }
                }
                (Err(_), None) => {}
            }
        }
        let due = free
            .iter()
            .filter_map(|&(gpu, overdue, _)| Some((gpu, overdue?)));
        let (gpu, _) = due.max_by_key(|&(_, overdue)| overdue)?;
        // A sick peer would spoil a sound GPU's run.
        let sound = free
            .iter()
            .filter(|&&(gpu, _, backing_off)| !backing_off && self.baselines.is_sound(&gpu.uuid));
        let planned = PlannedRun {
            gpu: gpu.clone(),
            peer: choose_peer(gpu, sound.map(|&(gpu, ..)| gpu))
                .filter(|_| self.needs_peer)
                .map(|peer| peer.uuid.clone()),
        };
        self.running = Some(planned.clone());
        Some(planned)
    }

    /// Ends the run that [`Self::next`] planned.
    pub fn finish(&mut self, now: Duration, RunOutcome { results, stop, .. }: RunOutcome) {
        let Some(planned) = self.running.take() else {
            return;
        };
        let measured: Vec<Benchmark> = results.iter().filter_map(Benchmark::of).collect();
        self.learn(results);
        for (gpu, state) in &mut self.states {
            if planned.uses(gpu) {
                state.schedule.used(now, stop.as_ref());
                state.shown = None;
            }
            if *gpu == planned.gpu.uuid {
                state.schedule.ran(now, stop.as_ref(), jitter());
            } else if self.baselines.is_doubtful(gpu, &measured) {
                state.schedule.make_due(now);
            }
        }
    }

    /// Adds the pool's series, and each GPU's results with their series, to a snapshot.
    pub fn fill(&mut self, snapshot: &mut Snapshot, claims: Option<&[Claim]>) {
        let free_bytes = |gpu: &Gpu| {
            let (seen, free) = self.states.get(&gpu.uuid)?.free_bytes?;
            (snapshot.at.monotonic <= seen + self.timing.stale_after()).then_some(free)
        };
        let pool = series::of_pool(&self.gpus, claims, free_bytes);
        snapshot.samples.add(Arc::new(pool));
        for gpu in &mut snapshot.gpus {
            let uuid = &gpu.gpu.uuid;
            if let Some(State {
                schedule, shown, ..
            }) = self.states.get_mut(uuid)
            {
                // A claim shows the runs of `gpuvitals bench` too.
                let has_gpu = |claim: &Claim| claim.is_benchmark() && claim.gpus.contains(uuid);
                let is_running = self.running.as_ref().is_some_and(|run| run.uses(uuid))
                    || claims.unwrap_or_default().iter().any(has_gpu);
                shown.take_if(|shown| shown.is_running != is_running);
                let make = || Shown::of(uuid, schedule, &self.baselines, is_running);
                shown.get_or_insert_with(make).add_to(gpu);
            }
        }
    }
}
