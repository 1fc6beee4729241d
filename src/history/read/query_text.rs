//! Parses a question to the history as users write it, on the command line or in a URL.

use std::time::Duration;

use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use serde::Deserialize;

use super::query::Query;
use crate::history::{Error, Result};
use crate::model::{Metric, Selection, Storage, Timestamp, catalogue, parse_duration};

/// Every field is text as the user gave it. An empty one counts as absent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct QueryText {
    pub metric: String,
    pub gpu: Option<String>,
    pub start: Option<String>,
    pub end: Option<String>,
    /// The range is this long, and ends at `end` or else now.
    pub last: Option<String>,
    pub step: Option<String>,
    /// If this is set, samples that were taken while a benchmark of ours ran are left out.
    pub exclude_benchmarks: bool,
}

fn given(field: &Option<String>) -> Option<&str> {
    field.as_deref().map(str::trim).filter(|s| !s.is_empty())
}

fn invalid(name: &str, text: &str, problem: impl std::fmt::Display) -> Error {
    Error::Query(format!("{name} {text:?} is not valid: {problem}"))
}

impl QueryText {
    /// Checks the text, and resolves its times against the present and this host's time zone.
    pub fn parse(&self) -> Result<Query> {
        let metric = (!self.metric.is_empty())
            .then(|| self.metric())
            .transpose()?;
        let ((start, end), step) = (self.range()?, milliseconds("step", &self.step)?);
        Ok(Query {
            metric,
            gpus: self.selection()?,
            start: start.map(Timestamp),
            end: end.map(Timestamp),
            step: step.map(|step| Duration::from_millis(step as u64)),
            exclude_benchmarks: self.exclude_benchmarks,
        })
    }

    /// Gives the parameters for `/api/v1/average`. Local times are resolved here, as the daemon may
    /// be in another zone.
    pub fn url_parameters(&self) -> Result<Vec<(&'static str, String)>> {
        let seconds = |name, field| {
            Ok::<_, Error>(time(name, field)?.map(|ms| (ms as f64 / 1e3).to_string()))
        };
        let parameters = [
            ("metric", Some(self.metric.clone())),
            ("gpu", self.gpu.clone()),
            ("start", seconds("start", &self.start)?),
            ("end", seconds("end", &self.end)?),
            ("last", self.last.clone()),
            ("step", self.step.clone()),
            (
                "exclude_benchmarks",
                self.exclude_benchmarks.then(|| "true".into()),
            ),
        ];
        Ok(parameters
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
            .collect())
    }

    fn metric(&self) -> Result<&'static Metric> {
        let name = self.metric.as_str();
        let problem = match catalogue::find(name) {
            Some(metric) if metric.storage != Storage::None => return Ok(metric),
            Some(_) => format!("{name} describes the present and is not stored; see /metrics"),
            None => match closest_metric(name) {
                Some(near) => format!("there is no metric {name:?}; did you mean {near}?"),
                None => format!(
                    "there is no metric {name:?}; use a name from /metrics, such as gpu_power_watts"
                ),
            },
        };
        Err(Error::Query(problem))
    }

    fn selection(&self) -> Result<Selection> {
        let selection = given(&self.gpu).unwrap_or("all").parse::<Selection>();
        selection.map_err(|error| Error::Query(error.to_string()))
    }

    /// Gives the start and the end in milliseconds, where the query limits them.
    fn range(&self) -> Result<(Option<i64>, Option<i64>)> {
        match (time("start", &self.start)?, time("end", &self.end)?) {
            (Some(_), _) if given(&self.last).is_some() => Err(Error::Query(
                "last and start both say where the range begins; give one of them".into(),
            )),
            (Some(start), Some(end)) if start >= end => Err(Error::Query(
                "the start is not before the end; swap them".into(),
            )),
            (start, end) => Ok(match milliseconds("last", &self.last)? {
                Some(last) => {
                    let end = end.unwrap_or((jiff::Timestamp::now().as_second() + 1) * 1000);
                    (Some(end - last), Some(end))
                }
                None => (start, end),
            }),
        }
    }
}

