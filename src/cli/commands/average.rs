//! `gpuvitals average` prints a metric's mean, or a counter's increase, over windows of the
//! history.

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use jiff::tz::TimeZone;

use crate::cli::flags::DataDir;
use crate::cli::flags::filter::Filter;
use crate::cli::output::{Cell, Format, Output};
use crate::history::{Average, QueryText, Window};
use crate::model::{Unit, catalogue};

#[derive(clap::Args, Debug)]
pub struct Args {
    /// A metric's name, such as gpu_power_watts
    metric: String,
    #[command(flatten)]
    filter: Filter,
    /// Split the range into windows of this length, such as 5m
    #[arg(long, env = "GPUVITALS_STEP", value_name = "DURATION")]
    step: Option<String>,
    /// Leave out the samples taken while gpuvitals's own benchmarks ran
    #[arg(long, env = "GPUVITALS_EXCLUDE_BENCHMARKS")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    exclude_benchmarks: bool,
    /// Ask a running daemon, such as http://gpu-7:9480, instead of reading the history's file
    #[arg(long, env = "GPUVITALS_URL")]
    url: Option<String>,
    #[command(flatten)]
    data_dir: DataDir,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let query = QueryText {
        step: args.step,
        exclude_benchmarks: args.exclude_benchmarks,
        ..args.filter.query(args.metric)
    };
    let answer = match &args.url {
        Some(url) => ask(url, &query)?,
        None => args.data_dir.reader()?.average(&query.parse()?)?,
    };
    print(&answer, args.output)?;
    if let Some(warning) = &answer.warning {
        eprintln!("warning: {}", warning.escape_debug());
    } else if answer.series.is_empty() {
        eprintln!("the history has no samples of {} there", query.metric);
    }
    Ok(ExitCode::SUCCESS)
}

fn ask(url: &str, query: &QueryText) -> anyhow::Result<Average> {
    let address = url
        .strip_prefix("http://")
        .unwrap_or(url)
        .trim_end_matches('/');
    ensure!(
        !address.contains("://"),
        "--url takes http://HOST:PORT; for a daemon behind TLS, fetch /api/v1/average with curl"
    );
    let agent = ureq::Agent::config_builder()
        .http_status_as_error(false)
        .proxy(None)
        .max_redirects(0)
        .timeout_connect(Some(Duration::from_secs(10)))
        .timeout_global(Some(Duration::from_secs(120)));
    let request = agent
        .build()
        .new_agent()
        .get(format!("http://{address}/api/v1/average"));
    let host = address.rsplit('@').next().unwrap_or(address);
    let no_answer =
        |error| anyhow!("no answer from {host} ({error}); check --url, and that the daemon runs");
    let mut response = request
        .query_pairs(query.url_parameters()?)
        .call()
        .map_err(no_answer)?;
    let body = response
        .body_mut()
        .with_config()
        .limit(64 << 20)
        .read_to_vec()
        .map_err(no_answer)?;
    if !response.status().is_success() {
        let json: Option<serde_json::Value> = serde_json::from_slice(&body).ok();
        let text = String::from_utf8_lossy(&body);
        let message = json
            .as_ref()
            .and_then(|json| json["error"].as_str())
            .unwrap_or(&text);
        let line: String = message
            .chars()
            .take_while(|c| !c.is_control())
            .take(400)
            .collect();
        bail!("{host} answers {}: {line}", response.status());
    }
    serde_json::from_slice(&body)
        .map_err(|_| anyhow!("{host} does not answer like gpuvitals; check --url"))
}

