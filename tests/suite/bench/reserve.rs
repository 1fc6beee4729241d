//! `gpuvitals reserve` and `free`, and the lists that they take.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Child;

use gpuvitals::internal::reservations::Claims;
use gpuvitals::model::{Gpu, Selection};
use rustix::process::{Pid, Signal, kill_process};

use super::{Run, await_context, succeed};
use crate::support::cuda::{Host, SOUND, faulty};
use crate::support::{corpus, eventually};

fn reserved(host: &Host) -> Vec<String> {
    let claims = Claims::new([host.nvml.path("run")]).all().unwrap();
    claims
        .iter()
        .flat_map(|claim| &claim.gpus)
        .map(ToString::to_string)
        .collect()
}

/// Starts a shell script under a reservation, and gives the script's process id too.
fn start(host: &Host, script: &str) -> (Child, Pid) {
    let file = host.nvml.path("pid");
    let script = format!("{script}; echo $$ > \"$0\"; while :; do sleep 0.05; done");
    let reserve = host
        .command("reserve 0 -- sh -c")
        .arg(script)
        .arg(&file)
        .spawn()
        .unwrap();
    let pid = eventually("the command runs", || {
        fs::read_to_string(&file).ok()?.trim().parse().ok()
    });
    (reserve, Pid::from_raw(pid).unwrap())
}

#[test]
fn the_command_starts_only_when_the_benchmark_is_gone() {
    let host = Host::new(&[faulty("hang"), SOUND]);
    let bench = Run::start(&host, "--gpus 0");
    let gone = format!("-- test ! -e /proc/{}", await_context(&host));
    assert_eq!(
        host.command(&format!("reserve 1 {gone}"))
            .status()
            .unwrap()
            .code(),
        Some(1)
    );
    succeed(host.command(&format!("reserve 0 {gone}")));
    let run = Run::end(bench);
    assert!(
        run.code == 2 && run.errors.contains("it is reserved"),
        "{run:?}"
    );
    assert!(reserved(&host).is_empty());
}

#[test]
fn a_jobs_reservation_lasts_until_it_is_freed_even_without_a_driver() {
    let host = Host::new(&[SOUND, SOUND]);
    succeed(host.command("reserve -1 --job 17"));
    assert!(
        Run::expect(&host, "--gpus 1", 2)
            .errors
            .contains("it is reserved")
    );
    assert!(host.take_launched().is_empty());
    host.nvml.remove_library();
    succeed(host.command("free --job 18"));
    assert_eq!(reserved(&host).len(), 2);
    succeed(host.command("free --job 17"));
    assert!(reserved(&host).is_empty());
}

#[test]
fn signals_reach_the_command_and_its_status_comes_back() {
    let host = Host::new(&[SOUND]);
    let (mut reserve, _) = start(&host, "trap 'exit 7' TERM");
    assert_eq!(reserved(&host), [host.nvml.uuid(0)]);
    kill_process(Pid::from_child(&reserve), Signal::TERM).unwrap();
    assert_eq!(reserve.wait().unwrap().code(), Some(7));
    assert!(reserved(&host).is_empty());
}

#[test]
fn the_reservation_outlives_a_killed_reserve_but_not_its_command() {
    let host = Host::new(&[SOUND]);
    let (mut reserve, command) = start(&host, "true");
    reserve.kill().unwrap();
    reserve.wait().unwrap();
    assert_eq!(reserved(&host).len(), 1);
    kill_process(command, Signal::KILL).unwrap();
    eventually("the GPU is free", || {
        reserved(&host).is_empty().then_some(())
    });
}

#[test]
fn an_index_inside_a_cgroup_reserves_the_gpu_that_is_seen_there() {
    let (host, cgroup) = (Host::new(&[SOUND, SOUND]), Host::new(&[SOUND]));
    cgroup.nvml.set(0, "uuid", host.nvml.uuid(1));
    let mut reserve = cgroup.command("reserve 0 --job 1 --run-dir");
    reserve.arg(host.nvml.path("run"));
    succeed(reserve);
    let run = Run::expect(&host, "--benchmarks launch", 2);
    assert!(
        run.errors.starts_with("error: GPU 1: it is reserved"),
        "{run:?}"
    );
    assert_eq!(run.results(0).len(), 1);
}

#[test]
fn other_users_can_read_and_add_reservations_whatever_the_umask() {
    let host = Host::new(&[SOUND]);
    let mut shell = std::process::Command::new("sh");
    host.apply(&mut shell).args([
        "-c",
        "umask 077; \"$0\" reserve 0 --job 1",
        env!("CARGO_BIN_EXE_gpuvitals"),
    ]);
    succeed(shell);
    let folder = host.nvml.path("run/reservations");
    let file = fs::read_dir(&folder)
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let modes = [host.nvml.path("run"), folder, file]
        .map(|path| fs::metadata(path).unwrap().permissions().mode() & 0o7777);
    assert_eq!(modes, [0o755, 0o1777, 0o644]);
}

#[test]
fn a_bad_request_reserves_nothing_and_runs_nothing() {
    let host = Host::new(&[SOUND, SOUND]);
    for (words, cause) in [
        ("1-0 -- echo ran", "reversed"),
        ("0,2 -- echo ran", "there is no GPU 2"),
        (", --job 1", "empty"),
        ("0", "--job"),
        ("0 --job 1 -- echo ran", "cannot be used with"),
        ("0 -- no-such-program", "cannot run no-such-program"),
    ] {
        let output = host.command(&format!("reserve {words}")).output().unwrap();
        let errors = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && output.stdout.is_empty() && errors.contains(cause),
            "{words}: {errors}"
        );
        assert!(reserved(&host).is_empty());
    }
}

#[test]
#[ignore = "needs the public corpus"]
fn lists_mean_what_they_mean_to_systemds_in_the_corpus() {
    let table = fs::read_to_string(corpus("systemds/gpu-lists.tsv")).unwrap();
    let mut differences = Vec::new();
    for row in table.lines().skip(1).filter(|row| !row.starts_with("null")) {
        let cells: Vec<&str> = row.split('\t').collect();
        let list: String = serde_json::from_str(cells[0]).unwrap();
        let gpu = |index| Gpu {
            index,
            ..gpuvitals::internal::probe::demo::gpus().remove(0)
        };
        let gpus: Vec<Gpu> = (0..cells[1].parse().unwrap()).map(gpu).collect();
        let chosen = list
            .parse::<Selection>()
            .and_then(|list| list.resolve(&gpus))
            .ok();
        let ours = chosen.map(|chosen| chosen.iter().map(|gpu| gpu.index).collect::<Vec<_>>());
        if ours != serde_json::from_str(cells[2]).ok() {
            differences.push(format!("{list} {ours:?}"));
        }
    }
    // Reversed and empty lists are errors, a GPU counts once, digits are ASCII, and we take more.
    let meant = [
        "3-1 None",
        "9-7 None",
        "1,1,1 Some([1])",
        ", None",
        "0-1,3 Some([0, 1, 3])",
        "0,2-3 Some([0, 2, 3])",
        "all Some([0, 1, 2, 3])",
        "١ None",
    ];
    assert_eq!(differences, meant);
}
