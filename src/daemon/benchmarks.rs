//! Drives the benchmark scheduler: gives it the probe's records, the claims and the stored results,
//! and carries out the examinations that it names.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use super::workloads::Workloads;
use crate::apps::{Apps, Push};
use crate::bench;
use crate::bench::{
    PlannedRun, RunObserver, RunOutcome, Runner, Scheduler, Settings, Skip, Stop, Timing,
};
use crate::history::Reader;
use crate::model::{BenchResult, Clock, Gpu, Record, Sink, Verdict};
use crate::reservations::Claims;

#[derive(Clone, Debug)]
pub struct Options {
    pub timing: Timing,
    pub settings: Settings,
    pub claims: Claims,
}

/// Dropping it ends a run at once, and the scheduler.
pub struct Benchmarks {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    scheduler: Mutex<Scheduler>,
    shutdown: AtomicBool,
    sink: Sink,
    apps: Arc<Apps>,
    workloads: Workloads,
    clock: Arc<dyn Clock>,
}

impl Benchmarks {
    pub fn start(
        options: Options,
        sink: Sink,
        apps: Arc<Apps>,
        workloads: Workloads,
        clock: Arc<dyn Clock>,
    ) -> std::io::Result<Self> {
        let shared = Arc::new(Shared {
            scheduler: Mutex::new(Scheduler::new(options.timing)),
            shutdown: AtomicBool::new(false),
            sink,
            apps,
            workloads,
            clock,
        });
        let own = shared.clone();
        let thread = thread::Builder::new()
            .name("benchmarks".into())
            .spawn(move || own.schedule(&options))?;
        shared.workloads.wake_for_claims(thread.thread().clone());
        Ok(Self {
            shared,
            thread: Some(thread),
        })
    }

    /// The sink for the probe.
    pub fn tap(&self) -> Sink {
        let shared = self.shared.clone();
        Arc::new(move |record| {
            shared.scheduler().observe(&record, || shared.clock.now());
            (shared.sink)(record);
        })
    }

    /// What brings the monitor's series of workloads, benchmarks and the pool up to date. Only a
    /// scrape needs them, so nothing else makes them.
    pub fn before_scrape(&self) -> impl Fn() + Send + Sync + use<> {
        let shared = self.shared.clone();
        move || {
            shared.workloads.before_scrape();
            let claims = shared.workloads.claims();
            // The lock keeps the frames of two scrapes in order.
            let mut scheduler = shared.scheduler();
            let frames = scheduler.frames(shared.clock.now(), claims.as_deref());
            frames
                .into_iter()
                .map(Record::Frame)
                .for_each(&*shared.sink);
        }
    }

    /// Gives the demo's GPUs their results.
    pub fn simulate(&self, gpus: &[Gpu], healthy: bool) {
        let results = bench::demo::results(gpus, healthy, self.shared.clock.now().wall);
        self.shared.store(&results);
        self.shared.scheduler().learn(results);
    }
}

