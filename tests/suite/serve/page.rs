//! The whole `/metrics` page.

use std::fs;
use std::time::{Duration, Instant};

use gpuvitals::internal::apps::{AllocatorField, DistributedField, Field, GpuField, Group};
use serde_json::{Value, json};

use super::watch;
use crate::support::daemon::{Daemon, Page, client};
use crate::support::nvml::{Nvml, flatten};
use crate::support::{corpus, eventually};

/// A busy GPU with GPM and an NVLink, one under MIG, and an application that pushes every field.
pub fn showcase(names: &str) -> (Nvml, Daemon) {
    let host = Nvml::new(2);
    host.add_gpm(0);
    let values = [
        ("utilization/gpu_util", "57 %"),
        ("utilization/memory_util", "29 %"),
        ("gpm/1", "50"),
        ("gpm/5", "25"),
        ("gpm/10", "12.5"),
        ("gpm/20", "3"),
        ("gpm/21", "4"),
        ("field/91/0", "1"),
        ("nvlink_state/0", "1"),
        ("field/165/0", "1"),
        ("field/138/0", "1000"),
        ("field/139/0", "2000"),
        ("field/161/0", "7"),
    ];
    for (path, value) in values {
        host.set(0, path, value);
    }
    host.partition(1, &[(1, 0, "3g.40gb", 40192), (9, 0, "1g.10gb", 9856)]);
    let daemon = watch(&host, &["--metric-names", names]);

    let numbered =
        |fields: &[Field]| -> Value { fields.iter().map(|field| field.name).zip(1..).collect() };
    let mut push = json!({"app": "train", "run": "r", "sequence": 1,
        "copies": numbered(gpuvitals::internal::apps::CopyField::FIELDS),
        "gpu_statistics": numbered(GpuField::FIELDS),
        "distributed": numbered(DistributedField::FIELDS),
        "allocator": numbered(AllocatorField::FIELDS),
        "instructions": [{"name": "gpu_\"r'\\", "count": 3, "seconds": 0.5}]});
    push["distributed"]["load_balance_ratio"] = json!(0.93);
    assert_eq!(daemon.push(push).0, 200);
    (host, daemon)
}

/// The page with `*` for the values that depend on the time, and without this release's number.
fn timeless(page: &Page) -> String {
    let moving = [
        "gpu_busy_seconds_total",
        "gpu_sample_timestamp_seconds",
        "gpu_xid_timestamp_seconds",
        "gpuvitals_history_size_bytes",
        "gpuvitals_history_write_timestamp_seconds",
        "gpuvitals_read",
    ];
    let line = |line: &str| match line.rsplit_once(' ') {
        Some((series, _)) if moving.iter().any(|name| series.starts_with(name)) => {
            format!("{series} *\n")
        }
        _ => format!("{line}\n"),
    };
    let text: String = page.text.lines().map(line).collect();
    text.replace(concat!("\"", env!("CARGO_PKG_VERSION"), "\""), "\"*\"")
}

#[test]
fn the_page_is_the_golden_file() {
    let (host, daemon) = showcase("native,dcgm-4.8,dcgm-4.9");
    daemon.await_value("gpu_xid_last_code", &[("gpu", "0")], Some(0.0));
    host.xid(0, 79);
    daemon.await_value("gpu_xid_last_code", &[("gpu", "0")], Some(79.0));
    // Each source has its own pace, so the page takes a moment to fill.
    let (golden, start) = (include_str!("snapshots/metrics.snap"), Instant::now());
    let page = eventually("the page is whole", || {
        let page = timeless(&daemon.scrape());
        let is_golden = golden
            .trim_end()
            .ends_with(&format!("---\n{}", page.trim_end()));
        (is_golden || start.elapsed() > Duration::from_secs(20)).then_some(page)
    });
    insta::with_settings!({prepend_module_to_snapshot => false}, {
        insta::assert_snapshot!("metrics", page);
    });
}

