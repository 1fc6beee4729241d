//! Collects the values of one read of a group, and checks each against its metric's range.

use std::borrow::Cow;
use std::time::Duration;

use crate::model::{Labels, Metric, Sample};
use crate::probe::protocol::{Gap, Report};
use crate::probe::{Failure, Group};

pub type Reading = Result<f64, Failure>;

/// A scale turns one of NVML's units into a base unit. A fraction divides, so that 68570 mW is
/// exactly 68.57 W.
#[derive(Clone, Copy)]
pub enum Scale {
    Times(f64),
    Over(f64),
}

pub const PLAIN: Scale = Scale::Times(1.0);
pub const PERCENT: Scale = Scale::Over(1e2);
pub const MILLI: Scale = Scale::Over(1e3);
pub const NANO: Scale = Scale::Over(1e9);
pub const MEGA: Scale = Scale::Times(1e6);
pub const KIBI: Scale = Scale::Times(1024.0);
pub const MEBI: Scale = Scale::Times(1_048_576.0);

/// Each kind of number that NVML gives can become an `f64`.
pub trait Number {
    fn float(self) -> f64;
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Number for $type {
            fn float(self) -> f64 {
                self as f64
            }
        }
    )*};
}
numbers!(i32, u32, u64, f64);

impl Number for bool {
    fn float(self) -> f64 {
        self.into()
    }
}

impl Scale {
    pub fn of(self, value: Result<impl Number, impl Into<Failure>>) -> Reading {
        let value = value.map_err(Into::into)?.float();
        Ok(match self {
            Self::Times(factor) => value * factor,
            Self::Over(divisor) => value / divisor,
        })
    }
}

/// Treats 0 as unsupported, for values where the driver writes 0 when there is no such thing.
pub fn nonzero(reading: Reading) -> Reading {
    reading.and_then(|value| {
        if value == 0.0 {
            Err(Failure::Unsupported)
        } else {
            Ok(value)
        }
    })
}

/// Gives `first`, or the result of `second` if this GPU or driver does not have `first`.
pub fn either<T>(
    first: Result<T, Failure>,
    second: impl FnOnce() -> Result<T, Failure>,
) -> Result<T, Failure> {
    match first {
        Err(failure) if failure.is_absence() => second().map_err(|other| match other {
            Failure::OldDriver => failure,
            _ => other,
        }),
        _ => first,
    }
}

pub struct Readings {
    samples: Vec<Sample>,
    gaps: Vec<Gap>,
    notes_absences: bool,
}

impl Readings {
    pub fn new(notes_absences: bool) -> Self {
        Self {
            samples: Vec::new(),
            gaps: Vec::new(),
            notes_absences,
        }
    }

    pub fn put(&mut self, metric: &'static Metric, reading: Reading) {
        self.put_labelled(metric, Vec::new(), reading);
    }

    pub fn put_by(
        &mut self,
        metric: &'static Metric,
        label: impl Into<Cow<'static, str>>,
        reading: Reading,
    ) {
        self.put_labelled(metric, vec![label.into()], reading);
    }

    pub fn put_labelled(&mut self, metric: &'static Metric, labels: Labels, reading: Reading) {
        let failure = match reading {
            Ok(value) if metric.is_plausible(value) => {
                return self.samples.push(Sample::labelled(metric, labels, value));
            }
            Ok(_) => Failure::Implausible,
            Err(failure) => failure,
        };
        // Fixed labels name a kind of value; the others number links, fans and instances.
        match labels.last() {
            Some(Cow::Borrowed(kind)) => {
                self.miss(format_args!("{}{{{kind}}}", metric.name), failure)
            }
            _ => self.miss(metric.name, failure),
        }
    }

    pub fn miss(&mut self, reading: impl ToString, failure: Failure) {
        if self.notes_absences || !failure.is_absence() {
            let gap = Gap {
                reading: reading.to_string(),
                failure,
            };
            if !self.gaps.contains(&gap) {
                self.gaps.push(gap);
            }
        }
    }

    /// Gives a value that a whole family of readings depends on, or notes a gap for that family.
    pub fn need<T>(&mut self, family: &str, value: Result<T, impl Into<Failure>>) -> Option<T> {
        value
            .map_err(|failure| self.miss(family, failure.into()))
            .ok()
    }

    pub fn report(self, group: Group, took: Duration) -> Report {
        Report {
            group,
            took,
            samples: self.samples,
            values: Vec::new(),
            gaps: self.gaps,
        }
    }
}
