//! Decides whether a GPU is slow. The rules are pure functions of one or two results, and of what
//! they are compared with.

mod baselines;

pub use baselines::Baselines;

use super::Benchmark;
use crate::model::{BenchResult, Verdict};

/// The thresholds are built for this spread between runs. Real GPUs show less.
const NOISE: f64 = 0.02;
/// A run makes some twenty comparisons; this keeps its false alarms under one in 1,000.
const SIGMAS: f64 = 4.1;
/// A single run must lose this share of its tolerance to count against the GPU.
const SUSPECT_SHARE: f64 = 0.5;
/// At their power limit, equal GPUs settle at different clocks.
const POWER_CAP_ALLOWANCE: f64 = 0.05;
/// Jobs on other GPUs share the host's memory and PCIe switches. A degraded link loses half.
const TRANSFER_TOLERANCE: f64 = 0.4;
/// Tuned memory and FP32 kernels pass this share of the peak on any healthy GPU.
const LEAST_PEAK_SHARE: f64 = 0.5;
const LEAST_CLOCK_SHARE_IN_DISTRESS: f64 = 0.8;
const LEAST_CLOCK_SHARE_UNASKED: f64 = 0.5;
/// Heat and the power limit take less than this from a sound GPU's speed when cold.
const MOST_LOSS_WHEN_HOT: f64 = 0.4;

const HARDWARE_SLOWDOWN: [&str; 3] = ["hw_slowdown", "hw_thermal", "hw_power_brake"];
const OPERATOR_LIMITS: [&str; 2] = ["sw_power_cap", "applications_clocks"];

/// A reference is the median of `count` comparable results.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reference {
    pub value: f64,
    pub count: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct References {
    pub own: Option<Reference>,
    pub siblings: Option<Reference>,
}

/// A gap says how far a result is behind a reference, and how far it may be.
struct Gap {
    loss: f64,
    tolerance: f64,
    of: &'static str,
}

impl Reference {
    /// Gives the loss that the mean of two runs may show. A median's variance is π/2 times that of
    /// a mean.
    fn tolerance(self) -> f64 {
        let variance = if self.count > 2 {
            std::f64::consts::FRAC_PI_2
        } else {
            1.0
        };
        SIGMAS * NOISE * (0.5 + variance / self.count as f64).sqrt()
    }
}

fn throttled(result: &BenchResult, reasons: &[&str]) -> bool {
    let seen = &result.conditions.throttle_reasons;
    seen.iter().any(|reason| reasons.contains(&reason.as_str()))
}

fn gaps(benchmark: Benchmark, result: &BenchResult, references: References) -> Vec<Gap> {
    // Latencies belong to the host and the driver as much as to the GPU.
    let Some(value) = result.value.filter(|_| !benchmark.is_latency()) else {
        return Vec::new();
    };
    // NVML names the cap a second late, and tensor cores reach it at once.
    let capped = if benchmark.is_tensor() || throttled(result, &["sw_power_cap"]) {
        POWER_CAP_ALLOWANCE
    } else {
        0.0
    };
    // Under lasting load, a GPU's clock follows the temperature of the room.
    let hot = if benchmark.is_deep() { capped } else { 0.0 };
    let compared = [
        (references.own, hot, "its own baseline"),
        (references.siblings, capped, "its siblings"),
    ];
    let gaps = compared
        .into_iter()
        .filter_map(|(reference, allowance, of)| {
            let reference = reference?;
            Some(Gap {
                loss: 1.0 - value / reference.value,
                tolerance: if benchmark.is_transfer() {
                    TRANSFER_TOLERANCE
                } else {
                    reference.tolerance() + allowance
                },
                of,
            })
        });
    gaps.collect()
}

/// Says what is amiss with a result, whatever it is compared with. This catches a lone GPU that was
/// slow from its first day.
fn plain_fault(benchmark: Benchmark, result: &BenchResult) -> Option<String> {
    let conditions = &result.conditions;
    if let Some(share) = result.peak_share()
        && (benchmark.is_memory() || benchmark == Benchmark::Fp32)
        && share < LEAST_PEAK_SHARE
    {
        return Some(format!(
            "only {:.0}% of its theoretical peak",
            100.0 * share
        ));
    }
    let clock = conditions.sm_clock_hertz? / conditions.max_sm_clock_hertz?;
    // Under lasting load a sound GPU may touch its thermal limit, while the power limit already
    // holds its clock well down.
    let is_in_distress = throttled(result, &HARDWARE_SLOWDOWN)
        || (throttled(result, &["sw_thermal"]) && !benchmark.is_deep());
    let least = if is_in_distress {
        LEAST_CLOCK_SHARE_IN_DISTRESS
    } else if is_limited(result) {
        0.0
    } else {
        LEAST_CLOCK_SHARE_UNASKED
    };
    (matches!(benchmark, Benchmark::Fp32 | Benchmark::DeepFp32) && clock < least)
        .then(|| format!("its clock is at {:.0}% of the maximum", 100.0 * clock))
}

