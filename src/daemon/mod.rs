//! Wiring and shutdown: sources to the dispatcher, the monitor and the history to the listeners.
//!
//! One thread serves every connection and the signals. Whatever may wait for the driver or the disk
//! has a thread or a process of its own.

mod benchmarks;
mod demo;
mod dispatch;
mod heap;
mod stored_runs;
mod workloads;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use benchmarks::Benchmarks;
pub use benchmarks::Options as BenchOptions;
use dispatch::Dispatcher;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::MissedTickBehavior;
use workloads::Workloads;
pub use workloads::{Options as WorkloadOptions, reservations};

use crate::apps::Apps;
use crate::bench::Timing;
use crate::exposition::{Exposition, Names};
use crate::history::Retention;
use crate::model::{Clock, SystemClock};
use crate::monitor::SharedMonitor;
use crate::probe::{self, Probe};
use crate::web::routes::metrics::Sources;
use crate::web::routes::push::Token;
use crate::web::{self, Access, Address, PushSocket, limits};

pub struct Options {
    pub web_address: Address,
    pub web_config_file: Option<PathBuf>,
    pub push_address: Address,
    pub push_token: Option<Token>,
    pub probe: probe::Options,
    pub bench: BenchOptions,
    pub workloads: WorkloadOptions,
    pub metric_names: Vec<Names>,
    pub data_dir: PathBuf,
    pub run_dir: PathBuf,
    pub retention: Retention,
    pub demo: bool,
    pub demo_healthy: bool,
}

/// Serves until SIGTERM or SIGINT.
pub fn run(options: Options) -> anyhow::Result<()> {
    heap::share_one_arena();
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().build()?;
    let outcome = runtime.block_on(serve(options));
    // A long query does not hold up the exit.
    runtime.shutdown_background();
    outcome
}

async fn serve(options: Options) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut release = signal(SignalKind::user_defined1())?;
    let mut attach = signal(SignalKind::user_defined2())?;
    let access = Access::open(options.web_config_file.as_deref())?;
    let web_listener = options.web_address.listen("--web.listen-address")?;
    let push_listener = options.push_address.listen("--push.listen-address")?;

    let clock: Arc<dyn Clock> = Arc::new(SystemClock);
    let (data_dir, run_dir) = (&options.data_dir, &options.run_dir);
    let monitor = SharedMonitor::new(options.probe.interval);
    let dispatcher = Dispatcher::open(monitor, data_dir, options.retention, clock.clone())?;
    fs::create_dir_all(run_dir).map_err(|error| {
        anyhow!("cannot create {run_dir:?}: {error}; choose another directory with --run-dir")
    })?;
    let apps = stored_runs::resume_apps(dispatcher.clone(), data_dir, clock.clone());
    let apps = Arc::new(apps);

    let workloads = Workloads::start(options.workloads.clone(), dispatcher.sink(), clock.clone());
    let workloads = workloads.context("cannot start to follow workloads")?;
    let mut bench = options.bench.clone();
    if options.demo {
        bench.timing.every = Timing::NEVER;
    }
    let benchmarks = Benchmarks::start(
        bench,
        dispatcher.sink(),
        apps.clone(),
        workloads.clone(),
        clock.clone(),
    );
    let benchmarks = benchmarks.context("cannot start the benchmark scheduler")?;
    let start_probe = if options.demo {
        let gpus = options.probe.selection.resolve(&probe::demo::gpus())?;
        benchmarks.simulate(&gpus, options.demo_healthy);
        Probe::demo
    } else {
        Probe::start
    };
    let probe = start_probe(options.probe.clone(), workloads.tap(benchmarks.tap()));
    let probe = probe.context("cannot start the probe")?;

    serve_scrapes(
        web_listener,
        access,
        &options,
        &dispatcher,
        &apps,
        benchmarks.before_scrape(),
        &clock,
    )?;
    let socket = serve_pushes(push_listener, options.push_token, run_dir, &apps)?;

    let tick_apps = || {
        apps.tick()
            .into_iter()
            .for_each(|record| dispatcher.dispatch(record))
    };
    let mut ticks = tokio::time::interval(Duration::from_secs(1));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let mut trims = tokio::time::interval(heap::TRIM_EVERY);
    trims.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let started = clock.now();
    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = release.recv() => probe.release(),
            _ = attach.recv() => probe.attach(),
            _ = trims.tick() => heap::trim(),
            _ = ticks.tick() => {
                if options.demo {
                    demo::push(&apps, clock.now().since(started));
                }
                tick_apps();
                workloads.tick();
            }
        }
    }

    // Nothing from here on yields to the listeners, so every push that was answered is saved.
    drop((socket, benchmarks, probe));
    tick_apps();
    dispatcher.history.close()?;
    tracing::info!("saved the history and stopped");
    Ok(())
}

fn serve_scrapes(
    listener: TcpListener,
    access: Access,
    options: &Options,
    dispatcher: &Arc<Dispatcher>,
    apps: &Arc<Apps>,
    refresh: impl Fn() + Send + Sync + 'static,
    clock: &Arc<dyn Clock>,
) -> anyhow::Result<()> {
    let (for_scrapes, for_queries, apps) = (dispatcher.clone(), dispatcher.clone(), apps.clone());
    let for_runs = dispatcher.clone();
    let sources = Sources {
        host: hostname(),
        is_demo: options.demo,
        monitor: dispatcher.monitor.clone(),
        clock: clock.clone(),
        data_dir: options.data_dir.clone(),
        before_scrape: Arc::new(move || {
            refresh();
            for_scrapes.before_scrape(&apps);
        }),
        before_query: Arc::new(move || for_queries.before_query()),
        has_unsaved_runs: Arc::new(move || for_runs.has_unsaved_runs()),
    };
    let exposition = Exposition::new(options.metric_names.clone(), hostname());
    let routes = web::routes::metrics::routes(sources, exposition);
    let address = listener.local_addr()?;
    tracing::info!("serving metrics at {}://{address}/metrics", access.scheme());
    tokio::spawn(access.serve(listener, routes));
    Ok(())
}

fn serve_pushes(
    listener: TcpListener,
    token: Option<Token>,
    run_dir: &Path,
    apps: &Arc<Apps>,
) -> anyhow::Result<Option<PushSocket>> {
    let path = run_dir.join("push.sock");
    // Another daemon may have the socket. That is no reason to leave the GPUs unwatched.
    let socket = PushSocket::listen(&path).inspect_err(|error| {
        tracing::warn!("taking no pushes on {path:?}: {error}; choose another --run-dir");
    });
    let socket = socket.ok().map(|(socket, listener)| {
        let routes = web::routes::push::routes(apps.clone(), None);
        tracing::info!("taking pushes on {path:?}");
        tokio::spawn(web::serve(listener, routes, limits::PUSH_CONNECTIONS));
        socket
    });
    let routes = web::routes::push::routes(apps.clone(), token);
    let address = listener.local_addr()?;
    tracing::info!("taking pushes at http://{address}/api/v1/statistics");
    tokio::spawn(web::serve(listener, routes, limits::PUSH_CONNECTIONS));
    Ok(socket)
}

/// As dcgm-exporter has it: in a pod, the system's name is the pod's, and `NODE_NAME` is the host's.
fn hostname() -> String {
    let node = std::env::var("NODE_NAME")
        .ok()
        .filter(|name| !name.is_empty());
    node.unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into())
}
