//! Carries out the runs that the host's scheduler plans.
//!
//! One thread asks the scheduler, and starts a second for each run. There is never more than one
//! run, and it ends within moments when the daemon stops or is told to release the driver.
//!
//! The run's thread holds the runner's lock throughout, and takes the host's locks under it. Other
//! threads only try the runner's lock, so they never wait for a run. Dropping [`Benchmarks`] waits
//! for both threads.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, PoisonError, TryLockError};
use std::thread::{self, JoinHandle, Thread};

use crate::apps::Push;
use crate::bench::{
    self, PlannedRun, RunObserver, RunOutcome, Runner, Settings, Skip, Stop, Timing,
};
use crate::history::Reader;
use crate::host::Host;
use crate::model::{BenchResult, Gpu, Record, Verdict};
use crate::reservations::Claims;

#[derive(Clone, Debug)]
pub struct Options {
    pub timing: Timing,
    pub settings: Settings,
    pub claims: Claims,
}

/// `Benchmarks` owns the scheduler's thread. Dropping it ends that thread, and any run at once.
pub struct Benchmarks {
    shared: Arc<Shared>,
    pub scheduler: Thread,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    host: Arc<Host>,
    /// A run holds this lock for as long as it lasts.
    runner: Mutex<Runner>,
    shutdown: AtomicBool,
    is_released: AtomicBool,
}

impl Benchmarks {
    pub fn start(options: Options, host: Arc<Host>) -> std::io::Result<Self> {
        let shared = Arc::new(Shared {
            host,
            runner: Mutex::new(Runner::new(
                options.settings.clone(),
                options.claims.clone(),
            )),
            shutdown: AtomicBool::new(false),
            is_released: AtomicBool::new(false),
        });
        let own = shared.clone();
        let thread = thread::Builder::new()
            .name("benchmarks".into())
            .spawn(move || own.schedule(&options))?;
        Ok(Self {
            shared,
            scheduler: thread.thread().clone(),
            thread: Some(thread),
        })
    }

    /// Notes whether the driver is released. While it is, a run gives way and no other starts.
    pub fn set_released(&self, is_released: bool) {
        self.shared.is_released.store(is_released, SeqCst);
    }

    /// Tells whether a run's process may still have the driver loaded.
    pub fn holds_driver(&self) -> bool {
        self.shared.is_running()
    }

    /// Gives the demo's GPUs their results.
    pub fn simulate(&self, gpus: &[Gpu], healthy: bool) {
        let results = bench::demo::results(gpus, healthy, self.shared.host.clock.now().wall);
        self.shared.store(&results);
        self.shared.host.scheduler().learn(results);
    }
}

impl Drop for Benchmarks {
    fn drop(&mut self) {
        self.shared.shutdown.store(true, SeqCst);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

impl Shared {
    /// Tells whether a run is under way or stuck in the driver. A stuck run keeps its claim until a
    /// call of this has reaped it.
    fn is_running(&self) -> bool {
        match self.runner.try_lock() {
            Ok(mut idle) => idle.is_stuck(),
            Err(error) => matches!(error, TryLockError::WouldBlock),
        }
    }

    fn schedule(&self, options: &Options) {
        let (mut stored, data_dir) = (Stored::default(), &options.settings.data_dir);
        let earlier = stored.read_new(data_dir);
        self.host.scheduler().resume(earlier, self.host.clock.now());
        thread::scope(|scope| {
            while !self.shutdown.load(SeqCst) {
                // `gpuvitals bench` stores results too.
                let results = stored.read_new(data_dir);
                self.host.scheduler().learn(results);
                self.is_running();
                // These may be a moment old, but a run reads the claims afresh.
                let (claims, held) = (self.host.claims(), self.host.held());
                let now = self.host.clock.now().monotonic;
                let planned = self
                    .host
                    .scheduler()
                    .next(now, claims.as_deref(), held.as_deref());
                if let Some(planned) = planned {
                    let (runner, waiting) = (&self.runner, thread::current());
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
        let baselines = self.host.scheduler().baselines().clone();
        let outcome = runner.run_on(&baselines, gpu, peer.as_ref(), &mut Abort(self, planned));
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
        self.host
            .scheduler()
            .finish(self.host.clock.now().monotonic, outcome);
    }

    fn store(&self, results: &[BenchResult]) {
        for result in results {
            self.host
                .record(Record::Benchmark(Box::new(result.clone())));
        }
    }

    /// Counts a run's own use of the GPU like any application's.
    fn account(&self, gpu: &Gpu, outcome: &RunOutcome) {
        if outcome.statistics.is_empty() {
            return;
        }
        let push = Push {
            app: "gpuvitals-bench".into(),
            run: self.host.clock.now().wall.0.to_string(),
            gpu: Some(gpu.uuid.clone()),
            is_final: true,
            gpu_statistics: outcome.statistics.clone(),
            ..Push::default()
        };
        if let Err(refusal) = self.host.apps.accept(&push) {
            tracing::warn!("the benchmarks' own statistics were not counted: {refusal}");
        }
    }
}

/// This observer ends a run when the daemon stops or releases the driver, or when a pod or a job is
/// given one of its GPUs.
struct Abort<'a>(&'a Shared, &'a PlannedRun);

impl RunObserver for Abort<'_> {
    fn abort_reason(&self) -> Option<Skip> {
        let Self(shared, planned) = self;
        match shared.host.held() {
            _ if shared.shutdown.load(SeqCst) => Some(Skip::Shutdown),
            _ if shared.is_released.load(SeqCst) => Some(Skip::Released),
            None => Some(Skip::HoldersUnknown),
            Some(held) => held
                .iter()
                .any(|gpu| planned.uses(gpu))
                .then_some(Skip::Held),
        }
    }
}

/// `Stored` remembers how far the history's benchmark results have been read.
#[derive(Default)]
struct Stored {
    reader: Option<Reader>,
    after: i64,
}

impl Stored {
    /// Gives the results that were stored since the last call. The history reports its own
    /// failures, and the results are read once it has recovered.
    fn read_new(&mut self, data_dir: &Path) -> Vec<BenchResult> {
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
