//! Keeps the results so far, and works out baselines, siblings and known configurations from them.

use std::collections::BTreeMap;

use super::{Reference, References};
use crate::bench::{Benchmark, median, verdict};
use crate::health::loss;
use crate::model::{BenchResult, Gpu, Uuid, Verdict};

/// A baseline is made of a GPU's first results and then stays, so that decay cannot drag it down.
const BASELINE_RESULTS: usize = 10;
const RECENT_RESULTS: usize = 5;

#[derive(Clone, Debug, Default)]
pub struct Baselines {
    /// The series with the newest result comes last.
    series: BTreeMap<Benchmark, Vec<ComparableResults>>,
}

/// These results come from one benchmark on one GPU, in like circumstances.
#[derive(Clone, Debug)]
struct ComparableResults {
    baseline: Vec<f64>,
    /// This many healthy results have been considered for the baseline.
    candidates: usize,
    earlier: Vec<BenchResult>,
    last: BenchResult,
}

fn alike(benchmark: Benchmark, a: &BenchResult, b: &BenchResult) -> bool {
    let (x, y) = (&a.conditions, &b.conditions);
    (&a.model, &a.driver_version, &a.kernel_version)
        == (&b.model, &b.driver_version, &b.kernel_version)
        && if benchmark.is_transfer() {
            (x.pcie_link, &x.peer) == (y.pcie_link, &y.peer)
        } else {
            // A deep result's configuration is its duration, and a longer load ends hotter.
            x.power_limit_watts == y.power_limit_watts
                && (!benchmark.is_deep() || a.config == b.config)
        }
}

fn healthy_value(result: &BenchResult) -> Option<f64> {
    result.value.filter(|_| result.verdict == Verdict::Healthy)
}

impl ComparableResults {
    fn own(&self) -> Option<Reference> {
        Some(Reference {
            value: median(self.baseline.iter().copied())?,
            count: self.baseline.len(),
        })
    }

    fn recent(&self) -> impl Iterator<Item = &BenchResult> {
        self.earlier.iter().chain([&self.last])
    }

    /// Gives the loss that this GPU's own noise allows, once its baseline is complete. Some
    /// benchmarks have none: latencies and copies that leave the GPU depend on the host, and
    /// lasting load depends on the temperature of the room.
    fn allowed_loss(&self, benchmark: Benchmark) -> Option<f64> {
        let is_steady = !(benchmark.is_transfer() || benchmark.is_latency() || benchmark.is_deep());
        loss::allowed(&self.baseline).filter(|_| is_steady && self.candidates == BASELINE_RESULTS)
    }

    fn has_small_loss(&self, benchmark: Benchmark) -> Option<bool> {
        let before = self.earlier.last()?;
        // A GPU that is still hot from a job reaches its power limit sooner.
        let is_limited = verdict::is_limited(before) || verdict::is_limited(&self.last);
        let last_two = [before.value?, healthy_value(&self.last)?];
        let (usual, allowed) = (self.own()?.value, self.allowed_loss(benchmark)?);
        Some(!is_limited && loss::is_repeated(usual, allowed, last_two))
    }
}

impl Baselines {
    /// Adds a result. Results must come in the order of their runs. One that was just seen, or
    /// whose benchmark this release does not have, is passed over.
    pub fn add(&mut self, result: BenchResult) {
        let Some(benchmark) = Benchmark::of(&result) else {
            return;
        };
        let all = self.series.entry(benchmark).or_default();
        let found = all.iter().position(|series| {
            series.last.gpu == result.gpu && alike(benchmark, &series.last, &result)
        });
        let mut series = match found {
            Some(at)
                if all[at]
                    .recent()
                    .any(|known| known.finished == result.finished) =>
            {
                return;
            }
            Some(at) => {
                let mut series = all.remove(at);
                series
                    .earlier
                    .push(std::mem::replace(&mut series.last, result));
                series
            }
            None => ComparableResults {
                baseline: Vec::new(),
                candidates: 0,
                earlier: Vec::new(),
                last: result,
            },
        };
        if series.earlier.len() == RECENT_RESULTS {
            series.earlier.remove(0);
        }
        if let Some(value) =
            healthy_value(&series.last).filter(|_| series.candidates < BASELINE_RESULTS)
        {
            series.candidates += 1;
            // A young baseline forgives much, and must not be moved by what it forgave.
            let own = References {
                own: series.own(),
                siblings: None,
            };
            if !verdict::is_behind(benchmark, &series.last, own) {
                series.baseline.push(value);
            }
        }
        all.push(series);
    }

