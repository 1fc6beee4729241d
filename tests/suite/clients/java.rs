//! The Java agent, on the jar that `$SYSTEMDS_JAR` names.

use std::fs;
use std::process::Stdio;

use gpuvitals::internal::apps::{GpuField, Group};
use serde_json::json;

use super::*;
use crate::support::repository;

/// The built agent and the tests' classes.
struct Jvm(TempDir);

fn systemds() -> PathBuf {
    std::env::var_os("SYSTEMDS_JAR")
        .expect("set SYSTEMDS_JAR to SystemDS.jar of PyPI's systemds")
        .into()
}

impl Jvm {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        succeed(
            Command::new(repository().join("clients/java/build"))
                .arg(folder.path().join("agent.jar")),
        );
        let mut javac = Command::new("javac");
        javac
            .args(["-proc:none", "-cp"])
            .arg(systemds())
            .arg("-d")
            .arg(folder.path());
        let sources = ["Scripts.java", "Late.java"];
        succeed(
            javac
                .args(sources)
                .current_dir(repository().join("tests/suite/clients")),
        );
        Self(folder)
    }

    fn java(&self, options: &str) -> Command {
        let mut java = Command::new("java");
        java.current_dir(self.0.path())
            .arg(format!("-javaagent:agent.jar={options}"));
        java.args(["--add-modules=jdk.incubator.vector", "-cp"])
            .arg(format!(".:{}", systemds().display()));
        java
    }
}

#[test]
#[ignore = "needs Java and SystemDS"]
fn every_field_adds_up_across_systemds_partial_resets() {
    let jvm = Jvm::new();
    assert_totals(&jvm, &["Scripts"]);
    assert_totals(&jvm, &["-cp", ".", "Late", systemds().to_str().unwrap()]);
}

fn assert_totals(jvm: &Jvm, arguments: &[&str]) {
    let (daemon, token) = guarded_daemon(&jvm.0);
    let mut java = jvm.java(&format!("app=etl,interval=50ms,url={}", url(&daemon)));
    java.args(arguments).env("GPUVITALS_PUSH_TOKEN_FILE", token);
    let child = java
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    daemon.await_value(
        "gpu_app_instruction_calls_total",
        &[("app", "etl")],
        Some(1.0),
    );
    let output = child.wait_with_output().unwrap();
    // SystemDS sees its own values as it would without the agent: one is reset, the other never.
    assert!(
        output.status.success() && output.stdout.starts_with(b"7 1107\n"),
        "{output:?}"
    );

    let runs = reported(&daemon, |runs| runs.iter().any(|run| run["ended"] == true));
    let mut expected: Value = GpuField::FIELDS
        .iter()
        .map(|field| (field.name, 1107))
        .collect();
    expected["cudaInitTime"] = json!(2_000_000_000);
    expected["cudaLibrariesInitTime"] = json!(500_000_000);
    expected["executedGpuInstructions"] = json!(507);
    assert_eq!(runs[0]["gpu_statistics"], expected);
    assert_eq!(
        runs[0]["instructions"],
        json!([{"name": "gpu_\"r'\\", "count": 2, "seconds": 0.5}])
    );
}

#[test]
#[ignore = "needs Java and SystemDS"]
fn a_real_script_reports_its_instructions() {
    let (jvm, daemon) = (Jvm::new(), Daemon::start(&[]));
    let script =
        "X = rand(rows=30, cols=30)\nfor (i in 1:20) { X = (X %*% X) / sum(X) }\nprint(sum(X))";
    fs::write(jvm.0.path().join("script.dml"), script).unwrap();
    let mut java = jvm.java("");
    java.args([
        "org.apache.sysds.api.DMLScript",
        "-f",
        "script.dml",
        "-exec",
        "singlenode",
        "-stats",
    ]);
    let (printed, log) = succeed(java.env("GPUVITALS_PUSH_URL", url(&daemon)));
    assert!(
        printed.contains("ba+*") && !log.contains("gpuvitals"),
        "{printed}{log}"
    );
    let labels = [("app", "systemds"), ("instruction", "ba+*")];
    daemon.await_value("gpu_app_instruction_calls_total", &labels, Some(20.0));
    daemon.await_value("gpu_app_running_ranks", &[], Some(0.0));
}

#[test]
#[ignore = "needs Java and SystemDS"]
fn an_absent_or_hung_daemon_or_a_bad_option_does_not_hold_the_jvm() {
    let (jvm, [(absent, _bound), (hung, _listening)]) = (Jvm::new(), dead_ends());
    let cases = [
        (format!("url={absent},interval=10ms"), 1),
        (format!("url={hung}"), 0),
        (format!("url={absent},interval=5"), 1),
    ];
    for (options, warnings) in cases {
        let (printed, log) = succeed(jvm.java(&options).arg("Scripts"));
        let main_ended: i64 = printed.lines().last().unwrap().parse().unwrap();
        let waited = (jiff::Timestamp::now().as_millisecond() - main_ended) as f64 / 1e3;
        assert!(waited < EXIT_SECONDS, "{options}: {waited}");
        assert_eq!(log.matches("gpuvitals:").count(), warnings, "{log}");
    }
}
