//! Defines the `--workloads.*` flags.

use std::path::{Path, PathBuf};

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgMatches, Command, FromArgMatches};

use crate::workloads::{HolderSource, Limits, Sources, sources};

#[derive(clap::Args, Debug)]
pub struct SourceFlags {
    #[command(flatten)]
    holders: HolderFlags,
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

impl SourceFlags {
    pub fn under(self, rootfs: &Path) -> Sources {
        Sources {
            holders: self.holders.0,
            container_log_dir: self.container_log_dir,
            proc_dir: rootfs.join("proc"),
        }
    }
}

/// There is one flag for each source of holders.
#[derive(Debug)]
struct HolderFlags(Vec<(&'static HolderSource, PathBuf)>);

impl clap::Args for HolderFlags {
    fn augment_args(command: Command) -> Command {
        command.args(sources::ALL.iter().map(|source| {
            Arg::new(source.flag)
                .long(source.flag)
                .env(source.variable)
                .value_name(source.value_name)
                .help(source.help)
                .value_parser(clap::value_parser!(PathBuf))
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for HolderFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |&source: &&'static HolderSource| {
            Some((source, matches.get_one::<PathBuf>(source.flag)?.clone()))
        };
        Ok(Self(sources::ALL.iter().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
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
