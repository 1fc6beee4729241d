//! Searches with a steady-state genetic algorithm. A child that beats the worst member replaces it
//! at once, and can be a parent within its own generation.

use rand::prelude::*;

use super::trials::Trials;

const POPULATION: usize = 16;

/// A parent is the best of this many random members.
const TOURNAMENT: usize = 6;

pub fn search(
    trials: &mut Trials,
    population: Option<usize>,
    generations: Option<usize>,
) -> Option<()> {
    let size = population.unwrap_or(POPULATION.min(trials.budget / 3));
    let size = size.max(2);
    trials.sample_until(size)?;
    let space = trials.space;
    let mut members = trials.ranking();
    for _ in size..size.saturating_mul(generations.unwrap_or(usize::MAX)) {
        let rng = &mut trials.rng;
        let [mother, father] = [(); 2].map(|()| {
            let winner = (0..TOURNAMENT).fold(size, |best, _| best.min(rng.random_range(0..size)));
            space.levels(members[winner].row)
        });
        let genes: Vec<_> = (mother.iter().zip(father))
            .map(|(&a, &b)| if rng.random() { a } else { b })
            .collect();
        // Mutation also makes the child new and allowed.
        let row = trials.untried_near(&genes)?;
        let child = trials.evaluate(row)?;
        let rank = members.partition_point(|member| member.cost <= child.cost);
        members.insert(rank, child);
        members.pop();
    }
    Some(())
}
