//! The learnt noise, against runs of real GPUs.

use std::collections::BTreeMap;

use gpuvitals::bench::{Baselines, Benchmark};
use gpuvitals::model::{BenchResult, Gpu, Timestamp};

use crate::support::corpus;

/// Whether the card has a warning after each of its runs.
fn warnings(benchmark: Benchmark, rates: impl IntoIterator<Item = f64>) -> Vec<bool> {
    let (mut baselines, gpu) = (
        Baselines::default(),
        Gpu {
            index: 0,
            uuid: "GPU-0".into(),
            name: "Model".into(),
            driver_version: "1".into(),
            pci_bus_id: None,
            minor: None,
        },
    );
    let run = |(rate, time)| {
        baselines.add(BenchResult {
            finished: Timestamp(time),
            ..benchmark.result_on(&gpu, Some(rate))
        });
        baselines.has_small_loss(&gpu.uuid)
    };
    rates.into_iter().zip(0..).map(run).collect()
}

/// Whether a loss of 3% in the two runs from `start` on is named by the second.
fn names_a_loss(benchmark: Benchmark, rates: &[f64], start: usize) -> bool {
    let slowed = rates[start..start + 2].iter().map(|rate| rate * 0.97);
    warnings(benchmark, rates[..start].iter().copied().chain(slowed))[start + 1]
}

#[test]
#[ignore = "needs the public corpus"]
fn losses_of_three_percent_are_named_in_the_corpus_of_v100_runs() {
    let mut cards: BTreeMap<String, BTreeMap<i64, f64>> = BTreeMap::new();
    let mut file = csv::Reader::from_path(corpus("fleet-runs/v100-sgemm.csv")).unwrap();
    for row in file.records().map(Result::unwrap) {
        // Some runs are listed twice, and some have no time.
        if let Ok(time) = row[2].parse() {
            let runs = cards.entry(row[0].into()).or_default();
            runs.insert(time, 1.0 / row[3].parse::<f64>().unwrap());
        }
    }
    let (mut runs, mut alarms, mut losses, mut named) = (0, 0, 0, 0);
    for card in cards.into_values().filter(|card| card.len() > 11) {
        let rates = Vec::from_iter(card.into_values());
        runs += rates.len() - 10;
        alarms += warnings(Benchmark::Fp32, rates.clone())
            .iter()
            .filter(|on| **on)
            .count();
        for start in 10..rates.len() - 1 {
            losses += 1;
            named += usize::from(names_a_loss(Benchmark::Fp32, &rates, start));
        }
    }
    println!("{alarms} warnings in {runs} runs; {named} of {losses} injected losses named");
    assert!(runs > 1000 && alarms * 1000 < runs && named * 100 >= losses * 95);
}
