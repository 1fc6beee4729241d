//! The present: each source's latest values, their expiry, and what derives from them.
//!
//! It does no I/O and reads no clock; callers pass the time.

mod load;
#[cfg(test)]
mod tests;
mod window;

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use load::{Load, TRACKED};
pub use window::Window;

use crate::health::{Fault, hang};
use crate::model::catalogue::{derived, workloads};
use crate::model::{
    DriverState, Frame, Gpu, Labels, Metric, Moment, Record, Source, Uuid, stale_after,
};

/// One series' present value.
#[derive(Clone, Copy, Debug)]
pub struct LiveSeries<'a> {
    pub metric: &'static Metric,
    /// `None` for the host's series.
    pub gpu: Option<&'a Gpu>,
    /// In the order of [`Metric::labels`].
    pub labels: &'a [Cow<'static, str>],
    pub value: f64,
}

impl LiveSeries<'_> {
    /// The value of one of the metric's own labels; empty if it has no such label.
    pub fn label(&self, name: &str) -> &str {
        let position = self.metric.labels.iter().position(|own| *own == name);
        position.map_or("", |position| &self.labels[position])
    }
}

#[derive(Debug)]
pub struct LoadMonitor {
    interval: Duration,
    driver: Option<DriverState>,
    inventory: Vec<Gpu>,
    gpus: HashMap<Uuid, GpuState>,
    host: BTreeMap<Source, Frame>,
}

#[derive(Debug, Default)]
struct GpuState {
    info: Labels,
    frames: BTreeMap<Source, Frame>,
    load: Load,
}

impl GpuState {
    /// The labels of each workload that has a process on the GPU.
    fn users(&self) -> impl Iterator<Item = &[Cow<'static, str>]> {
        let frame = self.frames.get(&Source::Workloads);
        let samples = frame.into_iter().flat_map(|frame| &frame.samples);
        let using = samples.filter(|each| each.metric == &workloads::PROCESSES && each.value > 0.0);
        using.map(|sample| &*sample.labels)
    }
}

impl LoadMonitor {
    /// `interval` is the time between two readings of a GPU.
    pub fn new(interval: Duration) -> Self {
        Self {
            interval,
            driver: None,
            inventory: Vec::new(),
            gpus: HashMap::new(),
            host: BTreeMap::new(),
        }
    }

    /// Takes a frame of readings into the averages and peaks, and adds the GPU's busy time to it.
    /// It comes before [`Self::observe`], so that the history can store the frame in between.
    pub fn integrate(&mut self, frame: &mut Frame) {
        let (interval, stale_after) = (self.interval, stale_after(self.interval));
        if let (Source::Readings, Some(gpu)) = (frame.source, &frame.gpu) {
            self.state(gpu).load.add(frame, interval, stale_after);
        }
    }

    /// Keeps a record as the latest of its kind.
    pub fn observe(&mut self, record: Record) {
        match record {
            Record::Driver(state) => self.driver = Some(state),
            Record::Inventory(gpus) => {
                self.gpus
                    .retain(|uuid, _| gpus.iter().any(|gpu| gpu.uuid == *uuid));
                for gpu in &gpus {
                    self.state(&gpu.uuid).info = info_labels(gpu);
                }
                self.inventory = gpus;
            }
            Record::Frame(frame) => {
                let frames = match &frame.gpu {
                    None => &mut self.host,
                    Some(gpu) => &mut self.state(gpu).frames,
                };
                frames.insert(frame.source, frame);
            }
            Record::Occupancy { .. }
            | Record::Event(_)
            | Record::Benchmark(_)
            | Record::Run(_)
            | Record::Usage(_) => {}
        }
    }

    /// `None` until the probe has first tried the driver.
    pub fn driver(&self) -> Option<&DriverState> {
        self.driver.as_ref()
    }

    /// Whether every GPU has answered once, or the driver is known to be down.
    pub fn has_first_readings(&self) -> bool {
        let answered = |gpu: &Gpu| {
            let state = self.gpus.get(&gpu.uuid);
            state.is_some_and(|state| state.frames.contains_key(&Source::Readings))
        };
        match self.driver {
            None => false,
            Some(DriverState::Up) => self.inventory.iter().all(answered),
            Some(DriverState::Down { .. }) => true,
        }
    }

    /// The selected GPUs by index, lost ones included.
    pub fn inventory(&self) -> &[Gpu] {
        &self.inventory
    }

    /// The GPU's latest readings, while they are fresh.
    pub fn readings(&self, gpu: &Uuid, now: Moment) -> Option<&Frame> {
        let frame = self.gpus.get(gpu)?.frames.get(&Source::Readings)?;
        self.is_fresh(frame.at, now).then_some(frame)
    }

