//! The run's own eye on NVML: it gives way to other processes, and notes clocks and throttling.

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::Clock;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::Fault;
use crate::bench::protocol::{Message, Request, Skip, Stop};
use crate::bench::{IDLE_MEMORY_BYTES, median};
use crate::child::{self, Parent};
use crate::model::Conditions;
use crate::model::catalogue::readings::THROTTLE_BITS;

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// More than the run adds after it has settled, and less than any CUDA context.
const MEMORY_SLACK_BYTES: u64 = 96 << 20;

#[derive(Clone)]
pub struct Watch(Arc<Shared>);

struct Shared {
    gpu: Device<'static>,
    /// Each GPU to give way on, with its memory use once the run's buffers exist.
    guarded: Vec<(Device<'static>, OnceLock<u64>)>,
    parent: Arc<Parent>,
}

pub struct Clocks {
    sm_hertz: Option<f64>,
    throttled: ThrottleReasons,
}

impl Watch {
    /// Ends the process, now or at any later time, if somebody else uses the GPUs.
    pub fn start(request: &Request, parent: Arc<Parent>) -> Result<Self, Fault> {
        let failed = |error: NvmlError| {
            Fault::Other(format!("NVML failed: {error}; see `gpuvitals doctor`"))
        };
        // Shutting NVML down while the other thread is inside a call would crash.
        let nvml: &'static Nvml = Box::leak(Box::new(Nvml::init().map_err(failed)?));
        let open = |uuid: &crate::model::Uuid| nvml.device_by_uuid(uuid.as_str()).map_err(failed);
        let mut gpu = open(&request.gpu)?;
        // On the GPU's own NUMA node, host copies are as fast from one run to the next. A cpuset
        // may forbid it.
        let _ = gpu.set_cpu_affinity();
        let guarded = [&request.gpu]
            .into_iter()
            .chain(&request.peer)
            .filter(|_| request.watch);
        let watch = Self(Arc::new(Shared {
            gpu,
            guarded: guarded
                .map(|uuid| Ok((open(uuid)?, OnceLock::new())))
                .collect::<Result<_, Fault>>()?,
            parent,
        }));
        watch.give_way_beyond(0, |_| Some(IDLE_MEMORY_BYTES));
        let watcher = watch.clone();
        thread::spawn(move || {
            loop {
                thread::sleep(LOOK_EVERY);
                watcher.look();
            }
        });
        Ok(watch)
    }

    /// From here on, growing memory use is somebody else's. That shows a process which a container
    /// keeps out of the process list.
    pub fn settle(&self) {
        for (gpu, settled) in &self.0.guarded {
            if let Ok(memory) = gpu.memory_info() {
                settled.get_or_init(|| memory.used);
            }
        }
    }

    pub fn look(&self) {
        // NVML's process ids may not be ours, so processes are counted: one of them is this run.
        self.give_way_beyond(1, |settled| Some(settled? + MEMORY_SLACK_BYTES));
    }

    fn give_way_beyond(
        &self,
        own_processes: usize,
        own_bytes: impl Fn(Option<u64>) -> Option<u64>,
    ) {
        for (gpu, settled) in &self.0.guarded {
            let grown = |limit| gpu.memory_info().is_ok_and(|now| now.used > limit);
            let skip = match count_processes(gpu) {
                Err(_) => Skip::Unknown,
                Ok(count)
                    if count > own_processes
                        || own_bytes(settled.get().copied()).is_some_and(grown) =>
                {
                    Skip::Process
                }
                Ok(_) => continue,
            };
            self.0.parent.send(&Message::Stopped(Stop::Skipped(skip)));
            child::die();
        }
    }

    /// 0 where the GPU has no memory of its own.
    pub fn used_bytes(&self) -> u64 {
        self.0.gpu.memory_info().map_or(0, |memory| memory.used)
    }

    pub fn clocks(&self) -> Clocks {
        Clocks {
            sm_hertz: hertz(self.0.gpu.clock_info(Clock::SM)),
            throttled: self
                .0
                .gpu
                .current_throttle_reasons()
                .unwrap_or(ThrottleReasons::empty()),
        }
    }

    pub fn conditions(&self, seen: &[Clocks]) -> Conditions {
        let gpu = &self.0.gpu;
        let reasons: ThrottleReasons = seen.iter().map(|clocks| clocks.throttled).collect();
        // Neither says anything about a benchmark's speed.
        let reasons = reasons - ThrottleReasons::GPU_IDLE - ThrottleReasons::DISPLAY_CLOCK_SETTING;
        let throttled = THROTTLE_BITS
            .iter()
            .filter(|(_, bit)| reasons.bits() & bit != 0);
        Conditions {
            sm_clock_hertz: median(seen.iter().filter_map(|clocks| clocks.sm_hertz)),
            max_sm_clock_hertz: hertz(gpu.max_clock_info(Clock::SM)),
            memory_clock_hertz: hertz(gpu.clock_info(Clock::Memory)),
            power_limit_watts: gpu
                .enforced_power_limit()
                .ok()
                .map(|milliwatts| f64::from(milliwatts) / 1e3),
            pcie_link: gpu
                .max_pcie_link_gen()
                .ok()
                .zip(gpu.max_pcie_link_width().ok()),
            peer: None,
            throttle_reasons: throttled.map(|(name, _)| (*name).into()).collect(),
        }
    }
}

fn hertz(megahertz: Result<u32, NvmlError>) -> Option<f64> {
    megahertz
        .ok()
        .filter(|&megahertz| megahertz > 0)
        .map(|megahertz| f64::from(megahertz) * 1e6)
}

/// Compute processes are counted as listed: from another PID namespace, several may show one id.
fn count_processes(gpu: &Device<'_>) -> Result<usize, NvmlError> {
    let compute = gpu.running_compute_processes()?;
    let graphics = match gpu.running_graphics_processes() {
        Err(NvmlError::NotSupported) => Vec::new(),
        listed => listed?,
    };
    let only_graphics = graphics
        .iter()
        .filter(|process| compute.iter().all(|other| other.pid != process.pid));
    Ok(compute.len() + only_graphics.count())
}
