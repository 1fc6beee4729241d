//! Models the rows of a space as a Gaussian process, which learns one row at a time.
//!
//! Each point keeps its row of the Cholesky factor of the covariance matrix. A new observation
//! adds one number to it, so a prediction is a dot product and nothing is ever factorised again.

use super::{Space, Value};

/// Two rows correlate by `exp(-distance)`. A parameter adds these weights to the distance: for
/// crossing its whole range, for any change, and for a change to or from a power of two.
const WEIGHTS: [f32; 4] = [0.15, 0.06, 0.08, 0.0];

/// An observation has this much variance of its own, relative to that which it shares with its
/// neighbours.
const NOISE: f32 = 0.12;

pub struct Point {
    pub row: usize,
    /// Each parameter has a coordinate for each of `WEIGHTS`. The fourth only fills a SIMD
    /// register.
    coordinates: Vec<[f32; 4]>,
    factor: Vec<f32>,
    variance: f32,
}

impl Point {
    pub fn new(space: &Space, row: usize) -> Self {
        let levels = space.parameters.iter().zip(space.levels(row));
        let coordinates = levels.map(|(parameter, &level)| {
            let value = &parameter.values[level as usize];
            let rank = match value {
                Value::Number(_) => level as f32 / (parameter.values.len() - 1).max(1) as f32,
                // A text is a whole range away from every other value.
                Value::Text(_) => level as f32 + 1.0,
            };
            [rank, level as f32, f32::from(value.is_uneven()), 0.0]
        });
        Self {
            row,
            coordinates: coordinates.collect(),
            factor: Vec::new(),
            variance: 1.0,
        }
    }

    fn correlation(&self, other: &Self) -> f32 {
        let mut gaps = [0.0; 4];
        for (a, b) in self.coordinates.iter().zip(&other.coordinates) {
            for i in 0..4 {
                gaps[i] += (a[i] - b[i]).abs().min(1.0);
            }
        }
        (-dot(&gaps, &WEIGHTS)).exp()
    }
}

#[derive(Default)]
pub struct Process {
    /// Each observed point comes with the reciprocal of its diagonal element of the factor.
    observed: Vec<(Point, f32)>,
}

/// A posterior is a process together with the values of its observations.
pub struct Posterior<'a> {
    process: &'a Process,
    mean: f32,
    variance: f32,
    whitened: Vec<f32>,
}

impl Process {
    pub fn observe(&mut self, mut point: Point) {
        let diagonal = (self.uncertainty(&mut point) + NOISE).sqrt();
        self.observed.push((point, diagonal.recip()));
    }

    /// Gives a point's uncertainty, which falls from 1 far from all observations towards 0. A point
    /// must stay with one process.
    pub fn uncertainty(&self, point: &mut Point) -> f32 {
        for (other, scale) in &self.observed[point.factor.len()..] {
            let element = (point.correlation(other) - dot(&point.factor, &other.factor)) * scale;
            point.factor.push(element);
            point.variance -= element * element;
        }
        point.variance.max(1e-6)
    }

    /// Combines the process with the `values` of its observations, which come in the same order.
    pub fn posterior(&self, values: &[f32]) -> Posterior<'_> {
        let count = values.len() as f32;
        let mean = values.iter().sum::<f32>() / count;
        let mut whitened = Vec::with_capacity(values.len());
        for ((point, scale), value) in self.observed.iter().zip(values) {
            whitened.push((value - mean - dot(&point.factor, &whitened)) * scale);
        }
        // Equal values say nothing about the spread.
        let variance = dot(&whitened, &whitened) / count;
        Posterior {
            process: self,
            mean,
            variance: if variance > 0.0 { variance } else { 1.0 },
            whitened,
        }
    }
}

impl Posterior<'_> {
    /// Gives the mean and the variance of a point's value.
    pub fn predict(&self, point: &mut Point) -> (f32, f32) {
        let variance = self.variance * self.process.uncertainty(point);
        (self.mean + dot(&point.factor, &self.whitened), variance)
    }
}

/// Gives the dot product of equally long slices. Eight separate sums let the compiler use SIMD.
#[inline]
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (a, b) in a.iter().zip(b) {
        for i in 0..8 {
            sums[i] += a[i] * b[i];
        }
    }
    let rest = a_rest.iter().zip(b_rest).map(|(a, b)| a * b);
    sums.iter().sum::<f32>() + rest.sum::<f32>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn predictions_match_the_closed_form_for_two_observations() {
        let space = Space::product(&[("x", &[1, 2, 4])], |_| true).unwrap();
        let mut process = Process::default();
        let mut middle = Point::new(&space, 1);
        for row in [0, 2] {
            process.observe(Point::new(&space, row));
            process.uncertainty(&mut middle);
        }
        let near = (-WEIGHTS[0] / 2.0 - WEIGHTS[1]).exp();
        let far = (-WEIGHTS[0] - WEIGHTS[1]).exp();
        let explained = 2.0 * near * near / (1.0 + NOISE + far);
        assert!((process.uncertainty(&mut middle) - (1.0 - explained)).abs() < 1e-5);

        let (mean, _) = (process.posterior(&[3.0, 1.0])).predict(&mut Point::new(&space, 0));
        assert!((mean - (2.0 + (1.0 - far) / (1.0 + NOISE - far))).abs() < 1e-5);
    }

    #[test]
    fn text_has_no_order() {
        let rows = ["a", "b", "c"].map(|text| vec![Value::Text(text.into())]);
        let space = Space::from_rows(&["x"], &rows).unwrap();
        let [a, b, c] = [0, 1, 2].map(|row| Point::new(&space, row));
        assert_eq!(a.correlation(&b), a.correlation(&c));
    }

    #[test]
    fn dot_covers_chunks_and_the_rest() {
        let numbers: Vec<f32> = (1..=19u8).map(f32::from).collect();
        assert_eq!(dot(&numbers, &numbers), 2470.0);
    }
}
