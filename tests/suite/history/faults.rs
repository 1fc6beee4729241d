//! Crashes, full disks, and files that are not what they should be.

use std::fs;
use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Command, Stdio};

use gpuvitals::history::{Error, add_benchmark_results};
use gpuvitals::model::catalogue::history::{DROPPED, UP};
use gpuvitals::model::catalogue::readings::{ENERGY, POWER};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::*;
use crate::support::eventually;

fn try_writer(dir: &Path) -> Result<Writer, Error> {
    let clock = Arc::new(ManualClock::default());
    Writer::open(dir, Retention::default(), clock, Arc::new(drop))
}

/// A sample a minute, so that an hour is sealed every few commits.
fn tick(n: i64) -> (i64, f64) {
    (T0 + (n + 1) * 60_000, (n * 7919 % 700_001) as f64 / 1e3)
}

/// A process that writes `tick`s without end. It is this test program, run with `WRITE_INTO` set.
struct Victim {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Victim {
    /// In the victim this does not return.
    fn become_if_asked() {
        let Some(dir) = std::env::var_os("WRITE_INTO") else {
            return;
        };
        let clock = Arc::new(ManualClock::default());
        let writer = Writer::open(
            dir.as_ref(),
            Retention::default(),
            clock.clone(),
            Arc::new(drop),
        );
        let writer = writer.unwrap();
        for n in samples(dir.as_ref(), &POWER).len() as i64.. {
            let (time, watts) = tick(n);
            writer.record(&frame(0, time, &[(&POWER, watts), (&ENERGY, n as f64)]));
            if n % 45 == 44 {
                let wall = Timestamp(time);
                clock.set(Moment {
                    wall,
                    ..Moment::default()
                });
                let outcome = if writer.flush().is_ok() {
                    "stored"
                } else {
                    "failed"
                };
                println!("\n{outcome} {}", n + 1);
                std::thread::sleep(Duration::from_millis(if outcome == "stored" {
                    0
                } else {
                    50
                }));
            }
        }
    }

    fn start(test: &str, dir: &Path) -> Self {
        // A write beyond the size limit then fails, as on a full disk.
        let mut command = Command::new("sh");
        command.args(["-c", "trap '' XFSZ; exec \"$@\"", "sh"]);
        command.arg(std::env::current_exe().unwrap());
        command.args([test, "--nocapture"]).env("WRITE_INTO", dir);
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, lines }
    }

    /// How many ticks had been recorded at the next flush with this outcome.
    fn next(&mut self, outcome: &str) -> Option<usize> {
        let count = |line: String| line.strip_prefix(outcome)?.trim().parse().ok();
        self.lines.by_ref().map_while(Result::ok).find_map(count)
    }
}

