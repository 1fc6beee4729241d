//! Counts each XID once, although two sources report it.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::catalogue::readings::{XID_ERRORS, XID_LAST, XID_TIMESTAMP};
use crate::model::{HARDWARE_XIDS, Moment, Sample, xid_meaning};

/// Real codes end far below this one. Any other code is counted as this one, so that the number of
/// series stays bounded.
const UNKNOWN: u32 = 999;
/// The two sources report one error within this time.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XidSource {
    Nvml,
    KernelLog,
}

/// `Xids` counts the errors of one GPU by their code.
#[derive(Debug, Default)]
pub struct Xids {
    /// NVML has taken the subscription at some time, so a count of 0 means something.
    pub listening: bool,
    codes: BTreeMap<u32, Tally>,
    last: u32,
}

#[derive(Debug, Default)]
struct Tally {
    count: u64,
    at: Moment,
    /// NVML has reported this many more of the recent errors than the kernel log has.
    lead: i64,
}

impl Xids {
    /// Counts an error, and gives the code under which it was counted. It gives `None` if the other
    /// source has already reported the error.
    pub fn add(&mut self, code: u32, source: XidSource, now: Moment) -> Option<u32> {
        let code = if code == 0 {
            UNKNOWN
        } else {
            code.min(UNKNOWN)
        };
        let tally = self.codes.entry(code).or_default();
        if now.since(tally.at) > DUPLICATE_WINDOW {
            tally.lead = 0;
        }
        let step = if source == XidSource::Nvml { 1 } else { -1 };
        let is_duplicate = tally.lead * step < 0;
        tally.lead += step;
        if is_duplicate {
            return None;
        }
        (tally.count, tally.at, self.last) = (tally.count + 1, now, code);
        Some(code)
    }

    pub fn count(&self, code: u32) -> u64 {
        self.codes.get(&code).map_or(0, |tally| tally.count)
    }

    pub fn samples(&self) -> Vec<Sample> {
        let mut samples = Vec::new();
        let count = |code: u32, count| {
            Sample::labelled(&XID_ERRORS, vec![code.to_string().into()], count as f64)
        };
        if self.listening {
            let unseen = HARDWARE_XIDS
                .iter()
                .filter(|code| !self.codes.contains_key(code));
            samples.extend(unseen.map(|&code| count(code, 0)));
        }
        for (&code, tally) in &self.codes {
            let labels = vec![code.to_string().into(), xid_meaning(code).into()];
            samples.push(count(code, tally.count));
            samples.push(Sample::labelled(
                &XID_TIMESTAMP,
                labels,
                tally.at.wall.as_seconds(),
            ));
        }
        if !samples.is_empty() {
            let labels = vec![xid_meaning(self.last).into()];
            samples.push(Sample::labelled(&XID_LAST, labels, self.last.into()));
        }
        samples
    }
}

#[cfg(test)]
mod tests {
    use super::XidSource::*;
    use super::*;

    #[test]
    fn each_error_counts_once_whoever_reports_it() {
        let cases: [(&[(XidSource, u64)], usize); 5] = [
            (&[(Nvml, 0), (Nvml, 0)], 2),
            (&[(Nvml, 0), (KernelLog, 1)], 1),
            (
                &[
                    (KernelLog, 0),
                    (KernelLog, 0),
                    (Nvml, 0),
                    (Nvml, 1),
                    (Nvml, 1),
                ],
                3,
            ),
            (&[(Nvml, 0), (KernelLog, 0), (KernelLog, 1), (Nvml, 1)], 2),
            (&[(Nvml, 0), (KernelLog, 60)], 2),
        ];
        for (reports, expected) in cases {
            let mut xids = Xids::default();
            let counted = reports.iter().filter_map(|&(source, second)| {
                xids.add(31, source, Moment::default() + Duration::from_secs(second))
            });
            assert_eq!(counted.count(), expected, "{reports:?}");
        }
    }
}