#[test]
fn the_page_comes_gzipped_to_a_client_that_asks() {
    let daemon = Daemon::start(&["--demo"]);
    let request = client().get(format!("http://{}/metrics", daemon.web));
    let mut response = request.header("Accept-Encoding", "gzip").call().unwrap();
    assert_eq!(response.headers()["content-encoding"], "gzip");
    let (packed, mut text) = (response.body_mut().read_to_vec().unwrap(), vec![0; 1 << 20]);
    let length = libdeflater::Decompressor::new().gzip_decompress(&packed, &mut text);
    text.truncate(length.unwrap());
    assert!(packed.len() * 5 < text.len());
    let text = String::from_utf8(text).unwrap();
    assert_eq!(Page::parse(text).find("gpu_up", &[]).len(), 8);
}

#[test]
#[ignore = "needs the public corpus"]
fn the_page_has_the_values_of_the_corpus_capture_of_eight_h100s() {
    const MIB: f64 = 1_048_576.0;
    let xml = fs::read_to_string(corpus("nvidia-smi-xml/qx-h100.xml")).unwrap();
    let (capture, host) = (flatten(&xml), Nvml::from_xml(&xml));
    let daemon = watch(&host, &["--metric-names", "native,dcgm-4.8"]);
    // DCGM's old units are nvidia-smi's.
    let readings = [
        (
            "utilization/gpu_util",
            "gpu_utilization_ratio",
            0.01,
            "GPU_UTIL",
        ),
        (
            "utilization/memory_util",
            "gpu_memory_utilization_ratio",
            0.01,
            "MEM_COPY_UTIL",
        ),
        (
            "fb_memory_usage/used",
            "gpu_memory_used_bytes",
            MIB,
            "FB_USED",
        ),
        (
            "fb_memory_usage/free",
            "gpu_memory_free_bytes",
            MIB,
            "FB_FREE",
        ),
        (
            "fb_memory_usage/reserved",
            "gpu_memory_reserved_bytes",
            MIB,
            "FB_RESERVED",
        ),
        ("fb_memory_usage/total", "gpu_memory_total_bytes", MIB, ""),
        (
            "temperature/gpu_temp",
            "gpu_temperature_celsius",
            1.0,
            "GPU_TEMP",
        ),
        (
            "temperature/gpu_temp",
            "gpu_temperature_peak_celsius",
            1.0,
            "",
        ),
        (
            "temperature/memory_temp",
            "gpu_memory_temperature_celsius",
            1.0,
            "MEMORY_TEMP",
        ),
        (
            "gpu_power_readings/average_power_draw",
            "gpu_power_watts",
            1.0,
            "POWER_USAGE",
        ),
        (
            "gpu_power_readings/current_power_limit",
            "gpu_power_limit_watts",
            1.0,
            "",
        ),
        ("clocks/sm_clock", "gpu_sm_clock_hertz", 1e6, "SM_CLOCK"),
        (
            "clocks/mem_clock",
            "gpu_memory_clock_hertz",
            1e6,
            "MEM_CLOCK",
        ),
    ];
    let page = eventually("all eight GPUs are read", || {
        let page = daemon.scrape();
        let whole = readings
            .iter()
            .all(|reading| page.find(reading.1, &[]).len() == 8);
        whole.then_some(page)
    });
    for gpu in (0..8).map(|gpu| gpu.to_string()) {
        let captured = |path: &str| capture[&format!("{gpu}/{path}")].as_str();
        let identity = [
            ("gpu", &*gpu),
            ("uuid", captured("uuid")),
            ("name", captured("product_name")),
            ("pci_bus_id", captured("pci/pci_bus_id")),
            ("minor", captured("minor_number")),
            ("driver_version", &capture["driver_version"]),
        ];
        assert_eq!(page.value("gpu_info", &identity), Some(1.0), "{identity:?}");
        for (path, name, scale, dcgm) in readings {
            let number: f64 = captured(path).split(' ').next().unwrap().parse().unwrap();
            assert_eq!(
                page.value(name, &identity[..2]),
                Some(number * scale),
                "{name} of {gpu}"
            );
            if !dcgm.is_empty() {
                let name = format!("DCGM_FI_DEV_{dcgm}");
                assert_eq!(
                    page.value(&name, &identity[..1]),
                    Some(number),
                    "{name} of {gpu}"
                );
            }
        }
    }
    assert_eq!(capture["0/fan_speed"], "N/A");
    assert!(page.find("gpu_fan_speed_ratio", &[]).is_empty());
}
