//! Defines the `--probe.*` flags.

use std::path::Path;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::model::{Selection, parse_duration};
use crate::probe::{Group, Options};

#[derive(clap::Args, Debug)]
pub struct Disable {
    /// Groups of readings to leave unread
    #[arg(
        long = "probe.disable",
        env = "GPUVITALS_PROBE_DISABLE",
        value_name = "GROUPS"
    )]
    #[arg(value_delimiter = ',', value_parser = optional_group())]
    disabled: Vec<Group>,
}

#[derive(clap::Args, Debug)]
pub struct Flags {
    #[command(flatten)]
    disable: Disable,
    /// Leave an idle GPU unread for this long, if the kernel may suspend it, so that it can fall asleep
    #[arg(
        long = "probe.idle-pause",
        env = "GPUVITALS_PROBE_IDLE_PAUSE",
        value_name = "DURATION"
    )]
    #[arg(value_parser = parse_duration)]
    idle_pause: Option<Duration>,
    /// Shut down, for the container to be restarted, when access to the GPUs has been withdrawn
    #[arg(
        long = "probe.exit-when-denied",
        env = "GPUVITALS_PROBE_EXIT_WHEN_DENIED",
        value_parser = clap::builder::BoolishValueParser::new()
    )]
    exit_when_denied: bool,
}

impl Disable {
    pub fn remaining(&self) -> Vec<Group> {
        let all = Group::ALL.iter().copied();
        all.filter(|group| !self.disabled.contains(group)).collect()
    }
}

impl Flags {
    pub fn options(&self, selection: Selection, interval: Duration, rootfs: &Path) -> Options {
        Options {
            selection,
            interval,
            groups: self.disable.remaining(),
            idle_pause: self.idle_pause,
            exit_when_denied: self.exit_when_denied,
            rootfs: rootfs.into(),
        }
    }
}

/// Accepts any group but utilization, whose read is what shows that a GPU answers.
fn optional_group() -> impl TypedValueParser<Value = Group> {
    let optional = || {
        Group::ALL
            .iter()
            .copied()
            .filter(|&group| group != Group::Utilization)
    };
    PossibleValuesParser::new(optional().map(Group::name)).try_map(move |name| {
        optional()
            .find(|group| group.name() == name)
            .ok_or("no such group")
    })
}
