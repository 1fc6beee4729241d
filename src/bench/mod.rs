//! CUDA benchmarks that find slow GPUs: the kernels, the run, its schedule and its verdicts.

mod cuda;
mod protocol;
mod suite;

pub use cuda::run_child;
pub use protocol::{Message, Skip, Stop};
pub use suite::Benchmark;

fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let upper = *values.get(values.len() / 2)?;
    Some(upper.midpoint(values[(values.len() - 1) / 2]))
}
