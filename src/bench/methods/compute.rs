//! Arithmetic rates: FP32, FP64 and the tensor cores. The kernels' sources explain their checks.

use std::collections::HashMap;

use crate::bench::Benchmark;
use crate::bench::cuda::device::{Device, Kernel};
use crate::bench::cuda::properties::Properties;
use crate::bench::worker::RunError;
use crate::bench::worker::session::{Config, Plan};

/// Long enough that a kernel's start and end do not count, short enough to give way at once.
pub const LAUNCH_SECONDS: f64 = 2e-3;

/// The loop count that makes each kernel last [`LAUNCH_SECONDS`] on this card.
pub type Rounds = HashMap<Kernel, u32>;

pub fn plan(benchmark: Benchmark, properties: &Properties) -> Result<Plan, RunError> {
    let resident = |row: &[i64]| row[0] * row[1] <= properties.threads_per_multiprocessor.into();
    match benchmark {
        // A thread takes over 128 registers, so a multiprocessor holds three warp groups.
        Benchmark::TensorWgmma => Plan::new(
            &[
                ("threads", &[128, 256, 384]),
                ("blocks_per_sm", &[1, 2, 3]),
                ("passes", &[1, 2, 4]),
            ],
            |row| row[0] * row[1] <= 384,
            "threads=128,blocks_per_sm=1,passes=1",
        ),
        Benchmark::TensorMma => Plan::new(
            &[
                ("threads", &[128, 256, 512]),
                ("blocks_per_sm", &[1, 2, 4]),
                ("tiles", &[1, 2, 4, 8]),
            ],
            resident,
            "threads=256,blocks_per_sm=1,tiles=1",
        ),
        _ => Plan::new(
            &[
                ("threads", &[128, 256, 512, 1024]),
                ("blocks_per_sm", &[1, 2, 4, 8]),
                ("chains", &[1, 2, 4, 8]),
            ],
            resident,
            "threads=256,blocks_per_sm=1,chains=1",
        ),
    }
}

/// What one thread of a kernel does.
struct Work {
    name: String,
    multiply_adds_a_round: u32,
    /// The values that it checks and counts.
    outputs: u32,
    /// Beyond this, sums would no longer be exact.
    most_rounds: u32,
}

fn work(benchmark: Benchmark, config: Config<'_>) -> Work {
    const MOST_PASSES: u32 = 8192;
    let (name, multiply_adds_a_round, outputs, most_rounds) = match benchmark {
        Benchmark::TensorWgmma => {
            let passes = config.get("passes");
            (
                format!("wgmma_{passes}"),
                passes * 64 * 256 * 64 / 128,
                128,
                MOST_PASSES / passes,
            )
        }
        Benchmark::TensorMma => {
            let tiles = config.get("tiles");
            (
                format!("mma_{tiles}"),
                tiles * 16 * 8 * 32 / 32,
                tiles * 4,
                MOST_PASSES,
            )
        }
        _ => (
            format!("{benchmark}_{}", config.get("chains")),
            256,
            config.get("chains"),
            1 << 15,
        ),
    };
    Work {
        name,
        multiply_adds_a_round,
        outputs,
        most_rounds,
    }
}

/// Floating-point operations a second; a multiply-add is two.
pub fn sample(
    device: &mut Device,
    known: &mut Rounds,
    benchmark: Benchmark,
    config: Config<'_>,
    seconds: f64,
) -> Result<f64, RunError> {
    let work = work(benchmark, config);
    let blocks = config.get("blocks_per_sm") * device.properties.multiprocessors;
    let kernel = device.kernel(
        benchmark.module(),
        &work.name,
        blocks,
        config.get("threads"),
    )?;
    let threads = kernel.blocks * kernel.threads;
    let rounds = known.entry(kernel).or_insert(1);
    loop {
        let arguments = [(*rounds).into(), device.tally()];
        let timing = device.time_for(seconds, |device| device.launch(kernel, &arguments))?;
        let outputs = (threads * work.outputs).wrapping_mul(timing.repetitions);
        let wrong = outputs.wrapping_sub(device.take_tally()?);
        if wrong != 0 {
            let error = if benchmark.is_tensor() && wrong > outputs / 2 {
                RunError::Garbled
            } else {
                RunError::Wrong
            };
            return Err(error(format!("{wrong} of {outputs} results were wrong")));
        }
        if timing.seconds >= LAUNCH_SECONDS || *rounds == work.most_rounds {
            let multiply_adds =
                f64::from(threads) * f64::from(*rounds) * f64::from(work.multiply_adds_a_round);
            return Ok(2.0 * multiply_adds / timing.seconds);
        }
        *rounds = longer(*rounds, timing.seconds).min(work.most_rounds);
    }
}

/// The loop count for a kernel that is to last [`LAUNCH_SECONDS`], and took `seconds` for `rounds`.
pub fn longer(rounds: u32, seconds: f64) -> u32 {
    rounds * ((LAUNCH_SECONDS / seconds).ceil().min(1024.0) as u32).next_power_of_two()
}
