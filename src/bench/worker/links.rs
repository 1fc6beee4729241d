//! Runs the deep check's copies between each GPU and the host, and from each GPU to every other.
//! They run one at a time, so that none takes bandwidth from another.

use super::guard::Guard;
use super::round::round;
use crate::bench::Benchmark::*;
use crate::bench::cuda::RunError;
use crate::bench::deep::LEAST_ROUNDS;
use crate::bench::methods::transfer::{Destination, Split, round_trip};
use crate::bench::protocol::Message;
use crate::child::Parent;
use crate::model::{Clock, Conditions, SystemClock};

const WHOLE: Split = Split {
    pieces: 1,
    streams: 1,
};
const HOST_SECONDS: f64 = 0.02;
const PEER_SECONDS: f64 = 0.002;

pub fn run(guards: &[Guard], parent: &Parent) -> Result<(), RunError> {
    let mut devices = Vec::new();
    for guard in guards {
        parent.send(&Message::Started(DeepHostCopy));
        let mut device = guard.open_device()?;
        let host = device.pinned()?;
        let conditions = guard.conditions(&[]);
        for _ in 0..LEAST_ROUNDS {
            let started = SystemClock.now().wall;
            let mut destinations = [Destination::Device, Destination::Host].into_iter();
            let slower = destinations.try_fold(f64::INFINITY, |least, destination| {
                Ok(round_trip(&mut device, destination, host, WHOLE, HOST_SECONDS)?.min(least))
            });
            let message = round(
                guard,
                &device.properties,
                DeepHostCopy,
                started,
                &conditions,
                slower,
            );
            parent.send(&message?);
        }
        devices.push(device);
    }
    for (own, guard) in guards.iter().enumerate() {
        guard.settle();
        for (other, peer) in guards.iter().enumerate() {
            let Ok([device, far]) = devices.get_disjoint_mut([own, other]) else {
                continue;
            };
            let conditions = Conditions {
                peer: Some(peer.uuid().clone()),
                ..guard.conditions(&[])
            };
            let buffer = far.arena.head(device.transfer_bytes());
            let copies = device.linked_to(far, |device| {
                for _ in 0..LEAST_ROUNDS {
                    let started = SystemClock.now().wall;
                    let rate = round_trip(device, Destination::Peer, buffer, WHOLE, PEER_SECONDS);
                    let properties = &device.properties;
                    parent.send(&round(
                        guard,
                        properties,
                        DeepPeerCopy,
                        started,
                        &conditions,
                        rate,
                    )?);
                }
                Ok::<_, RunError>(())
            });
            copies?.transpose()?;
        }
    }
    Ok(())
}
