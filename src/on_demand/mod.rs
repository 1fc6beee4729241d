//! Runs the benchmarks that an operator asks for now. It chooses their GPUs, stores their results,
//! and says what they come to.

mod deep;
mod short;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::ensure;
use serde::Serialize;

use crate::bench::deep::Vitals;
use crate::bench::{Baselines, Benchmark, Runner, Settings, Skip, Stop};
use crate::history::{self, Reader};
use crate::model::{BenchResult, Gpu, HARDWARE_XIDS, Selection, Verdict};
use crate::probe::{self, GpuSurvey, Group};
use crate::reservations::Claims;

/// `Progress` keeps whoever waits for the benchmarks informed. Any thread may call it.
pub trait Progress: Sync {
    /// Shows how far the work is. `steps` has the number that are done, and the number in all.
    fn show(&self, title: &str, steps: (u64, u64), message: &str);
    fn warn(&self, line: &str);
    fn is_interrupted(&self) -> bool;
}

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub gpu: Gpu,
    pub results: Vec<BenchResult>,
    /// The GPU cannot run these benchmarks, each for the reason given.
    pub unsupported: BTreeMap<Benchmark, String>,
    /// The error says why results are missing, or were not stored.
    pub error: Option<String>,
    /// NVML showed these values during the deep check.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load: Option<Vitals>,
}

impl Report {
    /// Gives the XIDs of the deep check that point to the hardware.
    pub fn hardware_xids(&self) -> impl Iterator<Item = u32> {
        let seen = |code: &u32| (self.load.iter()).any(|load| load.xids.contains(&(*code).into()));
        HARDWARE_XIDS.into_iter().filter(seen)
    }
}

pub enum Conclusion {
    Healthy,
    /// A GPU is slow or wrong.
    Faulty,
    /// No GPU is slow or wrong, but one could not be benchmarked.
    Incomplete,
}

pub struct OnDemand {
    baselines: Baselines,
    runner: Runner,
    claims: Claims,
    rootfs: PathBuf,
    /// The survey at the start found the chosen GPUs in this state.
    seen: Arc<[GpuSurvey]>,
    /// This many GPUs that should be benchmarked are on the PCI bus, but not listed by the driver.
    missing: usize,
}

impl OnDemand {
    pub fn open(
        gpus: &Selection,
        settings: Settings,
        claims: Claims,
        rootfs: &Path,
    ) -> anyhow::Result<Self> {
        let mut survey = probe::survey(rootfs, Group::USAGE, settings.timeout)?;
        let chosen = gpus.resolve(&survey.inventory())?;
        survey.gpus.retain(|seen| chosen.contains(&seen.gpu));
        survey
            .unlisted
            .retain(|pci_gpu| gpus.is_all() && pci_gpu.binding.is_expected());
        if !settings.force {
            // An unwritable history shows now, and not after the runs.
            history::add_benchmark_results(&settings.data_dir, &[], &[])?;
        }
        Ok(Self {
            baselines: read_baselines(&settings.data_dir)?,
            runner: Runner::new(settings, claims.clone()),
            claims,
            rootfs: rootfs.into(),
            seen: survey.gpus.into(),
            missing: survey.unlisted.len(),
        })
    }

    /// Sums up the reports. A fault outranks everything else. Without one, a GPU that is missing is
    /// an error.
    pub fn conclude(&self, reports: &[Report]) -> anyhow::Result<Conclusion> {
        let is_faulty = |report: &Report| {
            let mut results = report.results.iter();
            results.any(|result| result.verdict != Verdict::Healthy)
                || report.hardware_xids().next().is_some()
        };
        if reports.iter().any(is_faulty) {
            return Ok(Conclusion::Faulty);
        }
        let missing = self.missing;
        ensure!(
            missing == 0,
            "{missing} of the GPUs on the PCI bus are missing from the driver; see `gpuvitals doctor`"
        );
        ensure!(
            !reports.is_empty(),
            "there is no GPU to examine; see `gpuvitals doctor`"
        );
        Ok(match reports.iter().any(|report| report.error.is_some()) {
            true => Conclusion::Incomplete,
            false => Conclusion::Healthy,
        })
    }

    /// Stores a GPU's results, and makes its report.
    fn keep(
        &mut self,
        gpu: Gpu,
        results: Vec<BenchResult>,
        unsupported: BTreeMap<Benchmark, String>,
        stop: Option<Stop>,
    ) -> Report {
        let mut error = stop.as_ref().map(Stop::to_string);
        results
            .iter()
            .for_each(|result| self.baselines.add(result.clone()));
        let settings = &self.runner.settings;
        if results.is_empty() {
            error.get_or_insert_with(|| "it can run none of these benchmarks".into());
        } else if !settings.force
            && let Err(cause) = history::add_benchmark_results(
                &settings.data_dir,
                std::slice::from_ref(&gpu),
                &results,
            )
        {
            error = Some(format!("the results were not stored: {cause}"));
        }
        Report {
            gpu,
            results,
            unsupported,
            error,
            load: None,
        }
    }
}

/// Says why a GPU cannot be benchmarked at all, if it cannot.
fn obstacle(seen: &GpuSurvey) -> Option<Stop> {
    match (&seen.trouble, seen.occupancy.mig) {
        (Some(trouble), _) => Some(Stop::Failed(trouble.clone())),
        (None, Some(true)) => Some(Stop::Skipped(Skip::Mig)),
        (None, _) => None,
    }
}

fn read_baselines(data_dir: &Path) -> Result<Baselines, history::Error> {
    let mut baselines = Baselines::default();
    match Reader::open(data_dir) {
        Err(history::Error::Missing(_)) => {}
        opened => opened?
            .benchmark_results(0)?
            .0
            .into_iter()
            .for_each(|result| baselines.add(result)),
    }
    Ok(baselines)
}
