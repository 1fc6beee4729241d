//! Holds one run of an application, with the last values of each rank.

use std::collections::BTreeMap;

use super::Push;
use crate::model::{AppRun, Moment, Timestamp};

#[derive(Debug)]
pub(super) struct Rank {
    /// The push has the highest value of each counter and the last value of each gauge. Its
    /// instructions are sorted by name.
    pub last: Push,
    pub first_seen: Timestamp,
    pub pushed_at: Moment,
    pub ended: bool,
    pub unsaved: bool,
}

impl Rank {
    pub fn instruction(&self, name: &str) -> Result<usize, usize> {
        let instructions = &self.last.instructions;
        instructions.binary_search_by(|known| known.name.as_str().cmp(name))
    }

    /// Gives the rank as the history stores it.
    pub fn record(&self) -> Option<AppRun> {
        stored_rank(&self.last, self.first_seen, self.pushed_at.wall, self.ended)
    }
}

#[derive(Debug)]
pub(super) struct Run {
    pub ranks: BTreeMap<u32, Rank>,
    /// A run that began later has a higher order.
    pub order: u64,
    pub pushed_at: Moment,
}

impl Run {
    pub fn pushes(&self) -> impl Iterator<Item = &Push> + Clone {
        self.ranks.values().map(|rank| &rank.last)
    }

    pub fn is_distributed(&self) -> bool {
        self.pushes().any(|push| !push.distributed.is_empty())
    }
}

/// Makes the history's form of a rank whose last push this is.
pub fn stored_rank(
    push: &Push,
    first_seen: Timestamp,
    last_seen: Timestamp,
    ended: bool,
) -> Option<AppRun> {
    Some(AppRun {
        app: push.app.clone(),
        run: push.run.clone(),
        rank: push.rank,
        sequence: push.sequence,
        gpu: push.gpu.clone(),
        first_seen,
        last_seen,
        ended,
        statistics: serde_json::to_string(push).ok()?,
    })
}
