//! Limits of the commands, with their input on a pipe.

use std::io::{self, BufWriter, Read, Seek, Write};
use std::iter::{empty, once, repeat};
use std::path::Path;
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use super::{Outcome, capped, grows_in_step, holds};
use crate::support::gpuvitals;

const POWER: &str = "timestamp, index, power.draw [W]\n";
const NO_HEADER: &str = "pass that list as --columns";
const NO_STATISTICS: &str = "over 10 million lines or 1 GiB";

/// Runs a command under the caps. Its input ends with the pieces, if they have an end.
pub fn run(
    dir: &Path,
    words: &[&str],
    pieces: impl Iterator<Item = impl AsRef<[u8]>> + Send,
) -> Outcome {
    let mut command = capped(gpuvitals().args(words).env("GPUVITALS_DATA_DIR", dir));
    let mut errors = tempfile::tempfile().unwrap();
    command.stdin(Stdio::piped()).stdout(Stdio::null());
    let mut process = command.stderr(errors.try_clone().unwrap()).spawn().unwrap();
    let (mut input, mut outcome) = (
        BufWriter::new(process.stdin.take().unwrap()),
        Outcome::default(),
    );
    thread::scope(|scope| {
        // A refusal breaks the pipe.
        scope.spawn(move || { pieces }.try_for_each(|piece| input.write_all(piece.as_ref())));
        while outcome.look(process.id()) {
            thread::sleep(Duration::from_millis(2));
        }
    });
    errors.rewind().unwrap();
    let error = io::read_to_string(errors).unwrap();
    match process.wait().unwrap().code() {
        Some(0) => {}
        Some(1 | 2) if error.lines().count() == 1 => outcome.refusal = Some(error),
        code => panic!("{words:?} ended with {code:?} after {outcome}: {error}"),
    }
    outcome
}

fn run_afresh(words: &[&str], pieces: impl Iterator<Item = impl AsRef<[u8]>> + Send) -> Outcome {
    run(tempfile::tempdir().unwrap().path(), words, pieces)
}

fn import(pieces: impl Iterator<Item = impl AsRef<[u8]>> + Send) -> Outcome {
    run_afresh(&["import", "-"], pieces)
}

/// A log of so many rows, with a reading of each GPU every second.
pub fn log(rows: usize, gpus: usize) -> impl Iterator<Item = String> + Send {
    let row = move |row| {
        let time = jiff::Timestamp::from_second(1_700_000_001 + (row / gpus) as i64).unwrap();
        format!(
            "{time}, {}, {}.{:02} W\n",
            row % gpus,
            70 + row * 37 % 601,
            row % 97
        )
    };
    once(POWER.into()).chain((0..rows).map(row))
}

#[test]
fn a_pipe_of_rows_without_a_header_is_refused_while_it_is_open() {
    let dir = tempfile::tempdir().unwrap();
    let mut command = capped(
        gpuvitals()
            .args(["import", "-", "--data-dir"])
            .arg(dir.path()),
    );
    let mut process = command
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut input, mut error) = (process.stdin.take().unwrap(), String::new());
    input
        .write_all(&b"2027/01/02 00:00:01.000, 57 %\n".repeat(10))
        .unwrap();
    let status = crate::support::eventually("it is refused", || process.try_wait().unwrap());
    process.stderr.unwrap().read_to_string(&mut error).unwrap();
    assert!(
        status.code() == Some(1) && error.contains(NO_HEADER),
        "{error}"
    );
}

#[test]
fn endless_lines_without_a_row_are_refused() {
    for (line, cause) in [("y\n", "10000 lines cannot be read"), ("\n", "no readings")] {
        let words = ["import", "-", "--columns=timestamp,power.draw"];
        run_afresh(&words, repeat(line)).assert_refused(cause);
    }
    import(repeat(POWER)).assert_refused("no readings");
}

#[test]
#[ignore = "needs a release build"]
fn by_hand_imports() {
    let whole = grows_in_step("rows", 10_000_000, |rows| import(log(rows, 8)));
    assert!(whole.peak_mebibytes < 32.0, "a log is held in memory");
    holds("GPUs in a log", 4096, "more than 4096 GPUs", |gpus| {
        import(log(gpus * 10, gpus))
    });

    let statistics = include_str!("../../../src/import/systemds/sample.log");
    let before = |piece: &str, count| import(std::iter::repeat_n(piece, count).chain([statistics]));
    let rest = statistics.lines().count();
    holds(
        "lines of other output",
        10_000_000,
        NO_STATISTICS,
        |lines| before("y\n", lines - rest),
    );
    let line = "y".repeat((1 << 20) - 1) + "\n";
    holds("MiB of other output", 1023, NO_STATISTICS, |mebibytes| {
        before(&line, mebibytes)
    });
    import(repeat([0; 1 << 16])).assert_refused(NO_STATISTICS);
    let hole = |mebibytes| std::iter::repeat_n("\0".repeat(1 << 20), mebibytes);
    holds("MiB in a line", 1024, "over 1 GiB long", |mebibytes| {
        import(log(1, 1).chain(hole(mebibytes)))
    });
    grows_in_step("blocks of statistics", 10_000, |blocks| {
        before(statistics, blocks - 1)
    });
}

#[test]
#[ignore = "needs a release build"]
fn by_hand_search_spaces() {
    let tune = |parameters: usize, rows: usize, padding: usize| {
        let header = String::from_iter((0..parameters).map(|n| format!("p{n},"))) + "time_ms\n";
        // The row's number, in as many digits as there are parameters.
        let base = (rows as f64).powf(1.0 / parameters as f64) as usize + 1;
        let row = move |row: usize| {
            let digits = (0..parameters).scan(row, |rest, _| {
                Some(std::mem::replace(rest, *rest / base) % base)
            });
            let cells = String::from_iter(digits.map(|digit| format!("{digit},")));
            format!("{:1$}\n", format!("{cells}{}", 1 + row * 37 % 601), padding)
        };
        let words = ["tune", "--replay=/dev/stdin", "--budget=50"];
        run_afresh(&words, once(header).chain((0..rows).map(row)))
    };
    holds("parameters", 64, "64 parameters", |parameters| {
        tune(parameters, 10_000, 0)
    });
    holds("rows of a space", 500_000, "500000|16 MiB", |rows| {
        tune(8, rows, 0)
    });
    holds("KiB of a space", (16 << 10) - 1, "16 MiB", |kibibytes| {
        tune(8, kibibytes, 1023)
    });
    // The most cells that a file has room for.
    grows_in_step("rows of 64 parameters", 125_000, |rows| tune(64, rows, 0));
}

#[test]
#[ignore = "needs a release build"]
fn by_hand_sql() {
    let dir = tempfile::tempdir().unwrap();
    run(dir.path(), &["import", "-"], log(1_000_000, 8));
    let sql = |rows, format| {
        let query = format!("SELECT * FROM samples LIMIT {rows}");
        run(
            dir.path(),
            &["sql", &query, "--format", format],
            empty::<&str>(),
        )
    };
    holds("rows of a table", 100_000, "100000 rows", |rows| {
        sql(rows, "table")
    });
    grows_in_step("rows of CSV", 1_000_000, |rows| sql(rows, "csv"));
}
