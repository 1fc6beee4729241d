//! Keeps what the parent knows of one GPU: the latest values of each group, and the counts.

use std::collections::BTreeMap;
use std::time::Duration;

use super::xid_counts::{XidSource, Xids};
use crate::model::catalogue::readings::READ_FAILURES;
use crate::model::{Moment, Sample};
use crate::probe::protocol::Report;
use crate::probe::{Failure, Group};

/// At most this many XIDs of one GPU become events in a minute, though all are counted.
const EVENTS_A_MINUTE: u32 = 60;

/// Each group has a count of its reads, and the time that they took.
pub type Reads = BTreeMap<Group, (u64, Duration)>;

#[derive(Default)]
pub struct State {
    /// The GPU last gave readings at this time. Until it has, this is when it was first listed.
    pub last_answer: Moment,
    pub down: bool,
    /// The GPU has given readings to the present child.
    pub has_answered: bool,
    pub xids: Xids,
    /// The counts have changed since they were last sent.
    pub changed: bool,
    /// Each group's latest values are kept with the time of their read.
    groups: BTreeMap<Group, (Moment, Vec<Sample>)>,
    last_tick: Moment,
    /// The pair has the start of the present minute, and the number of XIDs in it.
    events: (Moment, u32),
    failures: BTreeMap<(Group, &'static str), u64>,
}

impl State {
    pub fn new(last_answer: Moment) -> Self {
        Self {
            last_answer,
            ..Self::default()
        }
    }

    pub fn keep(&mut self, at: Moment, reports: Vec<Report>, reads: &mut Reads) {
        for report in reports {
            let (count, took) = reads.entry(report.group).or_default();
            (*count, *took) = (*count + 1, *took + report.took);
            for gap in &report.gaps {
                self.count(report.group, gap.failure);
            }
            self.groups.insert(report.group, (at, report.samples));
        }
    }

    pub fn count(&mut self, group: Group, failure: Failure) {
        if !failure.is_absence() {
            *self.failures.entry((group, failure.reason())).or_default() += 1;
            self.changed = true;
        }
    }

    /// Gives the values of every group that was read recently enough.
    pub fn fresh(&mut self, now: Moment, interval: Duration) -> Vec<Sample> {
        // After a pause of the whole GPU, old values are no fault of their group.
        let steady = now.since(std::mem::replace(&mut self.last_tick, now)) <= interval * 2;
        let old =
            |group: &Group, (at, _): &mut (Moment, _)| now.since(*at) >= group.lifetime(interval);
        for (group, _) in self.groups.extract_if(.., old).filter(|_| steady) {
            *self.failures.entry((group, "stalled")).or_default() += 1;
            self.changed = true;
        }
        merge(
            self.groups
                .iter()
                .map(|(group, (_, samples))| (*group, samples)),
        )
    }

    /// Counts an XID, and gives its code if it is to be an event too.
    pub fn xid(&mut self, code: u32, source: XidSource, now: Moment) -> Option<u32> {
        let code = self.xids.add(code, source, now)?;
        self.changed = true;
        if now.since(self.events.0) > Duration::from_secs(60) {
            self.events = (now, 0);
        }
        self.events.1 += 1;
        // A flood of one code must not hide the first error of another.
        (self.events.1 <= EVENTS_A_MINUTE || self.xids.count(code) == 1).then_some(code)
    }

    pub fn counts(&self) -> Vec<Sample> {
        let mut samples = self.xids.samples();
        samples.extend(self.failures.iter().map(|(&(group, reason), &count)| {
            let labels = vec![group.name().into(), reason.into()];
            Sample::labelled(&READ_FAILURES, labels, count as f64)
        }));
        samples
    }
}

/// Merges the groups' samples into those of one frame. The groups must come in their order, so that
/// GPM's mean of the PCIe traffic displaces the 20 ms sample.
pub fn merge<'a>(groups: impl Iterator<Item = (Group, &'a Vec<Sample>)>) -> Vec<Sample> {
    let mut merged: Vec<Sample> = Vec::new();
    for (group, samples) in groups {
        for sample in samples {
            if group != Group::Pcie || merged.iter().all(|other| other.metric != sample.metric) {
                merged.push(sample.clone());
            }
        }
    }
    merged
}
