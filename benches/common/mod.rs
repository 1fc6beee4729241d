//! What the benchmarks share. Each uses a part of it.
#![allow(dead_code)]

pub mod process;
pub mod telemetry;

use std::path::PathBuf;

pub const DAY: i64 = 86_400;

pub fn report(who: &str, what: &str, value: f64) {
    println!("{who:<22} {what:<52} {value:>10.3}");
}

/// Whether the command line names this part, or names none.
pub fn wanted(part: &str) -> bool {
    let parts = || std::env::args().skip(1).filter(|word| word != "--bench");
    parts().count() == 0 || parts().any(|given| given == part)
}

pub fn corpus() -> PathBuf {
    let dir = std::env::var_os("CORPUS_DIR");
    dir.expect("set CORPUS_DIR to the public corpus").into()
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
