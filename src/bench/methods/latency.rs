//! Measures what single operations cost: a launch, an allocation, a free, a memset and the start of
//! the context.

use std::time::Instant;

use super::Method;
use super::pattern::Pattern;
use crate::apps::GpuField;
use crate::bench::cuda::{Device, Module, RunError};

pub static CONTEXT_START: Method = Method::Latency {
    sample: |device, _| Ok(device.context_start.as_secs_f64()),
    demo_seconds: 0.3,
};
pub static LAUNCH: Method = Method::Latency {
    sample: launch,
    demo_seconds: 3e-6,
};
pub static ALLOCATE: Method = Method::Latency {
    sample: |device, _| Ok(allocate_and_free(device)?.0),
    demo_seconds: 1e-4,
};
pub static FREE: Method = Method::Latency {
    sample: |device, _| Ok(allocate_and_free(device)?.1),
    demo_seconds: 1e-4,
};
pub static MEMSET: Method = Method::Latency {
    sample: memset,
    demo_seconds: 2e-5,
};

fn launch(device: &mut Device, seconds: f64) -> Result<f64, RunError> {
    let kernel = device.kernel(Module::Memory, "count_launch", 1, 1)?;
    let timing = device.time_for(seconds, |device| device.launch(kernel, &[device.tally()]))?;
    match device.take_tally()? {
        ran if ran == timing.repetitions => Ok(timing.seconds),
        ran => Err(RunError::Wrong(format!(
            "{} launches counted to {ran}",
            timing.repetitions
        ))),
    }
}

fn memset(device: &mut Device, seconds: f64) -> Result<f64, RunError> {
    let buffer = device.arena.head(device.transfer_bytes() / 2);
    Pattern::fresh().write(device, buffer)?;
    let start = Instant::now();
    let timing = device.time_for(seconds, |device| device.enqueue_zero(buffer))?;
    device.account(
        GpuField::MemSet0Count,
        GpuField::MemSet0Time,
        timing.repetitions,
        start,
    );
    Pattern::ZERO.check(device, buffer)?;
    Ok(timing.seconds)
}

/// Gives the seconds of an allocation and of a free. The driver does both on the host, where device
/// events see nothing.
fn allocate_and_free(device: &mut Device) -> Result<(f64, f64), RunError> {
    let start = Instant::now();
    let buffer = device.allocate(device.transfer_bytes() / 2)?;
    let allocating = start.elapsed().as_secs_f64();
    let checked = Pattern::fresh()
        .write(device, buffer)?
        .check(device, buffer);
    device.synchronize()?;
    let start = Instant::now();
    device.free(buffer)?;
    let freeing = start.elapsed().as_secs_f64();
    checked.map(|()| (allocating, freeing))
}