    /// The time-weighted mean of utilization, memory used, temperature or power. It is `None` for
    /// any other reading, an unknown GPU, or a window without samples.
    pub fn average(
        &self,
        gpu: &Uuid,
        reading: &Metric,
        window: Window,
        now: Moment,
    ) -> Option<f64> {
        self.gpus.get(gpu)?.load.average(reading, window, now)
    }

    /// The highest value in the last minute, of the readings that [`Self::average`] takes.
    pub fn peak(&self, gpu: &Uuid, reading: &Metric, now: Moment) -> Option<f64> {
        self.gpus.get(gpu)?.load.peak(reading, now)
    }

    /// Every series that has a value now: the host's, then each GPU's in the order of the inventory.
    pub fn series(&self, now: Moment) -> Vec<LiveSeries<'_>> {
        const VERSION: &[Cow<str>] = &[Cow::Borrowed(env!("CARGO_PKG_VERSION"))];
        let host = |metric, labels, value| LiveSeries {
            metric,
            gpu: None,
            labels,
            value,
        };
        let driver_up = self.driver == Some(DriverState::Up);
        let mut all = vec![
            host(&derived::DRIVER_UP, &[], f64::from(driver_up)),
            host(&derived::BUILD, VERSION, 1.0),
        ];
        self.add_frames(&mut all, None, &self.host, now);
        for gpu in &self.inventory {
            if let Some(state) = self.gpus.get(&gpu.uuid) {
                self.add_frames(&mut all, Some(gpu), &state.frames, now);
                self.add_derived(&mut all, gpu, state, now);
            }
        }
        all
    }

    fn add_frames<'a>(
        &self,
        all: &mut Vec<LiveSeries<'a>>,
        gpu: Option<&'a Gpu>,
        frames: &'a BTreeMap<Source, Frame>,
        now: Moment,
    ) {
        for frame in frames.values() {
            if frame.source != Source::Readings || self.is_fresh(frame.at, now) {
                all.extend(frame.samples.iter().map(|sample| LiveSeries {
                    metric: sample.metric,
                    gpu,
                    labels: &sample.labels,
                    value: sample.value,
                }));
            }
        }
    }

    fn add_derived<'a>(
        &self,
        all: &mut Vec<LiveSeries<'a>>,
        gpu: &'a Gpu,
        state: &'a GpuState,
        now: Moment,
    ) {
        let mut add = |metric, labels, value: Option<f64>| {
            all.extend(value.map(|value| LiveSeries {
                metric,
                gpu: Some(gpu),
                labels,
                value,
            }));
        };
        let answered = state.frames.get(&Source::Readings).map(|frame| frame.at);
        let up = answered.is_some_and(|at| self.is_fresh(at, now));
        add(&derived::UP, &[], Some(f64::from(up)));
        add(&derived::INFO, &state.info, Some(1.0));
        let timestamp = answered.map(|at| at.wall.as_seconds());
        add(&derived::SAMPLE_TIMESTAMP, &[], timestamp);
        if !up {
            return;
        }
        let is_hung = self.is_hung(state, now);
        add(
            &derived::FAULT,
            Fault::JobHang.labels(),
            is_hung.then_some(1.0),
        );
        for tracked in &TRACKED {
            for window in Window::ALL {
                let average = state.load.average(tracked.reading, window, now);
                add(tracked.average, window.labels(), average);
            }
            if let Some(peak) = tracked.peak {
                add(peak, &[], state.load.peak(tracked.reading, now));
            }
        }
    }

    /// A GPU's job is on this GPU, and on every other where one of its workloads has a process.
    fn is_hung(&self, state: &GpuState, now: Moment) -> bool {
        let shares =
            |other: &&GpuState| state.users().any(|own| other.users().any(|its| its == own));
        let job = [state].into_iter().chain(self.gpus.values().filter(shares));
        hang::is_hung(job.map(|gpu| &gpu.load.stall), now.monotonic)
    }

    fn state(&mut self, gpu: &Uuid) -> &mut GpuState {
        self.gpus.entry(gpu.clone()).or_default()
    }

    fn is_fresh(&self, at: Moment, now: Moment) -> bool {
        now.since(at) < stale_after(self.interval)
    }
}

fn info_labels(gpu: &Gpu) -> Labels {
    let minor = gpu.minor.map(|minor| minor.to_string());
    vec![
        gpu.name.clone().into(),
        gpu.driver_version.clone().into(),
        gpu.pci_bus_id.clone().unwrap_or_default().into(),
        minor.unwrap_or_default().into(),
    ]
}

/// A [`LoadMonitor`] that threads share. Every scrape takes the lock, so hold it briefly.
#[derive(Clone, Debug)]
pub struct SharedMonitor(Arc<Mutex<LoadMonitor>>);

impl SharedMonitor {
    pub fn new(interval: Duration) -> Self {
        Self(Arc::new(Mutex::new(LoadMonitor::new(interval))))
    }

    pub fn lock(&self) -> MutexGuard<'_, LoadMonitor> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
