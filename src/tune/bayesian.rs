//! Bayesian optimisation: evaluates the candidate of which a Gaussian process expects the greatest
//! improvement. The process and the candidates are bounded, so a step's cost is too.

use std::collections::HashSet;
use std::f64::consts::TAU;

use super::process::{Point, Process};
use super::trials::{Trial, Trials};

const INITIAL_SAMPLES: usize = 7;

/// Each initial sample is chosen from this many random rows.
const DRAWS: usize = 30;

/// A process of this many observations starts again with the leaders and half of the others.
const MAX_OBSERVATIONS: usize = 256;

/// The neighbours of a row that ranks this high become candidates.
const LEADERS: usize = 10;

/// Candidates times observations, which is what a step costs.
const WORK: usize = 60_000;
const MAX_CANDIDATES: usize = 6_000;

/// Random rows that challenge the candidates at every step.
const NEWCOMERS: usize = 8;

/// Kernels have cliffs and spikes, so surprises are larger than the process believes.
const SURPRISE: f32 = 2.0;

pub fn search(trials: &mut Trials, initial_samples: Option<usize>) -> Option<()> {
    let initial_samples = initial_samples.unwrap_or(INITIAL_SAMPLES.min(trials.budget / 2));
    let mut model = Model::of(trials, trials.history().to_vec());
    loop {
        let point = if trials.history().len() < initial_samples.max(1) {
            model.spread_out(trials)?
        } else {
            model.most_promising(trials)?
        };
        model.known.push(trials.evaluate(point.row)?);
        model.process.observe(point);
        if model.known.len() == MAX_OBSERVATIONS {
            model.known.sort_by(Trial::by_cost);
            let (leaders, others) = model.known.split_at(MAX_OBSERVATIONS / 4);
            let kept = leaders.iter().chain(others.iter().step_by(2));
            model = Model::of(trials, kept.copied().collect());
        }
    }
}

struct Model {
    process: Process,
    /// The observations of the process, in order.
    known: Vec<Trial>,
    /// How many of `known` have had their chance to bring in their neighbours.
    surveyed: usize,
    /// With their expected improvement.
    candidates: Vec<(Point, f64)>,
    candidate_rows: HashSet<usize>,
}

impl Model {
    fn of(trials: &Trials, known: Vec<Trial>) -> Self {
        let mut process = Process::default();
        for trial in &known {
            process.observe(Point::new(trials.space, trial.row));
        }
        Self {
            process,
            known,
            surveyed: 0,
            candidates: Vec::new(),
            candidate_rows: HashSet::new(),
        }
    }

    /// A random row, mostly of powers of two and far from the observations.
    fn spread_out(&self, trials: &mut Trials) -> Option<Point> {
        let space = trials.space;
        let draws = (0..DRAWS).map_while(|_| trials.random_untried());
        let scored = draws.map(|row| {
            let mut point = Point::new(space, row);
            let score = self.process.uncertainty(&mut point) - space.unevenness(row) as f32;
            (point, score)
        });
        Some(scored.max_by(|a, b| a.1.total_cmp(&b.1))?.0)
    }

    fn most_promising(&mut self, trials: &mut Trials) -> Option<Point> {
        let mut ranking = self.known.clone();
        ranking.sort_by(Trial::by_cost);
        let room = (WORK / ranking.len()).min(MAX_CANDIDATES);
        self.recruit(trials, &ranking, room);

        let (best, median) = (ranking[0].cost, ranking[ranking.len() / 2].cost);
        let merits = self.known.iter().map(|t| merit(t.cost, best, median));
        let posterior = self.process.posterior(&merits.collect::<Vec<_>>());
        for (point, promise) in &mut self.candidates {
            let (mean, variance) = posterior.predict(point);
            *promise = expected_gain((mean - 1.0).into(), (variance * SURPRISE).sqrt().into());
        }

        if self.candidates.len() > room {
            (self.candidates).select_nth_unstable_by(room, |a, b| b.1.total_cmp(&a.1));
            for (point, _) in self.candidates.drain(room..) {
                self.candidate_rows.remove(&point.row);
            }
        }
        let candidates = self.candidates.iter().enumerate();
        let (index, _) = candidates.max_by(|(_, a), (_, b)| a.1.total_cmp(&b.1))?;
        let (point, _) = self.candidates.swap_remove(index);
        self.candidate_rows.remove(&point.row);
        Some(point)
    }

    /// Makes candidates of the neighbours of new leaders, and of random rows.
    fn recruit(&mut self, trials: &mut Trials, ranking: &[Trial], room: usize) {
        let space = trials.space;
        let bar = ranking[LEADERS.min(ranking.len() - 1)].cost;
        let leaders = self.known[self.surveyed..].iter().filter(|t| t.cost <= bar);
        let mut rows: Vec<usize> = leaders.flat_map(|t| space.neighbours(t.row)).collect();
        self.surveyed = self.known.len();

        let vacant = room.min(space.len()).saturating_sub(self.candidates.len());
        rows.extend((0..vacant + NEWCOMERS).map_while(|_| trials.random_untried()));
        for row in rows {
            if !trials.tried(row) && self.candidate_rows.insert(row) {
                self.candidates.push((Point::new(space, row), 0.0));
            }
        }
    }
}

/// What the process models: speed, from 0 at the median to 1 at the best. Slower and failed rows
/// are 0 too, since how bad the bad ones are would drown the differences among the good ones.
fn merit(cost: f64, best: f64, median: f64) -> f32 {
    if cost < median {
        ((best / cost - best / median) / (1.0 - best / median)) as f32
    } else {
        0.0
    }
}

/// The expectation of `max(X, 0)` for a normal `X`. The quadratic replaces the error function.
fn expected_gain(mean: f64, deviation: f64) -> f64 {
    let z = (mean / deviation).abs();
    let density = (-z * z / 2.0).exp() / TAU.sqrt();
    mean.max(0.0) + deviation * density / (1.0 + 1.2 * z + 0.77 * z * z)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expected_gain_is_within_five_percent_of_the_integral() {
        for mean in [-8.0, -6.0, -4.0, -2.0, -1.0, 0.0, 1.0, 5.0] {
            let density = |x: f64| (-(x - mean).powi(2) / 8.0).exp() / (2.0 * TAU.sqrt());
            let steps = (0..30_000).map(|step| f64::from(step) / 1e3);
            let integral: f64 = steps.map(|x| x * density(x) / 1e3).sum();
            let ratio = expected_gain(mean, 2.0) / integral;
            assert!((ratio - 1.0).abs() < 0.05, "{ratio} at {mean}");
        }
    }

    #[test]
    fn successes_stand_out_when_most_rows_fail() {
        let failed = f64::INFINITY;
        let merits = [2.0, 8.0, failed].map(|cost| merit(cost, 2.0, failed));
        assert_eq!(merits, [1.0, 0.25, 0.0]);
        assert_eq!(merit(failed, failed, failed), 0.0);
    }
}
