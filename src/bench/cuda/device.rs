//! Wraps one CUDA context, with its buffers, launches and event timing.
//!
//! Nothing here is ever released. The process ends after a few seconds, and that frees it all.
//! Device addresses are plain numbers: a wrong one faults the context and ends the run.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use cudarc::driver::result;
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};

use super::properties::Properties;
use super::{Module, RunError};
use crate::apps::GpuField::{self, *};
use crate::apps::Values;
use crate::model::Uuid;

/// One block of the memory kernels takes at most this much memory at a time.
const LARGEST_TILE_BYTES: u64 = 1024 * 8 * 16;
/// The number must match the one in `kernels/common.h`.
const TALLY_SLOTS: usize = 16384;

/// A buffer is a range of the unified address space. It lies in the GPU's memory, in a peer's, or
/// in pinned host memory.
#[derive(Clone, Copy, Debug)]
pub struct Buffer {
    pub address: u64,
    pub bytes: u64,
}

impl Buffer {
    /// Cuts the buffer into `count` equal parts, and gives the one at `index`.
    pub fn part(self, index: u64, count: u64) -> Self {
        let bytes = self.bytes / count;
        Self {
            address: self.address + index * bytes,
            bytes,
        }
    }

    pub fn head(self, bytes: u64) -> Self {
        Self {
            bytes: bytes.min(self.bytes),
            ..self
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    function: sys::CUfunction,
    pub blocks: u32,
    pub threads: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Stream(sys::CUstream);

impl Stream {
    /// The legacy default stream waits for all others, and they wait for it.
    const DEFAULT: Self = Self(null_mut());
}

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// One repetition took this long.
    pub seconds: f64,
    /// The count includes the repetitions that were not timed.
    pub repetitions: u32,
}

pub struct Device {
    pub properties: Properties,
    /// The benchmarks work in this buffer. It is a whole number of the largest tiles, even when it
    /// is cut in two or three.
    pub arena: Buffer,
    /// This buffer lies on the peer, if there is one and it can be reached directly.
    pub peer: Option<Buffer>,
    pub streams: [Stream; 4],
    pub context_start: Duration,
    /// The statistics count the run's own use of the GPU.
    pub statistics: Values<GpuField>,
    /// With these loop counts, each kernel lasts long enough on this GPU.
    pub loop_counts: HashMap<Kernel, u32>,
    handle: sys::CUdevice,
    context: sys::CUcontext,
    tally: Buffer,
    pinned: Option<Buffer>,
    events: [sys::CUevent; 2],
    modules: HashMap<Module, sys::CUmodule>,
}

impl Device {
    /// Makes a context on the GPU, and leaves it current. `used_bytes` gives the GPU's memory in
    /// use, as NVML reports it.
    pub fn open(gpu: &Uuid, used_bytes: impl Fn() -> u64) -> Result<Self, RunError> {
        // SAFETY: this only tries to load the library.
        if !unsafe { sys::is_culib_present() } {
            return Err(RunError::Other(
                "libcuda.so.1 is missing; in a container, set NVIDIA_DRIVER_CAPABILITIES=compute,utility".into(),
            ));
        }
        let (used_before, start) = (used_bytes(), Instant::now());
        result::init()?;
        let handle = find(gpu)?;
        let context = enter(handle)?;
        let context_start = start.elapsed();
        let event = || result::event::create(sys::CUevent_flags::CU_EVENT_DEFAULT);
        let unallocated = Buffer {
            address: 0,
            bytes: 0,
        };
        let mut device = Self {
            properties: describe(handle)?,
            handle,
            context,
            arena: unallocated,
            peer: None,
            streams: [stream()?, stream()?, stream()?, stream()?],
            context_start,
            statistics: Values::from_iter([(InitTime, context_start.as_nanos() as f64)]),
            loop_counts: HashMap::new(),
            tally: unallocated,
            pinned: None,
            events: [event()?, event()?],
            modules: HashMap::new(),
        };
        let granule = 6 * LARGEST_TILE_BYTES;
        let granules = device
            .properties
            .arena_bytes(used_bytes().saturating_sub(used_before))
            / granule;
        if granules == 0 {
            return Err(RunError::Other(
                "a CUDA context alone takes the 5% of this card that a run may use".into(),
            ));
        }
        device.arena = device.allocate(granules * granule)?;
        device.tally = device.allocate(4 * TALLY_SLOTS as u64)?;
        device.zero(device.tally)?;
        Ok(device)
    }

    /// Takes memory on `peer` as [`Self::peer`], if that GPU can be reached directly.
    pub fn reach(&mut self, peer: &Uuid) -> Result<(), RunError> {
        let peer = find(peer)?;
        if self.can_reach(peer)? {
            let context = enter(peer)?;
            self.peer = Some(self.allocate(self.transfer_bytes())?);
            self.set_peer_access(context, true)?;
        }
        Ok(())
    }

    /// Runs `work` while `peer` is within direct reach, or gives `None` if it cannot be. A GPU on
    /// PCIe can have only eight peers at a time.
    pub fn linked_to<T>(
        &mut self,
        peer: &Self,
        work: impl FnOnce(&mut Self) -> T,
    ) -> Result<Option<T>, RunError> {
        if !self.can_reach(peer.handle)? {
            return Ok(None);
        }
        self.set_peer_access(peer.context, true)?;
        let outcome = work(self);
        self.set_peer_access(peer.context, false)?;
        Ok(Some(outcome))
    }

    fn can_reach(&self, peer: sys::CUdevice) -> Result<bool, RunError> {
        let mut direct = 0;
        // SAFETY: both handles came from the driver, and `direct` outlives the call.
        unsafe { sys::cuDeviceCanAccessPeer(&mut direct, self.handle, peer) }.result()?;
        Ok(direct != 0)
    }

    /// Changes the access in both directions, and leaves this GPU's context current.
    fn set_peer_access(&self, peer: sys::CUcontext, allowed: bool) -> Result<(), RunError> {
        for (from, to) in [(peer, self.context), (self.context, peer)] {
            // SAFETY: both contexts stay retained, and each is current while its access changes.
            unsafe {
                result::ctx::set_current(from)?;
                match allowed {
                    true => sys::cuCtxEnablePeerAccess(to, 0).result()?,
                    false => sys::cuCtxDisablePeerAccess(to).result()?,
                }
            }
        }
        Ok(())
    }

    /// Gives the size of the memory that could still be allocated.
    pub fn free_bytes(&self) -> Result<u64, RunError> {
        Ok(result::mem_get_info()?.0 as u64)
    }

    /// Gives the size of the copies that leave the GPU.
    pub fn transfer_bytes(&self) -> u64 {
        (self.arena.bytes / 2).min(64 << 20)
    }

    /// Adds a number of operations to the run's statistics, with the time since `start`.
    pub fn account(&mut self, count: GpuField, time: GpuField, operations: u32, start: Instant) {
        self.statistics.add(count, operations.into());
        self.statistics.add(time, start.elapsed().as_nanos() as f64);
    }

    pub fn allocate(&mut self, bytes: u64) -> Result<Buffer, RunError> {
        let start = Instant::now();
        // SAFETY: the memory is only ever touched by the GPU.
        let address = unsafe { result::malloc_sync(bytes as usize) }?;
        self.account(AllocCount, AllocTime, 1, start);
        self.account(AllocSuccessCount, AllocSuccessTime, 1, start);
        Ok(Buffer { address, bytes })
    }

    pub fn free(&mut self, buffer: Buffer) -> Result<(), RunError> {
        let start = Instant::now();
        // SAFETY: the driver refuses an address that it did not hand out.
        unsafe { result::free_sync(buffer.address) }?;
        self.account(DeAllocCount, DeAllocTime, 1, start);
        Ok(())
    }

    pub fn pinned(&mut self) -> Result<Buffer, RunError> {
        if let Some(pinned) = self.pinned {
            return Ok(pinned);
        }
        let bytes = self.transfer_bytes();
        // SAFETY: the memory is only ever touched by the driver's copies.
        let address = unsafe { result::malloc_host(bytes as usize, 0) }? as u64;
        Ok(*self.pinned.insert(Buffer { address, bytes }))
    }

    pub fn enqueue_zero(&self, buffer: Buffer) -> Result<(), RunError> {
        // SAFETY: the buffer is device memory.
        Ok(unsafe {
            result::memset_d8_async(buffer.address, 0, buffer.bytes as usize, Stream::DEFAULT.0)
        }?)
    }

    fn zero(&mut self, buffer: Buffer) -> Result<(), RunError> {
        let start = Instant::now();
        self.enqueue_zero(buffer)?;
        self.account(MemSet0Count, MemSet0Time, 1, start);
        Ok(())
    }

    pub fn enqueue_copy(&self, to: Buffer, from: Buffer, stream: Stream) -> Result<(), RunError> {
        // SAFETY: both are the driver's allocations, never freed, and neither is overrun.
        Ok(unsafe {
            sys::cuMemcpyAsync(
                to.address,
                from.address,
                to.bytes.min(from.bytes) as usize,
                stream.0,
            )
        }
        .result()?)
    }

    pub fn synchronize(&self) -> Result<(), RunError> {
        Ok(result::ctx::synchronize()?)
    }

    pub fn kernel(
        &mut self,
        module: Module,
        name: &str,
        blocks: u32,
        threads: u32,
    ) -> Result<Kernel, RunError> {
        let text =
            |text: &str| CString::new(text).map_err(|error| RunError::Other(error.to_string()));
        let loaded = match self.modules.get(&module) {
            Some(loaded) => *loaded,
            // SAFETY: the image is PTX that ends in a NUL, and outlives the call.
            None => unsafe { result::module::load_data(text(module.ptx())?.as_ptr().cast()) }?,
        };
        self.modules.insert(module, loaded);
        // SAFETY: modules are never unloaded.
        let function = unsafe { result::module::get_function(loaded, text(name)?) }?;
        Ok(Kernel {
            function,
            blocks,
            threads,
        })
    }

    /// Launches a kernel. Each of `arguments` is a pointer or a `u32`, in the order of the kernel's
    /// parameters.
    pub fn launch(&mut self, kernel: Kernel, arguments: &[u64]) -> Result<(), RunError> {
        let mut pointers: Vec<*mut c_void> = arguments
            .iter()
            .map(|slot| std::ptr::from_ref(slot).cast_mut().cast())
            .collect();
        // SAFETY: the driver only reads the slots, none of which is shorter than its parameter; a
        // `u32` is the start of its slot, since CUDA hosts are little-endian.
        unsafe {
            result::launch_kernel(
                kernel.function,
                (kernel.blocks, 1, 1),
                (kernel.threads, 1, 1),
                0,
                Stream::DEFAULT.0,
                &mut pointers,
            )
        }?;
        self.statistics.add(ExecutedInstructions, 1.0);
        Ok(())
    }

    /// Gives the address of the tally, the buffer in which kernels count their results.
    pub fn tally(&self) -> u64 {
        self.tally.address
    }

    /// Gives the wrapping sum of what kernels have counted since the last call.
    pub fn take_tally(&mut self) -> Result<u32, RunError> {
        Ok(self.take_slots()?.into_iter().fold(0, u32::wrapping_add))
    }

    /// Gives what kernels have counted in each slot of the tally since the last call.
    pub fn take_slots(&mut self) -> Result<Vec<u32>, RunError> {
        self.synchronize()?;
        let (start, mut slots) = (Instant::now(), vec![0u32; TALLY_SLOTS]);
        // SAFETY: the tally is as long as `slots`, and the copy has ended when the call returns.
        unsafe { result::memcpy_dtoh_sync(&mut slots, self.tally.address) }?;
        self.account(FromDevCount, FromDevTime, 1, start);
        self.zero(self.tally)?;
        Ok(slots)
    }

    /// Times `repetitions` of `work` by device events. One more goes first, untimed, so that the
    /// GPU is already busy when the clock starts.
    pub fn time(
        &mut self,
        repetitions: u32,
        mut work: impl FnMut(&mut Self) -> Result<(), RunError>,
    ) -> Result<Timing, RunError> {
        work(self)?;
        let seconds = self.time_once(|device| (0..repetitions).try_for_each(|_| work(device)))?;
        Ok(Timing {
            seconds: seconds / f64::from(repetitions),
            repetitions: repetitions + 1,
        })
    }

    /// Gives the seconds that the GPU takes over `work`.
    pub fn time_once(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<(), RunError>,
    ) -> Result<f64, RunError> {
        let [start, end] = self.events;
        // SAFETY: events are never destroyed.
        let record = |event| unsafe { result::event::record(event, Stream::DEFAULT.0) };
        record(start)?;
        work(self)?;
        record(end)?;
        self.synchronize()?;
        // SAFETY: both events have been recorded and reached.
        let milliseconds = unsafe { result::event::elapsed(start, end) }?;
        if !milliseconds.is_normal() || milliseconds < 0.0 {
            return Err(RunError::Other(format!(
                "the GPU's timer gave {milliseconds} ms; see the kernel log"
            )));
        }
        Ok(f64::from(milliseconds) / 1e3)
    }

    /// Times as many repetitions of `work` as fill about `seconds`.
    pub fn time_for(
        &mut self,
        seconds: f64,
        mut work: impl FnMut(&mut Self) -> Result<(), RunError>,
    ) -> Result<Timing, RunError> {
        let first = self.time(1, &mut work)?;
        let repetitions = (seconds / first.seconds).min(500.0) as u32;
        if repetitions < 2 {
            return Ok(first);
        }
        let timing = self.time(repetitions, work)?;
        Ok(Timing {
            repetitions: first.repetitions + timing.repetitions,
            ..timing
        })
    }
}

/// Finds a GPU by its UUID, since CUDA's ordinals differ from NVML's indices.
fn find(gpu: &Uuid) -> Result<sys::CUdevice, RunError> {
    let wanted = gpu.as_str().trim_start_matches("GPU-").replace('-', "");
    for ordinal in 0..result::device::get_count()? {
        let handle = result::device::get(ordinal)?;
        let bytes = result::device::get_uuid(handle)?
            .bytes
            .map(|byte| format!("{byte:02x}"));
        if bytes.concat().eq_ignore_ascii_case(&wanted) {
            return Ok(handle);
        }
    }
    Err(RunError::Other(format!(
        "CUDA does not list {gpu}; check that this process may open its /dev/nvidia* file"
    )))
}

/// Makes a stream that is ordered with the default one, whose events can therefore time it.
fn stream() -> Result<Stream, RunError> {
    Ok(Stream(result::stream::create(
        result::stream::StreamKind::Default,
    )?))
}

fn enter(handle: sys::CUdevice) -> Result<sys::CUcontext, RunError> {
    // SAFETY: the handle came from the driver, and the context is never released.
    unsafe {
        let context = result::primary_ctx::retain(handle)?;
        result::ctx::set_current(context)?;
        Ok(context)
    }
}

fn describe(handle: sys::CUdevice) -> Result<Properties, RunError> {
    let get = |attribute| {
        // SAFETY: the handle came from the driver.
        unsafe { result::device::get_attribute(handle, attribute) }.map(|value| value.max(0) as u32)
    };
    // The memory makes two transfers a clock, and its clock is given in kHz.
    let bandwidth = 2e3
        * f64::from(get(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?)
        * f64::from(get(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?)
        / 8.0;
    let integrated = get(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0;
    Ok(Properties {
        capability: (
            get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        ),
        multiprocessors: get(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        threads_per_multiprocessor: get(
            Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR,
        )?,
        // SAFETY: the handle came from the driver.
        memory_bytes: unsafe { result::device::total_mem(handle) }? as u64,
        l2_bytes: get(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?.into(),
        memory_bytes_per_second: (!integrated && bandwidth > 0.0).then_some(bandwidth),
        fp32_per_fp64: get(Attribute::CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO)?,
    })
}
