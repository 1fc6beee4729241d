//! Draws the page's frame, and a row for each GPU. `html!` escapes every value that it is given.

use jiff::tz::TimeZone;
use maud::{DOCTYPE, Markup, html};

use super::chart::CHARTS;
use super::history::{Past, RANGES, Range};
use super::view::View;
use crate::health;
use crate::model::{GpuSnapshot, Timestamp};

const ICON: &str = "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'%3E%3Cpath d='M0 9h4l2-6 4 11 2-5h4' fill='none' stroke='%23289' stroke-width='2'/%3E%3C/svg%3E";

pub struct Page<'a> {
    pub host: &'a str,
    pub is_demo: bool,
    pub range: &'static Range,
    pub view: &'a View,
    /// If the history could not be read, the error says why.
    pub past: Result<&'a Past, &'a str>,
}

impl Page<'_> {
    pub fn draw(&self) -> Markup {
        let View {
            gpus,
            host_problems,
            now,
            ..
        } = self.view;
        let close_up = gpus.first().filter(|_| self.view.is_close_up);
        let chosen = close_up.map(|state| state.gpu.index);
        let (start, end) = self.range.span(*now);
        let format = match self.range.seconds {
            ..3600 => "%H:%M:%S",
            3600..86_400 => "%H:%M",
            _ => "%b %-d %H:%M",
        };
        let times = [start, (start + end) / 2, end];
        let times = times.map(|seconds| local(Timestamp(seconds * 1000), format));
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.host) " · gpuvitals" }
                    link rel="icon" href=(ICON);
                    link rel="stylesheet" href="status.css";
                    script defer src="status.js" {}
                }
                body {
                    p #stale.notice.bad role="alert" hidden {
                        "gpuvitals does not answer. This page is out of date."
                    }
                    main {
                        header {
                            h1 {
                                a href=(link(self.range, None)) { (self.host) }
                                @if let Some(index) = chosen { " / GPU " (index) }
                            }
                            (self.summary())
                            nav aria-label="Range of the charts" {
                                @for range in &RANGES {
                                    a href=(link(range, chosen))
                                        aria-current=[(range == self.range).then_some("true")] {
                                        (range.name)
                                    }
                                }
                            }
                        }
                        @if self.is_demo {
                            p.notice { "Demo: these GPUs are simulated. No figure here was measured." }
                        }
                        @for problem in host_problems { p.notice.bad { (problem) } }
                        @if let Err(cause) = self.past {
                            p.notice.bad { "Charts and XIDs are missing: " (cause) }
                        }
                        @if !gpus.is_empty() {
                            section #gpus.close-up[close_up.is_some()] {
                                @for state in gpus { (self.row(state, &times)) }
                            }
                            p.note {
                                (times[0]) " to " (times[2]) ". Lines are means over "
                                (duration(self.range.step as f64))
                                "; the darker band runs from the least to the greatest reading."
                            }
                            (self.benchmarks())
                            (self.workloads())
                        }
                        (self.xids())
                        footer {
                            "gpuvitals " (env!("CARGO_PKG_VERSION"))
                            @if let Some(state) = gpus.first() {
                                " · driver " (state.gpu.driver_version)
                            }
                            " · " time { (local(*now, "%F %T %Z")) }
                            " · " a href="metrics" { "metrics" }
                        }
                    }
                }
            }
        }
    }

    fn summary(&self) -> Markup {
        let View { gpus, now, .. } = self.view;
        let ailing = gpus
            .iter()
            .filter(|state| !health::marks(state, *now).is_empty());
        let counted = match gpus.len() {
            1 => "1 GPU".into(),
            count => format!("{count} GPUs"),
        };
        html! {
            p #summary {
                @match ailing.clone().count() {
                    _ if self.view.is_close_up => {}
                    _ if gpus.is_empty() => span.tag.bad { "no GPUs" },
                    0 => span.tag.good { (counted) ", no faults seen" },
                    1 => span.tag.bad { "1 of " (counted) " needs attention" },
                    count => span.tag.bad { (count) " of " (counted) " need attention" },
                }
                @if !self.view.is_close_up {
                    @for state in ailing { " " (self.gpu_link(state)) }
                }
            }
        }
    }

    fn row(&self, state: &GpuSnapshot, times: &[String; 3]) -> Markup {
        let (gpu, faults) = (&state.gpu, health::marks(state, self.view.now));
        let times = self.view.is_close_up.then_some(times);
        let span = self.range.span(self.view.now);
        html! {
            article.ailing[!faults.is_empty()] id={ "gpu-" (gpu.index) } {
                div.identity {
                    h2 { (self.gpu_link(state)) }
                    small { (gpu.name) }
                    @if self.view.is_close_up {
                        small { (gpu.uuid.as_str()) }
                        @if let Some(address) = &gpu.pci_bus_id { small { (address) } }
                    }
                    p {
                        @if let Some(activity) = health::activity(state) { span.tag { (activity) } }
                        @for fault in &faults { span.tag.bad { (fault) } }
                    }
                }
                @for chart in CHARTS.iter().filter(|chart| chart.is_on(self.view)) {
                    @let line = self.past.map(|past| past.line(&gpu.uuid, chart.metric));
                    (chart.draw(state, line.unwrap_or_default(), span, times))
                }
            }
        }
    }

    pub fn gpu_link(&self, state: &GpuSnapshot) -> Markup {
        let index = state.gpu.index;
        html! { a href=(link(self.range, Some(index))) { "GPU\u{a0}" (index) } }
    }

    pub fn ago(&self, time: Timestamp) -> Markup {
        let age = self.view.now.since(time).unwrap_or_default();
        html! { time title=(local(time, "%F %T %Z")) { (duration(age.as_secs_f64())) " ago" } }
    }
}

/// Makes a relative link, so that it works below a proxy's prefix.
fn link(range: &Range, gpu: Option<u32>) -> String {
    let gpu = gpu.map(|index| format!("&gpu={index}"));
    format!("?range={}{}", range.name, gpu.unwrap_or_default())
}

fn local(time: Timestamp, format: &str) -> String {
    let time = jiff::Timestamp::from_millisecond(time.0).unwrap_or_default();
    time.to_zoned_datetime(TimeZone::system())
        .strftime(format)
        .to_string()
}

/// Writes a duration in the largest unit of which it has two.
pub fn duration(seconds: f64) -> String {
    let mut units = [(86_400.0, "d"), (3600.0, "h"), (60.0, "min")].into_iter();
    let unit = units.find(|(size, _)| seconds >= 2.0 * size);
    let (size, name) = unit.unwrap_or((1.0, "s"));
    format!("{:.0} {name}", seconds / size)
}
