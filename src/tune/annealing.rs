//! Simulated annealing.

use rand::prelude::*;

use super::trials::Trials;

pub fn search(trials: &mut Trials, mut temperature: f64, cooling_rate: f64) -> Option<()> {
    trials.sample_until(1)?;
    let mut current = trials.ranking()[0];
    loop {
        let row = trials.untried_near(trials.space.levels(current.row))?;
        let next = trials.evaluate(row)?;
        let chance = (current.cost / next.cost).powf(10.0 / temperature);
        if next.cost <= current.cost || trials.rng.random::<f64>() < chance {
            current = next;
        }
        temperature *= cooling_rate;
    }
}
