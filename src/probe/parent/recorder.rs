//! Turns the messages of successive probe children into records, and keeps what must outlive a
//! child: the inventory and the counts. It reads no clock, so callers pass the time.

use std::collections::HashMap;
use std::time::Duration;

use super::gpu_state::{Reads, State};
use super::inventory::Inventory;
use super::survey::{HUNG, trouble};
use super::xid_counts::XidSource;
use crate::model::catalogue::readings::*;
use crate::model::{
    DriverState, Event, Frame, Gpu, Moment, Record, Sample, Sink, Source, Uuid, stale_after,
    xid_meaning,
};
use crate::probe::kernel::kmsg::Logged;
use crate::probe::protocol::{GpuMessage, Message};
use crate::probe::{Group, Options};

/// The inventory waits this long for a GPU that has not identified itself.
const IDENTIFY_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Recorder {
    options: Options,
    sink: Sink,
    driver: Option<DriverState>,
    inventory: Inventory,
    attached: Moment,
    published: Option<Vec<Gpu>>,
    /// If this is set, the next inventory drops the GPUs that are gone.
    forget: bool,
    missing: Vec<String>,
    gpus: HashMap<Uuid, State>,
    reads: Reads,
    crashes: u64,
}

impl Recorder {
    pub fn new(options: Options, sink: Sink) -> Self {
        Self {
            options,
            sink,
            driver: None,
            inventory: Inventory::default(),
            attached: Moment::default(),
            published: None,
            forget: false,
            missing: Vec::new(),
            gpus: HashMap::new(),
            reads: Reads::new(),
            crashes: 0,
        }
    }

    pub fn published_gpus(&self) -> &[Gpu] {
        self.published.as_deref().unwrap_or_default()
    }

    pub fn is_attached(&self) -> bool {
        self.inventory.is_attached()
    }

    pub fn is_up(&self, gpu: &Uuid) -> bool {
        self.is_attached() && self.gpus.get(gpu).is_some_and(|state| !state.down)
    }

    /// Tells whether a new child might find more GPUs than the present one reads.
    pub fn is_troubled(&self) -> bool {
        let gpus = self.published_gpus();
        gpus.is_empty() || !self.missing.is_empty() || !gpus.iter().all(|gpu| self.is_up(&gpu.uuid))
    }

    /// Counts the GPUs on the PCI bus that NVML should list and does not.
    pub fn missing(&self) -> usize {
        self.missing.len()
    }

    pub fn forget_gone_gpus(&mut self) {
        self.forget = true;
    }

    /// Notes that the child is gone.
    pub fn detach(&mut self) {
        self.inventory = Inventory::default();
        self.gpus
            .values_mut()
            .for_each(|state| state.has_answered = false);
    }

    pub fn crashed(&mut self, problem: String, now: Moment) {
        self.crashes += 1;
        if self.set_driver(DriverState::Down {
            problem: problem.clone(),
        }) {
            self.event(None, "crash", None, problem, now);
        }
    }

    /// Records the driver's state if it has changed, and tells whether it has.
    pub fn set_driver(&mut self, state: DriverState) -> bool {
        let changed = self.driver.as_ref() != Some(&state);
        if changed {
            self.driver = Some(state.clone());
            (self.sink)(Record::Driver(state));
        }
        changed
    }

    pub fn handle(&mut self, message: Message, now: Moment) {
        let was_complete = self.inventory.is_complete();
        self.inventory.handle(&message);
        if matches!(message, Message::Attached { .. }) {
            self.attached = now;
        }
        if self.inventory.is_complete() && !was_complete {
            self.publish_inventory(now);
        }
        if let Message::Gpu(index, message) = message {
            let by_index = || self.published_gpus().iter().find(|gpu| gpu.index == index);
            let gpu = self.inventory.get(index).or_else(by_index);
            if let Some(gpu) = gpu.filter(|gpu| self.is_selected(gpu)) {
                self.handle_gpu_message(&gpu.uuid.clone(), message, now);
            }
        }
        self.announce(now);
    }

    pub fn logged(&mut self, logged: &Logged, now: Moment) {
        let in_slot = |gpu: &&Gpu| {
            let address = gpu.pci_bus_id.as_deref();
            address.and_then(|address| address.split('.').next()) == Some(&logged.slot)
        };
        if let Some(gpu) = self.published_gpus().iter().find(in_slot) {
            self.xid(&gpu.uuid.clone(), logged.code, XidSource::KernelLog, now);
        }
    }

