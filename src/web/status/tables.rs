//! The page's benchmarks, workloads and XIDs.

use maud::{Markup, html};

use super::history::XIDS;
use super::page::{Page, duration};
use super::present::{Card, Outcome};
use crate::model::catalogue::workloads::{BUSY, ENERGY, HELD, INFO, MEMORY_USED, PROCESSES};
use crate::model::{Event, Metric, Sample, Unit, Verdict, readable};

/// An absent cell is left empty. On a phone, each cell stands beside its column's name.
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
    /// The overview lists only what is not healthy.
    pub fn benchmarks(&self) -> Markup {
        let (mut rows, mut unlisted, mut untested) = (Vec::new(), Vec::new(), Vec::new());
        for card in &self.present.cards {
            untested.extend(card.outcomes().next().is_none().then_some(card));
            let mut outcomes: Vec<Outcome> = card.outcomes().collect();
            outcomes.sort_by_key(|outcome| outcome.verdict == Verdict::Healthy);
            for outcome in outcomes {
                if outcome.verdict == Verdict::Healthy && !self.present.is_close_up {
                    unlisted.push(outcome.finished);
                } else {
                    rows.push(self.benchmark(card, &outcome));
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
                        @for card in untested { (self.gpu_link(card)) ", " }
                        "which " code { "gpuvitals bench" } " would measure now."
                    }
                }
            }
        }
    }

    fn benchmark(&self, card: &Card, outcome: &Outcome) -> [Option<Markup>; 7] {
        let is_healthy = outcome.verdict == Verdict::Healthy;
        let past = self.past.ok();
        let reason = past.and_then(|past| past.reason(&card.gpu.uuid, outcome.benchmark));
        [
            Some(self.gpu_link(card)),
            text(outcome.benchmark),
            Some(
                html! { span.tag.good[is_healthy].bad[!is_healthy] { (outcome.verdict.as_str()) } },
            ),
            (outcome.value).and_then(|result| text(readable(result.value, result.metric.unit))),
            (outcome.peak_share).and_then(|share| text(readable(share, Unit::Ratio))),
            reason.and_then(text),
            Some(self.ago(outcome.finished)),
        ]
    }

    pub fn workloads(&self) -> Markup {
        let mut rows = Vec::new();
        for card in &self.present.cards {
            rows.extend(card.all(&INFO).map(|info| self.workload(card, info)));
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

    fn workload(&self, card: &Card, info: &Sample) -> [Option<Markup>; 8] {
        let [kind, name, namespace, container] = [0, 1, 2, 3].map(|at| &*info.labels[at]);
        let amount = |metric: &'static Metric| {
            let value = card.value_by(metric, &[kind, name, namespace, container])?;
            text(match metric.unit {
                Unit::Seconds => duration(value),
                unit => readable(value, unit),
            })
        };
        let title = html! {
            @if !namespace.is_empty() { (namespace) "/" }
            (name)
            @if !container.is_empty() { " " small { (container) } }
        };
        [
            Some(self.gpu_link(card)),
            Some(title),
            text(kind),
            amount(&PROCESSES),
            amount(&MEMORY_USED),
            amount(&HELD),
            amount(&BUSY),
            amount(&ENERGY),
        ]
    }

    pub fn xids(&self) -> Markup {
        let Ok(past) = self.past else {
            return html! {};
        };
        let row = |xid: &Event| {
            let mut cards = self.present.cards.iter();
            let gpu = match cards.find(|card| Some(&card.gpu.uuid) == xid.gpu.as_ref()) {
                Some(card) => Some(self.gpu_link(card)),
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
