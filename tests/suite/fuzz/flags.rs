//! What users type.

use gpuvitals::bench::Benchmark;
use gpuvitals::internal::probe::demo;
use gpuvitals::model::{Selection, parse_duration};
use gpuvitals::tune::TuningStrategy;
use gpuvitals::tune::recording::Recording;

use super::fuzz_text;

#[test]
fn a_gpu_list_prints_as_itself_and_resolves_to_what_it_contains() {
    let gpus = demo::gpus();
    let mixture = format!("1, 3-5,{}", gpus[0].uuid);
    fuzz_text(5000, &["all", "-1", "2,3,0", "0-4", &mixture], |text| {
        let Ok(list) = text.parse::<Selection>() else {
            return false;
        };
        assert_eq!(list.to_string().parse().as_ref(), Ok(&list));
        if let Ok(mut chosen) = list.resolve(&gpus) {
            chosen.sort_by_key(|gpu| gpu.index);
            assert!(
                chosen
                    .iter()
                    .eq(gpus.iter().filter(|gpu| list.contains(gpu)))
            );
        }
        true
    });
}

#[test]
fn a_duration_fits_in_a_timestamp() {
    fuzz_text(5000, &["100ms", "1h30m", "90d", "1.5s"], |text| {
        let fits = |time: std::time::Duration| assert!(time.as_millis() < i64::MAX as u128 / 2);
        parse_duration(text).map(fits).is_ok()
    });
}

#[test]
fn a_benchmark_is_known_by_its_name() {
    fuzz_text(1000, &["memory_copy", "fp32"], |text| {
        let is_named = |known: Benchmark| assert!(text.to_lowercase().contains(known.name()));
        text.parse().map(is_named).is_ok()
    });
}

#[test]
fn a_strategy_prints_as_itself_and_keeps_to_its_budget() {
    let rows = (0..24).map(|row| format!("{},{},{}\n", row / 4, row % 4, 1 + row * 7 % 11));
    let space = Recording::parse(&format!("a,b,time_ms\n{}", String::from_iter(rows))).unwrap();
    let samples = [
        "exhaustive",
        "random:samples=50",
        "genetic:population=20,generations=10",
        "bayesian:initial_samples=3",
        "annealing:temperature=1,cooling_rate=0.95",
    ];
    fuzz_text(2000, &samples, |text| {
        let Ok(strategy) = text.parse::<TuningStrategy>() else {
            return false;
        };
        assert_eq!(strategy.to_string().parse().as_ref(), Ok(&strategy));
        assert!((1..=8).contains(&space.replay(&strategy, 8, 1).trace.len()));
        true
    });
}
