//! Limits of the daemon. Each job has a daemon of its own, so that the peak of memory is its.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use gpuvitals::internal::apps::limits::{
    APPS, BODY_BYTES, INSTRUCTIONS, INSTRUCTIONS_IN_ALL, NAME_BYTES, RANKS,
};
use gpuvitals::internal::reservations::{Claim, Holder};
use gpuvitals::internal::web::limits::{
    IDLE_TIME, PUSH_CONNECTIONS, QUEUE_TIME, SCRAPE_CONNECTIONS,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::commands::{log, run};
use super::{Outcome, capped, grows_in_step, holds};
use crate::fuzz::requests::{POD, serve_pods};
use crate::soak::footprint::Footprint;
use crate::support::daemon::{Daemon, client};
use crate::support::eventually;
use crate::support::nvml::Nvml;

const AVERAGE: &str = "/api/v1/average?metric=gpu_power_watts";

fn start(host: &Nvml, configure: impl FnOnce(&mut Command) -> &mut Command) -> Daemon {
    Daemon::start_with(|command| {
        *command = capped(configure(host.apply(command)));
        command
    })
}

fn outcome(daemon: &Daemon, refusal: Option<String>) -> Outcome {
    let mut outcome = Outcome {
        refusal,
        ..Outcome::default()
    };
    assert!(outcome.look(daemon.id()), "the daemon has ended");
    outcome
}

fn ask(address: &str, path: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    write!(stream, "GET {path} HTTP/1.1\r\nHost: a\r\n\r\n").unwrap();
    stream
}

fn status(mut stream: &TcpStream) -> u16 {
    let mut start = [0; 12];
    stream.read_exact(&mut start).unwrap();
    str::from_utf8(&start[9..]).unwrap().parse().unwrap()
}

/// The refusal of a page of any length, if it is refused.
fn fetch(daemon: &Daemon, path: &str) -> Option<String> {
    let response = client()
        .get(format!("http://{}{path}", daemon.web))
        .call()
        .unwrap();
    let is_served = response.status() == 200;
    let body = std::io::read_to_string(response.into_body().into_reader()).unwrap();
    (!is_served).then_some(body)
}

/// A history of so many seconds, and the query for a window of each of the first `windows`.
fn history(seconds: usize) -> (TempDir, impl Fn(usize) -> String) {
    let dir = TempDir::new().unwrap();
    assert_eq!(
        run(dir.path(), &["import", "-"], log(seconds, 1)).refusal,
        None
    );
    let query = |windows| {
        format!(
            "{AVERAGE}&step=1s&start=1700000000&end={}",
            1_700_000_000 + windows
        )
    };
    (dir, query)
}

fn serve(host: &Nvml, history: &TempDir) -> Daemon {
    start(host, |command| {
        command.arg("--data-dir").arg(history.path())
    })
}

#[test]
fn a_large_answer_that_is_not_read_keeps_out_other_large_ones_only() {
    let (host, (dir, query)) = (Nvml::new(1), history(150_000));
    let daemon = serve(&host, &dir);
    let unread = ask(&daemon.web, &query(150_000));
    assert_eq!(status(&unread), 200);
    outcome(&daemon, fetch(&daemon, &query(150_000))).assert_refused("not yet been read");
    assert_eq!(fetch(&daemon, &query(5000)), None);
    drop(unread);
    assert_eq!(fetch(&daemon, &query(150_000)), None);
}

#[test]
#[ignore = "needs a release build"]
fn by_hand_averages() {
    let (host, (dir, query)) = (Nvml::new(1), history(2_000_000));
    holds("windows", 200_000, "200000 windows", |windows| {
        let daemon = serve(&host, &dir);
        outcome(&daemon, fetch(&daemon, &query(windows)))
    });
    let burst = grows_in_step("largest answers at once", 20, |clients| {
        let (daemon, path) = (serve(&host, &dir), query(200_000));
        let refusal = thread::scope(|scope| {
            let asked = Vec::from_iter((0..clients).map(|_| scope.spawn(|| fetch(&daemon, &path))));
            asked.into_iter().find_map(|answer| answer.join().unwrap())
        });
        eprintln!("afterwards: {:?}", Footprint::of(daemon.id()).unwrap());
        outcome(&daemon, refusal)
    });
    assert!(burst.peak_mebibytes < 160.0, "answers pile up");
}

/// Pushes until one is refused, and scrapes. All that were taken must be stored.
fn push_all(pushes: impl IntoIterator<Item = String>) -> Outcome {
    let host = Nvml::new(1);
    let (mut daemon, mut taken) = (start(&host, |command| command), 0);
    let refusal = pushes.into_iter().find_map(|push| {
        let (status, answer) = daemon.push(push);
        taken += u32::from(status == 200);
        (status != 200).then_some(answer)
    });
    assert_eq!(fetch(&daemon, "/metrics"), None);
    let outcome = outcome(&daemon, refusal);
    daemon.stop();
    let stored = crate::soak::select(
        &daemon.data_dir(),
        "SELECT coalesce(sum(sequence), 0) FROM run_log",
    );
    assert_eq!(stored, f64::from(taken), "pushes were lost");
    outcome
}

fn push(app: usize, rank: usize, sequence: usize, instructions: usize) -> String {
    let instruction =
        |n| json!({"name": format!("{n:0>NAME_BYTES$}"), "count": sequence, "seconds": 0.5});
    let instructions: Value = (0..instructions).map(instruction).collect();
    json!({"app": app.to_string(), "run": "r", "rank": rank, "sequence": sequence, "instructions": instructions}).to_string()
}

#[test]
#[ignore = "needs a release build"]
fn by_hand_pushes() {
    holds("bytes of a name", NAME_BYTES, "128 bytes", |bytes| {
        push_all([json!({"app": "a".repeat(bytes), "run": "r", "sequence": 1}).to_string()])
    });
    holds("instructions", INSTRUCTIONS, "256 names", |names| {
        let instruction = |n: usize| json!({"name": n.to_string(), "count": 1, "seconds": 1});
        let instructions: Value = (0..names).map(instruction).collect();
        push_all([
            json!({"app": "a", "run": "r", "sequence": 1, "instructions": instructions})
                .to_string(),
        ])
    });
    grows_in_step("bytes of a push", BODY_BYTES, |bytes| {
        let push = push(0, 0, 1, bytes / 512);
        push_all([" ".repeat(bytes - push.len()) + &push])
    });
    holds("applications", APPS, "64 applications", |apps| {
        push_all((0..apps).map(|app| push(app, 0, 1, INSTRUCTIONS)))
    });
    holds("ranks", RANKS, "1024 ranks", |ranks| {
        push_all((0..ranks).map(|rank| push(0, rank, 1, 10)))
    });
    holds(
        "ranks with all names",
        INSTRUCTIONS_IN_ALL / INSTRUCTIONS,
        "names in all",
        |ranks| push_all((0..ranks).map(|rank| push(0, rank, 1, INSTRUCTIONS))),
    );
    grows_in_step("ranks at every limit", RANKS, |ranks| {
        let round = |sequence| {
            (0..ranks).map(move |rank| push(rank / 16, rank, sequence, INSTRUCTIONS_IN_ALL / RANKS))
        };
        push_all((1..=2).flat_map(round))
    });
}

#[test]
#[ignore = "takes two minutes"]
fn by_hand_connections() {
    let host = Nvml::new(1);
    let daemon = start(&host, |command| command);
    let descriptors = || Footprint::of(daemon.id()).unwrap().descriptors;
    let (before, mut newest) = (descriptors(), None);
    for (address, limit) in [
        (&daemon.push, PUSH_CONNECTIONS),
        (&daemon.web, SCRAPE_CONNECTIONS),
    ] {
        let open = |_| Some(ask(address, "/-/healthy")).filter(|stream| status(stream) < 500);
        let mut streams = Vec::from_iter((0..3 * limit).map(open));
        assert!(descriptors().abs_diff(before + limit) <= 4);
        newest = streams.pop().unwrap();
    }
    let asked = Instant::now();
    eprintln!("connections: {}", outcome(&daemon, None));

    // Queries wait for a commit, and that for this lock.
    let other = rusqlite::Connection::open(daemon.data_dir().join("history.db")).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    thread::sleep(Duration::from_secs(6));
    let queries = [(); 6].map(|()| ask(&daemon.web, AVERAGE));
    assert_eq!(fetch(&daemon, "/metrics"), None);
    let start = Instant::now();
    assert_eq!(status(&queries[5]), 503);
    assert!(start.elapsed().abs_diff(QUEUE_TIME) < Duration::from_secs(2));
    drop(other);

    newest.unwrap().read_to_end(&mut Vec::new()).unwrap();
    assert!(asked.elapsed().abs_diff(IDLE_TIME) < Duration::from_secs(2));
}

/// What the daemon makes of a source of workloads, which `prepare` sets up in an empty folder.
fn listen_to(source: &str, flag: &str, file: &str, prepare: impl FnOnce(&Path)) -> Outcome {
    let (host, dir) = (Nvml::new(1), TempDir::new().unwrap());
    prepare(dir.path());
    let daemon = start(&host, |command| {
        command.arg(flag).arg(dir.path().join(file))
    });
    let refusal = eventually("the source has been read", || {
        thread::sleep(Duration::from_millis(500));
        let (page, log) = (daemon.scrape(), daemon.log());
        let problem = log.lines().find(|line| line.contains("WARN"));
        let is_up = page.value("gpuvitals_workload_source_up", &[("source", source)]) == Some(1.0);
        (is_up || problem.is_some()).then(|| problem.map(String::from))
    });
    outcome(&daemon, refusal)
}

#[test]
#[ignore = "needs a release build"]
fn by_hand_workloads() {
    let jobs = |files: usize, jobs: usize| {
        listen_to("job_mapping", "--workloads.job-mapping-dir", "", |dir| {
            let ids = String::from_iter((0..jobs).map(|job| format!("{job:07}\n")));
            (0..files).for_each(|file| fs::write(dir.join(file.to_string()), &ids).unwrap());
        })
    };
    holds("job-mapping files", 4096, "4096 files", |files| {
        jobs(files, 1)
    });
    holds("jobs of 8 bytes in a file", 8192, "64 KiB", |count| {
        jobs(1, count)
    });
    holds("files of 1,024 jobs", 64, "65536 jobs", |files| {
        jobs(files, 1024)
    });
    jobs(4096, 8192).assert_refused("65536 jobs");
    holds("reservations", 10_000, "10000 files", |count| {
        listen_to("reservations", "--run-dir", "", |dir| {
            fs::create_dir(dir.join("reservations")).unwrap();
            for job in 0..count {
                let claim = Claim {
                    holder: Holder::job(&job.to_string()).unwrap(),
                    gpus: vec!["GPU-00000000-1111-2222-3333-444444444444".into()],
                    file: dir.join(format!("reservations/{job}.json")),
                };
                fs::write(&claim.file, serde_json::to_vec(&claim).unwrap()).unwrap();
            }
        })
    });
    holds(
        "KiB of a kubelet's reply",
        (64 << 10) - 1,
        "64 MiB",
        |kibibytes| {
            listen_to("kubelet", "--workloads.kubelet-socket", "socket", |dir| {
                // Each pod takes 1 KiB, most of it in a field that is not ours.
                let pod = [b"\x0a\xfd\x07", &POD[2..], b"\x7a\xe3\x07", &[0; 995]].concat();
                *serve_pods(&dir.join("socket")).lock().unwrap() = pod.repeat(kibibytes);
            })
        },
    );
}

#[test]
fn files_of_settings_that_are_too_long_are_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let host = Nvml::new(1);
    for (flag, first, limit, cause) in [
        ("--web.config.file", "#", 1 << 20, "over 1 MiB"),
        ("--push.token-file", "s", 4096, "4096 bytes"),
    ] {
        fs::write(&file, first.repeat(limit)).unwrap();
        start(&host, |command| command.arg(flag).arg(file.path())).stop();
        fs::write(&file, first.repeat(limit + 1)).unwrap();
        let refusal = crate::serve::refusal(&[flag, file.path().to_str().unwrap()]);
        assert!(refusal.contains(cause), "{refusal}");
    }
}
