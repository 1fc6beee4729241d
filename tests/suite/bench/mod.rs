//! Benchmarks, through both stand-in drivers.

mod command;
mod deep;
mod kernels;
mod noise;
mod reserve;
mod schedule;

use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::support::cuda::Host;
use crate::support::eventually;

/// What `gpuvitals bench --format json` did.
#[derive(Debug)]
struct Run {
    code: i32,
    json: Value,
    errors: String,
}

impl Run {
    fn start(host: &Host, flags: &str) -> Child {
        let mut command = host.command(&format!("bench --format json {flags}"));
        command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    }

    fn end(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        Self {
            code: output.status.code().unwrap(),
            json: serde_json::from_slice(&output.stdout).unwrap_or_default(),
            errors: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    fn expect(host: &Host, flags: &str, code: i32) -> Self {
        let run = Self::end(Self::start(host, flags));
        assert_eq!(run.code, code, "{run:#?}");
        run
    }

    fn results(&self, position: usize) -> &[Value] {
        self.json["gpus"][position]["results"].as_array().unwrap()
    }

    #[track_caller]
    fn result(&self, position: usize, benchmark: &str) -> &Value {
        let mut results = self.results(position).iter();
        results
            .find(|result| result["benchmark"] == benchmark)
            .unwrap()
    }
}

/// Waits for a run to be on a GPU, and gives its process id.
fn await_context(host: &Host) -> u32 {
    eventually("a run has a context", || host.contexts().first().copied())
}

#[track_caller]
fn succeed(mut command: Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}
