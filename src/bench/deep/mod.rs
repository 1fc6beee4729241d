//! Runs the deep check, which puts all chosen GPUs under full load at once, and then tests the
//! links of those that passed.
//!
//! Each GPU has a thread, a claim and a child process of its own, so one that hangs, crashes or is
//! wanted by a job ends no other's check. [`Check::run`] blocks until all have ended, and any
//! thread may call [`Check::observe`] meanwhile. The threads share one lock. They never wait or
//! call the observer while they hold it.

mod rounds;
mod vitals;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use rounds::Rounds;
pub use vitals::Vitals;

use super::protocol::Work;
use super::runner::ActiveRun;
use super::{Baselines, Benchmark, Message, RunObserver, Settings, Skip, Stop};
use crate::model::{BenchResult, Gpu, Record, Uuid};
use crate::reservations::Claims;

/// A verdict rests on the last two quarters of a run, so even the shortest has this many rounds.
pub(super) const LEAST_ROUNDS: u32 = 4;
/// This much of the duration is kept for each GPU's links. Most of it goes to starting a context.
const LINKS_TIME: Duration = Duration::from_millis(1500);

/// An outcome has what the check found on one GPU.
#[derive(Debug, Default)]
pub struct Outcome {
    /// After a stop under load, only the results with wrong output are kept.
    pub results: Vec<BenchResult>,
    pub unsupported: BTreeMap<Benchmark, String>,
    pub vitals: Vitals,
    /// The stop says why the check is incomplete.
    pub stop: Option<Stop>,
}

/// An observer follows a check, and is called from many threads.
pub trait Observer: Sync {
    /// Reports the first wrong output of a benchmark. `how` says what was wrong.
    fn wrong(&self, gpu: &Gpu, benchmark: Benchmark, how: &str);
    /// Gives a reason to end the GPU's check at once, if there is one. It is called many times a
    /// second.
    fn abort_reason(&self, gpu: &Gpu) -> Option<Skip>;
}

pub struct Check {
    gpus: Vec<Gpu>,
    duration: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    rounds: Rounds,
    outcomes: BTreeMap<Uuid, Outcome>,
}

impl State {
    fn of(&mut self, gpu: &Uuid) -> &mut Outcome {
        self.outcomes.entry(gpu.clone()).or_default()
    }
}

impl Check {
    pub fn new(gpus: Vec<Gpu>, duration: Duration) -> Self {
        Self {
            gpus,
            duration,
            state: Mutex::default(),
        }
    }

    /// Takes the probe's readings and XIDs from before, during and after the check.
    pub fn observe(&self, record: &Record) {
        let gpu = match record {
            Record::Frame(frame) => frame.gpu.as_ref(),
            Record::Event(event) => event.gpu.as_ref(),
            _ => None,
        };
        if let Some(gpu) = gpu {
            self.state().of(gpu).vitals.observe(record);
        }
    }

    /// Runs the check to its end. It fails only if it cannot start.
    pub fn run(
        &self,
        claims: &Claims,
        settings: &Settings,
        observer: &dyn Observer,
    ) -> Result<(), Stop> {
        // This claim on no GPU keeps other benchmarks from starting between the load and the links.
        let mut runs = vec![ActiveRun::take(claims, settings, Vec::new(), &[])?];
        for gpu in &self.gpus {
            runs.push(ActiveRun::take(
                claims,
                settings,
                vec![gpu.uuid.clone()],
                &runs,
            )?);
        }
        let loads = runs.split_off(1);
        let links_time = LINKS_TIME * self.gpus.len() as u32;
        let load = Work::Load(self.duration - links_time.min(self.duration / 2));
        // A run that is stuck in the driver keeps its claim until the check ends.
        let stuck: Vec<ActiveRun> = thread::scope(|scope| {
            let start = |(mut active, gpu)| {
                let load = load.clone();
                scope.spawn(move || {
                    self.run_child(&mut active, load, vec![gpu], observer);
                    active.is_stuck().then_some(active)
                })
            };
            let threads: Vec<_> = loads.into_iter().zip(&self.gpus).map(start).collect();
            let ended = threads.into_iter().map(|thread| thread.join());
            ended
                .filter_map(|active| {
                    active.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                })
                .collect()
        });
        runs.extend(stuck);
        // A GPU that has failed would spoil the copies of the others.
        let passed = |gpu: &&Gpu| {
            let mut state = self.state();
            state.of(&gpu.uuid).stop.is_none() && !state.rounds.has_wrong(&gpu.uuid)
        };
        let passed: Vec<&Gpu> = self.gpus.iter().filter(passed).collect();
        if !passed.is_empty() {
            let uuids = passed.iter().map(|gpu| gpu.uuid.clone()).collect();
            match ActiveRun::take(claims, settings, uuids, &runs) {
                Ok(mut active) => self.run_child(&mut active, Work::Links, passed, observer),
                Err(stop) => self.end(&passed, Some(stop)),
            }
        }
        Ok(())
    }

