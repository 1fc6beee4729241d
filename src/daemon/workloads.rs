//! Reads each source of workloads on a thread of its own, so that none can delay a tick, and gives
//! the tracker the probe's records.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, Thread};
use std::time::Duration;

use crate::model::{Clock, Sink, Uuid, Workload, WorkloadKind};
use crate::probe;
use crate::reservations::{Claim, Claims, Holder};
use crate::workloads::sources::{job_mapping, kubelet};
use crate::workloads::{
    Accounting, Allocation, Device, Limits, Listing, Origin, Processes, Sources, demo,
};

#[derive(Clone, Debug)]
pub struct Options {
    pub sources: Sources,
    pub limits: Limits,
    pub claims: Claims,
    /// Of the readings.
    pub interval: Duration,
    pub demo: bool,
}

/// Its threads stop reading when the last handle is dropped. Nobody waits for them: a source may hang.
#[derive(Clone)]
pub struct Workloads {
    shared: Arc<Shared>,
    lookups: Thread,
}

struct Shared {
    accounting: Mutex<Accounting>,
    /// As last read.
    claims: Mutex<Arc<[Claim]>>,
    follower: OnceLock<Thread>,
    sink: Sink,
    clock: Arc<dyn Clock>,
}

impl Workloads {
    pub fn start(options: Options, sink: Sink, clock: Arc<dyn Clock>) -> io::Result<Self> {
        let pause = options.interval.min(Duration::from_secs(1));
        let (mut socket, mut dir) = (
            options.sources.kubelet_socket,
            options.sources.job_mapping_dir,
        );
        if options.demo {
            (socket, dir) = (None, None);
        }
        let mut origins = vec![Origin::Reservations, Origin::Proc];
        origins.extend(socket.as_ref().map(|_| Origin::Kubelet));
        origins.extend(dir.as_ref().map(|_| Origin::JobMapping));
        let shared = Arc::new(Shared {
            accounting: Mutex::new(Accounting::new(options.limits, options.interval, &origins)),
            claims: Mutex::default(),
            follower: OnceLock::new(),
            sink,
            clock,
        });
        if let Some(socket) = socket {
            shared.repeat("kubelet", pause * 2, move |shared| {
                shared.handle(Origin::Kubelet, kubelet::read(&socket));
            })?;
        }
        if let Some(dir) = dir {
            shared.repeat("job-mapping", pause, move |shared| {
                shared.handle(Origin::JobMapping, job_mapping::read(&dir));
            })?;
        }
        let mut processes = Processes::new(probe::proc_dir(), options.sources.container_log_dir);
        let claims = options.claims.clone();
        if let Err(error) = claims.prepare() {
            tracing::warn!("{error}");
        }
        // A new process and a change to the claims each wake this thread, so it may sleep for long.
        let pause = if options.demo { pause } else { pause * 5 };
        let lookups = shared.repeat("workloads", pause, move |shared| {
            let (pids, now) = (shared.accounting().pids(), shared.clock.now());
            let owners = if options.demo {
                shared.handle(Origin::Kubelet, Listing::whole(demo::holds(now.wall)));
                shared.handle(Origin::Proc, Listing::default());
                demo::owners(now.wall)
            } else {
                shared.handle(Origin::Proc, processes.listing());
                processes.owners(&pids, now.monotonic)
            };
            // A benchmark has its claim before its process, so the claims are read last.
            let (jobs, claims) = reservations(&options.claims);
            let benchmarks = claims.iter().filter(|claim| claim.is_benchmark());
            let benchmarked = Vec::from_iter(benchmarks.flat_map(|claim| claim.gpus.clone()));
            shared.accounting().name(owners, &benchmarked, now);
            let has_changed = **shared.claims() != claims;
            *shared.claims() = claims.into();
            shared.handle(Origin::Reservations, jobs);
            if has_changed && let Some(follower) = shared.follower.get() {
                follower.unpark();
            }
        })?;
        let reader = lookups.clone();
        thread::Builder::new()
            .name("claims".into())
            .spawn(move || {
                let Err(error) = claims.watch(|| reader.unpark());
                tracing::info!(
                    "reservations may show up to {pause:?} late, since inotify fails: {error}"
                );
            })?;
        Ok(Self { shared, lookups })
    }

