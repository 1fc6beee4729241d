//! The tuner: the rules of every search, each strategy's own ways, noise, and `tune --replay`.

mod noise;
mod replay;
mod rules;
mod strategies;

use gpuvitals::tune::{Budget, Search, Space};

const STRATEGIES: [&str; 5] = ["exhaustive", "random", "genetic", "bayesian", "annealing"];
const GUIDED: [&str; 3] = ["genetic", "bayesian", "annealing"];

fn search(strategy: &str, evaluations: usize, seed: u64) -> Search {
    Search {
        strategy: strategy.parse().unwrap(),
        budget: Budget {
            evaluations,
            time: None,
        },
        seed,
        start: None,
        noisy: false,
    }
}

/// Three parameters from 1 to `side`, with a corner cut off.
fn cube(side: i64) -> Space {
    let values: Vec<i64> = (1..=side).collect();
    let parameters = ["x", "y", "z"].map(|name| (name, &values[..]));
    Space::product(&parameters, |row| row[0] + row[1] < 2 * side - 1).unwrap()
}

/// A cost that is 1 at its lowest, in a row without powers of two.
fn bowl(space: &Space, row: usize) -> Option<f64> {
    let squares = [("x", 3), ("y", 6), ("z", 5)]
        .map(|(name, centre)| (space.number(row, name).unwrap() - centre).pow(2));
    Some(1.0 + squares.iter().sum::<i64>() as f64 / 20.0)
}
