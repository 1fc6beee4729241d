//! Holds the one table of metrics, with a section for each source. Exposition, range checks, the
//! history and the metric reference all derive from it.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::LazyLock;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Declares a section's rows as statics, and lists them in `ALL`.
macro_rules! metrics {
    ($($id:ident = $metric:expr;)*) => {
        $(pub static $id: super::Metric = $metric;)*
        pub static ALL: &[&super::Metric] = &[$(&$id),*];
    };
}

pub mod apps;
pub mod bench;
pub mod derived;
pub mod history;
pub mod readings;
pub mod workloads;

/// The metric reference shows the sections in this order, under these titles.
pub static SECTIONS: [(&str, &[&Metric]); 6] = [
    ("State and derived values", derived::ALL),
    ("Readings", readings::ALL),
    ("Applications", apps::ALL),
    ("Workloads", workloads::ALL),
    ("Benchmarks", bench::ALL),
    ("History", history::ALL),
];

pub fn all() -> impl Iterator<Item = &'static Metric> {
    SECTIONS
        .iter()
        .flat_map(|(_, metrics)| metrics.iter().copied())
}

pub fn find(name: &str) -> Option<&'static Metric> {
    static BY_NAME: LazyLock<HashMap<&str, &Metric>> =
        LazyLock::new(|| all().map(|metric| (metric.name, metric)).collect());
    BY_NAME.get(name).copied()
}

#[derive(Debug)]
pub struct Metric {
    pub name: &'static str,
    pub kind: Kind,
    pub unit: Unit,
    pub help: &'static str,
    pub scope: Scope,
    /// These labels are the metric's own. A GPU's series also carry `gpu` and `uuid`.
    pub labels: &'static [&'static str],
    /// The range runs from the least to the greatest plausible value.
    pub range: (f64, f64),
    pub storage: Storage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Gauge,
    Counter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// A count, a flag or a code has no unit.
    None,
    Ratio,
    Bytes,
    Seconds,
    Celsius,
    Watts,
    Joules,
    Hertz,
    BytesPerSecond,
    FlopsPerSecond,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Gpu,
    Host,
}

/// A metric's storage says where the history keeps its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// The history keeps every sample of every frame.
    Samples,
    /// The history keeps one value for each benchmark result.
    Results,
    /// The history keeps nothing, because the metric describes only the present.
    None,
}

/// Makes a gauge that belongs to a GPU, is stored and is never negative. The methods of [`Metric`]
/// change those defaults.
const fn gauge(name: &'static str, unit: Unit, help: &'static str) -> Metric {
    Metric {
        name,
        kind: Kind::Gauge,
        unit,
        help,
        scope: Scope::Gpu,
        labels: &[],
        range: (0.0, f64::MAX),
        storage: Storage::Samples,
    }
}

const fn counter(name: &'static str, unit: Unit, help: &'static str) -> Metric {
    Metric {
        kind: Kind::Counter,
        ..gauge(name, unit, help)
    }
}

impl Metric {
    const fn of_host(self) -> Self {
        Self {
            scope: Scope::Host,
            ..self
        }
    }

    const fn by(self, labels: &'static [&'static str]) -> Self {
        Self { labels, ..self }
    }

    const fn within(self, least: f64, greatest: f64) -> Self {
        Self {
            range: (least, greatest),
            ..self
        }
    }

    const fn stored(self, storage: Storage) -> Self {
        Self { storage, ..self }
    }

    pub fn is_plausible(&self, value: f64) -> bool {
        (self.range.0..=self.range.1).contains(&value)
    }
}

// Rows exist only as statics, so the address is the identity.
impl PartialEq for Metric {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Metric {}

impl Hash for Metric {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

impl Serialize for Metric {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}

impl<'de> Deserialize<'de> for &'static Metric {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = <&str>::deserialize(deserializer)?;
        find(name).ok_or_else(|| de::Error::custom(format_args!("unknown metric {name}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_unique_and_end_in_their_unit_and_type() {
        for metric in all() {
            assert_eq!(
                find(metric.name),
                Some(metric),
                "{} is listed twice",
                metric.name
            );
            let stem = metric.name.strip_suffix("_total");
            assert_eq!(
                stem.is_some(),
                metric.kind == Kind::Counter,
                "{}",
                metric.name
            );
            let suffix = match metric.unit {
                Unit::None => "",
                Unit::Ratio => "_ratio",
                Unit::Bytes => "_bytes",
                Unit::Seconds => "_seconds",
                Unit::Celsius => "_celsius",
                Unit::Watts => "_watts",
                Unit::Joules => "_joules",
                Unit::Hertz => "_hertz",
                Unit::BytesPerSecond => "_bytes_per_second",
                Unit::FlopsPerSecond => "_flops_per_second",
            };
            assert!(
                stem.unwrap_or(metric.name).ends_with(suffix),
                "{}",
                metric.name
            );
        }
    }
}
