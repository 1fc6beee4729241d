//! Keeps applications' own counters. Pushes of cumulative values come in. Counters by application
//! and the last state of each run come out.
//!
//! [`Apps`] starts no thread, and any thread may call it. In the daemon, the push route calls
//! `accept_known` on the serving thread and `accept` on a blocking pool. The host calls `tick`
//! about once a second, and `take_changes` for each snapshot. Only `accept` may wait for the disk.
//!
//! There are two locks, and the store's is always taken before the registry's. The registry's is
//! never held while the store is called, so a slow disk holds up only the pushes that need it.
//!
//! A push counts only what it adds to its rank's highest values. A retry, a late push or a restart
//! of the daemon therefore counts nothing twice, as long as the store can be read.

mod app;
mod registry;
mod run;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use app::metric_of;
pub use gpuvitals_client::push::*;
use registry::Registry;
pub use run::stored_rank;

use crate::model::{AppRun, Clock, Frame, Record};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Counted,
    /// A push with this sequence or a higher one came before.
    Superseded,
}

/// A run store keeps ranks while they are not in memory. Both calls may wait for the disk.
pub trait RunStore: Send {
    fn load(&mut self, push: &Push) -> Option<AppRun>;
    /// Returns once [`Self::load`] finds these ranks.
    fn keep(&mut self, ranks: Vec<AppRun>);
}

/// `Apps` is the daemon's account of all pushes. Any thread may use it.
pub struct Apps {
    registry: Mutex<Registry>,
    /// This lock is held while a rank enters memory, so that no rank is sought while it is on its
    /// way out.
    store: Mutex<Box<dyn RunStore>>,
    clock: Arc<dyn Clock>,
}

impl Apps {
    /// `recent` holds the stored ranks that may still be running. Counters start at 0, as after
    /// any restart, and those ranks add only what is new.
    pub fn new(recent: Vec<AppRun>, store: Box<dyn RunStore>, clock: Arc<dyn Clock>) -> Self {
        let mut registry = Registry::default();
        for stored in recent {
            // A rank that finds no room now is loaded with its next push.
            let _ = registry.restore(stored, clock.now());
        }
        registry.take_evicted();
        Self {
            registry: Mutex::new(registry),
            store: Mutex::new(store),
            clock,
        }
    }

    /// Takes a push if that needs no disk, and otherwise gives `None`. The disk is needed for a
    /// rank that is not in memory, and when others have to make room.
    pub fn accept_known(&self, push: &Push) -> Option<Result<Outcome, Refusal>> {
        if let Err(refusal) = push.check() {
            return Some(Err(refusal));
        }
        let mut registry = self.registry();
        registry.rank(push)?;
        (registry.has_room(push)).then(|| registry.accept(push, self.clock.now()))
    }

    /// Takes any push, and may wait for the disk.
    pub fn accept(&self, push: &Push) -> Result<Outcome, Refusal> {
        if let Some(outcome) = self.accept_known(push) {
            return outcome;
        }
        let mut store = self.store.lock().unwrap_or_else(PoisonError::into_inner);
        let stored = store.load(push);
        let (outcome, evicted) = {
            let (mut registry, now) = (self.registry(), self.clock.now());
            let restored = stored.map_or(Ok(()), |stored| registry.restore(stored, now));
            let outcome = restored.and_then(|()| registry.accept(push, now));
            (outcome, registry.take_evicted())
        };
        if !evicted.is_empty() {
            store.keep(evicted);
        }
        outcome
    }

    /// Ends silent ranks, and gives the records that are due: changed runs, and a frame while
    /// anything runs or changes. Call it about once a second.
    pub fn tick(&self) -> Vec<Record> {
        self.registry().tick(self.clock.now())
    }

    /// Gives a scrape between ticks the present frame and the changed runs, if anything is new.
    pub fn take_changes(&self) -> Option<(Frame, Vec<AppRun>)> {
        self.registry().take_changes(self.clock.now())
    }

    fn registry(&self) -> MutexGuard<'_, Registry> {
        self.registry.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
