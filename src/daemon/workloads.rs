//! Reads each source of workloads on a thread of its own, so that none can delay a tick.
//!
//! A thread holds no lock while it reads, and then takes the host's locks one at a time. The
//! threads stop reading once the host is gone. Nobody waits for them, since a source may hang.

use std::io;
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Duration;

use crate::host::Host;
use crate::reservations::Claims;
use crate::workloads::sources::{kubelet, reservations};
use crate::workloads::{Accounting, Limits, Listing, Origin, Processes, Sources, demo};

#[derive(Clone, Debug)]
pub struct Options {
    pub sources: Sources,
    pub limits: Limits,
    pub claims: Claims,
    /// The probe reads the GPUs this often.
    pub interval: Duration,
}

impl Options {
    pub fn accounting(&self) -> Accounting {
        let holders = self.sources.holders.iter().map(|(source, _)| source.origin);
        let origins = Vec::from_iter(holders.chain([Origin::RESERVATIONS, Origin::PROC]));
        Accounting::new(self.limits, self.interval, &origins)
    }
}

/// Starts the threads. `scheduler` is woken whenever the claims change.
pub fn start(options: Options, host: &Arc<Host>, scheduler: Thread) -> io::Result<()> {
    let Options {
        sources, claims, ..
    } = options;
    let pause = options.interval.min(Duration::from_secs(1));
    for (source, path) in sources.holders {
        repeat(host, source.origin.0, pause * source.every, move |host| {
            handle(host, source.origin, (source.read)(&path));
        })?;
    }
    let mut processes = Processes::new(sources.proc_dir, sources.container_log_dir);
    if let Err(error) = claims.prepare() {
        tracing::warn!("{error}");
    }
    // A new process and a change to the claims each wake this thread, so it may sleep for long.
    let (pause, watched) = (if host.is_demo { pause } else { pause * 5 }, claims.clone());
    let lookups = repeat(host, "workloads", pause, move |host| {
        let (pids, now) = (host.accounting().pids(), host.clock.now());
        let owners = if host.is_demo {
            handle(
                host,
                kubelet::SOURCE.origin,
                Listing::whole(demo::holds(now.wall)),
            );
            handle(host, Origin::PROC, Listing::default());
            demo::owners(now.wall)
        } else {
            handle(host, Origin::PROC, processes.listing());
            processes.owners(&pids, now.monotonic)
        };
        // A benchmark has its claim before its process, so the claims are read last.
        let (jobs, claims) = reservations::read(&claims);
        let benchmarks = claims.iter().filter(|claim| claim.is_benchmark());
        let benchmarked = Vec::from_iter(benchmarks.flat_map(|claim| claim.gpus.clone()));
        host.accounting().name(owners, &benchmarked, now);
        let has_changed = host.set_claims(claims);
        handle(host, Origin::RESERVATIONS, jobs);
        if has_changed {
            scheduler.unpark();
        }
    })?;
    host.process_lookups.get_or_init(|| lookups.clone());
    thread::Builder::new()
        .name("claims".into())
        .spawn(move || {
            let Err(error) = watched.watch(|| lookups.unpark());
            tracing::info!(
                "reservations may show up to {pause:?} late, since inotify fails: {error}"
            );
        })?;
    Ok(())
}

fn repeat(
    host: &Arc<Host>,
    name: &str,
    pause: Duration,
    mut read: impl FnMut(&Host) + Send + 'static,
) -> io::Result<Thread> {
    let host = Arc::downgrade(host);
    let thread = thread::Builder::new().name(name.into()).spawn(move || {
        while host.upgrade().map(|host| read(&host)).is_some() {
            thread::park_timeout(pause);
        }
    })?;
    Ok(thread.thread().clone())
}

/// Gives the host one read of a source, and logs a problem when it comes or goes.
fn handle(host: &Host, origin: Origin, listing: Listing) {
    let problem = listing.problem.clone();
    let has_changed = host.accounting().handle(origin, listing, host.clock.now());
    match problem {
        _ if !has_changed => {}
        // Most containers run like that, so it is no cause for a warning.
        Some(problem) if origin == Origin::PROC => tracing::info!("{problem}"),
        Some(problem) => tracing::warn!("no benchmark will run: {problem}"),
        None => tracing::info!(source = origin.0, "workloads can be read again"),
    }
}
