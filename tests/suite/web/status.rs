//! The status page, as the daemon sends it.

use std::fs;

use tempfile::TempDir;

use crate::support::daemon::Daemon;
use crate::support::eventually;
use crate::support::nvml::{LOST, Nvml};

/// It would be markup in an element, and in an attribute.
pub const NAME: &str = r#""><i>&amp;"#;

const LANES: &str = "pci/pci_gpu_link_info/link_widths/current_link_width";

/// Two GPUs, with `NAME` as the host's name, a GPU's and a job's.
pub fn oddly_named() -> (Nvml, TempDir, Daemon) {
    let (host, jobs) = (Nvml::new(2), TempDir::new().unwrap());
    host.set(1, "product_name", NAME);
    host.set(1, "utilization/gpu_util", "75 %");
    host.set(1, LANES, "16x");
    fs::write(jobs.path().join("1"), NAME).unwrap();
    let daemon = Daemon::start_with(|command| {
        let command = host.apply(command).env("NODE_NAME", NAME);
        let flags = ["--interval", "100ms", "--workloads.job-mapping-dir"];
        command.args(flags).arg(jobs.path())
    });
    daemon.await_value("gpu_workload_info", &[("workload", NAME)], Some(1.0));
    (host, jobs, daemon)
}

/// The markup of the section or article with this id.
#[track_caller]
pub fn part<'a>(page: &'a str, id: &str) -> &'a str {
    let (_, rest) = page.split_once(&format!("id=\"{id}\"")).expect(page);
    let ends = ["</article>", "</section>"].map(|end| rest.find(end));
    &rest[..ends.into_iter().flatten().min().unwrap()]
}

#[track_caller]
fn await_page(daemon: &Daemon, path: &str, text: &str) -> String {
    eventually(&format!("{path} shows {text:?}"), || {
        let (status, page) = daemon.get(path);
        assert_eq!(status, 200, "{page}");
        page.contains(text).then_some(page)
    })
}

#[track_caller]
fn assert_shows(markup: &str, texts: &[&str]) {
    for text in texts {
        assert!(markup.contains(text), "no {text:?} in {markup}");
    }
}

#[test]
fn readings_charts_and_workloads_are_shown_and_names_stay_text() {
    let (_host, _jobs, daemon) = oddly_named();
    let escaped = "&quot;&gt;&lt;i&gt;&amp;amp;";
    for range in ["5m", "1h", "6h", "24h", "7d", "30d"] {
        let page = await_page(&daemon, &format!("/?range={range}"), "mean 75.0 %");
        assert_shows(
            part(&page, "gpu-0"),
            &[">idle<", "<b>0.0 %</b>", "<b>35.0 °C</b>"],
        );
        assert_shows(
            part(&page, "gpu-1"),
            &[">busy<", "<b>75.0 %</b>", ",50h0", escaped],
        );
        assert_shows(part(&page, "workloads"), &["gpu=1", escaped, ">job<"]);
        assert_shows(&page, &["2 GPUs, no faults seen", "No results yet"]);
        assert!(
            !page.contains("<i>") && !page.contains("simulated"),
            "{page}"
        );
    }
    let page = await_page(&daemon, "/?gpu=0", "SM clock");
    assert!(!page.contains("gpu-1") && part(&page, "workloads").contains("None seen"));
    for (path, status) in [("/?gpu=2", 404), ("/?gpu=a", 400), ("/?range=9y", 400)] {
        assert_eq!(daemon.get(path).0, status, "{path}");
    }
}

#[test]
fn faults_mark_their_gpu_and_xids_outlive_a_restart() {
    let (host, _jobs, mut daemon) = oddly_named();
    let heat = "clocks_event_reasons/clocks_event_reason_hw_thermal_slowdown";
    daemon.await_value("gpu_xid_last_code", &[("gpu", "1")], Some(0.0));
    host.set(0, heat, "Active");
    host.xid(1, 31);
    daemon.await_value("gpu_xid_last_code", &[("gpu", "1")], Some(31.0));
    let page = await_page(&daemon, "/", "1 of 2 GPUs needs attention");
    assert_shows(part(&page, "gpu-0"), &["throttled by heat"]);

    host.set(1, LANES, "4x");
    let page = await_page(&daemon, "/", "2 of 2 GPUs need attention");
    assert_shows(part(&page, "gpu-1"), &["narrow PCIe link"]);

    host.set(1, "fault", LOST);
    host.xid(1, 79);
    await_page(&daemon, "/", "XID 79");
    let page = await_page(&daemon, "/", ">down<");
    assert_shows(part(&page, "gpu-1"), &[">down<", "<b>–</b>", "peak 75.0 %"]);
    assert_shows(part(&daemon.get("/?gpu=0").1, "xids"), &["None recorded"]);

    daemon.stop();
    host.remove_library();
    daemon.start_again();
    let page = await_page(&daemon, "/", "The driver is down");
    let (newer, older) = part(&page, "xids").split_once(">31<").unwrap();
    assert_shows(newer, &[">79<", "fallen off the bus", &host.uuid(1)]);
    assert_shows(older, &["memory page fault"]);
}

#[test]
fn the_demo_says_that_it_is_simulated_and_why_its_gpu_is_slow() {
    let daemon = Daemon::start(&["--demo"]);
    daemon.await_value("gpu_bench_running", &[("gpu", "7")], Some(0.0));
    let page = await_page(&daemon, "/", "its siblings");
    assert_shows(
        &page,
        &["GPUs are simulated", "1 of 8 GPUs needs attention"],
    );
    assert_shows(part(&page, "gpu-5"), &[">slow<"]);
    let findings = part(&page, "benchmarks");
    assert_shows(findings, &["gpu=5", ">fp32<", "32.16 TFLOP/s", "64.3 %"]);
    assert!(!findings.contains("memory_copy"), "{findings}");
    let own = daemon.get("/?gpu=0").1;
    assert_shows(
        part(&own, "benchmarks"),
        &["memory_copy", ">healthy<", "1.800 TB/s"],
    );
}

#[test]
fn the_present_is_shown_while_the_history_cannot_be_read() {
    let (_host, _jobs, daemon) = oddly_named();
    fs::rename(daemon.data_dir(), daemon.data_dir().with_extension("moved")).unwrap();
    let page = await_page(&daemon, "/", "XIDs are missing");
    assert_shows(part(&page, "gpu-1"), &["<b>75.0 %</b>"]);
    assert!(
        !page.contains(daemon.data_dir().to_str().unwrap()),
        "{page}"
    );
    assert!(!page.contains("None recorded"), "{page}");
}

#[test]
fn a_host_without_gpus_is_not_called_well() {
    let nvml = crate::support::nvml::Nvml::new(0);
    let page = Daemon::start_with(|command| nvml.apply(command)).get("/").1;
    assert!(
        page.contains("no GPUs") && !page.contains("no faults seen"),
        "{page}"
    );
}
