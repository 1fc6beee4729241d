//! The examination of one GPU: claim it, run the benchmarks in a child process, repeat what looks
//! bad, and judge.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::claims::{Claim, Claims, Held, Holder};
use super::protocol::{Measurement, Message, Request, Skip, Stop, Task};
use super::{Benchmark, Ledger, verdict};
use crate::child::{self, Child, Heard};
use crate::model::{BenchResult, Gpu, Uuid, Verdict};
use crate::tune::TuningStrategy;

const LOOK_EVERY: Duration = Duration::from_millis(25);
/// The driver takes a moment to take a context apart.
const REAPING: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Settings {
    /// Empty for all.
    pub benchmarks: Vec<Benchmark>,
    pub strategy: TuningStrategy,
    /// A run that says nothing for this long has hung.
    pub timeout: Duration,
    /// Search even where the best configuration is known.
    pub retune: bool,
    /// Run beside other processes, and in spite of reservations that are already there.
    pub force: bool,
    /// The driver keeps the kernels that it has compiled here, since a home may be read-only.
    pub data_dir: PathBuf,
}

impl Settings {
    /// In the order of a run.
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
pub struct Examination {
    /// After a stop, only those with wrong output: nothing excuses that.
    pub results: Vec<BenchResult>,
    pub unsupported: BTreeMap<Benchmark, String>,
    /// The runs' own use of the GPU, under the field names of `GpuStatistics`.
    pub statistics: BTreeMap<String, u64>,
    /// Why it ended early.
    pub stop: Option<Stop>,
}

impl From<Stop> for Examination {
    fn from(stop: Stop) -> Self {
        Self {
            stop: Some(stop),
            ..Self::default()
        }
    }
}

/// Whoever asked for an examination.
pub trait Onlooker {
    fn hear(&mut self, _message: &Message) {}

    /// A reason to end the run at once. It is asked for many times a second.
    fn objection(&self) -> Option<Skip> {
        None
    }
}

pub struct Examiner {
    pub settings: Settings,
    claims: Claims,
    /// A killed run that the driver has not let go of, and its claim.
    stuck: Option<(Child<Message>, Arc<Held>)>,
}

/// An examination under way.
struct Turn<'a> {
    gpu: &'a Gpu,
    peer: Option<&'a Uuid>,
    held: Arc<Held>,
    /// Others' claims that need not be given way to.
    tolerated: Vec<Claim>,
    onlooker: &'a mut dyn Onlooker,
    examination: Examination,
}

type Results = BTreeMap<Benchmark, BenchResult>;

impl Turn<'_> {
    fn hear(&mut self, message: Message, results: &mut Results) {
        self.onlooker.hear(&message);
        match message {
            Message::Measured(measured) => {
                results.insert(measured.benchmark, unjudged(*measured, self.gpu, self.peer));
            }
            Message::Unsupported { benchmark, reason } => {
                self.examination.unsupported.insert(benchmark, reason);
            }
            Message::Finished { statistics } => {
                for (field, amount) in statistics {
                    *self.examination.statistics.entry(field).or_default() += amount;
                }
            }
            _ => {}
        }
    }
}

impl Examiner {
    pub fn new(settings: Settings, claims: Claims) -> Self {
        Self {
            settings,
            claims,
            stuck: None,
        }
    }

    /// True while an earlier run is stuck in the driver; no other starts until then.
    pub fn is_stuck(&mut self) -> bool {
        self.stuck
            .take_if(|(child, _)| child.stop(Duration::ZERO).is_some());
        self.stuck.is_some()
    }

