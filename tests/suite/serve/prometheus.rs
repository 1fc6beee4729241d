//! A real Prometheus, on loopback, scrapes the daemon.

use serde_json::json;

use super::page::showcase;
use crate::support::daemon::Daemon;
use crate::support::prometheus::Prometheus;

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
