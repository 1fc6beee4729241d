//! What single operations cost: a launch, an allocation, a free, a memset, the context's start.

use std::time::Instant;

use super::memory::Pattern;
use crate::bench::Benchmark;
use crate::bench::cuda::device::Device;
use crate::bench::suite::Module;
use crate::bench::worker::RunError;

/// Seconds an operation.
pub fn sample(device: &mut Device, benchmark: Benchmark, seconds: f64) -> Result<f64, RunError> {
    let bytes = device.transfer_bytes() / 2;
    match benchmark {
        Benchmark::Launch => {
            let kernel = device.kernel(Module::Memory, "count_launch", 1, 1)?;
            let timing =
                device.time_for(seconds, |device| device.launch(kernel, &[device.tally()]))?;
            match device.take_tally()? {
                ran if ran == timing.repetitions => Ok(timing.seconds),
                ran => Err(RunError::Wrong(format!(
                    "{} launches counted to {ran}",
                    timing.repetitions
                ))),
            }
        }
        Benchmark::Memset => {
            let buffer = device.arena.head(bytes);
            Pattern::fresh().write(device, buffer)?;
            let start = Instant::now();
            let timing = device.time_for(seconds, |device| device.enqueue_zero(buffer))?;
            device.account("cudaMemSet0", timing.repetitions, start);
            Pattern::ZERO.check(device, buffer)?;
            Ok(timing.seconds)
        }
        // The driver does these on the host, where device events see nothing.
        Benchmark::Allocate | Benchmark::Free => {
            let start = Instant::now();
            let buffer = device.allocate(bytes)?;
            let allocating = start.elapsed();
            let checked = Pattern::fresh()
                .write(device, buffer)?
                .check(device, buffer);
            device.synchronize()?;
            let start = Instant::now();
            device.free(buffer)?;
            let taken = if benchmark == Benchmark::Free {
                start.elapsed()
            } else {
                allocating
            };
            checked.map(|()| taken.as_secs_f64())
        }
        _ => Ok(device.context_start.as_secs_f64()),
    }
}
