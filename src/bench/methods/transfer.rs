//! Measures the copies that leave the GPU: to and from pinned host memory, and to a peer.

use std::time::Instant;

use super::pattern::Pattern;
use super::{Config, Method, Plan, Rate};
use crate::apps::GpuField::*;
use crate::bench::cuda::{Buffer, Device, RunError};

const fn method(
    sample: fn(&mut Device, Config<'_>, f64) -> Result<f64, RunError>,
    demo: f64,
) -> Method {
    Method::Rate(Rate {
        plan,
        sample,
        peak: |_, _| None,
        demo: (demo, None, "pieces=1,streams=1"),
    })
}

pub static TO_DEVICE: Method = method(
    |device, config, seconds| sample(device, Destination::Device, config, seconds),
    50e9,
);
pub static TO_HOST: Method = method(
    |device, config, seconds| sample(device, Destination::Host, config, seconds),
    50e9,
);
pub static TO_PEER: Method = method(
    |device, config, seconds| sample(device, Destination::Peer, config, seconds),
    300e9,
);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    Device,
    Host,
    Peer,
}

fn plan(_: &Device) -> Result<Plan, RunError> {
    Plan::new(
        &[("pieces", &[1, 4, 16]), ("streams", &[1, 2, 4])],
        |row| row[0] >= row[1],
        "pieces=1,streams=1",
    )
}

/// A split says how a copy is cut up, and over how many streams the pieces are spread.
#[derive(Clone, Copy)]
pub struct Split {
    pub pieces: u32,
    pub streams: u32,
}

fn sample(
    device: &mut Device,
    destination: Destination,
    config: Config<'_>,
    seconds: f64,
) -> Result<f64, RunError> {
    let far = match destination {
        Destination::Peer => device.peer.ok_or_else(|| {
            RunError::Unsupported("there is no idle GPU that this one can reach directly".into())
        })?,
        Destination::Device | Destination::Host => device.pinned()?,
    };
    let split = Split {
        pieces: config.get("pieces"),
        streams: config.get("streams"),
    };
    round_trip(device, destination, far, split, seconds)
}

/// Copies data to `far` and back, and checks it. Only one direction is timed, and its bytes a
/// second are returned.
pub fn round_trip(
    device: &mut Device,
    destination: Destination,
    far: Buffer,
    Split { pieces, streams }: Split,
    seconds: f64,
) -> Result<f64, RunError> {
    let [origin, back] = [0, 1].map(|index| device.arena.part(index, 2).head(far.bytes));
    let pattern = Pattern::fresh().write(device, origin)?;
    let inward = destination == Destination::Device;
    let mut rate = 0.0;
    for (to, from, (count, time), timed) in [
        (far, origin, (FromDevCount, FromDevTime), !inward),
        (back, far, (ToDevCount, ToDevTime), inward),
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
        if destination != Destination::Peer {
            device.account(count, time, repetitions * pieces, start);
        }
    }
    pattern.check(device, back)?;
    Ok(rate)
}
