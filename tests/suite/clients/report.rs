//! `gpuvitals report`.

use serde_json::json;

use super::*;

/// A stopped daemon that has seen a run of two ranks, and then another application.
fn two_runs() -> Daemon {
    let mut daemon = Daemon::start(&[]);
    for (rank, computation, init, slow) in [(0, 90, 2e9, "=matmul"), (1, 60, 3e9, "conv")] {
        let push = json!({"app": "train", "run": "r", "rank": rank, "sequence": 1, "final": true, "gpu": format!("GPU-{rank}"),
            "gpu_statistics": {"cudaInitTime": init, "cudaToDevCount": 5, "cudaToDevTime": 136000000},
            "distributed": {"computation_time": computation, "communication_time": 100 - computation},
            "instructions": [{"name": "add", "count": 4, "seconds": 1}, {"name": slow, "count": 1, "seconds": computation}],
            "allocator": {"reserved_bytes": 1024}});
        assert_eq!(daemon.push(push).0, 200);
    }
    std::thread::sleep(std::time::Duration::from_millis(5));
    daemon.push(json!({"app": "serve", "run": "s", "sequence": 1}));
    daemon.stop();
    daemon
}

#[test]
fn a_run_is_the_sum_of_its_ranks() {
    let daemon = two_runs();
    let mut runs = runs(command("report", &daemon.data_dir()).arg("--top=2"));
    assert_eq!(
        (&runs[1]["app"], &runs[1]["ended"]),
        (&json!("serve"), &json!(false))
    );
    let run = runs[0].as_object_mut().unwrap();
    let now = jiff::Timestamp::now().as_second() as f64;
    for time in ["first_seen", "last_seen"] {
        assert!((now - run.remove(time).unwrap().as_f64().unwrap()).abs() < 120.0);
    }
    let expected = json!({"app": "train", "run": "r", "ranks": 2, "gpus": ["GPU-0", "GPU-1"], "ended": true,
        "parallel_efficiency": 0.75,
        "gpu_statistics": {"cudaInitTime": 3000000000u64, "cudaToDevCount": 10, "cudaToDevTime": 272000000},
        "distributed": {"computation_time": 150, "communication_time": 50, "load_balance_ratio": 75.0 / 90.0},
        "allocator": {"reserved_bytes": 2048},
        "instructions": [{"name": "=matmul", "count": 1, "seconds": 90}, {"name": "conv", "count": 1, "seconds": 60}]});
    assert_eq!(runs[0], expected);
}

#[test]
fn tables_are_readable_and_csv_is_exact() {
    let daemon = two_runs();
    let print = |format| {
        succeed(command("report", &daemon.data_dir()).args(["--app=train", "--format", format])).0
    };
    let table = print("table")
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    for words in [
        "parallel_efficiency 75.0 %",
        "cudaToDevTime 272.0 ms",
        "conv 60.00 s 1 add 2.000 s 8",
    ] {
        assert!(table.contains(words), "{table}");
    }
    let csv = print("csv");
    for row in [
        "train,r,gpu_statistics,cudaToDevTime,0.272,",
        "train,r,instructions,'=matmul,90,1",
    ] {
        assert!(csv.lines().any(|line| line == row), "{csv}");
    }
}

#[test]
fn filters_choose_whole_runs() {
    let daemon = two_runs();
    for (filter, count) in [
        ("--app=train", 1),
        ("--run=s", 1),
        ("--last=1h", 2),
        ("--last=1ms", 0),
        ("--app=x", 0),
    ] {
        assert_eq!(
            runs(command("report", &daemon.data_dir()).arg(filter)).len(),
            count,
            "{filter}"
        );
    }
}
