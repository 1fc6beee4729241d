//! Runs the three threads of one GPU.
//!
//! The tick thread reads the quick groups once an interval. The slow thread reads the rare and the
//! blocking groups. The third thread waits for XIDs. Each may block in NVML for ever, and none
//! holds a lock meanwhile.

use std::sync::mpsc::{self, Sender};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::error::{NvmlError, nvml_sym};
use nvml_wrapper::{Device, EventSet};

use super::gpm::Activity;
use super::links::Nvlinks;
use super::samples::Readings;
use super::{RETRY, board, errors, links, occupancy};
use crate::model::catalogue::readings::{SUSPENDED, UTILIZATION};
use crate::model::{Clock, Gpu, Moment, Occupancy, SystemClock};
use crate::probe::group::{GPM_SPAN, Pace, SLOW_STEP, next_tick, on_grid};
use crate::probe::kernel::pci::{PowerState, RootFs};
use crate::probe::protocol::{GpuMessage, Report, Request};
use crate::probe::{Failure, Group};

/// The first tick waits this long for the rare readings, so that the first frame is whole.
const HEAD_START: Duration = Duration::from_millis(500);
/// The values of a tick that took longer than this do not belong to its time.
const LONGEST_TICK: Duration = Duration::from_secs(5);

struct GpuThreads<'a> {
    device: &'a Device<'a>,
    gpu: &'a Gpu,
    request: &'a Request,
    send: &'a (dyn Fn(GpuMessage) + Sync),
    power: Option<PowerState>,
    /// An idle GPU is left unread until this time, so that it can fall asleep.
    paused_until: Mutex<Instant>,
}

/// A reader has the groups of one thread, and what they remember between reads.
struct Reader<'a> {
    threads: &'a GpuThreads<'a>,
    /// Each group is listed with the time when it is next due.
    groups: Vec<(Group, Instant)>,
    activity: Activity<'a>,
    nvlinks: Nvlinks,
    occupancy: Occupancy,
}

pub fn run(
    device: &Device,
    gpu: &Gpu,
    request: &Request,
    rootfs: &RootFs,
    send: &(dyn Fn(GpuMessage) + Sync),
) {
    let threads = GpuThreads {
        device,
        gpu,
        request,
        send,
        power: gpu
            .pci_bus_id
            .as_deref()
            .and_then(|address| rootfs.power_state(address)),
        paused_until: Mutex::new(Instant::now()),
    };
    let (first_pass, first_pass_done) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(|| threads.read_slowly(first_pass));
        if request.options.groups.contains(&Group::Xid) {
            scope.spawn(|| threads.listen());
        }
        let start = Instant::now();
        // GPM compares two samples, so it needs one before the first tick.
        let mut reader = Reader::new(&threads, |pace| pace == Pace::Gpm);
        if threads.rest().is_none() && !reader.read_due().is_empty() {
            thread::sleep(GPM_SPAN);
        }
        let _ = first_pass_done.recv_timeout(HEAD_START.saturating_sub(start.elapsed()));
        threads.tick(Reader {
            activity: reader.activity,
            ..Reader::new(&threads, |pace| matches!(pace, Pace::Tick | Pace::Gpm))
        });
    });
}

