//! Draws one reading of one GPU over time, as a line of means in a band from the least to the
//! greatest.

use maud::{Markup, html};

use super::view::View;
use crate::history::Window;
use crate::model::catalogue::readings::*;
use crate::model::{GpuSnapshot, Metric, Unit, readable};

const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 200.0;

pub struct Chart {
    title: &'static str,
    pub metric: &'static Metric,
    /// This reading marks the top of the chart, unless a value lies above it.
    limit: Option<&'static Metric>,
    is_in_overview: bool,
}

const fn chart(
    title: &'static str,
    metric: &'static Metric,
    limit: Option<&'static Metric>,
    is_in_overview: bool,
) -> Chart {
    Chart {
        title,
        metric,
        limit,
        is_in_overview,
    }
}

pub static CHARTS: [Chart; 10] = [
    chart("Utilization", &UTILIZATION, None, true),
    chart("Memory", &MEMORY_USED, Some(&MEMORY_TOTAL), true),
    chart("Power", &POWER, Some(&POWER_LIMIT), true),
    chart("Temperature", &TEMPERATURE, None, true),
    chart("SM clock", &SM_CLOCK, Some(&SM_CLOCK_MAX), false),
    chart("Tensor activity", &TENSOR_ACTIVITY, None, false),
    chart("Memory bandwidth", &DRAM_ACTIVITY, None, false),
    chart("NVLink traffic", &NVLINK_THROUGHPUT, None, false),
    chart("PCIe to the GPU", &PCIE_RECEIVE, None, false),
    chart("PCIe from the GPU", &PCIE_TRANSMIT, None, false),
];

impl Chart {
    pub fn is_on(&self, view: &View) -> bool {
        self.is_in_overview || view.is_close_up
    }

    /// Draws the chart over `span`, which is in Unix seconds. A large chart has `times` as labels.
    pub fn draw(
        &self,
        state: &GpuSnapshot,
        windows: &[Window],
        span: (i64, i64),
        times: Option<&[String; 3]>,
    ) -> Markup {
        let now = state.samples.value(self.metric);
        if now.is_none() && windows.is_empty() && !self.is_in_overview {
            return html! {};
        }
        let text = |value| readable(value, self.metric.unit);
        let peak = windows
            .iter()
            .filter_map(|window| window.max)
            .reduce(f64::max);
        let limit = match self.metric.unit {
            Unit::Ratio => Some(1.0),
            Unit::Celsius => Some(100.0),
            _ => self.limit.and_then(|limit| state.samples.value(limit)),
        };
        let top = limit.unwrap_or(0.0).max(peak.unwrap_or(0.0));
        let [area, band, line] = paths(windows, span, top);
        let summary = match mean(windows).zip(peak) {
            Some((mean, peak)) => format!("mean {} · peak {}", text(mean), text(peak)),
            None => "no history".into(),
        };
        html! {
            figure data-metric=(self.metric.name) {
                figcaption { (self.title) " " b { (now.map_or("–".into(), text)) } }
                div.plot {
                    svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none"
                        role="img" aria-label={ (self.title) ": " (summary) } {
                        path.area d=(area) {}
                        path.band d=(band) {}
                        path.line d=(line) {}
                    }
                    @if times.is_some() { small.top { (text(top)) } }
                }
                @if let Some(times) = times {
                    div.times { @for time in times { small { (time) } } }
                }
                small { (summary) }
            }
        }
    }
}

fn mean(windows: &[Window]) -> Option<f64> {
    let seconds: f64 = windows.iter().map(|window| window.covered_seconds).sum();
    let weighted = |window: &Window| Some(window.mean? * window.covered_seconds);
    (seconds > 0.0).then(|| windows.iter().filter_map(weighted).sum::<f64>() / seconds)
}

/// Gives the paths of the area below the means, of the band, and of the line of means. All three
/// break where nothing was recorded.
fn paths(windows: &[Window], (start, end): (i64, i64), top: f64) -> [String; 3] {
    let point = |window: &Window, value: Option<f64>| {
        let x = (window.end - start as f64) / (end - start) as f64;
        let y = value.unwrap_or(0.0) / top.max(f64::MIN_POSITIVE);
        format!("{:.0},{:.0}", x * WIDTH, (1.0 - y.max(0.0)) * HEIGHT)
    };
    let [mut area, mut band, mut line] = [const { String::new() }; 3];
    // With readings further apart than the step, one of them covers the empty windows before it.
    let unbroken = |a: &Window, b: &Window| b.start - a.end < b.covered_seconds;
    for run in windows.chunk_by(unbroken) {
        let trace = |value: fn(&Window) -> Option<f64>| {
            run.iter().map(move |window| point(window, value(window)))
        };
        let means = trace(|window| window.mean).collect::<Vec<_>>().join(" ");
        let edges = trace(|window| window.max).chain(trace(|window| window.min).rev());
        let [first, last] = [&run[0], &run[run.len() - 1]].map(|window| point(window, None));
        area += &format!("M{first} {means} {last}Z");
        band += &format!("M{}Z", edges.collect::<Vec<_>>().join(" "));
        // The empty last segment draws a lone point as a dot.
        line += &format!("M{means}h0");
    }
    [area, band, line]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window(end: f64, covered_seconds: f64, mean: f64) -> Window {
        Window {
            start: end - 10.0,
            end,
            count: 1,
            covered_seconds,
            mean: Some(mean),
            min: Some(mean - 10.0),
            max: Some(mean + 10.0),
            increase: None,
            rate: None,
        }
    }

    #[test]
    fn a_line_breaks_at_an_outage_but_not_between_rare_readings() {
        let windows = [
            window(10.0, 10.0, 50.0),
            window(40.0, 30.0, 90.0),
            window(60.0, 10.0, 10.0),
        ];
        let [area, band, line] = paths(&windows, (0, 100), 100.0);
        assert_eq!(line, "M100,100 400,20h0M600,180h0");
        assert_eq!(band, "M100,80 400,0 400,40 100,120ZM600,160 600,200Z");
        assert!(area.starts_with("M100,200 100,100 400,20 400,200Z"));
        assert_eq!(mean(&windows), Some(66.0));
    }
}
