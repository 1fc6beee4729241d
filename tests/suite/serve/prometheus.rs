//! A real Prometheus, on loopback, scrapes the daemon.

use std::fs::{self, File};
use std::process::{Child, Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::page::showcase;
use crate::support::daemon::{Daemon, client, status_and_body};
use crate::support::eventually;

struct Prometheus {
    process: Child,
    home: TempDir,
}

impl Prometheus {
    fn scraping(daemon: &Daemon) -> Self {
        let home = TempDir::new().unwrap();
        let job = json!({"job_name": "gpuvitals", "scrape_interval": "1s", "static_configs": [{"targets": [daemon.web]}]});
        let configuration = json!({"scrape_configs": [job]}).to_string();
        fs::write(home.path().join("prometheus.yml"), configuration).unwrap();
        let process = Command::new("prometheus")
            .current_dir(&home)
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
            .arg("--web.listen-address=127.0.0.1:0")
            .stderr(File::create(home.path().join("log")).unwrap())
            .spawn()
            .expect("prometheus is on PATH");
        Self { process, home }
    }

    /// The `data` of an answer; `None` while Prometheus starts.
    fn api(&self, path: &str, parameter: (&str, &str)) -> Option<Value> {
        let log = fs::read_to_string(self.home.path().join("log")).unwrap();
        let (_, rest) = log.split_once(r#""Listening on" address="#)?;
        let (address, _) = rest.split_once(char::is_whitespace)?;
        let request = client().get(format!("http://{address}/api/v1/{path}"));
        match status_and_body(request.query(parameter.0, parameter.1).call().unwrap()) {
            (200, body) => Some(serde_json::from_str::<Value>(&body).unwrap()["data"].take()),
            (503, _) => None,
            (status, body) => panic!("{parameter:?}: {status} {body}"),
        }
    }

    /// Waits for the query to give so many values, and returns them in rising order.
    fn values(&self, query: &str, count: usize) -> Vec<f64> {
        eventually(&format!("{query} has {count} series"), || {
            let data = self.api("query", ("query", query))?;
            let value = |series: &Value| series["value"][1].as_str().unwrap().parse().unwrap();
            let mut values: Vec<f64> = data["result"].as_array()?.iter().map(value).collect();
            values.sort_by(f64::total_cmp);
            (values.len() == count).then_some(values)
        })
    }

    fn assert_answers(&self, query: &str, expected: &[f64]) {
        assert_eq!(self.values(query, expected.len()), expected, "{query}");
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
#[ignore = "needs Prometheus"]
fn prometheus_answers_with_the_drivers_and_the_applications_values() {
    let (host, daemon) = showcase("native");
    let prometheus = Prometheus::scraping(&daemon);
    let power = format!(r#"gpu_power_watts{{gpu="1", uuid="{}"}}"#, host.uuid(1));
    prometheus.assert_answers(&power, &[71.25]);
    prometheus.assert_answers(r#"gpu_utilization_average_ratio{window="5m"}"#, &[0.57]);
    prometheus.assert_answers("gpu_app_parallel_efficiency_ratio", &[1.0 / 3.0]);
    let escaped = r#"gpu_app_instruction_calls_total{instruction="gpu_\"r'\\"}"#;
    prometheus.assert_answers(escaped, &[3.0]);
    // Busy time over the time that the same readings span.
    let busy = "idelta(gpu_busy_seconds_total[1m]) / idelta(gpu_sample_timestamp_seconds[1m])";
    prometheus.values(&format!("abs({busy} - 0.57) < 0.01"), 1);
}

#[test]
#[ignore = "needs Prometheus"]
fn every_query_of_dashboard_12239_has_the_right_answer_in_both_releases() {
    const MIB: f64 = 1_048_576.0;
    let (_host, daemon) = showcase("dcgm-4.8,dcgm-4.9");
    let prometheus = Prometheus::scraping(&daemon);
    let queries: [(&str, &[f64]); 16] = [
        ("DCGM_FI_DEV_GPU_TEMP{S}", &[35.0, 35.0]),
        ("DCGM_FI_DEV_GPU_TEMP_CELSIUS{S}", &[35.0, 35.0]),
        ("avg(DCGM_FI_DEV_GPU_TEMP{S})", &[35.0]),
        ("avg(DCGM_FI_DEV_GPU_TEMP_CELSIUS{S})", &[35.0]),
        ("DCGM_FI_DEV_POWER_USAGE{S}", &[71.25, 71.25]),
        ("DCGM_FI_DEV_BOARD_POWER_WATTS{S}", &[71.25, 71.25]),
        ("sum(DCGM_FI_DEV_POWER_USAGE{S})", &[142.5]),
        ("sum(DCGM_FI_DEV_BOARD_POWER_WATTS{S})", &[142.5]),
        ("DCGM_FI_DEV_SM_CLOCK{S} * 1000000", &[1e9, 1e9]),
        ("DCGM_FI_DEV_SM_CLOCK_HERTZ{S}", &[1e9, 1e9]),
        ("DCGM_FI_DEV_GPU_UTIL{S}", &[57.0]),
        ("DCGM_FI_DEV_GPU_UTIL_RATIO{S}", &[0.57]),
        ("DCGM_FI_DEV_FB_USED{S}", &[4.0, 16.0, 16.0]),
        (
            "DCGM_FI_DEV_FB_USED_BYTES{S}",
            &[4.0 * MIB, 16.0 * MIB, 16.0 * MIB],
        ),
        ("DCGM_FI_PROF_PIPE_TENSOR_ACTIVE{S}", &[0.25]),
        ("DCGM_FI_PROF_TENSOR_UTIL_RATIO{S}", &[0.25]),
    ];
    let selector = format!(r#"{{instance=~"{}", gpu=~"(0|1)"}}"#, daemon.web);
    for (query, expected) in queries {
        prometheus.assert_answers(&query.replace("{S}", &selector), expected);
    }
    for metric in ["DCGM_FI_DEV_GPU_TEMP", "DCGM_FI_DEV_GPU_TEMP_CELSIUS"] {
        let variable =
            |label| prometheus.api(&format!("label/{label}/values"), ("match[]", metric));
        assert_eq!(variable("instance"), Some(json!([daemon.web])));
        assert_eq!(variable("gpu"), Some(json!(["0", "1"])));
    }
}

#[test]
#[ignore = "needs Prometheus"]
fn promtool_has_nothing_to_say_about_the_native_page() {
    let ((_host, simulated), demo) = (showcase("native"), Daemon::start(&["--demo"]));
    let pages = [
        simulated.await_value("gpu_nvlink_throughput_bytes_per_second", &[], Some(0.0)),
        demo.await_value("gpu_bench_running", &[("gpu", "0")], Some(0.0)),
    ];
    for page in pages {
        let mut promtool = assert_cmd::Command::new("promtool");
        promtool.args(["check", "metrics"]).write_stdin(page.text);
        promtool.assert().success().stdout("").stderr("");
    }
}
