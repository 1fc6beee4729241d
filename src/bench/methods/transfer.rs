//! Copies that leave the GPU: to and from pinned host memory, and to a peer.

use std::time::Instant;

use super::memory::Pattern;
use crate::bench::Benchmark;
use crate::bench::cuda::device::{Buffer, Device};
use crate::bench::worker::RunError;
use crate::bench::worker::session::{Config, Plan};

pub fn plan() -> Result<Plan, RunError> {
    Plan::new(
        &[("pieces", &[1, 4, 16]), ("streams", &[1, 2, 4])],
        |row| row[0] >= row[1],
        "pieces=1,streams=1",
    )
}

/// How a copy is cut up, and over how many streams the pieces are spread.
#[derive(Clone, Copy)]
pub struct Split {
    pub pieces: u32,
    pub streams: u32,
}

pub fn sample(
    device: &mut Device,
    benchmark: Benchmark,
    config: Config<'_>,
    seconds: f64,
) -> Result<f64, RunError> {
    let far = match benchmark {
        Benchmark::PeerCopy => device.peer.ok_or_else(|| {
            RunError::Unsupported("there is no idle GPU that this one can reach directly".into())
        })?,
        _ => device.pinned()?,
    };
    let split = Split {
        pieces: config.get("pieces"),
        streams: config.get("streams"),
    };
    round_trip(device, benchmark, far, split, seconds)
}

/// Bytes a second, one way. The data goes to `far` and comes back to be checked; one leg is timed.
pub fn round_trip(
    device: &mut Device,
    benchmark: Benchmark,
    far: Buffer,
    Split { pieces, streams }: Split,
    seconds: f64,
) -> Result<f64, RunError> {
    let [origin, back] = [0, 1].map(|index| device.arena.part(index, 2).head(far.bytes));
    let pattern = Pattern::fresh().write(device, origin)?;
    let inward = benchmark == Benchmark::HostToDevice;
    let mut rate = 0.0;
    for (to, from, field, timed) in [
        (far, origin, "cudaFromDev", !inward),
        (back, far, "cudaToDev", inward),
    ] {
        let copy = |device: &mut Device| {
            (0..pieces).try_for_each(|piece| {
                let [to, from] = [to, from].map(|buffer| buffer.part(piece.into(), pieces.into()));
                device.enqueue_copy(to, from, device.streams[(piece % streams) as usize])
            })
        };
        device.synchronize()?;
        let start = Instant::now();
        let repetitions = if timed {
            let timing = device.time_for(seconds, copy)?;
            rate = far.bytes as f64 / timing.seconds;
            timing.repetitions
        } else {
            copy(device)?;
            device.synchronize()?;
            1
        };
        if benchmark != Benchmark::PeerCopy {
            device.account(field, repetitions * pieces, start);
        }
    }
    pattern.check(device, back)?;
    Ok(rate)
}