    /// The sink for the probe, which passes each record on to `next`.
    pub fn tap(&self, next: Sink) -> Sink {
        let Self { shared, lookups } = self.clone();
        Arc::new(move |record| {
            let mut accounting = shared.accounting();
            let usage = accounting.observe(&record);
            if accounting.has_unresolved_pids(&record) {
                lookups.unpark();
            }
            drop(accounting);
            usage.into_iter().for_each(&*shared.sink);
            next(record);
        })
    }

    /// Call it about once a second.
    pub fn tick(&self) {
        let records = self.shared.accounting().tick(self.shared.clock.now());
        records.into_iter().for_each(&*self.shared.sink);
    }

    /// Brings the monitor's series by workload up to date.
    pub fn before_scrape(&self) {
        let frames = self.shared.accounting().take_changes();
        frames.into_iter().for_each(&*self.shared.sink);
    }

    /// The GPUs that a pod or a job holds; `None` while a source cannot be read.
    pub fn held(&self) -> Option<Vec<Uuid>> {
        self.shared.accounting().held(self.shared.clock.now())
    }

    /// The claims in force; `None` while they cannot all be read.
    pub fn claims(&self) -> Option<Arc<[Claim]>> {
        let now = self.shared.clock.now();
        let is_known = self.shared.accounting().is_up(Origin::Reservations, now);
        is_known.then(|| self.shared.claims().clone())
    }

    /// Has `thread` unparked whenever [`Self::claims`] changes. Only the first call counts.
    pub fn wake_for_claims(&self, thread: Thread) {
        self.shared.follower.get_or_init(|| thread);
    }
}

impl Shared {
    fn accounting(&self) -> MutexGuard<'_, Accounting> {
        self.accounting
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn claims(&self) -> MutexGuard<'_, Arc<[Claim]>> {
        self.claims.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn repeat(
        self: &Arc<Self>,
        name: &str,
        pause: Duration,
        mut read: impl FnMut(&Self) + Send + 'static,
    ) -> io::Result<Thread> {
        let shared = Arc::downgrade(self);
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            while shared.upgrade().map(|shared| read(&shared)).is_some() {
                thread::park_timeout(pause);
            }
        })?;
        Ok(thread.thread().clone())
    }

    fn handle(&self, origin: Origin, listing: Listing) {
        let problem = listing.problem.clone();
        let has_changed = self.accounting().handle(origin, listing, self.clock.now());
        match problem {
            _ if !has_changed => {}
            // That is how most containers run.
            Some(problem) if origin == Origin::Proc => tracing::info!("{problem}"),
            Some(problem) => tracing::warn!("no benchmark will run: {problem}"),
            None => tracing::info!(source = origin.label(), "workloads can be read again"),
        }
    }
}

/// The jobs of `gpuvitals reserve --job`, and all the claims that could be read.
pub fn reservations(claims: &Claims) -> (Listing, Vec<Claim>) {
    let (mut known, mut problem) = (Vec::new(), None);
    for claim in claims.list() {
        match claim {
            Ok(claim) => known.push(claim),
            Err(error) => problem = Some(error.to_string()),
        }
    }
    let mut holds = Vec::new();
    for claim in &known {
        if let Holder::Job { id, .. } = &claim.holder {
            holds.extend(claim.gpus.iter().map(|gpu| Allocation {
                workload: Workload::new(WorkloadKind::Job, id),
                device: Device::Uuid(gpu.to_string(), None),
            }));
        }
    }
    let holds = Some(holds);
    (Listing { holds, problem }, known)
}
