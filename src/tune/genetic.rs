//! A genetic algorithm.

use rand::prelude::*;

use super::trials::Trials;

pub fn search(
    trials: &mut Trials,
    population: Option<usize>,
    generations: Option<usize>,
) -> Option<()> {
    let size = population
        .unwrap_or((trials.budget / 4).clamp(3, 10))
        .max(2);
    trials.sample_until(size)?;
    let space = trials.space;
    for _ in 1..generations.unwrap_or(usize::MAX) {
        let parents = trials.ranking();
        for _ in 0..size {
            let rng = &mut trials.rng;
            let [mother, father] = [(); 2].map(|()| {
                let winner = rng.random_range(0..size).min(rng.random_range(0..size));
                space.levels(parents[winner].row)
            });
            let genes = mother.iter().zip(father);
            let child: Vec<_> = genes
                .map(|(&a, &b)| if rng.random() { a } else { b })
                .collect();
            let row = match space.row(&child) {
                Some(row) if !trials.tried(row) => row,
                _ => trials.untried_near(&child)?,
            };
            trials.evaluate(row)?;
        }
    }
    Some(())
}
