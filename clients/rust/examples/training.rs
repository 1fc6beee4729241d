//! A made-up training loop on two ranks, which reports to a daemon on this host if there is one.
//!
//! `cargo run --example training`, then `gpuvitals report`.

use std::sync::Arc;
use std::thread::{self, sleep};
use std::time::Duration;

use gpuvitals_client::{DistributedStats, GpuField, GpuStatistics, Options, Reporter};

fn main() {
    launch(Options::new("example"));
}

pub fn launch(options: Options) {
    thread::scope(|ranks| {
        for rank in 0..2 {
            let options = options.clone();
            ranks.spawn(move || train(Options { rank, ..options }));
        }
    });
}

fn train(options: Options) {
    let rank = options.rank;
    let gpu = Arc::new(GpuStatistics::default());
    let distributed = Arc::new(DistributedStats::default());
    let _reporter = Reporter::start(options, gpu.clone(), distributed.clone());

    let matmul = gpu.instruction("matmul");
    for _ in 0..50 {
        {
            let _copy = gpu.timer(GpuField::ToDevTime);
            sleep(Duration::from_millis(1));
        }
        {
            let _timers = (distributed.computation(), matmul.start());
            sleep(Duration::from_millis(8 + 2 * u64::from(rank)));
            gpu.add(GpuField::ExecutedInstructions, 1);
        }
        let _all_reduce = distributed.communication(64 << 20);
        sleep(Duration::from_millis(2));
    }
    println!("Rank {rank}\n{gpu}\n{distributed}\n");
}
