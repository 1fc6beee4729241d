//! Bayesian optimisation with a Gaussian process.

use nalgebra::{DMatrix, DVector};

use super::trials::Trials;

pub fn search(trials: &mut Trials, initial_samples: Option<usize>) -> Option<()> {
    trials.sample_until(
        initial_samples
            .unwrap_or((trials.budget / 4).clamp(3, 10))
            .max(1),
    )?;
    let space = trials.space;
    let kernel = |a: usize, b: usize| {
        let levels = space.levels(a).iter().zip(space.levels(b));
        let differing = levels.zip(&space.parameters).filter(|((a, b), _)| a != b);
        let distances = differing.map(|((a, b), parameter)| {
            0.08 + 0.3 * f64::from(a.abs_diff(*b)) / (parameter.values.len() - 1) as f64
        });
        (-distances.sum::<f64>()).exp()
    };
    loop {
        let known = trials.ranking();
        let n = known.len();
        let median = known[n / 2].cost.min(f64::MAX);
        let speeds = DVector::from_fn(n, |i, _| {
            known[0].cost.min(median) / known[i].cost.min(median)
        });
        let speeds = speeds.add_scalar(-speeds.mean());
        let covariance = DMatrix::from_fn(n, n, |i, j| kernel(known[i].row, known[j].row));
        let factor = (covariance + DMatrix::identity(n, n) * 0.01).cholesky()?;
        let weights = factor.solve(&speeds);
        let scale = (weights.dot(&speeds) / n as f64).max(1e-12);
        let bounds = (0..space.len())
            .filter(|&row| !trials.tried(row))
            .map(|row| {
                let near = DVector::from_fn(n, |i, _| kernel(known[i].row, row));
                let variance = scale * (1.0 - near.dot(&factor.solve(&near)));
                (row, near.dot(&weights) + 1.5 * variance.max(0.0).sqrt())
            });
        let (row, _) = bounds.max_by(|a, b| a.1.total_cmp(&b.1))?;
        trials.evaluate(row)?;
    }
}
