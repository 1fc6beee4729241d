//! Runs a strategy within a budget and names the winner.

use std::time::{Duration, Instant};

use super::trials::{Trial, Trials};
use super::{Space, TuningStrategy, annealing, bayesian, genetic};

/// In a noisy search, at most this many leaders are measured again, `ROUNDS` times each.
const LEADERS: usize = 3;
const ROUNDS: usize = 3;

/// A leader whose fresh cost is this many times the best one's is not measured any further.
const OUT_OF_REACH: f64 = 1.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    /// This many different rows may be tried, failed ones included.
    pub evaluations: usize,
    /// No measurement starts later than this after the search began.
    pub time: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct Search {
    pub strategy: TuningStrategy,
    pub budget: Budget,
    pub seed: u64,
    /// The search evaluates this row first, such as an earlier best, if the space has it.
    pub start: Option<usize>,
    /// A noisy search measures its leaders again, in about 9 more calls within the budget's time.
    pub noisy: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Best {
    pub row: usize,
    /// In a noisy search, the cost is the median of the measurements that were taken after the row
    /// became a leader.
    pub cost: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    /// There is no best row if every evaluation failed, or every leader did when it was measured
    /// again.
    pub best: Option<Best>,
    /// The trace has each evaluated row once, in order.
    pub trace: Vec<usize>,
}

impl Search {
    /// Runs the search. `objective` gives a row's cost, where lower is better, or `None` if the row
    /// fails. A cost that is not positive and finite counts as a failure.
    pub fn run(&self, space: &Space, mut objective: impl FnMut(usize) -> Option<f64>) -> Outcome {
        let began = Instant::now();
        let mut measure = |row| objective(row).filter(|&cost| cost > 0.0 && cost.is_finite());
        let in_time = |evaluated: usize| {
            // This leaves time for the leaders at the pace so far, but the search gets at least
            // half.
            let repeats = if self.noisy { LEADERS * ROUNDS } else { 0 };
            let share = (repeats as f64 / evaluated.max(1) as f64).min(1.0);
            let needed = began.elapsed().mul_f64(1.0 + share);
            self.budget.time.is_none_or(|time| needed < time)
        };
        let mut trials = Trials::new(
            space,
            self.budget.evaluations,
            self.seed,
            &mut measure,
            &in_time,
        );
        self.explore(&mut trials);

        let trace = trials.history().iter().map(|trial| trial.row).collect();
        let ranking = trials.ranking();
        let mut ranking = ranking.iter().take_while(|trial| trial.cost.is_finite());
        let best = if self.noisy {
            let in_time = || self.budget.time.is_none_or(|time| began.elapsed() < time);
            confirm(ranking.copied(), measure, in_time)
        } else {
            ranking.next().copied()
        };
        let best = best.map(|Trial { row, cost }| Best { row, cost });
        Outcome { best, trace }
    }

    /// Runs the strategy. It ends with `None` as soon as the budget or the space is used up.
    fn explore(&self, trials: &mut Trials) -> Option<()> {
        if let Some(row) = self.start.filter(|&row| row < trials.space.len()) {
            trials.evaluate(row)?;
        }
        match self.strategy {
            TuningStrategy::Exhaustive => {
                (0..trials.space.len()).try_for_each(|row| trials.evaluate(row).map(drop))
            }
            TuningStrategy::Random { samples } => {
                trials.sample_until(samples.unwrap_or(usize::MAX))
            }
            TuningStrategy::Genetic {
                population,
                generations,
            } => genetic::search(trials, population, generations),
            TuningStrategy::Bayesian { initial_samples } => {
                bayesian::search(trials, initial_samples)
            }
            TuningStrategy::SimulatedAnnealing {
                temperature,
                cooling_rate,
            } => annealing::search(trials, temperature, cooling_rate),
        }
    }
}

/// Races the leaders on fresh measurements, since the least of many noisy ones is too low. They
/// take turns, so that drifting clocks favour none. One that fails now is out.
fn confirm(
    mut ranking: impl Iterator<Item = Trial>,
    mut measure: impl FnMut(usize) -> Option<f64>,
    in_time: impl Fn() -> bool,
) -> Option<Trial> {
    // The next best rows get a turn if all the first leaders fail.
    for _attempt in 0..2 {
        let leaders = ranking.by_ref().take(LEADERS);
        let mut leaders: Vec<(Trial, Vec<f64>)> =
            leaders.map(|trial| (trial, Vec::new())).collect();
        for _ in 0..ROUNDS {
            leaders.retain_mut(|(leader, fresh)| {
                if in_time() {
                    let Some(cost) = measure(leader.row) else {
                        return false;
                    };
                    fresh.push(cost);
                    fresh.sort_by(f64::total_cmp);
                    leader.cost = fresh[(fresh.len() - 1) / 2].midpoint(fresh[fresh.len() / 2]);
                }
                true
            });
            leaders.sort_by(|a, b| {
                let unconfirmed = a.1.is_empty().cmp(&b.1.is_empty());
                unconfirmed.then(a.0.cost.total_cmp(&b.0.cost))
            });
            let reach = leaders
                .first()
                .map_or(0.0, |first| first.0.cost * OUT_OF_REACH);
            leaders.retain(|(leader, fresh)| fresh.len() < 2 || leader.cost <= reach);
        }
        if let Some(&(winner, _)) = leaders.first() {
            return Some(winner);
        }
    }
    None
}