impl Drop for Victim {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Checks that the history is sound and holds the first ticks, at least `least` of them.
#[track_caller]
fn assert_whole(dir: &Path, least: usize) {
    let stored = samples(dir, &POWER);
    assert!(stored.len() >= least, "{} of {least}", stored.len());
    assert!(
        stored
            .iter()
            .copied()
            .eq((0..stored.len() as i64).map(tick))
    );
    let energy = Reader::open(dir).unwrap().average(&query(&ENERGY)).unwrap();
    assert_eq!(
        energy.series[0].windows[0].increase,
        Some(stored.len() as f64 - 1.0)
    );
    let sound = "SELECT integrity_check = 'ok' FROM pragma_integrity_check";
    assert_eq!(select(dir, sound), 1.0);
}

#[test]
fn a_hundred_kills_lose_nothing_that_was_committed() {
    Victim::become_if_asked();
    let (mut random, mut before_a_seal) = (StdRng::seed_from_u64(9), 0);
    for _ in 0..10 {
        let dir = TempDir::new().unwrap();
        for _ in 0..10 {
            let mut victim = Victim::start("a_hundred_kills", dir.path());
            let first = victim.next("stored").unwrap();
            std::thread::sleep(Duration::from_micros(random.random_range(0..30_000)));
            victim.process.kill().unwrap();
            let last = std::iter::from_fn(|| victim.next("stored")).last();
            drop(victim);
            assert_whole(dir.path(), last.unwrap_or(first));
            let hours = "SELECT count(DISTINCT (last_ms - 1) / 3600000) FROM head";
            before_a_seal += u32::from(select(dir.path(), hours) > 1.0);
        }
    }
    assert!(
        before_a_seal > 0,
        "no kill fell between a commit and the end of its sealing"
    );
}

#[test]
fn a_full_disk_delays_samples_and_heals_by_itself() {
    Victim::become_if_asked();
    let dir = TempDir::new().unwrap();
    let mut victim = Victim::start("a_full_disk_delays", dir.path());
    let process = Some(Pid::from_child(&victim.process));
    let limit = |current| {
        prlimit(
            process,
            Resource::Fsize,
            Rlimit {
                current,
                maximum: None,
            },
        )
        .unwrap()
    };
    let before = victim.next("stored").unwrap();
    limit(Some(1024));
    for _ in 0..5 {
        victim.next("failed").unwrap();
    }
    assert_whole(dir.path(), before);
    limit(None);
    let after = victim.next("stored").unwrap();
    drop(victim);
    assert_whole(dir.path(), after);
}

#[test]
fn a_blocked_history_holds_up_no_source_and_shows_in_a_metric() {
    let rig = Rig::new();
    let blocker = rusqlite::Connection::open(rig.path().join("history.db")).unwrap();
    blocker.execute_batch("BEGIN IMMEDIATE").unwrap();
    let mut recorded = 0;
    eventually("the failure is reported", || {
        recorded += 1;
        rig.writer
            .record(&frame(0, T0 + recorded, &[(&POWER, 1.0)]));
        rig.writer.commit_soon();
        rig.status(&UP).filter(|&up| up == 0.0)
    });
    assert!(recorded > 1);
    drop(blocker);
    rig.writer.flush().unwrap();
    assert_eq!(
        [&UP, &DROPPED].map(|m| rig.status(m)),
        [Some(1.0), Some(0.0)]
    );
    assert_eq!(rig.whole(&POWER).count, recorded as u64);
}

#[test]
fn samples_reach_the_disk_unasked() {
    let rig = Rig::new();
    rig.writer.record(&frame(0, T0, &[(&POWER, 1.0)]));
    eventually("the sample is stored", || samples(rig.path(), &POWER).pop());
    assert_eq!(rig.status(&UP), Some(1.0));
}

#[test]
fn a_directory_has_one_daemon_at_a_time() {
    let rig = Rig::new();
    assert_eq!(
        try_writer(rig.path()).err(),
        Some(Error::InUse(rig.path().into()))
    );
    rig.writer.close().unwrap();
    assert!(try_writer(rig.path()).is_ok());
}

#[test]
fn a_damaged_foreign_or_newer_file_is_refused_and_left_as_it_is() {
    fn execute(file: &Path, sql: &str) {
        let db = rusqlite::Connection::open(file).unwrap();
        db.execute_batch(sql).unwrap();
    }
    type Spoil = fn(&Path);
    let cases: [(Spoil, &str); 4] = [
        (|file| fs::write(file, "x".repeat(5000)).unwrap(), "damaged"),
        (
            |file| fs::write(file, &fs::read(file).unwrap()[..5000]).unwrap(),
            "damaged",
        ),
        (
            |file| execute(file, "PRAGMA application_id = 7"),
            "another program's",
        ),
        (
            |file| execute(file, "PRAGMA user_version = 999"),
            "newer release",
        ),
    ];
    for (spoil, expected) in cases {
        let dir = TempDir::new().unwrap();
        try_writer(dir.path()).unwrap().close().unwrap();
        let file = dir.path().join("history.db");
        spoil(&file);
        let before = fs::read(&file).unwrap();
        let guest = add_benchmark_results(dir.path(), &[gpu(0)], &[]);
        for error in [try_writer(dir.path()).err(), guest.err()] {
            assert!(error.unwrap().to_string().contains(expected));
        }
        refused(dir.path(), &["average", POWER.name], expected);
        assert!(fs::read(&file).unwrap() == before);
    }
}

#[test]
fn a_flipped_bit_is_an_error_and_never_a_value() {
    for table in ["head", "chunk_blocks"] {
        let rig = Rig::new();
        for (time, watts) in (0..50).map(tick) {
            rig.writer.record(&frame(0, time, &[(&POWER, watts)]));
        }
        let stored = if table == "head" {
            Writer::flush
        } else {
            Writer::close
        };
        stored(&rig.writer).unwrap();
        let db = rusqlite::Connection::open(rig.path().join("history.db")).unwrap();
        let mut blob = db.blob_open("main", table, "block", 1, false).unwrap();
        let (mut byte, place) = ([0], blob.len() - 5);
        blob.read_at_exact(&mut byte, place).unwrap();
        blob.write_at(&[byte[0] ^ 1], place).unwrap();
        drop(blob);
        refused(rig.path(), &["export"], "fail their check");
        // The daemon goes on, and notes what it could not seal.
        let rig = rig.restart(T0);
        let noted = select(
            rig.path(),
            "SELECT count(*) FROM events WHERE kind = 'history'",
        );
        assert_eq!(
            (rig.status(&UP), noted),
            (Some(1.0), f64::from(table == "head"))
        );
    }
}

#[test]
fn damaged_sums_of_minutes_are_an_error_too() {
    let rig = Rig::new();
    for n in 1..=600 {
        let noise = (n as f64).sin();
        rig.writer
            .record(&frame(0, T0 + n * 1000, &[(&POWER, noise)]));
    }
    rig.writer.close().unwrap();
    let by_minute = ["average", POWER.name, "--step=1m"];
    assert!(cli(rig.path(), &by_minute).is_ok());
    let db = rusqlite::Connection::open(rig.path().join("history.db")).unwrap();
    let blob = db.blob_open("main", "chunk_blocks", "minutes", 1, false);
    blob.unwrap().write_at(b"x", 40).unwrap();
    refused(rig.path(), &by_minute, "fail their check");
}