/// Says how much speed a GPU lost as it heated up, if that is more than a sound one loses. This
/// needs neither a baseline nor a sibling.
pub fn loss_when_hot(cold: f64, hot: f64) -> Option<String> {
    let loss = 1.0 - hot / cold;
    (loss > MOST_LOSS_WHEN_HOT).then(|| format!("{:.0}% below its speed when cold", 100.0 * loss))
}

/// Tells whether a power limit or application clocks held a result's clocks down.
pub fn is_limited(result: &BenchResult) -> bool {
    throttled(result, &OPERATOR_LIMITS)
}

/// Explains why a kernel's mostly wrong output is not held against the GPU. `how` says what
/// was wrong.
pub fn unproven(how: &str) -> String {
    format!("the kernel has never worked on this model, so it is not held against the GPU: {how}")
}

/// Tells whether a result has used up much of what a comparison allows.
pub fn is_behind(benchmark: Benchmark, result: &BenchResult, references: References) -> bool {
    let gaps = gaps(benchmark, result, references);
    gaps.iter()
        .any(|gap| gap.loss > SUSPECT_SHARE * gap.tolerance)
}

/// Tells whether a result calls for a second run.
pub fn is_suspect(benchmark: Benchmark, result: &BenchResult, references: References) -> bool {
    result.value.is_none()
        || plain_fault(benchmark, result).is_some()
        || is_behind(benchmark, result, references)
}

/// Gives the result to keep, with its verdict. `earlier` is the suspect result that `last` repeats.
/// If a result has no value, its reason must say what was wrong.
pub fn judge(
    benchmark: Benchmark,
    earlier: Option<&BenchResult>,
    last: BenchResult,
    references: References,
) -> BenchResult {
    // Corruption that does not repeat has still happened.
    let wrong: Vec<&BenchResult> = earlier
        .into_iter()
        .chain([&last])
        .filter(|run| run.value.is_none())
        .collect();
    if let Some(run) = wrong.first() {
        let runs = 1 + usize::from(earlier.is_some());
        let reason = format!("{}, in {} of {runs} runs", run.reason, wrong.len());
        return BenchResult {
            value: None,
            verdict: Verdict::Wrong,
            reason,
            ..last
        };
    }
    let gaps_now = gaps(benchmark, &last, references);
    let confirmed = earlier.and_then(|earlier| {
        let mut pairs = gaps(benchmark, earlier, references)
            .into_iter()
            .zip(&gaps_now);
        let behind = pairs.find_map(|(first, second)| {
            let loss = first.loss.midpoint(second.loss);
            let in_both = first.loss.min(second.loss) > SUSPECT_SHARE * second.tolerance;
            (in_both && loss > second.tolerance)
                .then(|| format!("{:.0}% below {}", 100.0 * loss, second.of))
        });
        behind.or_else(|| plain_fault(benchmark, earlier).and(plain_fault(benchmark, &last)))
    });
    let (verdict, reason) = match confirmed {
        Some(reason) if last.conditions.throttle_reasons.is_empty() => (Verdict::Slow, reason),
        Some(reason) => (
            Verdict::Slow,
            format!(
                "{reason}; throttled by {}",
                last.conditions.throttle_reasons.join(", ")
            ),
        ),
        None if benchmark.is_latency() => (Verdict::Healthy, String::new()),
        None if gaps_now.is_empty() => (Verdict::Healthy, "nothing to compare with yet".into()),
        None => {
            let shares = gaps_now
                .iter()
                .map(|gap| format!("{:.0}% of {}", 100.0 * (1.0 - gap.loss), gap.of));
            (Verdict::Healthy, shares.collect::<Vec<_>>().join(", "))
        }
    };
    BenchResult {
        verdict,
        reason,
        ..last
    }
}

#[cfg(test)]
mod tests {
    use super::Benchmark::*;
    use super::*;
    use crate::bench::fixtures::result;

    const OWN: References = References {
        own: Some(Reference {
            value: 100.0,
            count: 10,
        }),
        siblings: None,
    };
    const SIBLINGS: References = References {
        own: None,
        siblings: OWN.own,
    };