fn time(name: &str, field: &Option<String>) -> Result<Option<i64>> {
    let parse = |text| {
        parse_time(text, jiff::Timestamp::now(), TimeZone::system)
            .map_err(|problem| invalid(name, text, problem))
    };
    given(field).map(parse).transpose()
}

fn milliseconds(name: &str, field: &Option<String>) -> Result<Option<i64>> {
    let parse = |text| match parse_duration(text) {
        Ok(time) if time.is_zero() || time.subsec_nanos() % 1_000_000 != 0 => {
            Err(invalid(name, text, "use whole milliseconds, 1ms or more"))
        }
        Ok(time) => Ok(time.as_millis() as i64),
        Err(problem) => Err(invalid(name, text, problem)),
    };
    given(field).map(parse).transpose()
}

fn closest_metric(name: &str) -> Option<&'static str> {
    let name: String = name.chars().take(100).collect::<String>().to_lowercase();
    let stored = catalogue::all().filter(|metric| metric.storage != Storage::None);
    let scored = stored.map(|metric| {
        // A word such as `power` is nearer to the names that hold it than its spelling suggests.
        let bonus = f64::from(metric.name.contains(&name));
        let likeness = strsim::normalized_damerau_levenshtein(&name, metric.name);
        (likeness + bonus, metric.name)
    });
    let (score, best) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (score > 0.45).then_some(best)
}

/// Parses Unix seconds, RFC 3339, a local date with or without a time, or a local time of today.
fn parse_time(
    text: &str,
    now: jiff::Timestamp,
    zone: impl Fn() -> TimeZone,
) -> Result<i64, &'static str> {
    if let Ok(seconds) = text.parse::<f64>() {
        return (seconds.abs() < 1e11)
            .then(|| (seconds * 1e3).round() as i64)
            .ok_or("Unix times are in seconds, such as 1798900000");
    }
    if let Ok(time) = text.parse::<jiff::Timestamp>() {
        return Ok(time.as_millisecond());
    }
    let zone = zone();
    let today = |time| zone.to_datetime(now).date().to_datetime(time);
    let local = text.parse::<DateTime>();
    let local = local.or_else(|_| text.parse::<Time>().map(today)).map_err(
        |_| "write 2027-01-02T15:04:05Z, a local 2027-01-02 or 2027-01-02T15:04, or Unix seconds",
    )?;
    // A day may start in a gap, and then starts when the gap ends.
    let candidates = zone.to_ambiguous_timestamp(local);
    if candidates.is_ambiguous() && local.time() != Time::midnight() {
        return Err("the clocks changed then; add the offset from UTC, such as +02:00");
    }
    let time = candidates.compatible().map_err(|_| "it is out of range")?;
    Ok(time.as_millisecond())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(text: &str) -> Result<f64, &'static str> {
        let now = "2027-01-02T12:00:00Z".parse().unwrap();
        let berlin = || TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        parse_time(text, now, berlin).map(|ms| ms as f64 / 1e3)
    }

    #[test]
    fn times_are_absolute_local_or_unix() {
        let midnight = 1_798_848_000.0;
        for (text, offset) in [
            ("1798848000.25", 0.25),
            ("2027-01-02T00:00:00Z", 0.0),
            ("2027-01-02T00:00:00-05:00", 18_000.0),
            ("2027-01-02", -3600.0),
            ("2027-01-02 01:30", 1800.0),
            ("02:00:05", 3605.0),
        ] {
            assert_eq!(seconds(text), Ok(midnight + offset), "{text}");
        }
        for text in ["1798848000000", "NaN", "noon", "2026-10-25T02:30", "1/2/27"] {
            assert!(seconds(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_misspelt_metric_gets_the_nearest_name() {
        assert_eq!(closest_metric("gpu_pwoer_watts"), Some("gpu_power_watts"));
        assert_eq!(closest_metric("Power"), Some("gpu_power_watts"));
        assert_eq!(closest_metric("xyzzy"), None);
    }
}
