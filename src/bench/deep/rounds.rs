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
    /// The SM clock of each of those rounds stands at the same position.
    clocks: Vec<Option<f64>>,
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
            clocks: Vec::new(),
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
                series.clocks.push(measured.conditions.sm_clock_hertz);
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

    /// Gives each GPU that copied to a peer, once for each peer, and whether a copy arrived wrong.
    fn peer_copies(&self) -> impl Iterator<Item = (&Uuid, bool)> {
        let copies = (self.0.iter()).filter(|((_, benchmark, _), _)| benchmark.is_peer_copy());
        copies.map(|((gpu, ..), series)| (gpu, series.wrong_rounds > 0))
    }

    /// Tells whether a GPU's copies went wrong with every one of several peers.
    fn spoils_all_copies(&self, gpu: &Uuid) -> bool {
        let own = || self.peer_copies().filter(|(own, _)| *own == gpu);
        own().count() > 1 && own().all(|(_, is_wrong)| is_wrong)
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
        let is_hosts_fault = self.peer_copies().all(|(_, is_wrong)| is_wrong);
        for (gpu, outcome) in gpus.iter().zip(outcomes) {
            for (benchmark, series) in of(gpu) {
                let has_worked =
                    [baselines, &present].map(|known| known.has_worked(benchmark, gpu));
                let peer = series.last.conditions.peer.as_ref();
                if benchmark.is_peer_copy() && is_hosts_fault {
                    outcome.stop = Some(Stop::Failed(SPOILT_BY_HOST.into()));
                } else if peer.is_some_and(|peer| self.spoils_all_copies(peer))
                    && !self.spoils_all_copies(&gpu.uuid)
                {
                    // The peer's own results name it.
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
                    let loss = series.loss_when_hot([&earlier, &last]);
                    let mut judged = verdict::judge(benchmark, Some(&earlier), last, references);
                    if let (Verdict::Healthy, false, Some(loss)) =
                        (judged.verdict, benchmark.is_transfer(), loss)
                    {
                        (judged.verdict, judged.reason) = (Verdict::Slow, loss);
                    }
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

    /// Compares the better of the last two quarters with the slower of the first two rounds, since
    /// the very first may run before the power limit acts.
    fn loss_when_hot(&self, hot: [&BenchResult; 2]) -> Option<String> {
        let hot = hot[0].value?.max(hot[1].value?);
        verdict::loss_when_hot(self.values[0].min(self.values[1]), hot)
    }

    /// Gives the median rate and clock of a quarter of the rounds, with the reasons that throttled
    /// half of them or more. Quarters count from 0. It gives `None` if there were too few rounds, or
    /// a wrong one.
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
        result.conditions.sm_clock_hertz =
            median(self.clocks[span.clone()].iter().flatten().copied());
        result.conditions.throttle_reasons = lasting.map(|(reason, _)| reason.clone()).collect();
        Some(result)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::fixtures::gpu;

    #[test]
    fn a_clock_must_stay_low_to_make_a_gpu_slow() {
        for (low_rounds, verdict) in [(1, Verdict::Healthy), (10, Verdict::Slow)] {
            let mut rounds = Rounds::default();
            for left in (0..20).rev() {
                let mut measurement = Measurement::new(Benchmark::DeepFp32, Timestamp(0), Ok(1.0));
                let clock = if left < low_rounds { 0.4 } else { 1.0 };
                measurement.conditions.sm_clock_hertz = Some(clock);
                measurement.conditions.max_sm_clock_hertz = Some(1.0);
                rounds.add(&Round {
                    gpu: gpu(0).uuid,
                    measurement,
                    is_unproven: false,
                });
            }
            let mut outcomes = [Outcome::default()];
            rounds.judge(&[gpu(0)], &Baselines::default(), "", &mut outcomes);
            assert_eq!(outcomes[0].results[0].verdict, verdict);
        }
    }
}
