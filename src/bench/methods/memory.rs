//! Measures the memory's bandwidth with a copy, a triad and a read. `kernels/memory.cu` explains
//! the data.

use super::pattern::{Pattern, VECTOR_BYTES};
use super::{Config, Method, Plan, Rate};
use crate::bench::cuda::{Device, Module, RunError};

const fn method(sample: fn(&mut Device, Config<'_>, f64) -> Result<f64, RunError>) -> Method {
    Method::Rate(Rate {
        plan,
        sample,
        peak: |properties, _| properties.memory_bytes_per_second,
        demo: (
            1.8e12,
            Some(2e12),
            "threads=512,blocks_per_sm=8,unroll=4,streaming=1",
        ),
    })
}

pub static COPY: Method =
    method(|device, config, seconds| sample(device, Access::Copy, config, seconds));
pub static TRIAD: Method =
    method(|device, config, seconds| sample(device, Access::Triad, config, seconds));
pub static READ: Method =
    method(|device, config, seconds| sample(device, Access::Read, config, seconds));

#[derive(Clone, Copy)]
enum Access {
    Copy,
    Triad,
    Read,
}

fn plan(device: &Device) -> Result<Plan, RunError> {
    if device.arena.bytes < 4 * device.properties.l2_bytes {
        return Err(RunError::Unsupported(
            "the memory that a run may take is not well beyond the L2 cache".into(),
        ));
    }
    // With `blocks_per_sm` 0, each tile has a block of its own.
    let parameters: [(&str, &[i64]); 4] = [
        ("threads", &[128, 256, 512, 1024]),
        ("blocks_per_sm", &[0, 2, 4, 8, 16, 32]),
        ("unroll", &[1, 2, 4, 8]),
        ("streaming", &[0, 1]),
    ];
    Plan::new(
        &parameters,
        |_| true,
        "threads=256,blocks_per_sm=4,unroll=1,streaming=0",
    )
}

/// Gives the bytes that are read and written in a second.
fn sample(
    device: &mut Device,
    access: Access,
    config: Config<'_>,
    seconds: f64,
) -> Result<f64, RunError> {
    let (name, buffers) = match access {
        Access::Copy => ("copy", 2),
        Access::Triad => ("triad", 3),
        Access::Read => ("read", 1),
    };
    let arena = device.arena;
    let [a, b, c] = [0, 1, 2].map(|index| arena.part(index % buffers, buffers));
    let (threads, unroll, vectors) = (
        config.get("threads"),
        config.get("unroll"),
        a.bytes / VECTOR_BYTES,
    );
    let blocks = match config.get("blocks_per_sm") {
        0 => vectors as u32 / (threads * unroll),
        each => each * device.properties.multiprocessors,
    };
    let kernel = device.kernel(
        Module::Memory,
        &format!("{name}_{unroll}_{}", config.get("streaming")),
        blocks,
        threads,
    )?;
    let source = Pattern::fresh().write(device, b)?;
    let time = |device: &mut Device, arguments: &[u64]| {
        device.time_for(seconds, |device| device.launch(kernel, arguments))
    };
    let timing = match access {
        Access::Copy => {
            let timing = time(device, &[a.address, b.address, vectors])?;
            source.check(device, a)?;
            timing
        }
        Access::Triad => {
            const SCALE: u32 = 6;
            let scaled = Pattern::fresh().write(device, c)?;
            let timing = time(
                device,
                &[a.address, b.address, c.address, SCALE.into(), vectors],
            )?;
            source.plus(SCALE, scaled).check(device, a)?;
            timing
        }
        Access::Read => {
            let timing = time(device, &[b.address, vectors, device.tally()])?;
            if device.take_tally()? != source.sum(b.bytes / 4).wrapping_mul(timing.repetitions) {
                return Err(RunError::Wrong(
                    "the sum of the words read was wrong".into(),
                ));
            }
            // Over an even number of passes, a flipped high bit cancels out of the sum.
            source.check(device, b)?;
            timing
        }
    };
    Ok(arena.bytes as f64 / timing.seconds)
}
