//! Shortens the probe child's messages.
//!
//! A group mostly has the same series at each read. So after the first time the child sends only
//! their values, and the parent puts the names and labels back.

use std::collections::HashMap;
use std::mem::take;

use super::Group;
use super::protocol::{GpuMessage, Report};
use crate::model::Sample;

/// The codec remembers the last samples that were sent in full, for each GPU index and group. Each
/// end of the pipe keeps one, and passes every message through it.
#[derive(Default)]
pub struct DeltaCodec(HashMap<(u32, Group), Vec<Sample>>);

impl DeltaCodec {
    pub fn shorten(&mut self, index: u32, message: &mut GpuMessage) {
        for report in reports(message) {
            let known = self.0.entry((index, report.group)).or_default();
            let same = |(a, b): (&Sample, &Sample)| a.metric == b.metric && a.labels == b.labels;
            if known.len() == report.samples.len() && known.iter().zip(&report.samples).all(same) {
                let samples = take(&mut report.samples);
                report.values = samples.iter().map(|sample| sample.value).collect();
            } else {
                known.clone_from(&report.samples);
            }
        }
    }

    pub fn restore(&mut self, index: u32, message: &mut GpuMessage) {
        for report in reports(message) {
            let known = self.0.entry((index, report.group)).or_default();
            if report.values.is_empty() {
                known.clone_from(&report.samples);
            } else if report.values.len() == known.len() {
                let pairs = known.iter().cloned().zip(take(&mut report.values));
                report.samples = pairs.map(|(old, value)| Sample { value, ..old }).collect();
            }
        }
    }
}

fn reports(message: &mut GpuMessage) -> &mut [Report] {
    match message {
        GpuMessage::Tick(_, reports) | GpuMessage::Slow(_, reports, _) => reports,
        _ => &mut [],
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::model::Moment;
    use crate::model::catalogue::readings::{FAN_SPEED, POWER, TEMPERATURE};

    #[test]
    fn samples_arrive_as_they_were_read_while_series_and_children_change() {
        let (mut random, mut shortened) = (StdRng::seed_from_u64(1), 0);
        let (mut child, mut parent) = (DeltaCodec::default(), DeltaCodec::default());
        for tick in 0..2000 {
            let fan = vec![random.random_ratio(1, 9).to_string().into()];
            let mut samples = vec![
                Sample::new([&POWER, &TEMPERATURE][tick / 50 % 2], random.random()),
                Sample::labelled(&FAN_SPEED, fan, random.random()),
            ];
            samples.truncate(random.random_range(0..20));
            let report = Report {
                group: Group::ALL[random.random_range(0..2)],
                took: Default::default(),
                samples: samples.clone(),
                values: Vec::new(),
                gaps: Vec::new(),
            };
            if tick % 77 == 0 {
                child = DeltaCodec::default();
            }
            let index = random.random_range(0..2);
            let mut message = GpuMessage::Tick(Moment::default(), vec![report]);
            child.shorten(index, &mut message);
            let line = serde_json::to_string(&message).unwrap();
            shortened += usize::from(line.contains("values"));
            let mut message = serde_json::from_str(&line).unwrap();
            parent.restore(index, &mut message);
            assert_eq!(reports(&mut message)[0].samples, samples);
        }
        assert!(shortened > 800, "{shortened}");
    }
}
