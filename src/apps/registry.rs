//! Decides which applications, runs and ranks are in memory, and for how long. It reads no clock.

use std::collections::{BTreeMap, HashSet};
use std::mem::take;
use std::time::Duration;

use super::app::{App, Totals};
use super::run::{Rank, Run};
use super::{Outcome, Push, Refusal, limits};
use crate::model::{AppRun, Frame, Kind, Moment, Record, Sample, Source, Storage, Timestamp};

#[derive(Debug, Default)]
pub(super) struct Registry {
    apps: BTreeMap<String, App>,
    ranks: usize,
    runs_begun: u64,
    /// These ranks have just made room, and have yet to go to the run store.
    evicted: Vec<AppRun>,
    changed_since_tick: bool,
    changed_since_snapshot: bool,
    /// The last tick's frame had these samples.
    stored: Vec<Sample>,
}

impl Registry {
    pub fn rank(&self, push: &Push) -> Option<&Rank> {
        let run = self.apps.get(&push.app)?.runs.get(&push.run)?;
        run.ranks.get(&push.rank)
    }

    /// Counts the instructions that the push adds to its rank.
    fn new_names(&self, push: &Push) -> usize {
        let rank = self.rank(push);
        let is_new = |name| rank.is_none_or(|rank| rank.instruction(name).is_err());
        let pushed = push.instructions.iter();
        pushed.filter(|each| is_new(&each.name)).count()
    }

    /// Tells whether the push fits without another rank making way.
    pub fn has_room(&self, push: &Push) -> bool {
        let runs = self.apps.values().flat_map(|app| app.runs.values());
        let names = runs
            .flat_map(Run::pushes)
            .map(|last| last.instructions.len());
        let new = self.new_names(push);
        (self.ranks < limits::RANKS || self.rank(push).is_some())
            && (new == 0 || names.sum::<usize>() + new <= limits::INSTRUCTIONS_IN_ALL)
    }

    pub fn accept(&mut self, push: &Push, now: Moment) -> Result<Outcome, Refusal> {
        let known = self.rank(push);
        if known.is_some_and(|rank| rank.last.sequence >= push.sequence) {
            return Ok(Outcome::Superseded);
        }
        let names = known.map_or(0, |rank| rank.last.instructions.len()) + self.new_names(push);
        if names > limits::INSTRUCTIONS {
            return Err(Refusal::Invalid(format!(
                "instructions: a run may have {} names, and this makes {names}; send the slowest only",
                limits::INSTRUCTIONS
            )));
        }
        let (totals, rank) = self.admit(push, now)?;
        totals.advance(rank, push);
        (rank.pushed_at, rank.ended, rank.unsaved) = (now, push.is_final, true);
        Ok(Outcome::Counted)
    }

    /// Brings a stored rank back. Its values were counted before, so they add nothing.
    pub fn restore(&mut self, stored: AppRun, now: Moment) -> Result<(), Refusal> {
        let push = Push::from_json(stored.statistics.as_bytes())?;
        if self.rank(&push).is_some() {
            return Ok(());
        }
        let (totals, rank) = self.admit(&push, now)?;
        Totals::default().advance(rank, &push);
        // With nothing gained, this gives each of the rank's series its 0.
        totals.advance(rank, &push);
        rank.pushed_at.wall = stored.last_seen;
        (rank.first_seen, rank.ended) = (stored.first_seen, stored.ended);
        Ok(())
    }

    /// Gives the push's rank with its application's totals, and adds the rank if it is new.
    fn admit(&mut self, push: &Push, now: Moment) -> Result<(&mut Totals, &mut Rank), Refusal> {
        self.make_room(push, now)?;
        self.ranks += usize::from(self.rank(push).is_none());
        self.note_change();
        let app = self.apps.entry(push.app.clone()).or_default();
        let run = app.runs.entry(push.run.clone()).or_insert_with(|| {
            self.runs_begun += 1;
            Run {
                ranks: BTreeMap::new(),
                order: self.runs_begun,
                pushed_at: now,
            }
        });
        (app.pushed_at, run.pushed_at) = (now, now);
        let rank = run.ranks.entry(push.rank).or_insert_with(|| Rank {
            last: Push {
                app: push.app.clone(),
                run: push.run.clone(),
                rank: push.rank,
                ..Push::default()
            },
            first_seen: now.wall,
            pushed_at: now,
            ended: false,
            unsaved: false,
        });
        Ok((&mut app.totals, rank))
    }

    fn make_room(&mut self, push: &Push, now: Moment) -> Result<(), Refusal> {
        let mut idlest_app = None;
        if self.apps.len() >= limits::APPS && !self.apps.contains_key(&push.app) {
            let apps = self.apps.iter();
            let idle = apps.filter(|(_, app)| now.since(app.pushed_at) >= limits::RUN_MEMORY);
            let (name, _) = idle.min_by_key(|(_, app)| app.pushed_at.monotonic).ok_or_else(|| {
                Refusal::Full(format!(
                    "app: {} applications have pushed lately, which is the limit; put what varies in `run`, not in `app`",
                    limits::APPS
                ))
            })?;
            idlest_app = Some(name.clone());
        }
        while !self.has_room(push) {
            if self.evict_ended_ranks(push) {
                continue;
            }
            return Err(Refusal::Full(
                match self.ranks >= limits::RANKS && self.rank(push).is_none() {
                    true => format!(
                        "run: {} ranks are running, which is the limit; end each run with \"final\": true",
                        limits::RANKS
                    ),
                    false => format!(
                        "instructions: the running ranks may have {} names in all; send the slowest only",
                        limits::INSTRUCTIONS_IN_ALL
                    ),
                },
            ));
        }
        if let Some(name) = idlest_app {
            self.apps.remove(&name);
            self.ranks = self.ranks_mut().count();
        }
        Ok(())
    }

