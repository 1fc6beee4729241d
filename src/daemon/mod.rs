//! Starts the daemon's parts, connects them, and shuts them down. The sources feed the host, and
//! the listeners read it.
//!
//! One thread serves every connection and the signals. Whatever may wait for the driver or the disk
//! has a thread or a process of its own. The threads share their state through [`Host`], whose
//! module gives the order of its locks.

mod benchmarks;
mod demo;
mod heap;
mod panics;
mod workloads;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use benchmarks::Benchmarks;
pub use benchmarks::Options as BenchOptions;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::MissedTickBehavior;
pub use workloads::Options as WorkloadOptions;

use crate::apps::Apps;
use crate::bench::Timing;
use crate::exposition::{Exposition, Names};
use crate::history::Retention;
use crate::host::{self, Host};
use crate::model::SystemClock;
use crate::probe::{self, Probe};
use crate::web::routes::push::Token;
use crate::web::{self, Access, Address, PushSocket, limits};

const RELEASE_POLL: Duration = Duration::from_millis(10);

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
    panics::stop_on_any();
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().build()?;
    let outcome = runtime.block_on(serve(options));
    // A long query does not hold up the exit.
    runtime.shutdown_background();
    ensure!(
        !panics::has_happened(),
        "a thread panicked, which is a bug; please report the lines above"
    );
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

    let (run_dir, mut bench, mut sources) = (&options.run_dir, options.bench, options.workloads);
    if options.demo {
        bench.timing.every = Timing::NEVER;
        sources.sources.holders.clear();
    }
    let host_options = host::Options {
        name: hostname(),
        is_demo: options.demo,
        data_dir: options.data_dir,
        retention: options.retention,
        timing: bench.timing,
        needs_peer: bench.settings.needs_peer(),
    };
    let host = Host::open(host_options, sources.accounting(), Arc::new(SystemClock))?;
    fs::create_dir_all(run_dir).map_err(|error| {
        anyhow!("cannot create {run_dir:?}: {error}; choose another directory with --run-dir")
    })?;

    let benchmarks = Benchmarks::start(bench, host.clone());
    let benchmarks = benchmarks.context("cannot start the benchmark scheduler")?;
    workloads::start(sources, &host, benchmarks.scheduler.clone())
        .context("cannot start to follow workloads")?;
    let start_probe = if options.demo {
        let gpus = options.probe.selection.resolve(&probe::demo::gpus())?;
        benchmarks.simulate(&gpus, options.demo_healthy);
        Probe::demo
    } else {
        Probe::start
    };
    let probe = start_probe(options.probe, host.sink()).context("cannot start the probe")?;

    let exposition = Exposition::new(options.metric_names, host.name.clone());
    let routes = web::routes::metrics::routes(host.clone(), exposition);
    let address = web_listener.local_addr()?;
    tracing::info!("serving metrics at {}://{address}/metrics", access.scheme());
    tokio::spawn(access.serve(web_listener, routes));
    let socket = serve_pushes(push_listener, options.push_token, run_dir, &host.apps)?;

    let mut ticks = tokio::time::interval(Duration::from_secs(1));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let mut trims = tokio::time::interval(heap::TRIM_EVERY);
    trims.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let (started, mut is_releasing) = (host.clock.now(), false);
    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = release.recv() => {
                benchmarks.set_released(true);
                is_releasing = true;
            }
            // The probe goes last, since its going is what tells the operator that the driver is
            // free.
            () = tokio::time::sleep(RELEASE_POLL), if is_releasing => {
                is_releasing = benchmarks.holds_driver();
                if !is_releasing {
                    probe.release();
                }
            }
            _ = attach.recv() => {
                is_releasing = false;
                benchmarks.set_released(false);
                probe.attach();
            }
            _ = trims.tick() => heap::trim(),
            _ = ticks.tick() => {
                if host.is_demo {
                    demo::push(&host.apps, host.clock.now().since(started));
                }
                host.tick();
            }
        }
    }

    // Nothing from here on yields to the listeners, so every push that was answered is saved.
    drop((socket, benchmarks, probe));
    host.tick();
    host.history.close()?;
    tracing::info!("saved the history and stopped");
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

/// Gives the host's name as dcgm-exporter does. In a pod, the system's name is the pod's, and
/// `NODE_NAME` is the host's.
fn hostname() -> String {
    let node = std::env::var("NODE_NAME")
        .ok()
        .filter(|name| !name.is_empty());
    node.unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into())
}
