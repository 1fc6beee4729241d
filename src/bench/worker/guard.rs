//! Watches a run's GPUs through NVML. It gives way to other processes, and notes clocks and
//! throttling.
//!
//! A thread of its own checks all the GPUs every 50 ms, so the run gives way even while the main
//! thread is blocked in CUDA. That thread takes no lock but the pipe's, just before it ends the
//! process.

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::Clock;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use crate::bench::cuda::{self, RunError};
use crate::bench::protocol::{Message, Request, Skip, Stop};
use crate::bench::{IDLE_MEMORY_BYTES, median};
use crate::child::{self, Parent};
use crate::model::catalogue::readings::THROTTLE_BITS;
use crate::model::{Conditions, Uuid};

const POLL_EVERY: Duration = Duration::from_millis(50);
/// The slack is more than the run adds after it has settled, and less than any CUDA context takes.
const MEMORY_SLACK_BYTES: u64 = 96 << 20;

/// A guard reads one of a run's GPUs, and shares the watch over all of them.
#[derive(Clone)]
pub struct Guard {
    shared: Arc<Shared>,
    position: usize,
}

struct Shared {
    gpus: Vec<GuardedGpu>,
    gives_way: bool,
    parent: Arc<Parent>,
}

struct GuardedGpu {
    uuid: Uuid,
    device: Device<'static>,
    /// The GPU had this much memory in use once the run's buffers existed.
    settled: OnceLock<u64>,
}

pub struct Clocks {
    sm_hertz: Option<f64>,
    throttled: ThrottleReasons,
}

impl Guard {
    /// Starts to watch the GPUs, and gives a guard for each. If somebody else uses one of them, now
    /// or at any later time, the process ends.
    pub fn start(request: &Request, parent: Arc<Parent>) -> Result<Vec<Self>, RunError> {
        let failed = |error: NvmlError| {
            RunError::Other(format!("NVML failed: {error}; see `gpuvitals doctor`"))
        };
        // Shutting NVML down while the other thread is inside a call would crash.
        let nvml: &'static Nvml = Box::leak(Box::new(Nvml::init().map_err(failed)?));
        let open = |uuid: &Uuid| {
            Ok(GuardedGpu {
                uuid: uuid.clone(),
                device: nvml.device_by_uuid(uuid.as_str()).map_err(failed)?,
                settled: OnceLock::new(),
            })
        };
        let shared = Arc::new(Shared {
            gpus: request
                .gpus
                .iter()
                .map(open)
                .collect::<Result<_, RunError>>()?,
            gives_way: request.gives_way,
            parent,
        });
        let of = |position| Self {
            shared: shared.clone(),
            position,
        };
        let guard = of(0);
        guard.give_way_beyond(0, |_| Some(IDLE_MEMORY_BYTES));
        thread::spawn(move || {
            loop {
                thread::sleep(POLL_EVERY);
                guard.check();
            }
        });
        Ok((0..shared.gpus.len()).map(of).collect())
    }

    pub fn uuid(&self) -> &Uuid {
        &self.shared.gpus[self.position].uuid
    }

    fn gpu(&self) -> &Device<'static> {
        &self.shared.gpus[self.position].device
    }

    /// Makes a CUDA context on the GPU.
    pub fn open_device(&self) -> Result<cuda::Device, RunError> {
        self.move_near();
        cuda::Device::open(self.uuid(), || self.used_bytes())
    }

    /// Moves this thread to the GPU's own NUMA node, where host copies are as fast from one run to
    /// the next. A cpuset may forbid it.
    fn move_near(&self) {
        let gpu = self.gpu().nvml().device_by_uuid(self.uuid().as_str());
        let _ = gpu.and_then(|mut gpu| gpu.set_cpu_affinity());
    }

    /// Notes the memory in use, so that any growth from here on counts as somebody else's. That
    /// shows a process which a container keeps out of the process list.
    pub fn settle(&self) {
        for gpu in &self.shared.gpus {
            if let Ok(memory) = gpu.device.memory_info() {
                gpu.settled.get_or_init(|| memory.used);
            }
        }
    }

    pub fn check(&self) {
        // NVML's process ids may not be ours, so processes are counted: one of them is this run.
        self.give_way_beyond(1, |settled| Some(settled? + MEMORY_SLACK_BYTES));
    }

    fn give_way_beyond(
        &self,
        own_processes: usize,
        own_bytes: impl Fn(Option<u64>) -> Option<u64>,
    ) {
        let shared = &self.shared;
        for GuardedGpu {
            device, settled, ..
        } in shared.gpus.iter().filter(|_| shared.gives_way)
        {
            let grown = |limit| device.memory_info().is_ok_and(|now| now.used > limit);
            let skip = match count_processes(device) {
                Err(_) => Skip::Unknown,
                Ok(count)
                    if count > own_processes
                        || own_bytes(settled.get().copied()).is_some_and(grown) =>
                {
                    Skip::Process
                }
                Ok(_) => continue,
            };
            shared.parent.send(&Message::Stopped(Stop::Skipped(skip)));
            child::die();
        }
    }

    /// Gives the memory in use, or 0 where the GPU has no memory of its own.
    fn used_bytes(&self) -> u64 {
        self.gpu().memory_info().map_or(0, |memory| memory.used)
    }

    pub fn clocks(&self) -> Clocks {
        Clocks {
            sm_hertz: hertz(self.gpu().clock_info(Clock::SM)),
            throttled: self
                .gpu()
                .current_throttle_reasons()
                .unwrap_or(ThrottleReasons::empty()),
        }
    }

    pub fn conditions(&self, seen: &[Clocks]) -> Conditions {
        let gpu = self.gpu();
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

/// Counts the GPU's processes. Compute processes count as often as they are listed, since several
/// from another PID namespace may show one id.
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
