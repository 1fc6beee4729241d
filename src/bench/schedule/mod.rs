//! The host's scheduler: it follows the probe's records, names the next GPU to examine, and gives
//! the benchmark and pool metrics. The daemon supplies the time, the claims and the runs.

pub mod per_gpu;
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use per_gpu::{Load, Schedule, Timing};

use super::{Baselines, Benchmark, RunOutcome, Skip, choose_peer};
use crate::health::Fault;
use crate::model::catalogue::{bench, derived, readings};
use crate::model::{
    BenchResult, DriverState, Frame, Gpu, Metric, Moment, Record, Sample, Source, Uuid, Verdict,
};
use crate::reservations::{self, Claim, GpuPool};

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
    gpus: Vec<Gpu>,
    states: HashMap<Uuid, State>,
    baselines: Baselines,
    running: Option<PlannedRun>,
    /// As of the last frames.
    pool: Vec<Sample>,
}

struct State {
    schedule: Schedule,
    free_bytes: Option<(Duration, f64)>,
    /// Reserved or held, at the last look.
    is_taken: bool,
    /// Since its last frame.
    changed: bool,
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
    pub fn new(timing: Timing) -> Self {
        Self {
            timing,
            gpus: Vec::new(),
            states: HashMap::new(),
            baselines: Baselines::default(),
            running: None,
            pool: Vec::new(),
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
                changed: true,
            });
            state.changed = true;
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
                .for_each(|state| state.changed = true);
            self.baselines.add(result);
        }
    }

    /// The examination to start now, if any. `held` are the GPUs that pods and jobs hold. It and
    /// `claims` are `None` when they cannot be read.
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
            // It may have been taken until just now.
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
                (Err(reason), Some(_)) => state.changed |= state.schedule.skip(now, reason),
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
            peer: choose_peer(gpu, sound.map(|&(gpu, ..)| gpu)).map(|peer| peer.uuid.clone()),
        };
        self.states
            .iter_mut()
            .for_each(|(gpu, state)| state.changed |= planned.uses(gpu));
        self.running = Some(planned.clone());
        Some(planned)
    }

    /// Ends the examination that [`Self::next`] named.
    pub fn finish(&mut self, now: Duration, RunOutcome { results, stop, .. }: RunOutcome) {
        let Some(planned) = self.running.take() else {
            return;
        };
        let measured: Vec<Benchmark> = results.iter().filter_map(Benchmark::of).collect();
        self.learn(results);
        for (gpu, state) in &mut self.states {
            if planned.uses(gpu) {
                state.schedule.used(now, stop.as_ref());
                state.changed = true;
            }
            if *gpu == planned.gpu.uuid {
                state.schedule.ran(now, stop.as_ref(), jitter());
            } else if self.baselines.is_doubtful(gpu, &measured) {
                state.schedule.make_due(now);
            }
        }
    }

    /// The frames of the pool and of each GPU, where they have changed since the last call.
    pub fn frames(&mut self, at: Moment, claims: Option<&[Claim]>) -> Vec<Frame> {
        let frame = |gpu, samples| Frame {
            source: Source::Bench,
            gpu,
            at,
            samples,
        };
        let free_bytes = |gpu: &Gpu| {
            let (seen, free) = self.states.get(&gpu.uuid)?.free_bytes?;
            (at.monotonic <= seen + self.timing.stale_after()).then_some(free)
        };
        let pool = present([
            (&bench::DEVICES, Some(self.gpus.len() as f64)),
            (
                &bench::AVAILABLE,
                claims.map(|claims| reservations::available(&self.gpus, claims) as f64),
            ),
            (
                &bench::MEMORY_BUDGET,
                GpuPool::memory_budget(self.gpus.iter().map(free_bytes)),
            ),
        ]);
        let pool = Vec::from_iter(pool.map(|(metric, value)| Sample::new(metric, value)));
        let mut frames = Vec::new();
        if pool != self.pool {
            self.pool.clone_from(&pool);
            frames.push(frame(None, pool));
        }
        for Gpu { uuid, .. } in &self.gpus {
            let Some(state) = self.states.get_mut(uuid).filter(|state| state.changed) else {
                continue;
            };
            state.changed = false;
            let running = self.running.as_ref().is_some_and(|run| run.uses(uuid));
            let mut samples = vec![Sample::new(&bench::RUNNING, f64::from(running))];
            let skips = state
                .schedule
                .skips
                .iter()
                .map(|(skip, count)| (&bench::SKIPS, skip.label(), count));
            let failures = state
                .schedule
                .failures
                .iter()
                .map(|(&reason, count)| (&bench::FAILURES, reason, count));
            samples.extend(skips.chain(failures).map(|(metric, reason, &count)| {
                Sample::labelled(metric, vec![reason.into()], count as f64)
            }));
            for (benchmark, result) in self.baselines.latest(uuid) {
                let allowed_loss = self.baselines.allowed_loss(benchmark, uuid);
                describe(benchmark.name(), result, allowed_loss, &mut samples);
            }
            if self.baselines.has_small_loss(uuid) {
                let labels = Fault::SmallLoss.labels().into();
                samples.push(Sample::labelled(&derived::FAULT, labels, 1.0));
            }
            frames.push(frame(Some(uuid.clone()), samples));
        }
        frames
    }
}

fn present<const N: usize>(
    values: [(&'static Metric, Option<f64>); N],
) -> impl Iterator<Item = (&'static Metric, f64)> {
    values
        .into_iter()
        .filter_map(|(metric, value)| Some((metric, value?)))
}

fn describe(
    benchmark: &'static str,
    result: &BenchResult,
    allowed_loss: Option<f64>,
    samples: &mut Vec<Sample>,
) {
    let values = present([
        (result.metric, result.value),
        (&bench::PEAK_SHARE, result.peak_share()),
        (&bench::TUNING_GAIN, result.tuning_gain),
        (&bench::ALLOWED_LOSS, allowed_loss),
        (
            &bench::HEALTHY,
            Some(f64::from(result.verdict == Verdict::Healthy)),
        ),
        (&bench::TIMESTAMP, Some(result.finished.as_seconds())),
    ]);
    samples.extend(
        values.map(|(metric, value)| Sample::labelled(metric, vec![benchmark.into()], value)),
    );
    if !result.config.is_empty() {
        samples.push(Sample::labelled(
            &bench::CONFIG,
            vec![benchmark.into(), result.config.clone().into()],
            1.0,
        ));
    }
}