    /// Drops the older half of the ended ranks, so that many new ones share one wait for the disk.
    /// The push's own rank stays. It gives false if there is none to drop.
    fn evict_ended_ranks(&mut self, push: &Push) -> bool {
        let may_go = |Rank { ended, last, .. }: &Rank| {
            *ended && (last.rank, &last.run, &last.app) != (push.rank, &push.run, &push.app)
        };
        let ended = self.ranks_mut().filter(|rank| may_go(rank));
        let mut pushed_at: Vec<Duration> = ended.map(|rank| rank.pushed_at.monotonic).collect();
        pushed_at.sort_unstable();
        let Some(&median) = pushed_at.get(pushed_at.len() / 2) else {
            return false;
        };
        for app in self.apps.values_mut() {
            app.runs.retain(|_, run| {
                let old =
                    |_: &u32, rank: &mut Rank| may_go(rank) && rank.pushed_at.monotonic <= median;
                let evicted = run.ranks.extract_if(.., old);
                self.evicted
                    .extend(evicted.filter_map(|(_, rank)| rank.record()));
                !run.ranks.is_empty()
            });
        }
        self.ranks = self.ranks_mut().count();
        true
    }

    pub fn take_evicted(&mut self) -> Vec<AppRun> {
        take(&mut self.evicted)
    }

    pub fn tick(&mut self, now: Moment) -> Vec<Record> {
        let mut changed = false;
        for rank in self.ranks_mut() {
            if !rank.ended && now.since(rank.pushed_at) >= limits::SILENCE {
                (rank.ended, rank.unsaved, changed) = (true, true, true);
            }
        }
        let mut records: Vec<Record> = self.take_unsaved().into_iter().map(Record::Run).collect();
        changed |= self.forget(now) | take(&mut self.changed_since_tick);
        if changed || self.apps.values().any(|app| app.running().next().is_some()) {
            let frame = self.frame(now);
            records.extend(zero_frame(&self.stored, &frame).map(Record::Frame));
            self.stored.clone_from(&frame.samples);
            self.changed_since_snapshot = false;
            records.push(Record::Frame(frame));
        }
        records
    }

    pub fn take_changes(&mut self, now: Moment) -> Option<(Frame, Vec<AppRun>)> {
        take(&mut self.changed_since_snapshot).then(|| (self.frame(now), self.take_unsaved()))
    }

    /// Drops what has been silent for too long, and says whether there was any.
    fn forget(&mut self, now: Moment) -> bool {
        let before = (self.apps.len(), self.ranks);
        self.apps.retain(|_, app| {
            app.runs
                .retain(|_, run| now.since(run.pushed_at) < limits::RUN_MEMORY);
            now.since(app.pushed_at) < limits::APP_MEMORY
        });
        self.ranks = self.ranks_mut().count();
        before != (self.apps.len(), self.ranks)
    }

    fn note_change(&mut self) {
        (self.changed_since_tick, self.changed_since_snapshot) = (true, true);
    }

    fn take_unsaved(&mut self) -> Vec<AppRun> {
        let ranks = self.ranks_mut();
        ranks
            .filter_map(|rank| take(&mut rank.unsaved).then(|| rank.record())?)
            .collect()
    }

    fn ranks_mut(&mut self) -> impl Iterator<Item = &mut Rank> {
        let runs = self.apps.values_mut().flat_map(|app| app.runs.values_mut());
        runs.flat_map(|run| run.ranks.values_mut())
    }

    fn frame(&self, at: Moment) -> Frame {
        let mut samples = Vec::new();
        for (name, app) in &self.apps {
            app.add_samples(name, &mut samples);
        }
        Frame {
            source: Source::Apps,
            gpu: None,
            at,
            samples,
        }
    }
}

/// Makes a frame just before `frame` in which its new counters are 0. Without it, their first
/// values would be part of no increase in the history.
fn zero_frame(before: &[Sample], frame: &Frame) -> Option<Frame> {
    let known: HashSet<_> = before
        .iter()
        .map(|each| (each.metric, &each.labels))
        .collect();
    let new = frame.samples.iter().filter(|each| {
        (each.metric.kind, each.metric.storage) == (Kind::Counter, Storage::Samples)
            && each.value > 0.0
            && !known.contains(&(each.metric, &each.labels))
    });
    let zero = |sample: &Sample| Sample {
        value: 0.0,
        ..sample.clone()
    };
    let samples: Vec<Sample> = new.map(zero).collect();
    let at = Moment {
        wall: Timestamp(frame.at.wall.0 - 1),
        monotonic: frame.at.monotonic.saturating_sub(Duration::from_millis(1)),
    };
    (!samples.is_empty()).then_some(Frame {
        source: frame.source,
        gpu: None,
        at,
        samples,
    })
}
