//! Measuring the leaders again.

use gpuvitals::tune::{Best, Space};
use rand::prelude::*;

use super::search;

/// Searches all of `rows` rows. `cost` gets a row and how often it has been measured before.
fn noisy(rows: usize, mut cost: impl FnMut(usize, usize) -> Option<f64>) -> (Option<Best>, usize) {
    let values: Vec<i64> = (0..rows as i64).collect();
    let space = Space::product(&[("x", &values)], |_| true).unwrap();
    let mut search = search("exhaustive", rows, 0);
    search.noisy = true;
    let mut calls = vec![0; rows];
    let outcome = search.run(&space, |row| {
        calls[row] += 1;
        cost(row, calls[row] - 1)
    });
    assert_eq!(outcome.trace, Vec::from_iter(0..rows));
    (outcome.best, calls.iter().sum::<usize>() - rows)
}

#[test]
fn a_lucky_draw_does_not_win() {
    let (best, repeats) = noisy(20, |row, before| match (row, before) {
        (9, 0) => Some(1.0),
        _ => Some(10.0 + row as f64),
    });
    assert_eq!(best, Some(Best { row: 0, cost: 10.0 }));
    assert!(repeats <= 9, "{repeats}");
}

#[test]
fn the_reported_cost_is_not_the_least_of_many_draws() {
    let mut rng = StdRng::seed_from_u64(0);
    // Every row truly costs 1. The least of 100 draws is about 0.902.
    let costs = (0..100).map(|_| noisy(100, |_, _| Some(rng.random_range(0.9..1.1))));
    let mean = costs.map(|(best, _)| best.unwrap().cost).sum::<f64>() / 100.0;
    assert!(mean > 0.95, "{mean}");
}

#[test]
fn leaders_that_fail_again_give_way_to_the_next() {
    let flaky =
        |count| move |row, before| (row >= count || before == 0).then_some(1.0 + row as f64);
    assert_eq!(noisy(10, flaky(1)).0.unwrap().row, 1);
    assert_eq!(noisy(10, flaky(3)).0.unwrap().row, 3);
    assert_eq!(noisy(10, flaky(10)).0, None);
    assert_eq!(noisy(10, |_, _| None), (None, 0));
}