impl GpuThreads<'_> {
    fn tick(&self, mut reader: Reader) {
        // The first readings do not wait for the grid.
        self.tick_once(&mut reader, SystemClock.now());
        if self.request.survey {
            return;
        }
        let interval = self.request.options.interval;
        loop {
            thread::sleep(next_tick(SystemClock.now(), interval));
            self.tick_once(&mut reader, on_grid(SystemClock.now(), interval));
        }
    }

    fn tick_once(&self, reader: &mut Reader, at: Moment) {
        if let Some(suspended) = self.rest() {
            return (self.send)(GpuMessage::Resting { at, suspended });
        }
        let reports = reader.read_due();
        if let Some(failure) = outage(&reports) {
            reader.activity = Activity::default();
            return (self.send)(GpuMessage::Down(failure));
        }
        let mut samples = reports.iter().flat_map(|report| &report.samples);
        if let Some(pause) = self.request.options.idle_pause
            && self.power.is_some()
            && samples.any(|sample| sample.metric == &UTILIZATION && sample.value == 0.0)
        {
            *self
                .paused_until
                .lock()
                .unwrap_or_else(PoisonError::into_inner) = Instant::now() + pause;
        }
        if SystemClock.now().since(at) < LONGEST_TICK.max(self.request.options.interval) {
            (self.send)(GpuMessage::Tick(at, reports));
        }
    }

    /// Gives `Some` while the GPU is to be left unread. The value tells whether it is suspended.
    fn rest(&self) -> Option<bool> {
        let suspended = self.power.as_ref()?.is_suspended();
        let until = *self
            .paused_until
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        (suspended || Instant::now() < until).then_some(suspended)
    }

    fn read_slowly(&self, first_pass: Sender<()>) {
        let mut first_pass = Some(first_pass);
        let mut reader = Reader::new(self, |pace| matches!(pace, Pace::Every(_)));
        loop {
            let at = SystemClock.now();
            let (reports, occupancy) = match self.rest() {
                Some(suspended) => (
                    Vec::new(),
                    Occupancy {
                        suspended,
                        ..Occupancy::default()
                    },
                ),
                None => (reader.read_due(), std::mem::take(&mut reader.occupancy)),
            };
            (self.send)(GpuMessage::Slow(at, reports, occupancy));
            drop(first_pass.take());
            if self.request.survey {
                return;
            }
            // This thread wakes half a step after the tick, so that the two do not queue for the
            // driver's locks.
            thread::sleep(next_tick(SystemClock.now() + SLOW_STEP / 2, SLOW_STEP));
        }
    }

    fn listen(&self) {
        let events = loop {
            if self.rest().is_none() {
                let subscribed = self.subscribe().map_err(Failure::from);
                (self.send)(GpuMessage::Listening(
                    subscribed.as_ref().map(|_| ()).map_err(|failure| *failure),
                ));
                match subscribed {
                    Ok(events) => break events,
                    Err(Failure::Failed(_) | Failure::Lost(_)) => {}
                    Err(_) => return,
                }
            } else if self.request.survey {
                return (self.send)(GpuMessage::Listening(Ok(())));
            }
            thread::sleep(RETRY);
        };
        loop {
            match events.wait(10_000).map(|event| event.event_data) {
                Ok(Some(XidError::Value(code))) => {
                    (self.send)(GpuMessage::Xid(code.try_into().unwrap_or(u32::MAX)));
                }
                Ok(Some(XidError::Unknown)) => (self.send)(GpuMessage::Xid(u32::MAX)),
                // The wait may end at once, again and again; the driver queues events meanwhile.
                Ok(None) | Err(NvmlError::Timeout) => thread::sleep(Duration::from_millis(100)),
                Err(_) => thread::sleep(RETRY),
            }
        }
    }

    /// Subscribes to XIDs. Each GPU has an event set of its own, because one failure frees the
    /// whole set.
    fn subscribe(&self) -> Result<EventSet<'_>, NvmlError> {
        let nvml = self.device.nvml();
        // Drivers before 450 take the subscription, but lack the call that waits.
        nvml_sym(nvml.lib().nvmlEventSetWait_v2.as_ref())?;
        let events = nvml.create_event_set()?;
        let registered = self
            .device
            .register_events(EventTypes::CRITICAL_XID_ERROR, events);
        registered.map_err(|failed| failed.error)
    }
}

/// Gives the failure that a tick comes down to, if the GPU is lost or nothing of it could be read.
fn outage(reports: &[Report]) -> Option<Failure> {
    let failures = || {
        reports
            .iter()
            .flat_map(|report| &report.gaps)
            .map(|gap| gap.failure)
    };
    let mut samples = reports.iter().flat_map(|report| &report.samples);
    let unread = samples.all(|sample| sample.metric == &SUSPENDED);
    failures()
        .find(|failure| matches!(failure, Failure::Lost(_)))
        .or_else(|| failures().find(|failure| unread && !failure.is_absence()))
}

impl<'a> Reader<'a> {
    fn new(threads: &'a GpuThreads<'a>, takes: fn(Pace) -> bool) -> Self {
        let groups = threads
            .request
            .options
            .groups
            .iter()
            .filter(|group| takes(group.pace()));
        Self {
            threads,
            groups: groups.map(|&group| (group, Instant::now())).collect(),
            activity: Activity::default(),
            nvlinks: Nvlinks::default(),
            occupancy: Occupancy::default(),
        }
    }

    fn read_due(&mut self) -> Vec<Report> {
        let Request {
            options, survey, ..
        } = self.threads.request;
        let mut reports = Vec::new();
        for position in 0..self.groups.len() {
            let (group, due) = self.groups[position];
            let start = Instant::now();
            if start >= due {
                let mut readings = Readings::new(*survey);
                self.read(group, &mut readings);
                let report = readings.report(group, start.elapsed());
                // A lost GPU's group stays due, so that the GPU has all its readings at once when
                // it comes back.
                if !report
                    .gaps
                    .iter()
                    .any(|gap| matches!(gap.failure, Failure::Lost(_)))
                {
                    self.groups[position].1 = Instant::now() + group.pause(options.interval);
                }
                reports.push(report);
            }
        }
        reports
    }

    fn read(&mut self, group: Group, readings: &mut Readings) {
        let GpuThreads {
            device, gpu, power, ..
        } = self.threads;
        match group {
            Group::Utilization => {
                board::utilization(device, readings);
                if power.is_some() {
                    readings.put(&SUSPENDED, Ok(0.0));
                }
            }
            Group::Memory => board::memory(device, readings),
            Group::Temperature => board::temperature(device, readings),
            Group::Power => board::power(device, readings),
            Group::Energy => board::energy(device, readings),
            Group::Clocks => board::clocks(device, readings),
            Group::Activity => self.activity.of_board(device, readings),
            Group::Mig => self.activity.of_instances(device, readings),
            Group::Processes => self.occupancy = occupancy::read(device, readings),
            Group::Video => board::video(device, readings),
            Group::Sensors => board::sensors(device, readings),
            Group::Throttling => errors::throttling(device, &gpu.driver_version, readings),
            Group::Pcie => links::pcie(device, readings),
            Group::Nvlink => self.nvlinks.read(device, readings),
            Group::Errors => errors::errors(device, readings),
            Group::Limits => board::limits(device, readings),
            Group::Xid | Group::KernelLog => {}
        }
    }
}