    pub fn examine(
        &mut self,
        ledger: &Ledger,
        gpu: &Gpu,
        peer: Option<&Uuid>,
        onlooker: &mut dyn Onlooker,
    ) -> Examination {
        let peer = peer.filter(|_| self.settings.needs_peer());
        let mut turn = match self.take_turn(gpu, peer, onlooker) {
            Ok(turn) => turn,
            Err(stop) => return stop.into(),
        };
        let retune = self.settings.retune;
        let tuned = |benchmark| ledger.tuned(benchmark, gpu).filter(|_| !retune);
        let tasks = self.settings.chosen().map(|benchmark| Task {
            benchmark,
            config: tuned(benchmark).map(|result| result.config.clone()),
            proven: ledger.has_worked(benchmark, gpu),
        });
        let (mut first, mut second) = (Results::new(), Results::new());
        let outcome = self
            .run(tasks.collect(), &mut turn, &mut first)
            .and_then(|()| {
                let suspects = first.iter().filter(|&(&benchmark, result)| {
                    verdict::is_suspect(benchmark, result, ledger.references(benchmark, result))
                });
                let again = suspects.map(|(&benchmark, result)| Task {
                    benchmark,
                    config: Some(result.config.clone()),
                    proven: true,
                });
                self.run(again.collect(), &mut turn, &mut second)
            });

        let judge = |(benchmark, result): (Benchmark, BenchResult)| {
            let (started, tuning_gain) = (
                result.started,
                result.tuning_gain.or_else(|| tuned(benchmark)?.tuning_gain),
            );
            let references = ledger.references(benchmark, &result);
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
        Examination {
            results: results.collect(),
            stop: outcome.err(),
            ..turn.examination
        }
    }

    fn take_turn<'a>(
        &mut self,
        gpu: &'a Gpu,
        peer: Option<&'a Uuid>,
        onlooker: &'a mut dyn Onlooker,
    ) -> Result<Turn<'a>, Stop> {
        let gpus = [&gpu.uuid].into_iter().chain(peer).cloned().collect();
        let held = self
            .claims
            .publish(Holder::Benchmark, gpus)
            .map_err(failed)?;
        let stuck = self.is_stuck();
        let others = self.claims.all().map_err(failed)?;
        if stuck
            || others
                .iter()
                .any(|claim| claim.is_benchmark() && *claim != held.claim)
        {
            return Err(Stop::Skipped(Skip::OtherBenchmark));
        }
        Ok(Turn {
            gpu,
            peer,
            held: Arc::new(held),
            tolerated: if self.settings.force {
                others
            } else {
                Vec::new()
            },
            onlooker,
            examination: Examination::default(),
        })
    }

    fn give_way(&self, turn: &Turn<'_>) -> Result<(), Stop> {
        let in_the_way = |claim: &Claim| {
            !claim.is_benchmark()
                && claim.touches(&turn.held.claim.gpus)
                && !turn.tolerated.contains(claim)
        };
        let reason = match self.claims.all() {
            Err(_) => Some(Skip::Unknown),
            Ok(claims) if claims.iter().any(in_the_way) => Some(Skip::Reserved),
            Ok(_) => turn.onlooker.objection(),
        };
        reason.map_or(Ok(()), |reason| Err(Stop::Skipped(reason)))
    }

    /// One child process, from its start until it is gone.
    fn run(
        &mut self,
        tasks: Vec<Task>,
        turn: &mut Turn<'_>,
        results: &mut Results,
    ) -> Result<(), Stop> {
        if tasks.is_empty() {
            return Ok(());
        }
        self.give_way(turn)?;
        let request = Request {
            gpu: turn.gpu.uuid.clone(),
            peer: turn.peer.cloned(),
            tasks,
            strategy: self.settings.strategy.clone(),
            watch: !self.settings.force,
        };
        let mut command = child::own_program("bench-run");
        let visible: Vec<&str> = turn.held.claim.gpus.iter().map(Uuid::as_str).collect();
        command.env("CUDA_VISIBLE_DEVICES", visible.join(","));
        if std::env::var_os("CUDA_CACHE_PATH").is_none() {
            command.env("CUDA_CACHE_PATH", self.settings.data_dir.join("cuda-cache"));
        }
        let mut child = Child::spawn(command, &request)
            .map_err(|error| failed(format!("cannot start the run: {error}")))?;
        let mut last_heard = Instant::now();
        let ending = loop {
            let heard = child.listen(LOOK_EVERY);
            if let Err(stop) = self.give_way(turn) {
                break Some(Err(stop));
            }
            match heard {
                Heard::Message(Message::Stopped(stop)) => break Some(Err(stop)),
                Heard::Message(message) => {
                    let finished = matches!(message, Message::Finished { .. });
                    turn.hear(message, results);
                    if finished {
                        break Some(Ok(()));
                    }
                    last_heard = Instant::now();
                }
                Heard::Silence if last_heard.elapsed() > self.settings.timeout => {
                    break Some(Err(Stop::Hung));
                }
                Heard::Silence => {}
                Heard::End => break None,
            }
        };
        match child.stop(REAPING) {
            Some(status) => ending.unwrap_or_else(|| Err(Stop::Crashed(status.to_string()))),
            None => {
                self.stuck = Some((child, turn.held.clone()));
                Err(Stop::Hung)
            }
        }
    }
}

fn failed(error: impl ToString) -> Stop {
    Stop::Failed(error.to_string())
}

fn unjudged(measured: Measurement, gpu: &Gpu, peer: Option<&Uuid>) -> BenchResult {
    let Measurement {
        benchmark,
        value,
        mut conditions,
        ..
    } = measured;
    conditions.peer = peer.filter(|_| benchmark == Benchmark::PeerCopy).cloned();
    let blank = benchmark.result_on(gpu, value.as_ref().ok().copied());
    BenchResult {
        started: measured.started,
        finished: measured.finished,
        peak: measured.peak,
        config: measured.config,
        tuning_gain: measured.tuning_gain,
        conditions,
        reason: value.err().unwrap_or_default(),
        ..blank
    }
}

/// Of `candidates`, the GPU to copy to. Neighbours pair up, as NVLink bridges do, so that a GPU
/// mostly meets the same peer.
pub fn choose_peer<'a>(
    gpu: &Gpu,
    candidates: impl IntoIterator<Item = &'a Gpu>,
) -> Option<&'a Gpu> {
    let others = candidates
        .into_iter()
        .filter(|other| other.uuid != gpu.uuid);
    others.min_by_key(|other| other.index ^ gpu.index)
}
