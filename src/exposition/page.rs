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
    /// The label names and values of the family being written.
    labels: Vec<u8>,
    values: Vec<f64>,
    forms: HashMap<&'static str, Form>,
    /// Those of the last page that this one has not used yet.
    last_forms: HashMap<&'static str, Form>,
}

/// An encoded family in which each value is 0.
#[derive(Debug)]
struct Form {
    labels: Vec<u8>,
    text: String,
    /// Where each 0 is.
    blanks: Vec<usize>,
}

impl Page {
    pub fn begin(&mut self) {
        self.text = String::with_capacity(self.last_length + self.last_length / 16);
        self.last_forms = take(&mut self.forms);
        self.forms.reserve(self.last_forms.len());
    }

    /// A label with an empty value is left out: to Prometheus that is the same.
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
        let form = match self.last_forms.remove(name) {
            Some(form) if form.labels == self.labels => Ok(form),
            _ => Form::encode(name, kind, help, &self.labels),
        };
        self.labels.clear();
        let values = self.values.drain(..);
        let form = form?;
        let mut copied = 0;
        for (&blank, value) in form.blanks.iter().zip(values) {
            if value != 0.0 {
                self.text.push_str(&form.text[copied..blank]);
                write_number(&mut self.text, value);
                copied = blank + 1;
            }
        }
        self.text.push_str(&form.text[copied..]);
        self.forms.insert(name, form);
        Ok(())
    }

    pub fn finish(&mut self) -> String {
        self.last_forms.clear();
        self.last_length = self.text.len();
        take(&mut self.text)
    }
}

impl Form {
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
            blanks: line_ends.map(|(end, _)| end - 1).collect(),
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
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn every_page_is_what_the_encoder_alone_would_write(
            pages in prop::collection::vec(prop::collection::vec(("[a\"\\\\\nÿ]?", -9..9), 1..3), 1..20)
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
