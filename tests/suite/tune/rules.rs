//! What holds for every strategy.

use std::collections::HashSet;
use std::time::Duration;

use gpuvitals::tune::{Space, SpaceError, Value};
use rand::prelude::*;

use super::{STRATEGIES, bowl, cube, search};

/// Up to four columns of numbers and text, sparse or dense, down to a single row.
fn random_space(rng: &mut StdRng) -> Space {
    let names = &["a", "b", "c", "d"][..rng.random_range(0..=4)];
    let levels = rng.random_range(1..8);
    let mut rows = Vec::new();
    for _ in 0..rng.random_range(1..60) {
        let row = (0..names.len()).map(|column| match rng.random_range(0..levels) {
            level if column == 1 || level == 5 => Value::Text(format!("kind {level}")),
            level => Value::Number(f64::from(level) * 1.5 - 3.0),
        });
        let row: Vec<Value> = row.collect();
        if !rows.contains(&row) {
            rows.push(row);
        }
    }
    Space::from_rows(names, &rows).unwrap()
}

#[test]
fn a_search_spends_its_budget_on_distinct_rows_and_names_the_best_of_them() {
    for seed in 0..150 {
        let mut rng = StdRng::seed_from_u64(seed);
        let space = random_space(&mut rng);
        let failures = *[0.0, 0.3, 0.9, 1.0].choose(&mut rng).unwrap();
        let decades = *[0.0, 1.0, 300.0].choose(&mut rng).unwrap();
        let costs: Vec<Option<f64>> = (0..space.len())
            .map(|_| {
                let cost = 10f64.powf(decades * rng.random_range(-1.0..1.0));
                (!rng.random_bool(failures)).then_some(cost)
            })
            .collect();
        let budget = match rng.random_range(0..4) {
            0 => usize::MAX,
            _ => rng.random_range(0..=space.len()),
        };
        for strategy in STRATEGIES {
            let mut search = search(strategy, budget, seed);
            search.start = rng.random_bool(0.5).then(|| rng.random_range(0..40));
            let mut calls = Vec::new();
            let outcome = search.run(&space, |row| {
                calls.push(row);
                costs[row]
            });

            let case = format!("{strategy}, seed {seed}");
            assert_eq!(outcome.trace, calls, "{case}");
            assert_eq!(calls.len(), budget.min(space.len()), "{case}");
            let distinct: HashSet<_> = calls.iter().collect();
            assert_eq!(distinct.len(), calls.len(), "{case}");
            let least = calls.iter().filter_map(|&row| costs[row]).reduce(f64::min);
            assert_eq!(outcome.best.map(|best| best.cost), least, "{case}");
            assert_eq!(outcome.best.and_then(|b| costs[b.row]), least, "{case}");
            assert_eq!(search.run(&space, |row| costs[row]), outcome, "{case}");
        }
    }
}

#[test]
fn a_long_search_covers_the_space_within_its_constraints() {
    // More rows than the Gaussian process holds.
    let space = cube(7);
    for strategy in STRATEGIES {
        let outcome = search(strategy, 1000, 0).run(&space, |row| {
            assert!(space.number(row, "x").unwrap() + space.number(row, "y").unwrap() < 13);
            bowl(&space, row)
        });
        assert_eq!(outcome.trace.len(), 46 * 7, "{strategy}");
        assert_eq!(space.describe(outcome.best.unwrap().row), "x=3,y=6,z=5");
    }
}

#[test]
fn another_seed_gives_another_search() {
    let space = cube(6);
    for strategy in &STRATEGIES[1..] {
        let [a, b] = [1, 2].map(|seed| search(strategy, 20, seed).run(&space, |r| bowl(&space, r)));
        assert_ne!(a.trace, b.trace, "{strategy}");
    }
}

#[test]
fn names_make_no_difference() {
    let values: &[i64] = &[1, 2, 3, 4, 8, 32];
    for strategy in STRATEGIES {
        let [a, b] = [["block_size_x", "unroll"], ["q", "p"]].map(|names| {
            let space = Space::product(&names.map(|name| (name, values)), |_| true).unwrap();
            search(strategy, 25, 3).run(&space, |row| Some((row * 7 % 11 + 1) as f64))
        });
        assert_eq!(a, b, "{strategy}");
    }
}

#[test]
fn an_earlier_best_is_evaluated_first() {
    let space = cube(8);
    let start = space.find("x=3,y=6,z=5");
    for strategy in STRATEGIES {
        let mut search = search(strategy, 5, 0);
        search.start = start;
        let outcome = search.run(&space, |row| bowl(&space, row));
        assert_eq!(outcome.trace.first().copied(), start, "{strategy}");
        assert_eq!(outcome.best.map(|best| best.row), start, "{strategy}");
    }
}

#[test]
fn impossible_costs_are_failures() {
    let costs = [0.0, -1.0, f64::NAN, f64::INFINITY, 7.0];
    let space = Space::product(&[("x", &[1, 2, 3, 4, 5])], |_| true).unwrap();
    for strategy in STRATEGIES {
        let outcome = search(strategy, 5, 0).run(&space, |row| Some(costs[row]));
        assert_eq!(outcome.best.unwrap().row, 4, "{strategy}");
    }
}

#[test]
fn no_measurement_starts_after_the_time_is_up() {
    let space = cube(4);
    let time = Duration::from_millis(20);
    for (strategy, noisy) in STRATEGIES.into_iter().flat_map(|s| [(s, false), (s, true)]) {
        let mut search = search(strategy, usize::MAX, 0);
        search.noisy = noisy;
        let mut calls_within = |limit| {
            search.budget.time = Some(limit);
            let mut calls = 0;
            search.run(&space, |_| {
                calls += 1;
                std::thread::sleep(if limit == time { time } else { Duration::ZERO });
                Some(1.0)
            });
            calls
        };
        assert_eq!(calls_within(Duration::ZERO), 0, "{strategy}");
        assert!(calls_within(time) <= 1, "{strategy}");
        assert!(calls_within(Duration::MAX) >= space.len(), "{strategy}");
    }
}

#[test]
fn spaces_without_rows_or_with_too_many_are_refused() {
    let values: Vec<i64> = (0..1000).collect();
    let huge = ["a", "b", "c"].map(|name| (name, &values[..]));
    let refusal = |parameters, allowed| Space::product(parameters, |_| allowed).unwrap_err();
    assert_eq!(refusal(&huge, true), SpaceError::TooManyRows);
    assert_eq!(refusal(&huge[..1], false), SpaceError::Empty);
    assert_eq!(refusal(&[("a", &[])], true), SpaceError::Empty);
}
