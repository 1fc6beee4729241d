//! Writes the `/metrics` page in Prometheus's text format.

mod dcgm;
mod page;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use page::Page;

use crate::model::{Gpu, LiveSeries, Metric, Snapshot};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Each variant is a scheme of metric names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Names {
    Native,
    #[value(name = "dcgm-4.8")]
    Dcgm48,
    #[value(name = "dcgm-4.9")]
    Dcgm49,
}

/// Writes the page. It keeps its working space from one scrape to the next.
#[derive(Debug)]
pub struct Exposition {
    names: Vec<Names>,
    /// Only DCGM's series carry the host's name.
    hostname: String,
    page: Page,
}

impl Exposition {
    pub fn new(names: Vec<Names>, hostname: String) -> Self {
        Self {
            names,
            hostname,
            page: Page::default(),
        }
    }

    pub fn render(&mut self, snapshot: &Snapshot) -> prometheus::Result<String> {
        let present = Present::new(snapshot);
        self.page.begin();
        if self.names.contains(&Names::Native) {
            write_native(&mut self.page, &present)?;
        }
        dcgm::write(&mut self.page, &present, &self.names, &self.hostname)?;
        Ok(self.page.finish())
    }
}

/// `Present` indexes the series that have a value now.
struct Present<'a> {
    /// The series are grouped by metric. Going by address is far cheaper than going by name.
    series: Vec<LiveSeries<'a>>,
    /// Each GPU's index N maps to `nvidiaN`.
    devices: BTreeMap<u32, String>,
}

impl<'a> Present<'a> {
    fn new(snapshot: &'a Snapshot) -> Self {
        let mut series = snapshot.series();
        series.sort_by_key(|series| series.metric as *const Metric);
        let indices = snapshot.gpus.iter().map(|state| state.gpu.index);
        let devices = indices.map(|index| (index, format!("nvidia{index}")));
        Self {
            series,
            devices: devices.collect(),
        }
    }

    fn families(&self) -> impl Iterator<Item = &[LiveSeries<'a>]> {
        self.series.chunk_by(|a, b| a.metric == b.metric)
    }

    fn family(&self, metric: &Metric) -> &[LiveSeries<'a>] {
        let address = |series: &LiveSeries| series.metric as *const Metric;
        let all = &self.series;
        let start = all.partition_point(|series| address(series) < metric);
        let end = all.partition_point(|series| address(series) <= metric);
        &all[start..end]
    }

    fn device(&self, gpu: &Gpu) -> &str {
        &self.devices[&gpu.index]
    }

    fn index(&self, gpu: &Gpu) -> &str {
        &self.device(gpu)["nvidia".len()..]
    }
}

fn write_native(page: &mut Page, present: &Present) -> prometheus::Result<()> {
    let mut families: Vec<&[LiveSeries]> = present.families().collect();
    families.sort_unstable_by_key(|family| family[0].metric.name);
    for family in families {
        let metric = family[0].metric;
        for series in family {
            if let Some(gpu) = series.gpu {
                page.label("gpu", present.index(gpu));
                page.label("uuid", gpu.uuid.as_str());
            }
            for (name, value) in metric.labels.iter().zip(series.labels) {
                page.label(name, value);
            }
            page.end_series(series.value);
        }
        page.end_family(metric.name, metric.kind, metric.help)?;
    }
    Ok(())
}
