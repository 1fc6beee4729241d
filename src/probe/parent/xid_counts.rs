//! XID errors: what they mean, and counting each once although two sources report it.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::catalogue::readings::{XID_ERRORS, XID_LAST, XID_TIMESTAMP};
use crate::model::{Moment, Sample};

/// These have a series from the start, so that `increase` sees the first one.
pub const HARDWARE_FAULTS: [u32; 13] = [48, 62, 63, 64, 74, 79, 92, 94, 95, 119, 120, 140, 143];
/// Real codes end far below this. The others are counted under it, so that series stay bounded.
const UNKNOWN: u32 = 999;
/// The two sources report one error within this time.
const ECHO: Duration = Duration::from_secs(5);

pub fn meaning(code: u32) -> &'static str {
    match code {
        0 => "none",
        8 => "GPU stopped processing",
        13 => "graphics engine exception, mostly a program's fault",
        31 => "memory page fault, mostly a program's fault",
        32 => "corrupt command stream",
        38 => "driver firmware error",
        43 => "a program's work was stopped after its fault",
        45 => "work cleaned up after an earlier error or a kill",
        48 => "uncorrectable ECC error",
        54 => "auxiliary power is not connected",
        56 => "display engine error",
        61 => "microcontroller warning",
        62 => "microcontroller halted",
        63 => "memory row or page set aside after ECC errors",
        64 => "memory row or page could not be set aside",
        68 => "video decoder exception",
        69 => "graphics engine class error",
        74 | 144..=150 => "NVLink error",
        79 => "GPU has fallen off the bus",
        92 => "many correctable ECC errors",
        94 => "contained memory error",
        95 => "uncontained memory error",
        109 => "context switch timed out",
        110 => "security fault",
        119 => "GSP firmware did not answer",
        120 => "GSP firmware error",
        121 => "corrected error on the link to the CPU",
        140 => "ECC error without recovery",
        143 => "GPU failed to initialize",
        154 => "the recovery action has changed",
        _ => "see NVIDIA's XID catalog",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XidSource {
    Nvml,
    KernelLog,
}

/// One GPU's XIDs.
#[derive(Debug, Default)]
pub struct Xids {
    /// Whether NVML has ever taken the subscription, so that a count of 0 means something.
    pub listening: bool,
    codes: BTreeMap<u32, Tally>,
    last: u32,
}

#[derive(Debug, Default)]
struct Tally {
    count: u64,
    at: Moment,
    /// How many more of the recent errors NVML has reported than the kernel log.
    lead: i64,
}

impl Xids {
    /// The code under which the error was counted; `None` if the other witness had reported it.
    pub fn add(&mut self, code: u32, source: XidSource, now: Moment) -> Option<u32> {
        let code = if code == 0 {
            UNKNOWN
        } else {
            code.min(UNKNOWN)
        };
        let tally = self.codes.entry(code).or_default();
        if now.since(tally.at) > ECHO {
            tally.lead = 0;
        }
        let step = if source == XidSource::Nvml { 1 } else { -1 };
        let is_echo = tally.lead * step < 0;
        tally.lead += step;
        if is_echo {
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
            let unseen = HARDWARE_FAULTS
                .iter()
                .filter(|code| !self.codes.contains_key(code));
            samples.extend(unseen.map(|&code| count(code, 0)));
        }
        for (&code, tally) in &self.codes {
            let labels = vec![code.to_string().into(), meaning(code).into()];
            samples.push(count(code, tally.count));
            samples.push(Sample::labelled(
                &XID_TIMESTAMP,
                labels,
                tally.at.wall.as_seconds(),
            ));
        }
        if !samples.is_empty() {
            let labels = vec![meaning(self.last).into()];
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
