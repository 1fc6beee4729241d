//! Keeps the present state: each source's latest values, their expiry, and what derives from them.
//!
//! It does no I/O and reads no clock. Callers pass the time.

mod load;
#[cfg(test)]
mod tests;
mod window;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use load::Load;
pub use window::Window;

use crate::model::catalogue::derived;
use crate::model::{
    DriverState, Frame, Gpu, GpuSnapshot, Labels, Metric, Moment, Record, Sample, Samples,
    Snapshot, Source, Uuid, stale_after,
};

#[derive(Debug)]
pub struct LoadMonitor {
    interval: Duration,
    driver: Option<DriverState>,
    inventory: Vec<Gpu>,
    gpus: HashMap<Uuid, GpuState>,
    host: BTreeMap<Source, Arc<Frame>>,
}

#[derive(Debug, Default)]
struct GpuState {
    /// The GPU and its `gpu_info` sample are known once an inventory has listed it.
    identity: Option<(Arc<Gpu>, Sample)>,
    frames: BTreeMap<Source, Arc<Frame>>,
    load: Load,
}

impl LoadMonitor {
    /// Makes a monitor for GPUs that are read once every `interval`.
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
                    let info = Sample::labelled(&derived::INFO, info_labels(gpu), 1.0);
                    self.state(&gpu.uuid).identity = Some((Arc::new(gpu.clone()), info));
                }
                self.inventory = gpus;
            }
            Record::Frame(frame) => {
                let frames = match &frame.gpu {
                    None => &mut self.host,
                    Some(gpu) => &mut self.state(gpu).frames,
                };
                frames.insert(frame.source, Arc::new(frame));
            }
            Record::Occupancy { .. }
            | Record::Event(_)
            | Record::Benchmark(_)
            | Record::Run(_)
            | Record::Usage(_) => {}
        }
    }

    /// Gives the driver's state, or `None` until the probe has first tried it.
    pub fn driver(&self) -> Option<&DriverState> {
        self.driver.as_ref()
    }

    /// Tells whether every GPU has answered once, or the driver is known to be down.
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

    /// Gives the selected GPUs by index, lost ones included.
    pub fn inventory(&self) -> &[Gpu] {
        &self.inventory
    }

    /// Gives the GPU's latest readings while they are fresh.
    pub fn readings(&self, gpu: &Uuid, now: Moment) -> Option<&Frame> {
        let frame = self.gpus.get(gpu)?.frames.get(&Source::Readings)?;
        self.is_fresh(frame.at, now).then_some(frame)
    }

    /// Gives the time-weighted mean of utilization, memory used, temperature or power. It is `None`
    /// for any other reading, an unknown GPU, or a window without samples.
    pub fn average(
        &self,
        gpu: &Uuid,
        reading: &Metric,
        window: Window,
        now: Moment,
    ) -> Option<f64> {
        self.gpus.get(gpu)?.load.average(reading, window, now)
    }

    /// Gives the highest value in the last minute of a reading that [`Self::average`] takes.
    pub fn peak(&self, gpu: &Uuid, reading: &Metric, now: Moment) -> Option<f64> {
        self.gpus.get(gpu)?.load.peak(reading, now)
    }

    /// Gives the readings and what derives from them. The other sources add their parts to it.
    #[doc(hidden)]
    pub fn snapshot(&self, now: Moment) -> Snapshot {
        let driver_up = self.driver == Some(DriverState::Up);
        let version = vec![env!("CARGO_PKG_VERSION").into()];
        let mut samples = Samples::default();
        samples.add(Arc::new([
            Sample::new(&derived::DRIVER_UP, f64::from(driver_up)),
            Sample::labelled(&derived::BUILD, version, 1.0),
        ]));
        self.host
            .values()
            .for_each(|frame| samples.add(frame.clone()));
        let known = self
            .inventory
            .iter()
            .filter_map(|gpu| self.gpus.get(&gpu.uuid));
        Snapshot {
            at: now,
            driver: self.driver.clone(),
            samples,
            gpus: known
                .filter_map(|state| self.snapshot_of(state, now))
                .collect(),
        }
    }

    fn snapshot_of(&self, state: &GpuState, now: Moment) -> Option<GpuSnapshot> {
        let (gpu, info) = state.identity.clone()?;
        let answered = state.frames.get(&Source::Readings).map(|frame| frame.at);
        let is_up = answered.is_some_and(|at| self.is_fresh(at, now));
        let mut own = vec![Sample::new(&derived::UP, f64::from(is_up)), info];
        own.extend(
            answered.map(|at| Sample::new(&derived::SAMPLE_TIMESTAMP, at.wall.as_seconds())),
        );
        if is_up {
            state.load.add_samples(now, &mut own);
        }
        let mut samples = Samples::default();
        let frames = state.frames.values();
        let fresh = frames.filter(|frame| is_up || frame.source != Source::Readings);
        fresh.for_each(|frame| samples.add(frame.clone()));
        samples.add(Arc::new(own));
        Some(GpuSnapshot {
            is_stalled: is_up && state.load.stall.is_lasting(now.monotonic),
            samples,
            ..GpuSnapshot::new(gpu, is_up)
        })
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
