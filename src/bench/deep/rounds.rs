//! Turns the deep check's rounds into results.
//!
//! The rules for a verdict are those of the short benchmarks. The third and the last quarter of the
//! rounds, when the GPU is hot, stand for their two runs.

use std::collections::BTreeMap;

use super::{LEAST_ROUNDS, Outcome};
use crate::bench::protocol::{Measurement, Round};
use crate::bench::{Baselines, Benchmark, Stop, median, verdict};
use crate::model::{BenchResult, Gpu, Timestamp, Uuid, Verdict};

const SPOILT_BY_HOST: &str = "every direct copy between GPUs arrived wrong, although each GPU passed alone; that is the host's fault: turn off ACS on its PCIe switches, or set the IOMMU to passthrough";

/// The rounds form a series for each GPU, benchmark and peer.
#[derive(Default)]
pub struct Rounds(BTreeMap<(Uuid, Benchmark, Option<Uuid>), BenchmarkRounds>);

struct BenchmarkRounds {
    started: Timestamp,
    last: Measurement,
    /// Each round whose output was right adds its rate here.
    values: Vec<f64>,
    /// Each throttle reason has the positions in `values` of the rounds in which it held the clocks
    /// down.
    throttled: BTreeMap<String, Vec<u32>>,
    wrong_rounds: usize,
    first_wrong: Option<String>,
    /// Every round looked as if the kernel did not suit the architecture.
    is_unproven: bool,
}

impl Rounds {
    /// Takes a round, and tells whether it is the first sign of wrong output in its series.
    pub fn add(&mut self, round: &Round) -> bool {
        let measured = &round.measurement;
        let peer = measured.conditions.peer.clone();
        let key = (round.gpu.clone(), measured.benchmark, peer);
        let series = self.0.entry(key).or_insert_with(|| BenchmarkRounds {
            started: measured.started,
            last: measured.clone(),
            values: Vec::new(),
            throttled: BTreeMap::new(),
            wrong_rounds: 0,
            first_wrong: None,
            is_unproven: true,
        });
        series.last = measured.clone();
        series.is_unproven &= round.is_unproven;
        match &measured.value {
            Ok(value) => {
                for reason in &measured.conditions.throttle_reasons {
                    let rounds = series.throttled.entry(reason.clone()).or_default();
                    rounds.push(series.values.len() as u32);
                }
                series.values.push(*value);
                false
            }
            Err(how) => {
                series.wrong_rounds += 1;
                series.first_wrong.get_or_insert_with(|| how.clone());
                series.wrong_rounds == 1 && !round.is_unproven
            }
        }
    }

    pub fn has_wrong(&self, gpu: &Uuid) -> bool {
        let mut own = self.0.iter().filter(|((own, ..), _)| own == gpu);
        own.any(|(_, series)| series.wrong_rounds > 0 && !series.is_unproven)
    }

    /// Forgets the speeds of a GPU whose check did not end in order.
    pub fn keep_only_wrong(&mut self, gpu: &Uuid) {
        (self.0).retain(|(own, ..), series| own != gpu || series.wrong_rounds > 0);
    }

    /// Adds the results to `outcomes`, which are in the order of `gpus`.
    pub fn judge(
        &self,
        gpus: &[Gpu],
        baselines: &Baselines,
        config: &str,
        outcomes: &mut [Outcome],
    ) {
        let of = |gpu: &Gpu| {
            let own = self.0.iter().filter(|((own, ..), _)| *own == gpu.uuid);
            Vec::from_iter(own.map(|((_, benchmark, _), series)| (*benchmark, series)))
        };
        // Siblings are compared as they are in this very check.
        let mut present = Baselines::default();
        for gpu in gpus {
            let passed = of(gpu).into_iter();
            let passed = passed.filter_map(|(_, series)| series.quarter(3, gpu, config));
            passed.for_each(|result| present.add(result));
        }
        let mut copies = (self.0.iter()).filter(|((_, benchmark, _), _)| benchmark.is_peer_copy());
        let is_hosts_fault = copies.all(|(_, series)| series.wrong_rounds > 0);
        for (gpu, outcome) in gpus.iter().zip(outcomes) {
            for (benchmark, series) in of(gpu) {
                let has_worked =
                    [baselines, &present].map(|known| known.has_worked(benchmark, gpu));
                if benchmark.is_peer_copy() && is_hosts_fault {
                    outcome.stop = Some(Stop::Failed(SPOILT_BY_HOST.into()));
                } else if series.is_unproven && has_worked == [false; 2] {
                    let how = series.first_wrong.as_deref().unwrap_or_default();
                    outcome
                        .unsupported
                        .insert(benchmark, verdict::unproven(how));
                } else if let Some(wrong) = series.wrong(gpu, config) {
                    outcome.results.push(wrong);
                } else if let [Some(earlier), Some(last)] =
                    [2, 3].map(|which| series.quarter(which, gpu, config))
                {
                    let references = verdict::References {
                        own: baselines.references(benchmark, &last).own,
                        siblings: present.references(benchmark, &last).siblings,
                    };
                    let judged = verdict::judge(benchmark, Some(&earlier), last, references);
                    outcome.results.push(judged);
                }
            }
            // The last result of a benchmark is the one that is exported, so the worst link is
            // last.
            outcome.results.sort_by_key(|result| {
                let rank = Verdict::ALL.iter().position(|&rank| rank == result.verdict);
                (Benchmark::of(result), rank)
            });
        }
    }
}

impl BenchmarkRounds {
    fn result(&self, gpu: &Gpu, config: &str, value: Result<f64, String>) -> BenchResult {
        let measurement = Measurement {
            started: self.started,
            value,
            config: config.into(),
            ..self.last.clone()
        };
        measurement.into_result(gpu)
    }

    fn wrong(&self, gpu: &Gpu, config: &str) -> Option<BenchResult> {
        let (how, wrong) = (self.first_wrong.as_ref()?, self.wrong_rounds);
        let reason = format!("{how}, in {wrong} of {} rounds", wrong + self.values.len());
        Some(BenchResult {
            verdict: Verdict::Wrong,
            ..self.result(gpu, config, Err(reason))
        })
    }

    /// Gives the median of a quarter of the rounds, with the reasons that throttled half of them or
    /// more. Quarters count from 0. It gives `None` if there were too few rounds, or a wrong one.
    fn quarter(&self, which: usize, gpu: &Gpu, config: &str) -> Option<BenchResult> {
        let rounds = self.values.len();
        if rounds < LEAST_ROUNDS as usize || self.wrong_rounds > 0 {
            return None;
        }
        let span = which * rounds / 4..(which + 1) * rounds / 4;
        let value = median(self.values[span.clone()].iter().copied())?;
        let lasting = self.throttled.iter().filter(|(_, rounds)| {
            let within = rounds.iter().filter(|&&n| span.contains(&(n as usize)));
            2 * within.count() >= span.len()
        });
        let mut result = self.result(gpu, config, Ok(value));
        result.conditions.throttle_reasons = lasting.map(|(reason, _)| reason.clone()).collect();
        Some(result)
    }
}
