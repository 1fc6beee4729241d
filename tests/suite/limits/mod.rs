//! The limits of docs/reference/limits.md, tried under a cap on memory and CPU time.
//!
//! The `by_hand` tests print that page's figures. `TEST_BINARY` names the build to try.

mod commands;
mod daemon;

use std::fs;
use std::process::Command;

use crate::soak::{retarget, with_environment};

/// 1 GiB of data, and a minute of CPU time.
const CAPS: &str = "ulimit -d 1048576 && ulimit -t 60 && exec \"$@\"";
/// Less than this is mostly the start of the program, counted in hundredths.
const LEAST_SECONDS: f64 = 0.05;

fn capped(command: &Command) -> Command {
    let (command, mut shell) = (retarget(command), Command::new("sh"));
    shell.args(["-c", CAPS, "sh"]).arg(command.get_program());
    shell.args(command.get_args());
    with_environment(shell, &command)
}

/// What a job took, and why it was refused if it was.
#[derive(Clone, Debug, Default)]
struct Outcome {
    cpu_seconds: f64,
    peak_mebibytes: f64,
    refusal: Option<String>,
}

impl Outcome {
    /// Brings the figures up to date, and says whether the process still runs.
    fn look(&mut self, id: u32) -> bool {
        let read = |file| fs::read_to_string(format!("/proc/{id}/{file}")).unwrap();
        if let Some((_, rest)) = read("status").split_once("VmHWM:") {
            let kibibytes: f64 = rest.split_whitespace().next().unwrap().parse().unwrap();
            self.peak_mebibytes = kibibytes / 1024.0;
        }
        let stat = read("stat");
        let fields = Vec::from_iter(stat.rsplit_once(") ").unwrap().1.split(' '));
        let ticks: f64 = fields[11..13]
            .iter()
            .map(|n| n.parse::<f64>().unwrap())
            .sum();
        self.cpu_seconds = ticks / rustix::param::clock_ticks_per_second() as f64;
        fields[0] != "Z"
    }

    /// Of several `causes`, set apart by `|`, one is enough.
    #[track_caller]
    fn assert_refused(&self, causes: &str) {
        let refusal = self.refusal.as_deref().unwrap_or_default();
        assert!(
            causes.split('|').any(|cause| refusal.contains(cause)),
            "no {causes:?} in {self:?}"
        );
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            f,
            "{:.2} s, {:.0} MiB",
            self.cpu_seconds, self.peak_mebibytes
        )
    }
}

/// Does a job at a tenth of `size` and in full. Time has a leeway of two, for caches and sorting.
#[track_caller]
fn grows_in_step(name: &str, size: usize, job: impl Fn(usize) -> Outcome) -> Outcome {
    let [tenth, whole] = [size.div_ceil(10), size].map(job);
    eprintln!("{name}: {whole} at {size}; {tenth} at a tenth");
    assert_eq!((&tenth.refusal, &whole.refusal), (&None, &None));
    assert!(
        whole.cpu_seconds <= 20.0 * tenth.cpu_seconds.max(LEAST_SECONDS),
        "time grows faster"
    );
    assert!(
        whole.peak_mebibytes <= 10.0 * tenth.peak_mebibytes.max(1.0),
        "memory grows faster"
    );
    whole
}

/// The same up to `limit`. One more, or ten times as much, is refused for `cause` at no greater cost.
#[track_caller]
fn holds(name: &str, limit: usize, cause: &str, job: impl Fn(usize) -> Outcome) {
    let whole = grows_in_step(name, limit, &job);
    for size in [limit + 1, limit * 10] {
        let past = job(size);
        eprintln!("{name}: {past} to refuse {size}");
        past.assert_refused(cause);
        assert!(
            past.cpu_seconds <= 2.0 * whole.cpu_seconds + 0.5,
            "the refusal is slow"
        );
    }
}

#[test]
#[should_panic = "time grows faster"]
fn a_quadratic_job_is_caught() {
    grows_in_step("squares", 10, |size| Outcome {
        cpu_seconds: size.pow(2) as f64,
        ..Outcome::default()
    });
}
