//! Runs the short benchmarks on demand.

use std::time::{Duration, Instant};

use super::{OnDemand, Progress, Report, obstacle};
use crate::bench::{Benchmark, Message, RunObserver, RunOutcome, Skip, Stop, choose_peer};
use crate::model::Gpu;
use crate::probe::GpuSurvey;

/// The wait is long enough for the daemon to finish a run with tuning.
const WAIT_FOR_OTHER_RUN: Duration = Duration::from_secs(60);

impl OnDemand {
    /// Runs the short benchmarks on one GPU after the other.
    pub fn short(&mut self, progress: &dyn Progress) -> Vec<Report> {
        let seen = self.seen.clone();
        let mut reports: Vec<Report> = seen
            .iter()
            .map(|seen| self.report(seen, progress))
            .collect();
        self.runner.settings.retune = false;
        for (report, seen) in reports.iter_mut().zip(&*seen) {
            if self.is_outdated(report) {
                *report = self.report(seen, progress);
            }
        }

        reports
    }

    fn report(&mut self, seen: &GpuSurvey, progress: &dyn Progress) -> Report {
        let gpu = seen.gpu.clone();
        let found = obstacle(seen).map_or_else(|| self.run_on(&gpu, progress), RunOutcome::from);
        self.keep(gpu, found.results, found.unsupported, found.stop)
    }

    /// Tells whether what later GPUs showed could change the verdict on this one.
    fn is_outdated(&self, report: &Report) -> bool {
        let (baselines, gpu) = (&self.baselines, &report.gpu);
        let chosen: Vec<Benchmark> = self.runner.settings.chosen().collect();
        let now_proven =
            |&benchmark: &Benchmark| benchmark.is_tensor() && baselines.has_worked(benchmark, gpu);
        baselines.is_sound(&gpu.uuid)
            && (report.unsupported.keys().any(now_proven)
                || report
                    .results
                    .iter()
                    .any(|result| baselines.is_spoilt_by_peer(result))
                || report.error.is_none() && baselines.is_doubtful(&gpu.uuid, &chosen))
    }

    fn run_on(&mut self, gpu: &Gpu, progress: &dyn Progress) -> RunOutcome {
        let mut steps = Steps {
            progress,
            title: format!("GPU {}", gpu.index),
            done: 0,
            all: self.runner.settings.chosen().count() as u64,
            current: Benchmark::ContextStart,
        };
        let start = Instant::now();
        let mut peer = self
            .peer_of(gpu)
            .filter(|_| self.runner.settings.needs_peer())
            .map(|peer| peer.uuid.clone());
        loop {
            let outcome = self
                .runner
                .run_on(&self.baselines, gpu, peer.as_ref(), &mut steps);
            match outcome.stop {
                _ if !outcome.results.is_empty() || self.runner.is_stuck() => {
                    return outcome;
                }
                Some(Stop::Skipped(Skip::OtherBenchmark))
                    if start.elapsed() < WAIT_FOR_OTHER_RUN =>
                {
                    steps.say("waiting for another benchmark");
                    // Two commands that wait for each other must not keep in step.
                    std::thread::sleep(Duration::from_millis(
                        200 + u64::from(std::process::id() % 200),
                    ));
                }
                // It may have been the peer that was busy or broken.
                Some(_) if peer.take().is_some() => steps.done = 0,
                _ => return outcome,
            }
        }
    }

    fn peer_of(&self, gpu: &Gpu) -> Option<&Gpu> {
        let claims = self.claims.all().ok()?;
        let free = self.seen.iter().filter(|seen| {
            let uuid = &seen.gpu.uuid;
            seen.occupancy.mig == Some(false)
                && seen.occupancy.processes.as_ref().is_some_and(Vec::is_empty)
                && self.baselines.is_sound(uuid)
                && !claims.iter().any(|claim| claim.reserves(uuid))
        });
        choose_peer(gpu, free.map(|seen| &seen.gpu))
    }
}

/// `Steps` counts the benchmarks of one GPU as they end.
struct Steps<'a> {
    progress: &'a dyn Progress,
    title: String,
    done: u64,
    all: u64,
    current: Benchmark,
}

impl Steps<'_> {
    fn say(&self, message: &str) {
        self.progress
            .show(&self.title, (self.done, self.all), message);
    }
}

impl RunObserver for Steps<'_> {
    fn handle(&mut self, message: &Message) {
        match message {
            Message::Started(benchmark) => {
                self.current = *benchmark;
                self.say(benchmark.name());
            }
            Message::Tried(config) => self.say(&format!("{}: trying {config}", self.current)),
            _ => self.done += 1,
        }
    }
}
