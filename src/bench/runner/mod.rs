//! Benchmarks one GPU. It claims the GPU, runs the benchmarks in a child process, repeats what
//! looks bad, and judges the results.

mod active_run;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

pub use active_run::{ActiveRun, RunObserver};

use super::protocol::{Message, Skip, Stop, Task, Work};
use super::{Baselines, Benchmark, verdict};
use crate::apps::{GpuField, Values};
use crate::model::{BenchResult, Gpu, Uuid, Verdict};
use crate::reservations::Claims;
use crate::tune::TuningStrategy;

#[derive(Clone, Debug)]
pub struct Settings {
    /// An empty list stands for all benchmarks.
    pub benchmarks: Vec<Benchmark>,
    pub strategy: TuningStrategy,
    /// A run that says nothing for this long has hung.
    pub timeout: Duration,
    /// If this is set, a run searches even where the best configuration is known.
    pub retune: bool,
    /// If this is set, a run goes on beside other processes, and in spite of reservations that are
    /// already there.
    pub force: bool,
    /// The driver keeps the kernels that it has compiled here, since a home directory may be
    /// read-only.
    pub data_dir: PathBuf,
}

impl Settings {
    /// Gives the chosen benchmarks, in the order in which they run.
    pub fn chosen(&self) -> impl Iterator<Item = Benchmark> {
        Benchmark::ALL
            .into_iter()
            .filter(|benchmark| self.benchmarks.is_empty() || self.benchmarks.contains(benchmark))
    }

    pub fn needs_peer(&self) -> bool {
        self.chosen()
            .any(|benchmark| benchmark == Benchmark::PeerCopy)
    }
}

#[derive(Debug, Default)]
pub struct RunOutcome {
    /// After a stop, only the results with wrong output are kept, since nothing excuses that.
    pub results: Vec<BenchResult>,
    pub unsupported: BTreeMap<Benchmark, String>,
    /// The statistics count the child processes' own use of the GPU.
    pub statistics: Values<GpuField>,
    /// The stop says why the run ended early.
    pub stop: Option<Stop>,
}

impl From<Stop> for RunOutcome {
    fn from(stop: Stop) -> Self {
        Self {
            stop: Some(stop),
            ..Self::default()
        }
    }
}

pub struct Runner {
    pub settings: Settings,
    claims: Claims,
    /// A killed run stays here, with its claim, while the driver has not let go of it.
    stuck: Option<ActiveRun>,
}

type Results = BTreeMap<Benchmark, BenchResult>;

/// A listener collects the messages of a run that is under way.
struct Listener<'a> {
    gpu: &'a Gpu,
    peer: Option<&'a Uuid>,
    observer: &'a mut dyn RunObserver,
    /// These results come from the present child process.
    results: Results,
    outcome: RunOutcome,
}

impl RunObserver for Listener<'_> {
    fn handle(&mut self, message: &Message) {
        self.observer.handle(message);
        match message.clone() {
            Message::Measured(mut measured) => {
                let benchmark = measured.benchmark;
                measured.conditions.peer = self.peer.filter(|_| benchmark.is_peer_copy()).cloned();
                self.results
                    .insert(benchmark, measured.into_result(self.gpu));
            }
            Message::Unsupported { benchmark, reason } => {
                self.outcome.unsupported.insert(benchmark, reason);
            }
            Message::Finished { statistics } => self.outcome.statistics.add_all(&statistics),
            _ => {}
        }
    }

    fn abort_reason(&self) -> Option<Skip> {
        self.observer.abort_reason()
    }
}

impl Runner {
    pub fn new(settings: Settings, claims: Claims) -> Self {
        Self {
            settings,
            claims,
            stuck: None,
        }
    }

    /// Tells whether an earlier run is still stuck in the driver. No other starts while it is.
    pub fn is_stuck(&mut self) -> bool {
        self.stuck.take_if(|active| !active.is_stuck());
        self.stuck.is_some()
    }

    pub fn run_on(
        &mut self,
        baselines: &Baselines,
        gpu: &Gpu,
        peer: Option<&Uuid>,
        observer: &mut dyn RunObserver,
    ) -> RunOutcome {
        if self.is_stuck() {
            return Stop::Skipped(Skip::OtherBenchmark).into();
        }
        let gpus = [&gpu.uuid].into_iter().chain(peer).cloned().collect();
        let mut active = match ActiveRun::take(&self.claims, &self.settings, gpus, &[]) {
            Ok(active) => active,
            Err(stop) => return stop.into(),
        };
        let mut listener = Listener {
            gpu,
            peer,
            observer,
            results: Results::new(),
            outcome: RunOutcome::default(),
        };
        let mut run = |tasks: Vec<Task>, results: &mut Results| {
            if tasks.is_empty() {
                return Ok(());
            }
            let strategy = self.settings.strategy.clone();
            let outcome = active.run(Work::Benchmarks { tasks, strategy }, &mut listener);
            *results = std::mem::take(&mut listener.results);
            outcome
        };
        let retune = self.settings.retune;
        let tuned = |benchmark| baselines.tuned(benchmark, gpu).filter(|_| !retune);
        let tasks = self.settings.chosen().map(|benchmark| Task {
            benchmark,
            config: tuned(benchmark).map(|result| result.config.clone()),
            proven: baselines.has_worked(benchmark, gpu),
        });
        let (mut first, mut second) = (Results::new(), Results::new());
        let outcome = run(tasks.collect(), &mut first).and_then(|()| {
            let suspects = first.iter().filter(|&(&benchmark, result)| {
                verdict::is_suspect(benchmark, result, baselines.references(benchmark, result))
            });
            let again = suspects.map(|(&benchmark, result)| Task {
                benchmark,
                config: Some(result.config.clone()),
                proven: true,
            });
            run(again.collect(), &mut second)
        });
        self.stuck = active.is_stuck().then_some(active);

        let judge = |(benchmark, result): (Benchmark, BenchResult)| {
            let (started, tuning_gain) = (
                result.started,
                result.tuning_gain.or_else(|| tuned(benchmark)?.tuning_gain),
            );
            let references = baselines.references(benchmark, &result);
            let judged = match second.remove(&benchmark) {
                Some(repeat) => verdict::judge(benchmark, Some(&result), repeat, references),
                None => verdict::judge(benchmark, None, result, references),
            };
            BenchResult {
                started,
                tuning_gain,
                ..judged
            }
        };
        let results = first
            .into_iter()
            .map(judge)
            .filter(|result| outcome.is_ok() || result.verdict == Verdict::Wrong);
        RunOutcome {
            results: results.collect(),
            stop: outcome.err(),
            ..listener.outcome
        }
    }
}

/// Chooses the GPU to copy to among `candidates`. Neighbours pair up, as NVLink bridges do, so that
/// a GPU mostly meets the same peer.
pub fn choose_peer<'a>(
    gpu: &Gpu,
    candidates: impl IntoIterator<Item = &'a Gpu>,
) -> Option<&'a Gpu> {
    let others = candidates
        .into_iter()
        .filter(|other| other.uuid != gpu.uuid);
    others.min_by_key(|other| other.index ^ gpu.index)
}