    fn twice(
        benchmark: Benchmark,
        values: [f64; 2],
        references: References,
        change: impl Fn(&mut BenchResult),
    ) -> BenchResult {
        let [first, second] = values.map(|value| {
            let mut result = result(0, benchmark, value);
            change(&mut result);
            result
        });
        judge(benchmark, Some(&first), second, references)
    }

    #[test]
    fn a_loss_counts_when_both_runs_show_it() {
        for (benchmark, values, references, verdict, reason) in [
            (
                Fp32,
                [90.0, 90.0],
                OWN,
                Verdict::Slow,
                "10% below its own baseline",
            ),
            (
                Fp32,
                [35.0, 35.0],
                SIBLINGS,
                Verdict::Slow,
                "65% below its siblings",
            ),
            (
                Fp32,
                [50.0, 99.0],
                OWN,
                Verdict::Healthy,
                "99% of its own baseline",
            ),
            (
                Fp32,
                [96.0, 96.0],
                OWN,
                Verdict::Healthy,
                "96% of its own baseline",
            ),
            (
                HostToDevice,
                [75.0, 75.0],
                OWN,
                Verdict::Healthy,
                "75% of its own baseline",
            ),
            (
                HostToDevice,
                [50.0, 50.0],
                OWN,
                Verdict::Slow,
                "50% below its own baseline",
            ),
            (Launch, [10.0, 10.0], OWN, Verdict::Healthy, ""),
        ] {
            let judged = twice(benchmark, values, references, |_| {});
            assert_eq!((judged.verdict, judged.reason.as_str()), (verdict, reason));
        }
    }

    #[test]
    fn one_run_alone_never_makes_a_gpu_slow() {
        let low = result(0, Fp32, 10.0);
        assert!(is_suspect(Fp32, &low, OWN));
        assert_eq!(judge(Fp32, None, low, OWN).verdict, Verdict::Healthy);
    }

    #[test]
    fn wrong_output_is_a_finding_even_if_it_does_not_repeat() {
        let wrong = BenchResult {
            value: None,
            reason: "1 of 8 words were wrong".into(),
            ..result(0, Memset, 1.0)
        };
        assert!(is_suspect(Memset, &wrong, References::default()));
        let judged = judge(
            Memset,
            Some(&wrong),
            result(0, Memset, 1.0),
            References::default(),
        );
        assert_eq!((judged.verdict, judged.value), (Verdict::Wrong, None));
        assert_eq!(judged.reason, "1 of 8 words were wrong, in 1 of 2 runs");
    }

    #[test]
    fn siblings_may_differ_more_at_their_power_limit() {
        let capped = |result: &mut BenchResult| {
            result.conditions.throttle_reasons = vec!["sw_power_cap".into()]
        };
        assert_eq!(
            twice(Fp32, [90.0; 2], SIBLINGS, capped).verdict,
            Verdict::Healthy
        );
        assert_eq!(twice(Fp32, [90.0; 2], OWN, capped).verdict, Verdict::Slow);
    }

    #[test]
    fn a_lone_new_card_is_judged_by_its_peak_and_its_clock() {
        for (benchmark, peak, clock, throttle, verdict) in [
            (Fp32, 19.5, 1.0, None, Verdict::Slow),
            (MemoryCopy, 19.5, 1.0, None, Verdict::Slow),
            (TensorMma, 19.5, 1.0, None, Verdict::Healthy),
            (Fp32, 6.8, 0.35, None, Verdict::Slow),
            (Fp32, 6.8, 0.35, Some("sw_power_cap"), Verdict::Healthy),
            (
                Fp32,
                6.8,
                0.35,
                Some("applications_clocks"),
                Verdict::Healthy,
            ),
            (Fp32, 6.8, 0.7, Some("hw_power_brake"), Verdict::Slow),
            (Fp32, 6.8, 0.95, Some("sw_thermal"), Verdict::Healthy),
            (Fp32, 6.8, 0.76, Some("sw_thermal"), Verdict::Slow),
            (DeepFp32, 6.8, 0.76, Some("sw_thermal"), Verdict::Healthy),
            (DeepFp32, 6.8, 0.4, Some("sw_thermal"), Verdict::Slow),
            (DeepFp32, 6.8, 0.76, Some("hw_thermal"), Verdict::Slow),
        ] {
            let judged = twice(benchmark, [6.7; 2], References::default(), |result| {
                result.peak = Some(peak);
                result.conditions.sm_clock_hertz = Some(clock);
                result.conditions.max_sm_clock_hertz = Some(1.0);
                result.conditions.throttle_reasons =
                    throttle.into_iter().map(String::from).collect();
            });
            assert_eq!(
                judged.verdict, verdict,
                "{benchmark} {peak} {clock} {throttle:?}"
            );
        }
    }
}
