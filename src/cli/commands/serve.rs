//! `gpuvitals serve` turns its flags into options, and runs the daemon.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::builder::BoolishValueParser;

use crate::cli::flags::workloads::{LimitFlags, SourceFlags};
use crate::cli::flags::{self, DataDir, RunDir, bench, probe};
use crate::daemon::{self, Options, WorkloadOptions};
use crate::exposition::Names;
use crate::history::Retention;
use crate::model::{Selection, parse_duration};
use crate::reservations::Claims;
use crate::web::Address;
use crate::web::routes::push::Token;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Address of /metrics, the status page and the averages API; :PORT means every interface
    #[arg(long = "web.listen-address", env = "GPUVITALS_WEB_LISTEN_ADDRESS")]
    #[arg(value_name = "ADDRESS", default_value = flags::WEB_ADDRESS)]
    web_address: Address,
    /// TLS and passwords for that address, in the format of Prometheus's exporter-toolkit
    #[arg(long = "web.config.file", env = "GPUVITALS_WEB_CONFIG_FILE")]
    #[arg(value_name = "FILE")]
    web_config_file: Option<PathBuf>,
    /// Address for applications' pushes; beyond loopback it needs --push.token-file
    #[arg(long = "push.listen-address", env = "GPUVITALS_PUSH_LISTEN_ADDRESS")]
    #[arg(value_name = "ADDRESS", default_value = "127.0.0.1:9481")]
    push_address: Address,
    /// File with the bearer token that every push over TCP must carry
    #[arg(long = "push.token-file", env = "GPUVITALS_PUSH_TOKEN_FILE")]
    #[arg(value_name = "FILE")]
    push_token_file: Option<PathBuf>,
    /// GPUs to watch, by index, range or UUID, such as 0,2-3
    #[arg(long, env = "GPUVITALS_GPUS", allow_negative_numbers = true)]
    #[arg(value_name = "LIST", default_value = "all")]
    gpus: Selection,
    /// Time between readings, at least 100ms
    #[arg(long, env = "GPUVITALS_INTERVAL", value_parser = interval)]
    #[arg(value_name = "DURATION", default_value = "1s")]
    interval: Duration,
    #[command(flatten)]
    probe: probe::Flags,
    /// Names to serve: a list of native, dcgm-4.8 and dcgm-4.9
    #[arg(long, env = "GPUVITALS_METRIC_NAMES", value_delimiter = ',')]
    #[arg(value_name = "LIST", default_value = "native")]
    metric_names: Vec<Names>,
    #[command(flatten)]
    rootfs: flags::RootFs,
    #[command(flatten)]
    data_dir: DataDir,
    #[command(flatten)]
    run_dir: RunDir,
    /// Size at which the oldest samples leave the history
    #[arg(long = "retention.size", env = "GPUVITALS_RETENTION_SIZE", value_parser = flags::size)]
    #[arg(value_name = "SIZE", default_value = "2GiB")]
    retention_size: u64,
    /// Age at which samples leave the history [default: none]
    #[arg(long = "retention.time", env = "GPUVITALS_RETENTION_TIME", value_parser = parse_duration)]
    #[arg(value_name = "DURATION")]
    retention_time: Option<Duration>,
    #[command(flatten)]
    bench: bench::Flags,
    #[command(flatten)]
    workload_sources: SourceFlags,
    #[command(flatten)]
    workload_limits: LimitFlags,
    /// Show eight simulated GPUs, with a history that is thrown away
    #[arg(long, env = "GPUVITALS_DEMO", value_parser = BoolishValueParser::new())]
    demo: bool,
    /// Give the demo no slow GPU
    #[arg(long = "demo.healthy", env = "GPUVITALS_DEMO_HEALTHY")]
    #[arg(value_parser = BoolishValueParser::new())]
    #[arg(requires = "demo")]
    demo_healthy: bool,
}

fn interval(text: &str) -> Result<Duration, String> {
    match parse_duration(text)? {
        interval if interval < Duration::from_millis(100) => Err("use 100ms or more".into()),
        interval => Ok(interval),
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    ensure!(
        args.push_address.is_loopback() || args.push_token_file.is_some(),
        "--push.listen-address is open to other hosts; add --push.token-file, or listen on 127.0.0.1"
    );
    // In a container with a read-only root, the data directory is the only place to write.
    let throwaway = args.demo.then(|| {
        let mut builder = tempfile::Builder::new();
        let builder = builder.prefix("gpuvitals-demo-");
        builder.tempdir().or_else(|_| {
            builder
                .tempdir_in(args.data_dir.path()?)
                .context("the demo has nowhere to keep its history; pass a writable --data-dir")
        })
    });
    let throwaway = throwaway.transpose()?;
    let mut claims = args.run_dir.claims(&args.data_dir);
    let (data_dir, run_dir) = match &throwaway {
        // A real daemon may be using the host's run directory.
        Some(folder) => {
            let folder = folder.path().to_owned();
            let run_dir = args.run_dir.run_dir.unwrap_or_else(|| folder.clone());
            claims = Claims::new([run_dir.clone()]);
            (folder, run_dir)
        }
        None => (args.data_dir.path()?, args.run_dir.path(&args.data_dir)?),
    };
    let push_token = args.push_token_file.as_deref().map(Token::read);
    daemon::run(Options {
        web_address: args.web_address,
        web_config_file: args.web_config_file,
        push_address: args.push_address,
        push_token: push_token.transpose()?,
        probe: args
            .probe
            .options(args.gpus, args.interval, &args.rootfs.rootfs),
        workloads: WorkloadOptions {
            sources: args.workload_sources.under(&args.rootfs.rootfs),
            limits: args.workload_limits.into(),
            claims: claims.clone(),
            interval: args.interval,
        },
        bench: args.bench.options(args.interval, &data_dir, claims),
        metric_names: args.metric_names,
        data_dir,
        run_dir,
        retention: Retention {
            size_bytes: args.retention_size,
            time: args.retention_time,
        },
        demo: args.demo,
        demo_healthy: args.demo_healthy,
    })?;
    Ok(ExitCode::SUCCESS)
}
