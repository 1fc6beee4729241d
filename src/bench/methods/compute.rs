//! Measures the arithmetic rates of FP32, FP64 and the tensor cores. The kernels' sources explain
//! their checks.

use super::{Config, Method, Plan, Rate};
use crate::bench::cuda::{Device, Module, Properties, RunError};

/// A launch lasts long enough that its start and end do not count, and is short enough to give way
/// at once.
pub const LAUNCH_SECONDS: f64 = 2e-3;

const MOST_PASSES: u32 = 8192;

pub static FP32: Method = Method::Rate(Rate {
    plan: plan_chains,
    sample: |device, config, seconds| sample(device, chains("fp32", config), config, seconds),
    peak: Properties::fp32_peak,
    demo: (48e12, Some(50e12), "threads=256,blocks_per_sm=4,chains=4"),
});

pub static FP64: Method = Method::Rate(Rate {
    plan: plan_chains,
    sample: |device, config, seconds| sample(device, chains("fp64", config), config, seconds),
    peak: Properties::fp64_peak,
    demo: (24e12, Some(25e12), "threads=256,blocks_per_sm=4,chains=4"),
});

pub static MMA: Method = Method::Rate(Rate {
    plan: plan_mma,
    sample: |device, config, seconds| sample(device, mma(config), config, seconds),
    peak: Properties::tensor_peak,
    demo: (300e12, Some(500e12), "threads=256,blocks_per_sm=2,tiles=8"),
});

pub static WGMMA: Method = Method::Rate(Rate {
    plan: plan_wgmma,
    sample: |device, config, seconds| sample(device, wgmma(config), config, seconds),
    peak: Properties::tensor_peak,
    demo: (450e12, Some(500e12), "threads=256,blocks_per_sm=1,passes=4"),
});

/// Allows the configurations whose blocks all fit on a multiprocessor at once.
fn resident(device: &Device) -> impl Fn(&[i64]) -> bool {
    |row| row[0] * row[1] <= device.properties.threads_per_multiprocessor.into()
}

fn plan_chains(device: &Device) -> Result<Plan, RunError> {
    let parameters: [(&str, &[i64]); 3] = [
        ("threads", &[128, 256, 512, 1024]),
        ("blocks_per_sm", &[1, 2, 4, 8]),
        ("chains", &[1, 2, 4, 8]),
    ];
    Plan::new(
        &parameters,
        resident(device),
        "threads=256,blocks_per_sm=1,chains=1",
    )
}

fn plan_mma(device: &Device) -> Result<Plan, RunError> {
    let parameters: [(&str, &[i64]); 3] = [
        ("threads", &[128, 256, 512]),
        ("blocks_per_sm", &[1, 2, 4]),
        ("tiles", &[1, 2, 4, 8]),
    ];
    Plan::new(
        &parameters,
        resident(device),
        "threads=256,blocks_per_sm=1,tiles=1",
    )
}

fn plan_wgmma(_: &Device) -> Result<Plan, RunError> {
    let parameters: [(&str, &[i64]); 3] = [
        ("threads", &[128, 256, 384]),
        ("blocks_per_sm", &[1, 2, 3]),
        ("passes", &[1, 2, 4]),
    ];
    // A thread takes over 128 registers, so a multiprocessor holds three warp groups.
    let fits = |row: &[i64]| row[0] * row[1] <= 384;
    Plan::new(&parameters, fits, "threads=128,blocks_per_sm=1,passes=1")
}

/// `Work` describes what one thread of a kernel does.
struct Work {
    module: Module,
    name: String,
    multiply_adds_a_round: u32,
    /// The thread checks and counts this many values.
    outputs: u32,
    /// Beyond this many rounds, sums would no longer be exact.
    most_rounds: u32,
}

fn chains(precision: &str, config: Config<'_>) -> Work {
    Work {
        module: Module::Fma,
        name: format!("{precision}_{}", config.get("chains")),
        multiply_adds_a_round: 256,
        outputs: config.get("chains"),
        most_rounds: 1 << 15,
    }
}

fn mma(config: Config<'_>) -> Work {
    let tiles = config.get("tiles");
    Work {
        module: Module::Mma,
        name: format!("mma_{tiles}"),
        multiply_adds_a_round: tiles * 16 * 8 * 32 / 32,
        outputs: tiles * 4,
        most_rounds: MOST_PASSES,
    }
}

fn wgmma(config: Config<'_>) -> Work {
    let passes = config.get("passes");
    Work {
        module: Module::Wgmma,
        name: format!("wgmma_{passes}"),
        multiply_adds_a_round: passes * 64 * 256 * 64 / 128,
        outputs: 128,
        most_rounds: MOST_PASSES / passes,
    }
}

/// Gives floating-point operations a second, of which a multiply-add is two.
fn sample(
    device: &mut Device,
    work: Work,
    config: Config<'_>,
    seconds: f64,
) -> Result<f64, RunError> {
    let blocks = config.get("blocks_per_sm") * device.properties.multiprocessors;
    let kernel = device.kernel(work.module, &work.name, blocks, config.get("threads"))?;
    let threads = kernel.blocks * kernel.threads;
    loop {
        let rounds = device.loop_counts.get(&kernel).copied().unwrap_or(1);
        let arguments = [rounds.into(), device.tally()];
        let timing = device.time_for(seconds, |device| device.launch(kernel, &arguments))?;
        let outputs = (threads * work.outputs).wrapping_mul(timing.repetitions);
        let wrong = outputs.wrapping_sub(device.take_tally()?);
        if wrong != 0 {
            let error = if work.module != Module::Fma && wrong > outputs / 2 {
                RunError::Garbled
            } else {
                RunError::Wrong
            };
            return Err(error(format!("{wrong} of {outputs} results were wrong")));
        }
        if timing.seconds >= LAUNCH_SECONDS || rounds == work.most_rounds {
            let multiply_adds =
                f64::from(threads) * f64::from(rounds) * f64::from(work.multiply_adds_a_round);
            return Ok(2.0 * multiply_adds / timing.seconds);
        }
        let rounds = longer(rounds, timing.seconds).min(work.most_rounds);
        device.loop_counts.insert(kernel, rounds);
    }
}

/// Gives the loop count with which a kernel lasts [`LAUNCH_SECONDS`], if `rounds` took `seconds`.
pub fn longer(rounds: u32, seconds: f64) -> u32 {
    rounds * ((LAUNCH_SECONDS / seconds).ceil().min(1024.0) as u32).next_power_of_two()
}
