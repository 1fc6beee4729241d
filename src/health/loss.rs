//! Judges small losses of speed by the noise of the GPU's own first runs.

/// However steady a GPU is, a loss up to this is not a finding.
const LEAST_ALLOWED: f64 = 0.02;
/// Ten runs give only a rough idea of the noise, so the margin is wide.
const DEVIATIONS: f64 = 5.0;
/// Fewer runs say too little about the noise.
const LEAST_RUNS: usize = 8;

/// Gives the share of its baseline that a benchmark may lose, from the results that make the
/// baseline. The noise is taken from the differences between successive runs, so that a GPU which
/// was already losing speed does not pass for a noisy one.
pub fn allowed(baseline: &[f64]) -> Option<f64> {
    let runs = baseline.len() as f64;
    let mean = baseline.iter().sum::<f64>() / runs;
    let steps = baseline.windows(2).map(|pair| (pair[1] - pair[0]) / mean);
    let noise = (steps.map(|step| step * step).sum::<f64>() / (2.0 * (runs - 1.0))).sqrt();
    (baseline.len() >= LEAST_RUNS).then(|| LEAST_ALLOWED.max(DEVIATIONS * noise))
}

/// Tells whether the last two results have both lost more than is allowed.
pub fn is_repeated(usual: f64, allowed: f64, last_two: [f64; 2]) -> bool {
    last_two.iter().all(|value| 1.0 - value / usual > allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_noisy_card_is_allowed_more_and_a_young_one_is_not_judged() {
        assert_eq!(allowed(&[100.0; 7]), None);
        assert_eq!(allowed(&[100.0; 8]), Some(0.02));
        let noisy = allowed(&[99.0, 101.0].repeat(5)).unwrap();
        assert!((noisy - 0.0707).abs() < 1e-4, "{noisy}");
        let fading = allowed(&[[100.0; 7].as_slice(), &[97.0; 3]].concat()).unwrap();
        assert!(fading < 0.04, "{fading}");
        assert!(is_repeated(100.0, 0.02, [97.0, 97.5]));
        assert!(!is_repeated(100.0, 0.02, [90.0, 99.0]));
    }
}
