//! Works out how much time a sample stands for, and what a range of samples adds up to.

use std::array::from_fn;
use std::ops::Range;

use super::block::Column;

/// A longer silence than this many usual intervals is a gap, which a gauge does not cover.
const GAP_INTERVALS: i64 = 3;
pub const DEFAULT_INTERVAL_MS: i64 = 1000;

/// `Before` describes what came before a column in its series.
#[derive(Clone, Copy, Debug, Default)]
pub struct Before {
    pub time: Option<i64>,
    pub value: Option<f64>,
    pub interval_ms: Option<i64>,
}

/// The weights hold all that is needed, beside a column, to add up any part of it.
#[derive(Clone, Copy, Debug)]
pub struct Weights {
    pub is_counter: bool,
    pub interval_ms: i64,
    /// The first sample stands for this much time.
    pub lead_ms: i64,
    /// A counter had this value before the first sample.
    pub lead_value: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sums {
    pub count: i64,
    pub covered_ms: i64,
    /// A gauge's total is the sum of its values times their weights. A counter's is its increase.
    pub total: f64,
    pub min: f64,
    pub max: f64,
}

impl Default for Sums {
    fn default() -> Self {
        Self {
            count: 0,
            covered_ms: 0,
            total: 0.0,
            min: f64::INFINITY,
            max: f64::NEG_INFINITY,
        }
    }
}

impl Sums {
    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        self.covered_ms += other.covered_ms;
        self.total += other.total;
        self.min = lesser(other.min, self.min);
        self.max = greater(other.max, self.max);
    }

    /// Adds up values of a gauge that all weigh the same. Four separate lanes let it run in vector
    /// registers.
    fn even(values: &[f64], weight: i64) -> Self {
        let (quads, rest) = values.as_chunks::<4>();
        let (mut total, mut min, mut max) = ([0.0; 4], [f64::INFINITY; 4], [f64::NEG_INFINITY; 4]);
        for quad in quads {
            total = from_fn(|lane| total[lane] + quad[lane]);
            min = from_fn(|lane| lesser(quad[lane], min[lane]));
            max = from_fn(|lane| greater(quad[lane], max[lane]));
        }
        let count = values.len() as i64;
        Self {
            count,
            covered_ms: count * weight,
            total: total.iter().chain(rest).sum::<f64>() * weight as f64,
            min: min.iter().chain(rest).copied().fold(min[0], lesser),
            max: max.iter().chain(rest).copied().fold(max[0], greater),
        }
    }

    fn one(value: f64, covered_ms: i64, total: f64) -> Self {
        Self {
            count: 1,
            covered_ms,
            total,
            min: value,
            max: value,
        }
    }
}

// Values are finite, so the slower `f64::min` and `f64::max` are not needed.
fn lesser(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}

fn greater(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

/// Gives the lower median of the intervals between rising `times`.
pub fn median_interval(times: &[i64]) -> Option<i64> {
    let mut intervals: Vec<i64> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let middle = intervals.len().checked_sub(1)? / 2;
    Some(*intervals.select_nth_unstable(middle).1)
}

impl Weights {
    pub fn of(column: &Column, is_counter: bool, before: Before) -> Self {
        let own = median_interval(&column.times);
        // A lone interval may be a gap.
        let interval_ms = match column.times.len() {
            ..3 => before.interval_ms.or(own),
            _ => own,
        };
        let mut weights = Self {
            is_counter,
            interval_ms: interval_ms.unwrap_or(DEFAULT_INTERVAL_MS),
            lead_ms: 0,
            lead_value: before.value.filter(|_| is_counter),
        };
        weights.lead_ms = match before.time.map(|time| column.times[0] - time) {
            None if is_counter => 0,
            // The series starts here, or the clock was set back.
            None | Some(..=0) => weights.interval_ms,
            Some(elapsed) if is_counter => elapsed,
            Some(elapsed) => weights.of_gauge(elapsed),
        };
        weights
    }

    /// Gives the `Before` of the column that follows this one.
    pub fn after(&self, column: &Column, before: Before) -> Before {
        let measured = (column.times.len() > 1).then_some(self.interval_ms);
        Before {
            time: column.times.last().copied(),
            value: column.values.last().copied(),
            interval_ms: measured.or(before.interval_ms),
        }
    }

    fn of_gauge(&self, elapsed: i64) -> i64 {
        if elapsed > GAP_INTERVALS * self.interval_ms {
            self.interval_ms
        } else {
            elapsed
        }
    }

    /// Adds up the samples in `range`, which is not empty, of a column whose values are `scale`
    /// times too large.
    pub fn sum(&self, column: &Column, scale: f64, range: Range<usize>) -> Sums {
        // A counter that fell was reset, and has counted up from zero.
        let increase = |from: f64, to: f64| if to < from { to } else { to - from };
        let mut sums = Sums::default();
        let with_previous = range.start.saturating_sub(1)..range.end;
        let (times, values) = (
            &column.times[with_previous.clone()],
            &column.values[with_previous],
        );
        let pairs = times.windows(2).zip(values.windows(2));
        let unevenness = |bits, (a, b): (&i64, &i64)| bits | ((b - a) ^ self.interval_ms);
        if self.is_counter {
            for (time, value) in pairs {
                let total = increase(value[0], value[1]);
                sums.add(Sums::one(value[1], time[1] - time[0], total));
            }
        } else if times.iter().zip(&times[1..]).fold(0, unevenness) == 0 {
            sums.add(Sums::even(&values[1..], self.interval_ms));
        } else {
            for (time, value) in pairs {
                let weight = self.of_gauge(time[1] - time[0]);
                sums.add(Sums::one(value[1], weight, value[1] * weight as f64));
            }
        }
        for value in [&mut sums.total, &mut sums.min, &mut sums.max] {
            *value /= scale;
        }
        if range.start == 0 {
            let value = column.values[0] / scale;
            let total = match self.lead_value {
                _ if !self.is_counter => value * self.lead_ms as f64,
                before => before.map_or(0.0, |before| increase(before, value)),
            };
            sums.add(Sums::one(value, self.lead_ms, total));
        }
        sums
    }
}
