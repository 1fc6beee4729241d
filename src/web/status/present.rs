//! A copy of the monitor's values, and what in them needs attention.

use std::time::Duration;

use crate::model::catalogue::{bench, derived, history, readings, workloads};
use crate::model::{DriverState, Gpu, Metric, Moment, Sample, Timestamp, Verdict};
use crate::monitor::SharedMonitor;
use crate::probe::HARDWARE_FAULTS;

/// For this long, an XID that points to the hardware marks its GPU.
const XID_MEMORY: Duration = Duration::from_secs(24 * 3600);

pub struct Present {
    pub now: Timestamp,
    /// Whether the page is that of one GPU.
    pub is_close_up: bool,
    /// What is wrong with the host.
    pub problems: Vec<String>,
    pub cards: Vec<Card>,
}

pub struct Card {
    pub gpu: Gpu,
    samples: Vec<Sample>,
}

/// The last result of one benchmark.
pub struct Outcome<'a> {
    pub benchmark: &'a str,
    pub verdict: Verdict,
    pub value: Option<&'a Sample>,
    pub peak_share: Option<f64>,
    pub finished: Timestamp,
}

impl Present {
    pub fn of(monitor: &SharedMonitor, now: Moment, chosen: Option<u32>) -> Self {
        let monitor = monitor.lock();
        let gpus = monitor.inventory().iter();
        let gpus = gpus.filter(|gpu| chosen.is_none_or(|index| index == gpu.index));
        let card = |gpu: &Gpu| Card {
            gpu: gpu.clone(),
            samples: Vec::new(),
        };
        let mut cards: Vec<Card> = gpus.map(card).collect();
        let mut problems = Vec::new();
        if let Some(DriverState::Down { problem }) = monitor.driver() {
            problems.push(format!("The driver is down: {problem}"));
        }
        for series in monitor.series(now) {
            let is_its = |card: &&mut Card| series.gpu.is_some_and(|gpu| gpu.uuid == card.gpu.uuid);
            if let Some(card) = cards.iter_mut().find(is_its) {
                let sample = Sample::labelled(series.metric, series.labels.into(), series.value);
                card.samples.push(sample);
            } else if *series.metric == history::UP && series.value == 0.0 {
                problems.push("The history cannot be written. The log has the cause.".into());
            } else if *series.metric == readings::MISSING_DEVICE {
                problems.push(format!(
                    "The driver does not list the GPU at {}. Run gpuvitals doctor.",
                    series.label("pci_bus_id")
                ));
            }
        }
        Self {
            now: now.wall,
            is_close_up: chosen.is_some(),
            problems,
            cards,
        }
    }
}

impl Card {
    pub fn all(&self, metric: &'static Metric) -> impl Iterator<Item = &Sample> {
        (self.samples.iter()).filter(move |sample| sample.metric == metric)
    }

    /// The sample whose labels start with these.
    fn sample(&self, metric: &'static Metric, labels: &[impl AsRef<str>]) -> Option<&Sample> {
        self.all(metric).find(|sample| {
            let mut pairs = sample.labels.iter().zip(labels);
            pairs.all(|(own, wanted)| own == wanted.as_ref())
        })
    }

    pub fn value_by(&self, metric: &'static Metric, labels: &[impl AsRef<str>]) -> Option<f64> {
        Some(self.sample(metric, labels)?.value)
    }

    pub fn value(&self, metric: &'static Metric) -> Option<f64> {
        Some(self.all(metric).next()?.value)
    }

    fn has(&self, metric: &'static Metric, labels: &[&str]) -> bool {
        self.value_by(metric, labels)
            .is_some_and(|value| value > 0.0)
    }

    pub fn outcomes(&self) -> impl Iterator<Item = Outcome<'_>> {
        self.all(&bench::TIMESTAMP).map(|time| {
            let name = [&*time.labels[0]];
            let kinds = [&bench::BANDWIDTH, &bench::FLOPS, &bench::LATENCY];
            let value = kinds.into_iter().find_map(|kind| self.sample(kind, &name));
            Outcome {
                benchmark: name[0],
                verdict: match value {
                    _ if self.has(&bench::HEALTHY, &name) => Verdict::Healthy,
                    Some(_) => Verdict::Slow,
                    None => Verdict::Wrong,
                },
                value,
                peak_share: self.value_by(&bench::PEAK_SHARE, &name),
                finished: timestamp(time),
            }
        })
    }

    /// What the GPU is doing, if it answers.
    pub fn activity(&self) -> Option<&'static str> {
        self.has(&derived::UP, &[])
            .then(|| match self.value(&readings::UTILIZATION) {
                _ if self.has(&bench::RUNNING, &[]) => "benchmarking",
                _ if self.has(&readings::SUSPENDED, &[]) => "asleep",
                Some(0.0) if self.has(&workloads::ALLOCATION, &[]) => "held, idle",
                Some(0.0) => "idle",
                Some(_) => "busy",
                None if self.has(&readings::MIG_ENABLED, &[]) => "MIG",
                None => "up",
            })
    }

    /// A few words for each thing that needs attention.
    pub fn faults(&self, now: Timestamp) -> Vec<String> {
        use readings::*;
        let judged = |verdict| self.outcomes().any(|outcome| outcome.verdict == verdict);
        let throttled = |reason| self.has(&THROTTLED, &[reason]);
        let is_hot = throttled("sw_thermal") || throttled("hw_thermal");
        let is_braked = throttled("hw_power_brake") || throttled("hw_slowdown") && !is_hot;
        let lanes = self.value(&PCIE_WIDTH).zip(self.value(&PCIE_WIDTH_MAX));
        // An idle GPU may narrow its link, and one without a bridge has all its NVLinks down.
        let is_narrow = self.has(&UTILIZATION, &[]) && lanes.is_some_and(|(now, most)| now < most);
        let has_link = |state| self.all(&NVLINK_UP).any(|link| link.value == state);
        let needs_reset = [&RECOVERY_ACTION, &REMAP_PENDING, &RETIREMENT_PENDING];
        let needs_reset = needs_reset.into_iter().any(|flag| self.has(flag, &[]));
        let signs = [
            (self.activity().is_none(), "down"),
            (judged(Verdict::Wrong), "wrong results"),
            (judged(Verdict::Slow), "slow"),
            (
                self.has(&ECC_ERRORS, &["uncorrectable"]),
                "uncorrectable ECC",
            ),
            (self.has(&REMAP_FAILED, &[]), "row remap failed"),
            (needs_reset, "needs a reset"),
            (is_hot, "throttled by heat"),
            (is_braked, "hardware slowdown"),
            (is_narrow, "narrow PCIe link"),
            (has_link(0.0) && has_link(1.0), "NVLink down"),
        ];
        let signs = signs.into_iter().filter(|(shows, _)| *shows);
        let xids = self.all(&XID_TIMESTAMP).filter(|xid| {
            let code = xid.labels[0].parse();
            code.is_ok_and(|code| HARDWARE_FAULTS.contains(&code))
                && now.since(timestamp(xid)).unwrap_or_default() < XID_MEMORY
        });
        let xids = xids.map(|xid| format!("XID {}", xid.labels[0]));
        let warnings = self.all(&derived::FAULT);
        let warnings = warnings.map(|fault| fault.labels[0].replace('_', " "));
        let signs = signs.map(|(_, text)| text.into());
        signs.chain(xids).chain(warnings).collect()
    }
}

fn timestamp(seconds: &Sample) -> Timestamp {
    Timestamp((seconds.value * 1e3).round() as i64)
}
