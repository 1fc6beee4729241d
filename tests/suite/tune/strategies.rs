//! What sets the strategies apart, and their parameters.

use gpuvitals::tune::{Space, TuningStrategy};
use rand::prelude::*;

use super::{GUIDED, STRATEGIES, bowl, cube, search};

fn trace(space: &Space, strategy: &str, budget: usize) -> Vec<usize> {
    let outcome = search(strategy, budget, 0).run(space, |row| bowl(space, row));
    outcome.trace
}

#[test]
fn guided_strategies_leave_under_half_the_regret_of_random_search() {
    let space = cube(12);
    let regret = |strategy| -> f64 {
        let cost = |row| bowl(&space, row).filter(|_| row % 7 != 0);
        let outcomes = (0..12).map(|seed| search(strategy, 60, seed).run(&space, cost));
        outcomes
            .map(|outcome| outcome.best.unwrap().cost - 1.0)
            .sum()
    };
    let random = regret("random");
    for strategy in GUIDED {
        let regret = regret(strategy);
        assert!(regret < random / 2.0, "{strategy}: {regret} to {random}");
    }
}

#[test]
fn exhaustive_takes_the_rows_in_order() {
    assert_eq!(trace(&cube(4), "exhaustive", 4), [0, 1, 2, 3]);
}

#[test]
fn samples_and_generations_end_a_search_before_its_budget() {
    let space = cube(6);
    for (strategy, length) in [
        ("random:samples=9", 9),
        ("random:samples=900", 50),
        ("genetic:population=6,generations=1", 6),
        ("genetic:population=6,generations=4", 24),
        (
            "genetic:population=900,generations=18446744073709551615",
            50,
        ),
        ("bayesian:initial_samples=900", 50),
    ] {
        assert_eq!(trace(&space, strategy, 50).len(), length, "{strategy}");
    }
}

#[test]
fn costs_guide_a_search_right_after_its_initial_rows() {
    let space = cube(6);
    for (strategy, blind) in [
        ("bayesian:initial_samples=3", 3),
        ("bayesian:initial_samples=15", 15),
        ("genetic:population=4", 4),
        ("genetic:population=15", 15),
    ] {
        let usual = trace(&space, strategy, 20);
        let upside_down = search(strategy, 20, 0).run(&space, |r| Some(1.0 / bowl(&space, r)?));
        let shared = usual.iter().zip(&upside_down.trace);
        let shared = shared.take_while(|(a, b)| a == b).count();
        assert_eq!(shared, blind, "{strategy}");
    }
}

#[test]
fn annealing_wanders_while_it_is_hot() {
    let space = cube(12);
    let mean_cost = |strategy| {
        let traces =
            (0..20).map(|seed| search(strategy, 60, seed).run(&space, |r| bowl(&space, r)));
        let walks = traces.flat_map(|outcome| outcome.trace.into_iter().skip(20));
        walks.filter_map(|row| bowl(&space, row)).sum::<f64>() / (20.0 * 40.0)
    };
    let hot = mean_cost("annealing:temperature=100,cooling_rate=0.999");
    let cold = mean_cost("annealing:temperature=0.01,cooling_rate=0.999");
    let quenched = mean_cost("annealing:temperature=100,cooling_rate=0.1");
    assert!(hot > 1.2 * cold.max(quenched), "{hot} {cold} {quenched}");
}

#[test]
fn senseless_parameters_are_refused_by_name() {
    for (text, named) in [
        ("random:samples=0", "samples must be"),
        ("random:samples", "samples must be"),
        ("random:samples=1,samples=2", "samples is given twice"),
        ("genetic:population=1", "population must be"),
        ("genetic:generations=-3", "generations must be"),
        ("genetic:size=3", "takes population and generations"),
        ("bayesian:initial_samples=2.5", "initial_samples must be"),
        ("annealing:temperature=0", "temperature must be"),
        ("annealing:temperature=NaN", "temperature must be"),
        ("annealing:temperature=inf", "temperature must be"),
        ("annealing:cooling_rate=1", "cooling_rate must be"),
        ("annealing:cooling_rate=0", "cooling_rate must be"),
        ("exhaustive:samples=3", "takes none"),
        ("greedy", "no strategy \"greedy\""),
    ] {
        let error = text.parse::<TuningStrategy>().unwrap_err().to_string();
        assert!(error.contains(named), "{text}: {error}");
    }
}

#[test]
fn whatever_parses_is_written_back_the_same_and_runs() {
    let names = "samples population generations initial_samples temperature cooling_rate é";
    let names: Vec<&str> = names.split(' ').collect();
    let values = ["", "0", "1", " 2", "7", "0.5", "1e-300", "1e300", "=", ":"];
    let (space, mut rng, mut parsed) = (cube(3), StdRng::seed_from_u64(0), 0);
    for _ in 0..5000 {
        let mut text = format!("{}:", STRATEGIES.choose(&mut rng).unwrap());
        for _ in 0..rng.random_range(1..3) {
            let [name, value] = [&names[..], &values].map(|all| all.choose(&mut rng).unwrap());
            text += &format!("{name}={value},");
        }
        if let Ok(strategy) = text.parse::<TuningStrategy>() {
            assert_eq!(strategy.to_string().parse(), Ok(strategy), "{text}");
            assert!((1..=10).contains(&trace(&space, &text, 10).len()), "{text}");
            parsed += 1;
        }
    }
    assert!(parsed > 100, "{parsed}");
}
