//! Draws the page's tables of benchmarks, workloads and XIDs.

use maud::{Markup, html};

use super::history::XIDS;
use super::page::{Page, duration};
use crate::model::{
    BenchResult, Event, GpuSnapshot, Unit, Verdict, Workload, WorkloadState, readable,
};

/// Draws a table. An absent cell is left empty. On a phone, each cell stands beside its column's
/// name.
fn table<const N: usize>(columns: [&str; N], rows: Vec<[Option<Markup>; N]>) -> Markup {
    html! {
        @if !rows.is_empty() {
            table {
                thead { tr { @for name in columns { th { (name) } } } }
                tbody {
                    @for row in rows {
                        tr {
                            @for (name, cell) in columns.iter().zip(row) {
                                td data-name=(name) { @if let Some(cell) = cell { div { (cell) } } }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn text(text: impl maud::Render) -> Option<Markup> {
    Some(text.render())
}

impl Page<'_> {
    /// Draws the benchmark results. The overview lists only what is not healthy.
    pub fn benchmarks(&self) -> Markup {
        let (mut rows, mut unlisted, mut untested) = (Vec::new(), Vec::new(), Vec::new());
        for state in &self.view.gpus {
            untested.extend(state.results.is_empty().then_some(state));
            let mut results = Vec::from_iter(&*state.results);
            results.sort_by_key(|result| result.verdict == Verdict::Healthy);
            for result in results {
                if result.verdict == Verdict::Healthy && !self.view.is_close_up {
                    unlisted.push(result.finished);
                } else {
                    rows.push(self.benchmark(state, result));
                }
            }
        }
        let other = if rows.is_empty() { "" } else { " other" };
        let columns = [
            "GPU",
            "Benchmark",
            "Verdict",
            "Result",
            "Of peak",
            "Reason",
            "Measured",
        ];
        html! {
            section #benchmarks {
                h2 { "Benchmarks" }
                (table(columns, rows))
                @if let Some(&oldest) = unlisted.iter().min() {
                    p.note {
                        "Healthy: " (unlisted.len()) (other) " results, the oldest from "
                        (self.ago(oldest)) ". Choose a GPU to see its own."
                    }
                }
                @if !untested.is_empty() {
                    p.note {
                        "No results yet for "
                        @for state in untested { (self.gpu_link(state)) ", " }
                        "which " code { "gpuvitals bench" } " would measure now."
                    }
                }
            }
        }
    }

    fn benchmark(&self, state: &GpuSnapshot, result: &BenchResult) -> [Option<Markup>; 7] {
        let is_healthy = result.verdict == Verdict::Healthy;
        [
            Some(self.gpu_link(state)),
            text(&result.benchmark),
            Some(
                html! { span.tag.good[is_healthy].bad[!is_healthy] { (result.verdict.as_str()) } },
            ),
            (result.value).and_then(|value| text(readable(value, result.metric.unit))),
            result
                .peak_share()
                .and_then(|share| text(readable(share, Unit::Ratio))),
            text(&result.reason),
            Some(self.ago(result.finished)),
        ]
    }

    pub fn workloads(&self) -> Markup {
        let mut rows = Vec::new();
        for state in &self.view.gpus {
            rows.extend(
                state
                    .workloads
                    .iter()
                    .map(|used| self.workload(state, used)),
            );
        }
        let columns = [
            "GPU",
            "Workload",
            "Kind",
            "Processes",
            "Memory",
            "Held",
            "Busy",
            "Energy",
        ];
        html! {
            section #workloads {
                h2 { "Workloads" }
                @if rows.is_empty() { p.note { "None seen." } }
                (table(columns, rows))
            }
        }
    }

    fn workload(&self, state: &GpuSnapshot, used: &WorkloadState) -> [Option<Markup>; 8] {
        let Workload {
            kind,
            name,
            namespace,
            container,
        } = &*used.workload;
        let amount = |value: Option<f64>, unit| text(readable(value?, unit));
        let title = html! {
            @if !namespace.is_empty() { (namespace) "/" }
            (name)
            @if !container.is_empty() { " " small { (container) } }
        };
        [
            Some(self.gpu_link(state)),
            Some(title),
            text(kind.label()),
            amount(used.processes, Unit::None),
            amount(used.memory_bytes, Unit::Bytes),
            used.held_seconds.map(duration).and_then(text),
            used.busy_seconds.map(duration).and_then(text),
            amount(used.energy_joules, Unit::Joules),
        ]
    }

    pub fn xids(&self) -> Markup {
        let Ok(past) = self.past else {
            return html! {};
        };
        let row = |xid: &Event| {
            let mut gpus = self.view.gpus.iter();
            let gpu = match gpus.find(|state| Some(&state.gpu.uuid) == xid.gpu.as_ref()) {
                Some(state) => Some(self.gpu_link(state)),
                None => xid.gpu.as_ref().and_then(|uuid| text(uuid.as_str())),
            };
            [
                gpu,
                xid.code.and_then(text),
                text(&xid.message),
                Some(self.ago(xid.time)),
            ]
        };
        html! {
            section #xids {
                h2 { "Recent XIDs" }
                (table(["GPU", "XID", "Meaning", "Seen"], past.xids.iter().map(row).collect()))
                @if past.xids.is_empty() { p.note { "None recorded." } }
                @if past.xids.len() == XIDS as usize {
                    p.note { "For all: " code { "gpuvitals sql 'SELECT * FROM events'" } }
                }
            }
        }
    }
}
