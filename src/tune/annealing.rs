//! Searches by simulated annealing, which walks between neighbouring rows and accepts worse ones
//! while it is hot.

use rand::prelude::*;

use super::trials::{Trial, Trials};

/// The walk starts from the best of this many random rows.
const INITIAL_SAMPLES: usize = 16;

/// At temperature 1, a step that raises the logarithm of the cost by this is taken once in e times.
const TOLERANCE: f64 = 0.1;

/// After this many steps without a new best, the temperature returns to where it began.
const REHEAT_STEPS: usize = 25;

pub fn search(trials: &mut Trials, initial_temperature: f64, cooling_rate: f64) -> Option<()> {
    trials.sample_until((trials.budget / 3).clamp(1, INITIAL_SAMPLES))?;
    let mut current = trials.history().iter().copied().min_by(Trial::by_cost)?;
    let (mut best, mut temperature, mut since_best) = (current.cost, initial_temperature, 0);
    loop {
        let row = trials.untried_near(trials.space.levels(current.row))?;
        let next = trials.evaluate(row)?;
        let chance = (-(next.cost / current.cost).ln() / (TOLERANCE * temperature)).exp();
        if next.cost <= current.cost || trials.rng.random::<f64>() < chance {
            current = next;
        }
        temperature *= cooling_rate;
        since_best += 1;
        if next.cost < best {
            (best, since_best) = (next.cost, 0);
        } else if since_best == REHEAT_STEPS {
            (temperature, since_best) = (initial_temperature, 0);
        }
    }
}