fn print(answer: &Average, output: Output) -> anyhow::Result<()> {
    let unit = catalogue::find(&answer.metric).map_or(Unit::None, |metric| metric.unit);
    let is_counter = answer.metric.ends_with("_total");
    let rate_unit = match unit {
        Unit::Joules => Unit::Watts,
        Unit::Bytes => Unit::BytesPerSecond,
        Unit::Seconds => Unit::Ratio,
        _ => Unit::None,
    };
    let names = answer.series.iter().flat_map(|series| series.labels.keys());
    let names: BTreeSet<&str> = names.map(String::as_str).collect();
    let mut header: Vec<&str> = names.iter().copied().collect();
    header.extend(["start", "end", "count", "covered_seconds"]);
    header.extend(match is_counter {
        true => ["increase", "rate"].as_slice(),
        false => &["mean", "min", "max"],
    });
    let zone = (output.format == Format::Table).then(TimeZone::system);
    let time = |seconds: f64| {
        let time = jiff::Timestamp::from_millisecond((seconds * 1e3).round() as i64);
        match (&zone, time) {
            (Some(zone), Ok(time)) => Cell::text(zone.to_datetime(time).strftime("%F %T%.f")),
            _ => Cell::Number(seconds, Unit::None),
        }
    };
    let rows = answer.series.iter().flat_map(|series| {
        series.windows.iter().map(|window| {
            let label = |name: &&str| series.labels.get(*name).map_or(Cell::Empty, Cell::text);
            let mut row: Vec<Cell> = names.iter().map(label).collect();
            row.extend([time(window.start), time(window.end)]);
            row.push(Cell::Number(window.count as f64, Unit::None));
            row.push(Cell::Number(window.covered_seconds, Unit::None));
            if is_counter {
                row.push(Cell::number(window.increase, unit));
                row.push(Cell::number(window.rate, rate_unit));
            } else {
                row.extend([window.mean, window.min, window.max].map(|v| Cell::number(v, unit)));
            }
            row
        })
    });
    output.print(answer, &header, rows)?;
    let stepped = answer.series.iter().any(|series| series.windows.len() > 1);
    if output.format == Format::Table && stepped && std::io::stdout().is_terminal() {
        let mut header: Vec<&str> = names.iter().copied().collect();
        header.push(if is_counter { "rate" } else { "mean" });
        let rows = answer.series.iter().map(|series| {
            let label = |name: &&str| series.labels.get(*name).map_or(Cell::Empty, Cell::text);
            let line = Cell::Text(sparkline(&series.windows));
            names.iter().map(label).chain([line]).collect()
        });
        println!();
        output.print(&(), &header, rows)?;
    }
    Ok(())
}

/// Draws the course of a series from zero to its peak, with blanks where it has no samples.
fn sparkline(windows: &[Window]) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    const WIDTH: f64 = 60.0;
    let Some((first, last)) = windows.first().zip(windows.last()) else {
        return String::new();
    };
    let step = first.end - first.start;
    let position = |window: &Window| ((window.start - first.start) / step).round();
    let per_bar = ((position(last) + 1.0) / WIDTH).ceil();
    let mut bars = vec![(0.0, 0.0); (position(last) / per_bar) as usize + 1];
    for window in windows {
        let bar = bars.get_mut((position(window) / per_bar) as usize);
        if let Some(((sum, count), value)) = bar.zip(window.mean.or(window.rate)) {
            (*sum, *count) = (*sum + value, *count + 1.0);
        }
    }
    let means = bars.iter().map(|(sum, count)| sum / count);
    let peak = means.clone().fold(f64::MIN_POSITIVE, f64::max);
    let bar = |mean: f64| match mean.is_nan() {
        true => ' ',
        false => BARS[(mean / peak * 7.0).round() as usize],
    };
    means.map(bar).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn windows(means: impl IntoIterator<Item = (u32, f64)>) -> Vec<Window> {
        let window = |(minute, mean): (u32, f64)| {
            let fields = serde_json::json!({"start": minute * 60, "end": minute * 60 + 60,
                "count": 60, "covered_seconds": 60, "mean": mean});
            serde_json::from_value(fields).unwrap()
        };
        means.into_iter().map(window).collect()
    }

    #[test]
    fn a_sparkline_shows_gaps_and_fits_a_terminal() {
        assert_eq!(sparkline(&windows([(0, 0.0), (1, 4.0), (3, 7.0)])), "▁▅ █");
        assert_eq!(
            sparkline(&windows((0..600).map(|n| (n, 1.0)))),
            "█".repeat(60)
        );
    }
}
