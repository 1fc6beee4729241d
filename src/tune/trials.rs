//! Keeps track of what a search has tried. Every strategy evaluates through here, so none can
//! repeat a row, leave the space or pass the budget.

use std::cmp::Ordering;

use rand::prelude::*;

use super::space::{Level, Space, Value};

/// A mutation tries this often with one changed parameter, then with two, up to `MAX_CHANGES`.
const ATTEMPTS: usize = 5;
const MAX_CHANGES: usize = 5;

#[derive(Clone, Copy, Debug)]
pub struct Trial {
    pub row: usize,
    /// The cost is infinite if the row failed.
    pub cost: f64,
}

impl Trial {
    pub fn by_cost(&self, other: &Self) -> Ordering {
        self.cost.total_cmp(&other.cost)
    }
}

pub struct Trials<'a> {
    pub space: &'a Space,
    pub rng: StdRng,
    /// The search can evaluate at most this many rows.
    pub budget: usize,
    measure: &'a mut dyn FnMut(usize) -> Option<f64>,
    in_time: &'a dyn Fn(usize) -> bool,
    history: Vec<Trial>,
    /// All rows are listed here: first the tried ones as in `history`, and then the others.
    order: Vec<usize>,
    /// Each row has this position in `order`.
    place: Vec<usize>,
}

impl<'a> Trials<'a> {
    /// `in_time` says whether another evaluation may follow the given number of them.
    pub fn new(
        space: &'a Space,
        budget: usize,
        seed: u64,
        measure: &'a mut dyn FnMut(usize) -> Option<f64>,
        in_time: &'a dyn Fn(usize) -> bool,
    ) -> Self {
        Self {
            space,
            rng: StdRng::seed_from_u64(seed),
            budget: budget.min(space.len()),
            measure,
            in_time,
            history: Vec::new(),
            order: (0..space.len()).collect(),
            place: (0..space.len()).collect(),
        }
    }

    pub fn history(&self) -> &[Trial] {
        &self.history
    }

    /// Gives the trials from the cheapest to the failed.
    pub fn ranking(&self) -> Vec<Trial> {
        let mut ranking = self.history.clone();
        ranking.sort_by(Trial::by_cost);
        ranking
    }

    pub fn tried(&self, row: usize) -> bool {
        self.place[row] < self.history.len()
    }

    /// Measures a row unless it has been tried. It gives `None` once the budget is spent.
    pub fn evaluate(&mut self, row: usize) -> Option<Trial> {
        let (place, next) = (self.place[row], self.history.len());
        if place < next {
            return Some(self.history[place]);
        } else if next == self.budget || !(self.in_time)(next) {
            return None;
        }
        self.place.swap(row, self.order[next]);
        self.order.swap(place, next);
        let cost = (self.measure)(row).unwrap_or(f64::INFINITY);
        self.history.push(Trial { row, cost });
        self.history.last().copied()
    }

    pub fn random_untried(&mut self) -> Option<usize> {
        self.order[self.history.len()..]
            .choose(&mut self.rng)
            .copied()
    }

    /// Evaluates random rows until `count` have been tried in all.
    pub fn sample_until(&mut self, count: usize) -> Option<()> {
        while self.history.len() < count {
            let row = self.random_untried()?;
            self.evaluate(row)?;
        }
        Some(())
    }

    /// Finds an untried row that differs little from `levels`. It draws two, and takes the one with
    /// more powers of two.
    pub fn untried_near(&mut self, levels: &[Level]) -> Option<usize> {
        let rows = [self.mutate(levels)?, self.mutate(levels)?];
        rows.into_iter()
            .min_by_key(|&row| self.space.unevenness(row))
    }

    /// Changes ever more parameters until that gives an untried row, and at last takes any.
    fn mutate(&mut self, levels: &[Level]) -> Option<usize> {
        let mut changed = levels.to_vec();
        for attempt in 0..ATTEMPTS * MAX_CHANGES {
            changed.copy_from_slice(levels);
            for _ in 0..=attempt / ATTEMPTS {
                let column = *self.space.varying.choose(&mut self.rng)?;
                let values = &self.space.parameters[column].values;
                let level = levels[column];
                let ordered = matches!(values[level as usize], Value::Number(_));
                changed[column] = match self.rng.random_range(0..4) {
                    0 if ordered => level.saturating_sub(1),
                    1 if ordered => level + 1,
                    _ => self.rng.random_range(0..values.len() as Level),
                };
            }
            if let Some(row) = self.space.row(&changed).filter(|&row| !self.tried(row)) {
                return Some(row);
            }
        }
        self.random_untried()
    }
}
