//! The flags for workloads.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;

use crate::workloads::{Limits, Sources};

#[derive(clap::Args, Debug)]
pub struct SourceFlags {
    /// The kubelet's pod-resources socket, usually /var/lib/kubelet/pod-resources/kubelet.sock
    #[arg(
        long = "workloads.kubelet-socket",
        env = "GPUVITALS_WORKLOADS_KUBELET_SOCKET"
    )]
    #[arg(value_name = "SOCKET")]
    kubelet_socket: Option<PathBuf>,
    /// dcgm-exporter's job-mapping directory: a file for each GPU, with a job a line
    #[arg(
        long = "workloads.job-mapping-dir",
        env = "GPUVITALS_WORKLOADS_JOB_MAPPING_DIR"
    )]
    #[arg(value_name = "DIR")]
    job_mapping_dir: Option<PathBuf>,
    /// The kubelet's links to container logs, whose names give the pod of a process
    #[arg(
        long = "workloads.container-log-dir",
        env = "GPUVITALS_WORKLOADS_CONTAINER_LOG_DIR"
    )]
    #[arg(value_name = "DIR", default_value = "/var/log/containers")]
    container_log_dir: PathBuf,
}

#[derive(clap::Args, Debug)]
pub struct LimitFlags {
    /// Workloads of one GPU that have series of their own; the rest are summed
    #[arg(long = "workloads.limit", env = "GPUVITALS_WORKLOADS_LIMIT")]
    #[arg(value_name = "COUNT", default_value = "64")]
    limit: u16,
    /// Add series for each process, with its id and the short name of its program
    #[arg(long = "workloads.processes", env = "GPUVITALS_WORKLOADS_PROCESSES")]
    #[arg(value_parser = BoolishValueParser::new())]
    processes: bool,
}

impl From<SourceFlags> for Sources {
    fn from(flags: SourceFlags) -> Self {
        Self {
            kubelet_socket: flags.kubelet_socket,
            job_mapping_dir: flags.job_mapping_dir,
            container_log_dir: flags.container_log_dir,
        }
    }
}

impl From<LimitFlags> for Limits {
    fn from(flags: LimitFlags) -> Self {
        Self {
            series: flags.limit.into(),
            by_process: flags.processes,
        }
    }
}
