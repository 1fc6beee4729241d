//! Searches by Bayesian optimisation, which evaluates the candidate of which a Gaussian process
//! expects the greatest improvement. The process and the candidates are bounded, so a step's cost
//! is too.

use std::collections::HashSet;
use std::f64::consts::TAU;

use super::gaussian_process::{Point, Process};
use super::trials::{Trial, Trials};

const INITIAL_SAMPLES: usize = 7;

/// Each initial sample is chosen from this many random rows.
const DRAWS: usize = 30;

/// A process of this many observations starts again with the leaders and half of the others.
const MAX_OBSERVATIONS: usize = 256;

/// The neighbours of a row that ranks this high become candidates.
const LEADERS: usize = 20;

/// A step costs the number of candidates times that of observations, which is kept to about this.
const WORK: usize = 60_000;
const MAX_CANDIDATES: usize = 6_000;

/// This many random rows join the candidates at every step.
const RANDOM_CANDIDATES: usize = 8;

/// The speed of this share of the observations is modelled.
const GOOD_SHARE: f64 = 0.65;

/// Kernels have cliffs and spikes, so the predicted variance is multiplied by this.
const VARIANCE_FACTOR: f32 = 8.0;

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
    /// The process has observed these trials, in this order.
    known: Vec<Trial>,
    /// The first trials of `known`, this many, have had their chance to bring in their neighbours.
    expanded: usize,
    /// Each candidate comes with its expected improvement.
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
            expanded: 0,
            candidates: Vec::new(),
            candidate_rows: HashSet::new(),
        }
    }

    /// Picks a random row that has mostly powers of two and is far from the observations.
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
        self.add_candidates(trials, &ranking, room);

        let posterior = self.process.posterior(&merits(&self.known, &ranking));
        for (point, gain) in &mut self.candidates {
            let (mean, variance) = posterior.predict(point);
            *gain = expected_gain(
                (mean - 1.0).into(),
                (variance * VARIANCE_FACTOR).sqrt().into(),
            );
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
    fn add_candidates(&mut self, trials: &mut Trials, ranking: &[Trial], room: usize) {
        let space = trials.space;
        let bar = ranking[LEADERS.min(ranking.len() - 1)].cost;
        let leaders = self.known[self.expanded..].iter().filter(|t| t.cost <= bar);
        let mut rows: Vec<usize> = leaders.flat_map(|t| space.neighbours(t.row)).collect();
        self.expanded = self.known.len();

        let vacant = room.min(space.len()).saturating_sub(self.candidates.len());
        rows.extend((0..vacant + RANDOM_CANDIDATES).map_while(|_| trials.random_untried()));
        for row in rows {
            if !trials.tried(row) && self.candidate_rows.insert(row) {
                self.candidates.push((Point::new(space, row), 0.0));
            }
        }
    }
}

/// Gives what the process models, which is speed, from 1 at the best down to 0 at a floor. Slower
/// and failed rows are 0 too, since how bad the bad ones are would drown the differences among the
/// good ones.
fn merits(known: &[Trial], ranking: &[Trial]) -> Vec<f32> {
    let best = ranking[0].cost;
    let good = &ranking[..=(ranking.len() as f64 * GOOD_SHARE) as usize];
    let mut speeds = good.iter().map(|trial| best / trial.cost);
    let floor = speeds.rfind(|&speed| 0.0 < speed && speed < 1.0);
    let floor = floor.unwrap_or(0.0);
    // If all have failed, `max` turns the NaN into 0.
    let merit = |trial: &Trial| ((best / trial.cost - floor) / (1.0 - floor)).max(0.0) as f32;
    known.iter().map(merit).collect()
}

/// Gives the expectation of `max(X, 0)` for a normal `X`. The quadratic replaces the error
/// function.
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
    fn merit_tells_the_good_rows_apart_however_many_fail() {
        let of = |costs: &[f64]| {
            let trials = Vec::from_iter(costs.iter().map(|&cost| Trial { row: 0, cost }));
            merits(&trials, &trials)
        };
        let failed = f64::INFINITY;
        assert_eq!(of(&[3.0, 4.0, 6.0, 90.0]), [1.0, 0.5, 0.0, 0.0]);
        assert_eq!(
            of(&[3.0, 4.0, 6.0, failed, failed])[..4],
            [1.0, 0.5, 0.0, 0.0]
        );
        assert_eq!(of(&[3.0, failed, failed]), [1.0, 0.0, 0.0]);
        assert_eq!(of(&[failed, failed]), [0.0, 0.0]);
    }
}