    fn newest_first(&self, benchmark: Benchmark) -> impl Iterator<Item = &ComparableResults> {
        self.series.get(&benchmark).into_iter().flatten().rev()
    }

    /// Gives the last result of each benchmark on a GPU, unless a peer has spoilt it.
    pub fn latest<'a>(
        &'a self,
        gpu: &'a Uuid,
    ) -> impl Iterator<Item = (Benchmark, &'a BenchResult)> {
        self.last_results(gpu)
            .filter(|(_, result)| !self.is_spoilt_by_peer(result))
    }

    /// Tells whether a bad copy went to a GPU that has since been found to be bad itself.
    pub fn is_spoilt_by_peer(&self, result: &BenchResult) -> bool {
        result.verdict != Verdict::Healthy
            && result
                .conditions
                .peer
                .as_ref()
                .is_some_and(|peer| !self.is_sound(peer))
    }

    fn last_results<'a>(
        &'a self,
        gpu: &'a Uuid,
    ) -> impl Iterator<Item = (Benchmark, &'a BenchResult)> {
        (self.series.keys())
            .filter_map(move |&benchmark| Some((benchmark, &self.newest(benchmark, gpu)?.last)))
    }

    fn newest(&self, benchmark: Benchmark, gpu: &Uuid) -> Option<&ComparableResults> {
        self.newest_first(benchmark)
            .find(|series| series.last.gpu == *gpu)
    }

    /// Gives the loss against its own baseline that the GPU's noise allows in this benchmark.
    pub fn allowed_loss(&self, benchmark: Benchmark, gpu: &Uuid) -> Option<f64> {
        self.newest(benchmark, gpu)?.allowed_loss(benchmark)
    }

    /// Tells whether a benchmark that counts as healthy has lost more than its allowed loss, twice
    /// in a row.
    pub fn has_small_loss(&self, gpu: &Uuid) -> bool {
        let has = |benchmark| self.newest(benchmark, gpu)?.has_small_loss(benchmark);
        (self.series.keys()).any(|&benchmark| has(benchmark) == Some(true))
    }

    /// Tells whether nothing is known against the GPU itself. A bad copy to a peer does not count,
    /// since it may be the peer's doing.
    pub fn is_sound(&self, gpu: &Uuid) -> bool {
        self.last_results(gpu).all(|(benchmark, result)| {
            benchmark.is_peer_copy() || result.verdict == Verdict::Healthy
        })
    }

    /// Finds a result whose configuration suits this GPU. One from a healthy GPU is preferred.
    pub fn tuned(&self, benchmark: Benchmark, gpu: &Gpu) -> Option<&BenchResult> {
        let version = benchmark.kernel_version();
        let suited = self
            .newest_first(benchmark)
            .map(|series| &series.last)
            .filter(|result| {
                (
                    &result.model,
                    &result.driver_version,
                    &result.kernel_version,
                ) == (&gpu.name, &gpu.driver_version, &version)
                    && !result.config.is_empty()
            });
        suited.min_by_key(|result| result.verdict != Verdict::Healthy)
    }

    /// Tells whether the benchmark's kernel has given right output on this GPU's model.
    pub fn has_worked(&self, benchmark: Benchmark, gpu: &Gpu) -> bool {
        let version = benchmark.kernel_version();
        // A result is stored as wrong only if the kernel was trusted, or was mostly right.
        self.newest_first(benchmark).any(|series| {
            (&series.last.model, &series.last.kernel_version) == (&gpu.name, &version)
        })
    }

    fn siblings<'a>(
        &'a self,
        benchmark: Benchmark,
        result: &'a BenchResult,
    ) -> impl Iterator<Item = &'a ComparableResults> {
        self.newest_first(benchmark).filter(move |series| {
            // Two GPUs may reach the same peer by different links.
            !benchmark.is_peer_copy()
                && series.last.gpu != result.gpu
                && series.last.verdict == Verdict::Healthy
                && alike(benchmark, &series.last, result)
        })
    }

    pub fn references(&self, benchmark: Benchmark, result: &BenchResult) -> References {
        let own = self
            .newest_first(benchmark)
            .find(|series| series.last.gpu == result.gpu && alike(benchmark, &series.last, result));
        let siblings: Vec<Vec<f64>> = self
            .siblings(benchmark, result)
            .map(|series| series.recent().filter_map(healthy_value).collect())
            .collect();
        // Each sibling has one vote, however often it has run.
        let votes = siblings
            .iter()
            .filter_map(|values| median(values.iter().copied()));
        References {
            own: own.and_then(ComparableResults::own),
            siblings: median(votes).map(|value| Reference {
                value,
                count: siblings.iter().map(Vec::len).sum(),
            }),
        }
    }

    /// Tells whether a GPU passed as healthy before siblings ran that now make it look slow. Only
    /// the benchmarks in `among`, which would be run again, count.
    pub fn is_doubtful(&self, gpu: &Uuid, among: &[Benchmark]) -> bool {
        self.latest(gpu)
            .filter(|(benchmark, _)| among.contains(benchmark))
            .any(|(benchmark, result)| {
                let if_repeated = || {
                    verdict::judge(
                        benchmark,
                        Some(result),
                        result.clone(),
                        References {
                            own: None,
                            ..self.references(benchmark, result)
                        },
                    )
                };
                result.verdict == Verdict::Healthy
                    && self
                        .siblings(benchmark, result)
                        .any(|sibling| sibling.last.finished > result.finished)
                    && if_repeated().verdict == Verdict::Slow
            })
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::Benchmark::*;
    use super::*;
    use crate::bench::fixtures::{gpu, result};

    /// Runs, repeats and judges one benchmark, as the runner does.
    fn cycle(
        baselines: &mut Baselines,
        benchmark: Benchmark,
        mut run: impl FnMut() -> BenchResult,
    ) -> Verdict {
        let first = run();
        let references = baselines.references(benchmark, &first);
        let judged = if verdict::is_suspect(benchmark, &first, references) {
            verdict::judge(benchmark, Some(&first), run(), references)
        } else {
            verdict::judge(benchmark, None, first, references)
        };
        let verdict = judged.verdict;
        baselines.add(judged);
        verdict
    }

    /// Draws a factor from a normal distribution with a deviation of 2%.
    fn noise(rng: &mut StdRng) -> f64 {
        let radius = (-2.0 * (1.0 - rng.random::<f64>()).ln()).sqrt();
        1.0 + 0.02 * radius * (std::f64::consts::TAU * rng.random::<f64>()).cos()
    }

    #[test]
    fn with_two_percent_noise_a_tenth_lost_is_caught_and_false_alarms_are_rare() {
        let judged = [
            MemoryCopy,
            MemoryTriad,
            MemoryRead,
            Fp32,
            Fp64,
            TensorMma,
            TensorWgmma,
        ];
        let rng = &mut StdRng::seed_from_u64(1);
        let (mut runs, mut alarms, mut losses, mut caught) = (0, 0, 0, 0);
        for gpus in [1, 2, 8].into_iter().cycle().take(300) {
            let mut baselines = Baselines::default();
            for index in (0..gpus).cycle().take(gpus as usize * 20) {
                let verdicts = judged.map(|benchmark| {
                    cycle(&mut baselines, benchmark, || {
                        result(index, benchmark, noise(rng))
                    })
                });
                runs += 1;
                let is_warned = baselines.has_small_loss(&gpu(index).uuid);
                alarms += usize::from(verdicts.contains(&Verdict::Slow) || is_warned);
            }
            for benchmark in judged {
                losses += 1;
                caught += usize::from(
                    cycle(&mut baselines, benchmark, || {
                        result(0, benchmark, 0.9 * noise(rng))
                    }) == Verdict::Slow,
                );
            }
        }
        println!("{alarms} false alarms in {runs} runs; {caught} of {losses} losses caught");
        assert!(alarms * 1000 < runs && caught * 100 >= losses * 99);
    }

    #[test]
    fn a_slowly_decaying_card_is_caught_and_stays_caught() {
        let mut baselines = Baselines::default();
        let verdicts: Vec<Verdict> = (0..300)
            .map(|run| {
                cycle(&mut baselines, Fp32, || {
                    result(0, Fp32, 1.0 - 0.001 * f64::from(run))
                })
            })
            .collect();
        assert!(!verdicts[..50].contains(&Verdict::Slow));
        assert!(!verdicts[80..].contains(&Verdict::Healthy));
    }

    #[test]
    fn a_card_that_ran_first_is_doubted_once_its_siblings_are_faster() {
        let mut baselines = Baselines::default();
        assert_eq!(
            cycle(&mut baselines, Fp32, || result(0, Fp32, 16.0)),
            Verdict::Healthy
        );
        assert!(!baselines.is_doubtful(&gpu(0).uuid, &[Fp32]));
        assert_eq!(
            cycle(&mut baselines, Fp32, || result(1, Fp32, 19.2)),
            Verdict::Healthy
        );
        assert!(
            baselines.is_doubtful(&gpu(0).uuid, &[Fp32])
                && !baselines.is_doubtful(&gpu(1).uuid, &[Fp32])
        );
        assert!(!baselines.is_doubtful(&gpu(0).uuid, &[Launch]));
        assert_eq!(
            cycle(&mut baselines, Fp32, || result(0, Fp32, 16.0)),
            Verdict::Slow
        );
        assert!(!baselines.is_doubtful(&gpu(0).uuid, &[Fp32]));
    }

    #[test]
    fn a_loss_that_a_young_baseline_forgives_does_not_become_the_baseline() {
        let mut baselines = Baselines::default();
        for value in [100.0].into_iter().chain([92.0; 20]) {
            assert_eq!(
                cycle(&mut baselines, Fp32, || result(0, Fp32, value)),
                Verdict::Healthy
            );
        }
        assert_eq!(
            cycle(&mut baselines, Fp32, || result(0, Fp32, 89.0)),
            Verdict::Slow
        );
    }

    #[test]
    fn a_small_loss_is_named_unless_a_limit_explains_it() {
        for (reason, is_named) in [
            (None, true),
            (Some("sw_power_cap"), false),
            (Some("applications_clocks"), false),
        ] {
            let mut baselines = Baselines::default();
            (0..10).for_each(|_| baselines.add(result(0, Fp32, 1.0)));
            for _ in 0..2 {
                let mut low = result(0, Fp32, 0.97);
                low.conditions.throttle_reasons = Vec::from_iter(reason.map(String::from));
                baselines.add(low);
            }
            assert_eq!(baselines.has_small_loss(&gpu(0).uuid), is_named);
        }
    }

    #[test]
    fn a_bad_copy_is_excused_once_the_peer_is_found_bad() {
        let mut baselines = Baselines::default();
        let mut copy = BenchResult {
            verdict: Verdict::Wrong,
            ..result(0, PeerCopy, 1.0)
        };
        copy.conditions.peer = Some(gpu(1).uuid);
        baselines.add(copy);
        assert_eq!(baselines.latest(&gpu(0).uuid).count(), 1);
        baselines.add(BenchResult {
            verdict: Verdict::Wrong,
            ..result(1, MemoryRead, 1.0)
        });
        assert_eq!(baselines.latest(&gpu(0).uuid).count(), 0);
    }

    #[test]
    fn only_like_is_compared_with_like() {
        type Change = fn(&mut BenchResult);
        let cases: [(Benchmark, Change, bool); 8] = [
            (Fp32, |result| result.model = "another".into(), false),
            (
                Fp32,
                |result| result.driver_version = "another".into(),
                false,
            ),
            (
                Fp32,
                |result| result.kernel_version = "another".into(),
                false,
            ),
            (
                Fp32,
                |result| result.conditions.power_limit_watts = Some(200.0),
                false,
            ),
            (
                Fp32,
                |result| result.conditions.pcie_link = Some((4, 8)),
                true,
            ),
            (
                DeviceToHost,
                |result| result.conditions.pcie_link = Some((4, 8)),
                false,
            ),
            (
                DeviceToHost,
                |result| result.conditions.power_limit_watts = Some(200.0),
                true,
            ),
            (
                PeerCopy,
                |result| result.conditions.peer = Some(gpu(5).uuid),
                false,
            ),
        ];
        for (case, (benchmark, change, compared)) in cases.into_iter().enumerate() {
            let mut baselines = Baselines::default();
            (0..2).for_each(|index| baselines.add(result(index, benchmark, 1.0)));
            let mut changed = result(0, benchmark, 1.0);
            change(&mut changed);
            let References { own, siblings } = baselines.references(benchmark, &changed);
            assert_eq!(
                (own.is_some(), siblings.is_some()),
                (compared, compared),
                "case {case}"
            );
        }
    }

    #[test]
    fn a_configuration_serves_the_model_until_the_driver_changes() {
        let mut baselines = Baselines::default();
        baselines.add(BenchResult {
            config: "good".into(),
            ..result(0, Fp32, 1.0)
        });
        baselines.add(BenchResult {
            config: "odd".into(),
            verdict: Verdict::Slow,
            ..result(1, Fp32, 0.5)
        });
        assert_eq!(baselines.tuned(Fp32, &gpu(2)).unwrap().config, "good");
        assert_eq!(
            baselines.tuned(
                Fp32,
                &Gpu {
                    driver_version: "newer".into(),
                    ..gpu(0)
                }
            ),
            None
        );
    }

    #[test]
    fn a_result_that_comes_back_from_the_history_counts_once() {
        let mut baselines = Baselines::default();
        let once = result(0, Fp32, 1.0);
        (0..2).for_each(|_| baselines.add(once.clone()));
        assert_eq!(baselines.references(Fp32, &once).own.unwrap().count, 1);
    }
}