    /// Notices GPUs that have fallen silent, and sends the counts. Call it about once a second.
    pub fn tick(&mut self, now: Moment) {
        if self.is_attached() && self.is_settled(now) {
            self.publish_inventory(now);
            self.announce(now);
            let stale_after = stale_after(self.options.interval);
            let silent = |state: &State| now.since(state.last_answer).min(now.since(self.attached));
            let hung = self
                .gpus
                .iter()
                .filter(|(_, state)| silent(state) > stale_after);
            for uuid in hung.map(|(uuid, _)| uuid.clone()).collect::<Vec<_>>() {
                self.set_trouble(&uuid, Some(HUNG.into()), now);
            }
        }
        for (uuid, state) in &mut self.gpus {
            if std::mem::take(&mut state.changed) {
                (self.sink)(frame(Source::Probe, Some(uuid), now, state.counts()));
            }
        }
        (self.sink)(frame(Source::Probe, None, now, self.counts()));
    }

    fn is_selected(&self, gpu: &Gpu) -> bool {
        self.options.selection.contains(gpu) || self.gpus.contains_key(&gpu.uuid)
    }

    /// Reports the driver as up once every GPU has had its chance, so that the first scrape is
    /// whole.
    fn announce(&mut self, now: Moment) {
        let has_reported = |state: &State| state.down || state.has_answered;
        let whole = self.inventory.is_complete() && self.gpus.values().all(has_reported);
        let overdue = self.published.is_some() && now.since(self.attached) > IDENTIFY_TIMEOUT;
        if self.is_attached() && (whole || overdue) {
            self.set_driver(DriverState::Up);
        }
    }

    fn is_settled(&self, now: Moment) -> bool {
        self.inventory.is_complete() || now.since(self.attached) > IDENTIFY_TIMEOUT
    }

    /// Sends the inventory if it has changed.
    fn publish_inventory(&mut self, now: Moment) {
        let settled = self.is_settled(now);
        let mut gpus: Vec<Gpu> = self
            .inventory
            .identified()
            .filter(|gpu| self.is_selected(gpu))
            .cloned()
            .collect();
        if !(self.forget && settled) {
            let gone = self.published_gpus().iter().filter(|old| {
                gpus.iter().all(|gpu| {
                    let nameless = old.uuid.as_str().starts_with("unknown-");
                    gpu.uuid != old.uuid && !(nameless && gpu.index == old.index)
                })
            });
            gpus.extend(gone.cloned().collect::<Vec<_>>());
        }
        if settled {
            for unknown in self.inventory.unidentified() {
                let remembered = |gpu: &Gpu| gpu.uuid == unknown.uuid || gpu.index == unknown.index;
                if self.is_selected(&unknown) && !gpus.iter().any(remembered) {
                    gpus.push(unknown);
                }
            }
            self.forget = false;
            self.note_missing();
        }
        gpus.sort_by_key(|gpu| gpu.index);
        if self.published.as_ref() == Some(&gpus) {
            return;
        }
        if let Err(error) = self.options.selection.resolve(&gpus)
            && self.inventory.is_complete()
        {
            tracing::warn!("--gpus: {error}");
        }
        self.gpus
            .retain(|uuid, _| gpus.iter().any(|gpu| gpu.uuid == *uuid));
        for gpu in &gpus {
            self.gpus
                .entry(gpu.uuid.clone())
                .or_insert_with(|| State::new(now));
        }
        self.published = Some(gpus.clone());
        (self.sink)(Record::Inventory(gpus));
    }

    fn note_missing(&mut self) {
        let unlisted = self.inventory.unlisted().into_iter();
        let missing: Vec<String> = unlisted
            .filter(|pci_gpu| pci_gpu.binding.is_expected())
            .map(|pci_gpu| pci_gpu.pci_bus_id.clone())
            .collect();
        for address in missing
            .iter()
            .filter(|address| !self.missing.contains(address))
        {
            tracing::warn!("NVML does not list the GPU at {address}; see `gpuvitals doctor`");
        }
        self.missing = missing;
    }

