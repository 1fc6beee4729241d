//! Runs the deep check on demand.
//!
//! The check runs on a thread of its own, while the caller's thread reads who holds the GPUs and
//! shows the progress. The list of holders has a lock, which is not held while the sources are
//! read.

use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use super::{OnDemand, Progress, Report, obstacle};
use crate::bench::deep::{Check, Observer, Outcome};
use crate::bench::{Benchmark, Skip};
use crate::model::{Gpu, Record};
use crate::probe::{self, GpuSurvey, Group, Probe};
use crate::workloads::{Listing, Sources};

const POLL_EVERY: Duration = Duration::from_millis(500);
const GROUPS: &[Group] = &[
    Group::Temperature,
    Group::Power,
    Group::Clocks,
    Group::Throttling,
    Group::Xid,
    Group::KernelLog,
];

struct Watcher<'a> {
    progress: &'a dyn Progress,
    /// These pods and jobs held GPUs when the sources were last read.
    holders: Mutex<Listing>,
}

impl Observer for Watcher<'_> {
    fn wrong(&self, gpu: &Gpu, benchmark: Benchmark, how: &str) {
        self.progress
            .warn(&format!("GPU {}: {benchmark}: {how}", gpu.index));
    }

    fn abort_reason(&self, gpu: &Gpu) -> Option<Skip> {
        let holders = self.holders.lock().unwrap_or_else(PoisonError::into_inner);
        match &*holders {
            _ if self.progress.is_interrupted() => Some(Skip::Shutdown),
            listing if listing.problem.is_some() => Some(Skip::HoldersUnknown),
            listing => listing.holds(gpu).then_some(Skip::Held),
        }
    }
}

impl OnDemand {
    /// Runs the deep check on all GPUs at once.
    pub fn deep(
        &mut self,
        duration: Duration,
        mut sources: Sources,
        progress: &dyn Progress,
    ) -> anyhow::Result<Vec<Report>> {
        let (settings, seen) = (&self.runner.settings, self.seen.clone());
        sources.holders.retain(|_| !settings.force);
        let usable = seen.iter().filter(|seen| obstacle(seen).is_none());
        let check = Arc::new(Check::new(
            usable.map(|seen| seen.gpu.clone()).collect(),
            duration,
        ));
        // If the driver does not answer, the runs say so.
        let read_counters = || {
            let survey = probe::survey(
                &self.rootfs,
                &[Group::Memory, Group::Errors],
                settings.timeout,
            );
            let gpus = survey.into_iter().flat_map(|survey| survey.gpus);
            for frame in gpus.filter_map(|seen| seen.readings) {
                check.observe(&Record::Frame(frame));
            }
        };
        read_counters();
        let options = probe::Options {
            interval: POLL_EVERY,
            groups: GROUPS.into(),
            rootfs: self.rootfs.clone(),
            ..probe::Options::default()
        };
        let reader = check.clone();
        let probe = Probe::start(options, Arc::new(move |record| reader.observe(&record)))?;
        let holders = Mutex::new(sources.read_within(settings.timeout));
        let (watcher, start) = (Watcher { progress, holders }, Instant::now());
        thread::scope(|scope| {
            let (sender, ended) = mpsc::channel();
            let (check, claims, watcher) = (&check, &self.claims, &watcher);
            scope.spawn(move || sender.send(check.run(claims, settings, watcher)));
            loop {
                progress.show(
                    "deep check",
                    (start.elapsed().as_secs(), duration.as_secs()),
                    "s",
                );
                match ended.recv_timeout(POLL_EVERY) {
                    Err(mpsc::RecvTimeoutError::Timeout) => {}
                    // If the thread has panicked, the scope passes that on.
                    ended => return ended.unwrap_or(Ok(())),
                }
                let listing = sources.read_within(settings.timeout);
                *watcher
                    .holders
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner) = listing;
            }
        })?;
        read_counters();
        drop(probe);

        let mut outcomes = check.outcomes(&self.baselines).into_iter();
        let report = |seen: &GpuSurvey| {
            let outcome = match obstacle(seen) {
                None => outcomes.next().unwrap_or_default(),
                stop => Outcome {
                    stop,
                    ..Outcome::default()
                },
            };
            let gpu = seen.gpu.clone();
            Report {
                load: outcome.vitals.swept_bytes.map(|_| outcome.vitals),
                ..self.keep(gpu, outcome.results, outcome.unsupported, outcome.stop)
            }
        };
        Ok(seen.iter().map(report).collect())
    }
}