    fn run_child(
        &self,
        active: &mut ActiveRun,
        work: Work,
        gpus: Vec<&Gpu>,
        observer: &dyn Observer,
    ) {
        let is_load = matches!(work, Work::Load(_));
        let mut listener = Listener {
            check: self,
            gpus,
            observer,
        };
        let stop = active.run(work, &mut listener).err();
        if is_load && stop.is_some() {
            self.state().rounds.keep_only_wrong(&listener.gpus[0].uuid);
        }
        self.end(&listener.gpus, stop);
    }

    fn end(&self, gpus: &[&Gpu], stop: Option<Stop>) {
        for gpu in gpus {
            let mut state = self.state();
            let outcome = state.of(&gpu.uuid);
            outcome.vitals.is_loaded = false;
            outcome.stop.clone_from(&stop);
        }
    }

    /// Judges what has been measured and observed, for each GPU in turn.
    pub fn outcomes(&self, baselines: &Baselines) -> Vec<Outcome> {
        let mut state = std::mem::take(&mut *self.state());
        let config = format!("duration={}s", self.duration.as_secs_f64());
        let rounds = std::mem::take(&mut state.rounds);
        let mut outcomes: Vec<Outcome> = (self.gpus.iter())
            .map(|gpu| std::mem::take(state.of(&gpu.uuid)))
            .collect();
        rounds.judge(&self.gpus, baselines, &config, &mut outcomes);
        for (gpu, outcome) in self.gpus.iter().zip(&mut outcomes) {
            outcome
                .vitals
                .blame_memory(gpu, &config, &mut outcome.results);
        }
        outcomes
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A listener takes the messages of one child process, which works on `gpus`.
struct Listener<'a> {
    check: &'a Check,
    gpus: Vec<&'a Gpu>,
    observer: &'a dyn Observer,
}

impl RunObserver for Listener<'_> {
    fn handle(&mut self, message: &Message) {
        let mut state = self.check.state();
        let first = state.of(&self.gpus[0].uuid);
        match message {
            Message::Sweeping { bytes } => first.vitals.swept_bytes = Some(*bytes),
            Message::Unsupported { benchmark, reason } => {
                first.unsupported.insert(*benchmark, reason.clone());
            }
            Message::Finished { .. } => first.vitals.is_loaded = false,
            Message::Checked(round) => {
                let benchmark = round.measurement.benchmark;
                // NVML's power is the mean of a second, so it counts from the end of the first
                // round.
                first.vitals.is_loaded = !benchmark.is_transfer();
                let is_first_wrong = state.rounds.add(round);
                drop(state);
                let gpu = self.gpus.iter().find(|gpu| gpu.uuid == round.gpu);
                if let (true, Some(gpu), Err(how)) = (is_first_wrong, gpu, &round.measurement.value)
                {
                    self.observer.wrong(gpu, benchmark, how);
                }
            }
            _ => {}
        }
    }

    fn abort_reason(&self) -> Option<Skip> {
        (self.gpus.iter()).find_map(|gpu| self.observer.abort_reason(gpu))
    }
}