    fn handle_gpu_message(&mut self, uuid: &Uuid, message: GpuMessage, now: Moment) {
        let interval = self.options.interval;
        let mut listed = self.published_gpus().iter().any(|gpu| gpu.uuid == *uuid);
        // A GPU's records must come after an inventory that lists it. While other GPUs have yet to
        // identify themselves, only an urgent message brings that inventory forward.
        let urgent = !matches!(
            message,
            GpuMessage::Identified(_) | GpuMessage::Slow(..) | GpuMessage::Listening(_)
        );
        if !listed && (urgent || self.is_settled(now)) {
            self.publish_inventory(now);
            listed = true;
        }
        let state = self
            .gpus
            .entry(uuid.clone())
            .or_insert_with(|| State::new(now));
        match message {
            GpuMessage::Identified(_) => {}
            GpuMessage::Down(failure) => {
                state.count(Group::Utilization, failure);
                self.set_trouble(uuid, Some(trouble(failure)), now);
            }
            GpuMessage::Tick(at, reports) => {
                state.keep(at, reports, &mut self.reads);
                let samples = state.fresh(at, interval);
                self.answered(uuid, at, samples, now);
            }
            GpuMessage::Resting { at, suspended } => {
                self.answered(
                    uuid,
                    at,
                    vec![Sample::new(&SUSPENDED, suspended.into())],
                    now,
                );
            }
            GpuMessage::Slow(at, reports, occupancy) => {
                state.keep(at, reports, &mut self.reads);
                if listed {
                    let gpu = uuid.clone();
                    (self.sink)(Record::Occupancy { gpu, at, occupancy });
                }
            }
            GpuMessage::Listening(Ok(())) => (state.xids.listening, state.changed) = (true, true),
            GpuMessage::Listening(Err(failure)) => state.count(Group::Xid, failure),
            GpuMessage::Xid(code) => self.xid(uuid, code, XidSource::Nvml, now),
        }
    }

    fn answered(&mut self, uuid: &Uuid, at: Moment, samples: Vec<Sample>, now: Moment) {
        self.set_trouble(uuid, None, now);
        (self.sink)(frame(Source::Readings, Some(uuid), at, samples));
    }

    fn set_trouble(&mut self, uuid: &Uuid, trouble: Option<String>, now: Moment) {
        let Some(state) = self.gpus.get_mut(uuid) else {
            return;
        };
        let was_down = std::mem::replace(&mut state.down, trouble.is_some());
        if trouble.is_none() {
            (state.last_answer, state.has_answered) = (now, true);
        }
        match trouble {
            Some(trouble) if !was_down => {
                tracing::warn!("{} is down: {trouble}", self.title(uuid));
                self.event(Some(uuid), "down", None, trouble, now);
            }
            None if was_down => {
                tracing::info!("{} answers again", self.title(uuid));
                self.event(Some(uuid), "up", None, "it answers again".into(), now);
            }
            _ => {}
        }
    }

    fn xid(&mut self, uuid: &Uuid, code: u32, source: XidSource, now: Moment) {
        let state = self.gpus.get_mut(uuid);
        if let Some(code) = state.and_then(|state| state.xid(code, source, now)) {
            let meaning = xid_meaning(code);
            tracing::warn!("{}: XID {code}, {meaning}", self.title(uuid));
            self.event(Some(uuid), "xid", Some(code.into()), meaning.into(), now);
        }
    }

    fn event(
        &self,
        gpu: Option<&Uuid>,
        kind: &str,
        code: Option<i64>,
        message: String,
        now: Moment,
    ) {
        let (time, gpu, kind) = (now.wall, gpu.cloned(), kind.into());
        (self.sink)(Record::Event(Event {
            time,
            gpu,
            kind,
            code,
            message,
        }));
    }

    fn title(&self, uuid: &Uuid) -> String {
        let gpu = self.published_gpus().iter().find(|gpu| gpu.uuid == *uuid);
        gpu.map_or(uuid.to_string(), |gpu| {
            format!("GPU {} ({uuid})", gpu.index)
        })
    }

    fn counts(&self) -> Vec<Sample> {
        let mut samples = vec![Sample::new(&PROBE_CRASHES, self.crashes as f64)];
        for (group, (reads, took)) in &self.reads {
            let sample = |metric, value| Sample::labelled(metric, vec![group.name().into()], value);
            samples.push(sample(&READS, *reads as f64));
            samples.push(sample(&READ_SECONDS, took.as_micros() as f64 / 1e6));
        }
        let missing =
            |address: &String| Sample::labelled(&MISSING_DEVICE, vec![address.clone().into()], 1.0);
        samples.extend(self.missing.iter().map(missing));
        samples
    }
}

pub fn frame(source: Source, gpu: Option<&Uuid>, at: Moment, samples: Vec<Sample>) -> Record {
    let gpu = gpu.cloned();
    Record::Frame(Frame {
        source,
        gpu,
        at,
        samples,
    })
}