impl Drop for Benchmarks {
    fn drop(&mut self) {
        self.shared.shutdown.store(true, Relaxed);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

impl Shared {
    fn scheduler(&self) -> MutexGuard<'_, Scheduler> {
        self.scheduler
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn schedule(&self, options: &Options) {
        let runner = Mutex::new(Runner::new(
            options.settings.clone(),
            options.claims.clone(),
        ));
        let (mut stored, data_dir) = (Stored::default(), &options.settings.data_dir);
        let earlier = stored.take_changes(data_dir);
        self.scheduler().resume(earlier, self.clock.now());
        thread::scope(|scope| {
            while !self.shutdown.load(Relaxed) {
                // `gpuvitals bench` stores results too.
                let results = stored.take_changes(data_dir);
                self.scheduler().learn(results);
                // A stuck run keeps its claim until it is reaped, and that keeps others from starting.
                if let Ok(mut idle) = runner.try_lock() {
                    idle.is_stuck();
                }
                // These may be a moment old. An examination reads the claims afresh.
                let (claims, held) = (self.workloads.claims(), self.workloads.held());
                let now = self.clock.now().monotonic;
                let planned = self
                    .scheduler()
                    .next(now, claims.as_deref(), held.as_deref());
                if let Some(planned) = planned {
                    let (runner, waiting) = (&runner, thread::current());
                    scope.spawn(move || {
                        self.run_on(
                            &mut runner.lock().unwrap_or_else(PoisonError::into_inner),
                            &planned,
                        );
                        waiting.unpark();
                    });
                }
                thread::park_timeout(options.timing.pause());
            }
        });
    }

    fn run_on(&self, runner: &mut Runner, planned: &PlannedRun) {
        let PlannedRun { gpu, peer } = planned;
        let baselines = self.scheduler().baselines().clone();
        let outcome = runner.run_on(&baselines, gpu, peer.as_ref(), &mut Guard(self, planned));
        self.store(&outcome.results);
        self.account(gpu, &outcome);
        let (index, mut passed) = (gpu.index, 0);
        for result in &outcome.results {
            match result.verdict {
                Verdict::Healthy => passed += 1,
                verdict => tracing::warn!(
                    "GPU {index} is {} in {}: {}",
                    verdict.as_str(),
                    result.benchmark,
                    result.reason
                ),
            }
        }
        match &outcome.stop {
            None => tracing::info!(
                "GPU {index} passed {passed} of {} benchmarks",
                outcome.results.len()
            ),
            Some(Stop::Skipped(skip)) => tracing::info!(
                reason = skip.label(),
                "the benchmarks of GPU {index} gave way"
            ),
            Some(failure) => tracing::warn!("the benchmarks of GPU {index} failed: {failure}"),
        }
        self.scheduler().finish(self.clock.now().monotonic, outcome);
    }

    fn store(&self, results: &[BenchResult]) {
        for result in results {
            (self.sink)(Record::Benchmark(Box::new(result.clone())));
        }
    }

    /// Counts an examination's own use of the GPU like any application's.
    fn account(&self, gpu: &Gpu, outcome: &RunOutcome) {
        if outcome.statistics.is_empty() {
            return;
        }
        let push = Push {
            app: "gpuvitals-bench".into(),
            run: self.clock.now().wall.0.to_string(),
            gpu: Some(gpu.uuid.clone()),
            is_final: true,
            gpu_statistics: outcome.statistics.clone(),
            ..Push::default()
        };
        if let Err(refusal) = self.apps.accept(&push) {
            tracing::warn!("the benchmarks' own statistics were not counted: {refusal}");
        }
    }
}

/// Ends a run when the daemon stops, or a pod or a job is given one of its GPUs.
struct Guard<'a>(&'a Shared, &'a PlannedRun);

impl RunObserver for Guard<'_> {
    fn abort_reason(&self) -> Option<Skip> {
        let Self(shared, planned) = self;
        match shared.workloads.held() {
            _ if shared.shutdown.load(Relaxed) => Some(Skip::Shutdown),
            None => Some(Skip::HoldersUnknown),
            Some(held) => held
                .iter()
                .any(|gpu| planned.uses(gpu))
                .then_some(Skip::Held),
        }
    }
}

/// A place in the history's benchmark results.
#[derive(Default)]
struct Stored {
    reader: Option<Reader>,
    after: i64,
}

impl Stored {
    /// The history reports its own failures; the results are read once it has recovered.
    fn take_changes(&mut self, data_dir: &Path) -> Vec<BenchResult> {
        let reader = self.reader.take().or_else(|| Reader::open(data_dir).ok());
        let Some(Ok((results, after))) = reader
            .as_ref()
            .map(|reader| reader.benchmark_results(self.after))
        else {
            return Vec::new();
        };
        *self = Self { reader, after };
        results
    }
}
