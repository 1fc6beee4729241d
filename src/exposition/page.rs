//! Writes a page through the prometheus crate's encoder, one family at a time.
//!
//! Values change from scrape to scrape, but names and labels hardly ever do. So a family is encoded
//! again only when its labels differ, and each scrape puts its values into those lines.

use std::collections::HashMap;
use std::fmt::Write;
use std::mem::take;

use prometheus::TextEncoder;
use prometheus::proto::{LabelPair, Metric, MetricFamily, MetricType};

use crate::model::Kind;

// No UTF-8 text has these bytes.
const END_OF_TEXT: u8 = 0xff;
const END_OF_SERIES: u8 = 0xfe;

#[derive(Debug, Default)]
pub(super) struct Page {
    text: String,
    last_length: usize,
    /// The family that is being written has these label names and values.
    labels: Vec<u8>,
    values: Vec<f64>,
    templates: HashMap<&'static str, Template>,
    /// The last page had these templates, and the current one has not used them yet.
    last_templates: HashMap<&'static str, Template>,
}

/// A template is an encoded family in which each value is 0.
#[derive(Debug)]
struct Template {
    labels: Vec<u8>,
    text: String,
    /// Each 0 is at one of these positions in the text.
    zeros: Vec<usize>,
}

impl Page {
    pub fn begin(&mut self) {
        self.text = String::with_capacity(self.last_length + self.last_length / 16);
        self.last_templates = take(&mut self.templates);
        self.templates.reserve(self.last_templates.len());
    }

    /// Adds a label to the next series. One with an empty value is left out, since to Prometheus
    /// that is the same.
    pub fn label(&mut self, name: &str, value: &str) {
        if !value.is_empty() {
            for text in [name, value] {
                self.labels.extend_from_slice(text.as_bytes());
                self.labels.push(END_OF_TEXT);
            }
        }
    }

    /// Adds a series with the labels given since the last call.
    pub fn end_series(&mut self, value: f64) {
        self.labels.push(END_OF_SERIES);
        self.values.push(value);
    }

    /// Writes the series added since the last call, if there are any.
    pub fn end_family(
        &mut self,
        name: &'static str,
        kind: Kind,
        help: &str,
    ) -> prometheus::Result<()> {
        if self.values.is_empty() {
            return Ok(());
        }
        let template = match self.last_templates.remove(name) {
            Some(template) if template.labels == self.labels => Ok(template),
            _ => Template::encode(name, kind, help, &self.labels),
        };
        self.labels.clear();
        let values = self.values.drain(..);
        let template = template?;
        let mut copied = 0;
        for (&zero, value) in template.zeros.iter().zip(values) {
            if value != 0.0 {
                self.text.push_str(&template.text[copied..zero]);
                write_number(&mut self.text, value);
                copied = zero + 1;
            }
        }
        self.text.push_str(&template.text[copied..]);
        self.templates.insert(name, template);
        Ok(())
    }

    pub fn finish(&mut self) -> String {
        self.last_templates.clear();
        self.last_length = self.text.len();
        take(&mut self.text)
    }
}

impl Template {
    fn encode(name: &str, kind: Kind, help: &str, labels: &[u8]) -> prometheus::Result<Self> {
        let series = labels.split_inclusive(|&byte| byte == END_OF_SERIES);
        let mut family = MetricFamily::default();
        family.set_name(name.into());
        family.set_help(help.into());
        family.set_field_type(match kind {
            Kind::Gauge => MetricType::GAUGE,
            Kind::Counter => MetricType::COUNTER,
        });
        family.set_metric(series.map(labelled).collect());
        let mut text = TextEncoder.encode_to_string(&[family])?;
        text.shrink_to_fit();
        // HELP and TYPE come first.
        let line_ends = text.match_indices('\n').skip(2);
        Ok(Self {
            labels: labels.into(),
            zeros: line_ends.map(|(end, _)| end - 1).collect(),
            text,
        })
    }
}

fn labelled(series: &[u8]) -> Metric {
    let mut texts = series.split(|&byte| byte == END_OF_TEXT);
    let pairs = std::iter::from_fn(|| {
        let mut pair = LabelPair::default();
        pair.set_name(String::from_utf8_lossy(texts.next()?).into());
        pair.set_value(String::from_utf8_lossy(texts.next()?).into());
        Some(pair)
    });
    Metric::from_label(pairs.collect())
}

fn write_number(text: &mut String, value: f64) {
    // Most values are whole, and an integer is far quicker to write. A `String` cannot fail.
    let whole = value as i64;
    let _ = if whole as f64 == value {
        write!(text, "{whole}")
    } else {
        write!(text, "{value}")
    };
}

#[cfg(test)]
mod tests {
    use prometheus::proto::Gauge;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn every_page_is_what_the_encoder_alone_would_write(
            pages in prop::collection::vec(
                prop::collection::vec(("[a\"\\\\\nÿ]?", -9..9), 1..3), 1..20
            )
        ) {
            let mut page = Page::default();
            for series in pages {
                let mut family = MetricFamily::default();
                family.set_name("name".into());
                family.set_help("One\ntwo".into());
                family.set_field_type(MetricType::GAUGE);
                page.begin();
                for (label, quarters) in series {
                    let value = f64::from(quarters) / 4.0;
                    page.label("label", &label);
                    page.end_series(value);

                    let (mut pair, mut gauge) = (LabelPair::default(), Gauge::default());
                    pair.set_name("label".into());
                    pair.set_value(label.clone());
                    gauge.set_value(value);
                    let mut metric = Metric::from_gauge(gauge);
                    metric.set_label(Vec::from_iter((!label.is_empty()).then_some(pair)));
                    family.mut_metric().push(metric);
                }
                page.end_family("name", Kind::Gauge, "One\ntwo").unwrap();
                prop_assert_eq!(page.finish(), TextEncoder.encode_to_string(&[family]).unwrap());
            }
        }
    }
}
