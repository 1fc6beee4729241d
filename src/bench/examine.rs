//! The examination of one GPU: claim it, run the benchmarks in a child process, repeat what looks
//! bad, and judge.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::claims::{Claim, Claims, Held, Holder};
use super::protocol::{Measurement, Message, Request, Skip, Stop, Task};
use super::{Benchmark, Ledger, verdict};
use crate::child::{self, Child, Heard};
use crate::model::{BenchResult, Gpu, Uuid};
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
}

#[derive(Debug, Default)]
pub struct Examination {
    pub results: Vec<BenchResult>,
    pub unsupported: BTreeMap<Benchmark, String>,
    /// The runs' own use of the GPU, under the field names of `GpuStatistics`.
    pub statistics: BTreeMap<String, u64>,
}

pub struct Examiner {
    pub settings: Settings,
    claims: Claims,
    shutdown: Arc<AtomicBool>,
    /// A killed run that the driver has not let go of, and its claim.
    stuck: Option<(Child<Message>, Arc<Held>)>,
}

/// A claim of ours, and the others that need not be given way to.
struct Turn {
    held: Arc<Held>,
    tolerated: Vec<Claim>,
}

impl Examiner {
    /// Setting `shutdown` ends a run at once.
    pub fn new(settings: Settings, claims: Claims, shutdown: Arc<AtomicBool>) -> Self {
        Self {
            settings,
            claims,
            shutdown,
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
        progress: &mut dyn FnMut(&Message),
    ) -> Result<Examination, Stop> {
        if self.is_stuck() {
            return Err(Stop::Skipped(Skip::OtherBenchmark));
        }
        let settings = self.settings.clone();
        let peer = peer.filter(|_| {
            settings
                .chosen()
                .any(|benchmark| benchmark == Benchmark::PeerCopy)
        });
        let turn = self.take_turn([&gpu.uuid].into_iter().chain(peer).cloned().collect())?;
        let tuned = |benchmark| ledger.tuned(benchmark, gpu).filter(|_| !settings.retune);
        let mut examination = Examination::default();
        let mut run = |tasks: Vec<Task>| {
            let request = Request {
                gpu: gpu.uuid.clone(),
                peer: peer.cloned(),
                tasks,
                strategy: settings.strategy.clone(),
                watch: !settings.force,
            };
            let mut results = BTreeMap::new();
            self.run(&request, &turn, |message| {
                progress(&message);
                match message {
                    Message::Measured(measured) => {
                        drop(results.insert(measured.benchmark, unjudged(*measured, gpu, peer)))
                    }
                    Message::Unsupported { benchmark, reason } => {
                        drop(examination.unsupported.insert(benchmark, reason))
                    }
                    Message::Finished { statistics } => {
                        for (field, amount) in statistics {
                            *examination.statistics.entry(field).or_default() += amount;
                        }
                    }
                    _ => {}
                }
            })?;
            Ok::<_, Stop>(results)
        };

        let first = run(settings
            .chosen()
            .map(|benchmark| Task {
                benchmark,
                config: tuned(benchmark).map(|result| result.config.clone()),
            })
            .collect())?;
        let suspects = first.iter().filter(|&(&benchmark, result)| {
            verdict::is_suspect(benchmark, result, ledger.references(benchmark, result))
        });
        let again: Vec<Task> = suspects
            .map(|(&benchmark, result)| Task {
                benchmark,
                config: Some(result.config.clone()),
            })
            .collect();
        let mut second = if again.is_empty() {
            BTreeMap::new()
        } else {
            run(again)?
        };

        for (benchmark, result) in first {
            let tuning_gain = result.tuning_gain.or_else(|| tuned(benchmark)?.tuning_gain);
            let references = ledger.references(benchmark, &result);
            let judged = match second.remove(&benchmark) {
                Some(repeat) => BenchResult {
                    started: result.started,
                    ..verdict::judge(benchmark, Some(&result), repeat, references)
                },
                None => verdict::judge(benchmark, None, result, references),
            };
            examination.results.push(BenchResult {
                tuning_gain,
                ..judged
            });
        }
        Ok(examination)
    }

    fn take_turn(&self, gpus: Vec<Uuid>) -> Result<Turn, Stop> {
        let held = self
            .claims
            .publish(Holder::Benchmark, gpus)
            .map_err(failed)?;
        let others = self.claims.all().map_err(failed)?;
        if others
            .iter()
            .any(|claim| claim.is_benchmark() && *claim != held.claim)
        {
            return Err(Stop::Skipped(Skip::OtherBenchmark));
        }
        Ok(Turn {
            held: Arc::new(held),
            tolerated: if self.settings.force {
                others
            } else {
                Vec::new()
            },
        })
    }

    fn give_way(&self, turn: &Turn) -> Result<(), Stop> {
        if self.shutdown.load(Ordering::Relaxed) {
            return Err(Stop::Skipped(Skip::Shutdown));
        }
        let in_the_way = |claim: &Claim| {
            !claim.is_benchmark()
                && claim.touches(&turn.held.claim.gpus)
                && !turn.tolerated.contains(claim)
        };
        if self.claims.all().map_err(failed)?.iter().any(in_the_way) {
            return Err(Stop::Skipped(Skip::Reserved));
        }
        Ok(())
    }

    /// One child process, from its start until it is gone.
    fn run(
        &mut self,
        request: &Request,
        turn: &Turn,
        mut hear: impl FnMut(Message),
    ) -> Result<(), Stop> {
        self.give_way(turn)?;
        let mut command = child::own_program("bench-run");
        let visible: Vec<&str> = turn.held.claim.gpus.iter().map(Uuid::as_str).collect();
        command.env("CUDA_VISIBLE_DEVICES", visible.join(","));
        if std::env::var_os("CUDA_CACHE_PATH").is_none() {
            command.env("CUDA_CACHE_PATH", self.settings.data_dir.join("cuda-cache"));
        }
        let mut child = Child::spawn(command, request)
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
                    hear(message);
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
