//! One run of an application: the last values of each rank.

use std::collections::BTreeMap;

use super::push::Push;
use crate::model::{AppRun, Moment, Timestamp};

#[derive(Debug)]
pub(super) struct Rank {
    /// The highest value of each counter and the last of each gauge; instructions are sorted by name.
    pub last: Push,
    pub first_seen: Timestamp,
    pub heard: Moment,
    pub ended: bool,
    pub unsaved: bool,
}

impl Rank {
    pub fn instruction(&self, name: &str) -> Result<usize, usize> {
        let instructions = &self.last.instructions;
        instructions.binary_search_by(|known| known.name.as_str().cmp(name))
    }

    /// The rank as the history stores it.
    pub fn record(&self) -> Option<AppRun> {
        self.last
            .record(self.first_seen, self.heard.wall, self.ended)
    }
}

#[derive(Debug)]
pub(super) struct Run {
    pub ranks: BTreeMap<u32, Rank>,
    /// Higher for a run that began later.
    pub order: u64,
    pub heard: Moment,
}

impl Run {
    pub fn pushes(&self) -> impl Iterator<Item = &Push> + Clone {
        self.ranks.values().map(|rank| &rank.last)
    }

    pub fn is_distributed(&self) -> bool {
        self.pushes().any(|push| !push.distributed.is_empty())
    }
}
