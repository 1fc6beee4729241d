//! `gpuvitals bench --deep`: gives the deep check its readings, its holders and a progress bar.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use tokio::signal::unix::{SignalKind, signal};

use super::{OnDemand, Report, progress_bar};
use crate::bench::deep::{Check, Observer, Outcome, Vitals};
use crate::bench::{Benchmark, Skip};
use crate::cli::output::{Cell, Output};
use crate::model::{Gpu, Record, Unit, parse_duration};
use crate::probe::{self, GpuSurvey, Group, Probe};
use crate::workloads::{Listing, Sources};

const LONGEST: Duration = Duration::from_hours(7 * 24);
const POLL_EVERY: Duration = Duration::from_millis(500);
const GROUPS: &[Group] = &[
    Group::Temperature,
    Group::Power,
    Group::Clocks,
    Group::Throttling,
    Group::Xid,
    Group::KernelLog,
];

pub fn duration(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|duration| (Duration::from_secs(1)..=LONGEST).contains(duration))
        .ok_or_else(|| "the deep check takes from 1s to 7d".into())
}

struct Watcher {
    bar: ProgressBar,
    is_interrupted: AtomicBool,
    /// The last word on the pods and jobs that hold GPUs; `None` if they are not heeded.
    holders: Mutex<Option<Listing>>,
}

impl Observer for Watcher {
    fn wrong(&self, gpu: &Gpu, benchmark: Benchmark, how: &str) {
        let index = gpu.index;
        (self.bar).suspend(|| eprintln!("GPU {index}: {benchmark}: {how}"));
    }

    fn abort_reason(&self, gpu: &Gpu) -> Option<Skip> {
        let holders = self.holders.lock().unwrap_or_else(PoisonError::into_inner);
        match &*holders {
            _ if self.is_interrupted.load(Relaxed) => Some(Skip::Shutdown),
            Some(listing) if listing.problem.is_some() => Some(Skip::HoldersUnknown),
            Some(listing) if listing.holds(gpu) => Some(Skip::Held),
            _ => None,
        }
    }
}

/// One report for each GPU of the round.
pub fn run(
    on_demand: &mut OnDemand,
    duration: Duration,
    sources: Sources,
) -> anyhow::Result<Vec<Report>> {
    let settings = on_demand.runner.settings.clone();
    let usable = on_demand
        .seen
        .iter()
        .filter(|seen| super::obstacle(seen).is_none());
    let gpus: Vec<Gpu> = usable.map(|seen| seen.gpu.clone()).collect();
    let check = Arc::new(Check::new(gpus.clone(), duration));
    let observe = |seen: &GpuSurvey| {
        if let Some(frame) = seen.readings.clone() {
            check.observe(&Record::Frame(frame));
        }
    };
    on_demand.seen.iter().copied().for_each(observe);

    let timeout = settings.timeout;
    let holders = move || (!settings.force).then(|| sources.read_within(timeout));
    let watcher = Arc::new(Watcher {
        bar: progress_bar("deep check".into(), duration.as_secs(), " s"),
        is_interrupted: AtomicBool::new(false),
        holders: Mutex::new(holders()),
    });
    follow(&watcher, holders)?;
    let options = probe::Options {
        interval: POLL_EVERY,
        groups: GROUPS.into(),
        ..probe::Options::default()
    };
    let reader = check.clone();
    let probe = Probe::start(options, Arc::new(move |record| reader.observe(&record)))?;
    let ran = check.run(&on_demand.claims, &settings, &*watcher);
    // If the driver has stopped answering, the runs have said so.
    if let Ok(after) = probe::survey(&[Group::Errors], timeout) {
        after.gpus.iter().for_each(observe);
    }
    drop(probe);
    watcher.bar.finish_and_clear();
    ran?;

    let mut outcomes = check.outcomes(&on_demand.baselines).into_iter();
    let seen = on_demand.seen;
    let report = |seen: &&GpuSurvey| {
        let outcome = match super::obstacle(seen) {
            None => outcomes.next().unwrap_or_default(),
            stop => Outcome {
                stop,
                ..Outcome::default()
            },
        };
        let gpu = seen.gpu.clone();
        Report {
            load: outcome.vitals.swept_bytes.map(|_| outcome.vitals),
            ..on_demand.keep(gpu, outcome.results, outcome.unsupported, outcome.stop)
        }
    };
    Ok(seen.iter().map(report).collect())
}

/// Starts the threads that keep the watcher up to date for as long as the process lives.
fn follow(
    watcher: &Arc<Watcher>,
    holders: impl Fn() -> Option<Listing> + Send + 'static,
) -> std::io::Result<()> {
    let (start, shared) = (Instant::now(), watcher.clone());
    thread::Builder::new().spawn(move || {
        loop {
            thread::sleep(POLL_EVERY);
            shared.bar.set_position(start.elapsed().as_secs());
            let listing = holders();
            *(shared.holders.lock()).unwrap_or_else(PoisonError::into_inner) = listing;
        }
    })?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let _context = runtime.enter();
        let (mut signals, shared) = (signal(kind)?, watcher.clone());
        runtime.spawn(async move {
            signals.recv().await;
            shared.is_interrupted.store(true, Relaxed);
        });
    }
    thread::Builder::new().spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(())
}

/// Prints a row for each GPU that was under load, so that siblings can be compared at a glance.
pub fn print_load(output: Output, reports: &[Report]) -> anyhow::Result<()> {
    let row = |(gpu, load): (&Gpu, &Vitals)| {
        let swept = load.swept_bytes.map(|bytes| bytes as f64);
        let share = |part: Option<f64>, whole: Option<f64>| {
            Cell::number(part.zip(whole).map(|(a, b)| a / b), Unit::Ratio)
        };
        let list = |items: Vec<String>| match items.is_empty() {
            true => Cell::text("none"),
            false => Cell::text(items.join(", ")),
        };
        let errors = load.ecc_errors.iter().filter(|(_, count)| **count > 0.0);
        vec![
            Cell::text(gpu.index),
            Cell::number(swept, Unit::Bytes),
            share(swept, load.free_bytes),
            Cell::number(load.power_watts.get(), Unit::Watts),
            share(load.power_watts.get(), load.power_limit_watts),
            Cell::number(load.sm_clock_hertz.get(), Unit::Hertz),
            Cell::number(load.temperature_celsius, Unit::Celsius),
            list(load.throttled.iter().cloned().collect()),
            match load.ecc_errors.is_empty() {
                true => Cell::text("no ECC"),
                false => list(errors.map(|(kind, n)| format!("{n} {kind}")).collect()),
            },
            list(load.xids.iter().map(i64::to_string).collect()),
        ]
    };
    let header = "gpu swept of_free power of_limit clock hottest throttled ecc_errors xids";
    let loaded = reports.iter();
    let loaded = loaded.filter_map(|report| Some((&report.gpu, report.load.as_ref()?)));
    let rows: Vec<_> = loaded.map(row).collect();
    if rows.is_empty() {
        return Ok(());
    }
    // An empty table is the blank line between the two.
    output.print(&(), &[], [])?;
    output.print(&(), &Vec::from_iter(header.split(' ')), rows)
}
