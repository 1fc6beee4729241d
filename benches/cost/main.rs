//! What the daemon and each command cost. docs/internals/performance.md has the method.
//!
//! `CORPUS_DIR=… cargo bench --bench cost`, with `all-smi` and `python3` on the PATH. `-- NAME…`
//! runs only some of the parts `exporter`, `all-smi`, `scale`, `memory` and `commands`.

mod commands;
#[path = "../common/mod.rs"]
mod common;
mod exporter;
mod host;
mod stored;
#[allow(dead_code)]
#[path = "../../tests/suite/support/mod.rs"]
mod support;

use common::wanted;
use exporter::Exporter;
use host::Host;

fn main() {
    if wanted("exporter") || wanted("all-smi") {
        let host = Host::new(8, 0);
        if wanted("exporter") {
            Exporter::ours(&host, &[]).measure("gpuvitals");
        }
        if wanted("all-smi") {
            Exporter::all_smi(&host).measure("all-smi");
        }
    }
    if wanted("scale") {
        Exporter::ours(&Host::new(64, 0), &[]).measure("64 GPUs");
        Exporter::ours(&Host::new(8, 7), &[]).measure("56 MIG instances");
    }
    if wanted("memory") {
        exporter::memory_with_an_hour_unsealed(&Host::new(8, 0));
    }
    if wanted("commands") {
        commands::without_history();
        commands::with_history(1);
        commands::with_history(90);
    }
}
