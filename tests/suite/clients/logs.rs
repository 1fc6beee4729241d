//! `gpuvitals import` of SystemDS's logs.

use std::fs::{self, File};

use serde_json::json;

use super::*;
use crate::support::corpus;

const LOG: &str = include_str!("../../../src/import/systemds/sample.log");
const SAMPLES: &str = "timestamp, power.draw [W]\n2027/01/02 00:00:01.000, 412.75 W\n";

fn save(dir: &TempDir, name: &str, text: &str) -> PathBuf {
    let file = dir.path().join(name);
    fs::write(&file, text).unwrap();
    file
}

#[track_caller]
fn refusal(data_dir: &Path, files: &[&Path]) -> String {
    let output = command("import", data_dir).args(files).output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert_eq!(
        (output.status.code(), error.lines().count()),
        (Some(1), 1),
        "{error}"
    );
    error
}

#[test]
fn each_block_is_stored_once_beside_a_daemon_and_is_a_valid_push() {
    let (daemon, dir) = (Daemon::start(&[]), TempDir::new().unwrap());
    let import =
        |text: &str| runs(command("import", &daemon.data_dir()).arg(save(&dir, "job.log", text)));
    let stored = || runs(&mut command("report", &daemon.data_dir()));
    let printed = import(&LOG.repeat(2));
    assert_eq!(import(&LOG.repeat(2)), printed);
    assert_eq!(stored().len(), 2);
    for group in ["app", "run", "gpu_statistics", "instructions"] {
        assert_eq!(stored()[1][group], printed[1][group]);
    }
    // The next job has written over the log.
    import(&LOG.replace("\t3.", "\t4."));
    assert_eq!(stored().len(), 3);

    let mut push = printed[0].clone();
    push["run"] = json!("pushed");
    assert_eq!(daemon.push(push), (200, r#"{"counted":true}"#.into()));
}

#[test]
fn statistics_are_found_at_the_end_of_a_long_pipe_and_beside_nvidia_smi_logs() {
    let dir = TempDir::new().unwrap();
    let long = save(&dir, "long", &("0.5 ".repeat(2 << 20) + "\n" + LOG));
    let mut import = command("import", dir.path());
    import
        .args(["--format=json", "--app=etl", "-"])
        .arg(save(&dir, "smi.csv", SAMPLES));
    let printed: Value = succeed(import.stdin(File::open(long).unwrap()))
        .0
        .parse()
        .unwrap();
    assert_eq!(printed["logs"][0]["added"], 1);
    assert_eq!(printed["runs"][0]["app"], "etl");
    assert_eq!(printed["runs"][0]["gpu_statistics"]["cudaToDevCount"], 24);
}

#[test]
fn one_bad_log_keeps_all_out() {
    let (daemon, dir) = (Daemon::start(&[]), TempDir::new().unwrap());
    let files = [save(&dir, "good", LOG), save(&dir, "bad", "hello\n")];
    let error = refusal(&daemon.data_dir(), &[&files[0], &files[1]]);
    assert!(
        error.contains("nvidia-smi") && error.contains("SystemDS"),
        "{error}"
    );
    assert!(runs(&mut command("report", &daemon.data_dir())).is_empty());
}

#[test]
#[ignore = "needs the public corpus"]
fn corpus_logs_give_the_values_that_systemds_held() {
    let dir = TempDir::new().unwrap();
    let files = fs::read_dir(corpus("systemds"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let logs: Vec<PathBuf> = files
        .filter(|file| file.extension() == Some("txt".as_ref()))
        .collect();
    assert!(logs.len() >= 9);
    // Logs have milliseconds.
    let rounded = |nanoseconds: &Value| (nanoseconds.as_u64().unwrap() + 500_000) / 1_000_000;
    for log in logs {
        let held: Value = fs::read_to_string(log.with_extension("json"))
            .unwrap()
            .parse()
            .unwrap();
        if held["version"] == "systemml-1.0.0" {
            assert!(refusal(dir.path(), &[&log]).contains("older layout"));
            continue;
        }
        let mut fields = json!({"executedGpuInstructions": held["executed_gpu_inst"]});
        for (name, value) in held["fields"].as_object().unwrap() {
            if name.ends_with("Count") {
                fields[name] = value.clone();
            } else if !name.contains("ForcedClear") && name != "cudaEvictMemcpyTime" {
                fields[name] = json!(rounded(value) * 1_000_000);
            }
        }
        let mut hitters = held["heavy_hitters"].as_array().unwrap().clone();
        hitters.sort_by_key(|each| std::cmp::Reverse(each["time_ns"].as_u64()));
        let hitters = hitters.iter().map(|each| {
            (
                &each["name"],
                &each["count"],
                rounded(&each["time_ns"]) as f64 / 1e3,
            )
        });
        let hitters: Vec<_> = hitters.collect();

        let text = fs::read_to_string(&log).unwrap();
        let pasted = text.lines().map(|line| {
            format!(
                "12:00:01 INFO {}\n",
                line.split_whitespace().collect::<Vec<_>>().join(" ")
            )
        });
        let pasted = save(&dir, "pasted", &pasted.collect::<String>());
        let runs = runs(command("import", dir.path()).args([&log, &pasted]));
        assert_eq!(runs.len(), 2, "{log:?}");
        for run in runs {
            assert_eq!(run["gpu_statistics"], fields, "{log:?}");
            let rows = run["instructions"].as_array().into_iter().flatten();
            let rows = rows.map(|row| {
                (
                    &row["name"],
                    &row["count"],
                    row["seconds"].as_f64().unwrap(),
                )
            });
            assert_eq!(rows.collect::<Vec<_>>(), hitters, "{log:?}");
        }
    }
    assert!(
        refusal(dir.path(), &[&corpus("systemds/real-dml-3.4.0-cpu.log")]).contains("no GPU block")
    );
}
