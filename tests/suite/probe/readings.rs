use std::fs;

use super::{GPU_0, GPU_1, failures, let_run, page_where, watch};
use crate::support::daemon::{Daemon, Page};
use crate::support::nvml::{Nvml, Values, flatten};
use crate::support::{corpus, eventually};

const MIB: f64 = 1_048_576.0;

/// A number of nvidia-smi's in its base unit.
fn number(text: &str) -> Option<f64> {
    let (digits, unit) = text
        .split_once(' ')
        .unwrap_or((text.trim_matches(['P', 'x']), ""));
    let Ok(value) = digits.parse::<f64>() else {
        let is = |words: &[&str]| words.contains(&text);
        let on = is(&["Yes", "Enabled", "Active"]);
        return (on || is(&["No", "Disabled", "Not Active", "None"])).then_some(on.into());
    };
    Some(match unit {
        "" | "C" | "W" => value,
        "%" => value / 100.0,
        "us" => value / 1e6,
        "MHz" => value * 1e6,
        "KB/s" => value * 1024.0,
        "MiB" => value * MIB,
        _ => panic!("unknown unit in {text}"),
    })
}

/// Holds each series of the hardware check's table against the XML, and counts those with a value.
fn compare(page: &Page, xml: &Values, gpu: &str) -> Result<usize, String> {
    let table = include_str!("../../hardware/readings.tsv").lines();
    let mut found = 0;
    for line in table.filter(|line| !line.starts_with('#')) {
        let [series, place, _] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("bad row {line}");
        };
        let value = |path| number(xml.get(&format!("{gpu}/{path}"))?);
        let sum = |paths: &str| {
            paths
                .split('+')
                .filter_map(|path| value(path.to_owned()))
                .reduce(|a, b| a + b)
        };
        let expected = place.split('|').find_map(sum);
        let wanted = &Page::parse(format!("{series} 0")).series[0];
        let mut labels: Vec<_> = wanted
            .labels
            .iter()
            .map(|(name, value)| (&**name, &**value))
            .collect();
        labels.push(("gpu", gpu));
        let ours = page.value(&wanted.name, &labels);
        if ours != expected {
            return Err(format!("GPU {gpu}: {series} is {ours:?}, not {expected:?}"));
        }
        found += usize::from(ours.is_some());
    }
    Ok(found)
}

/// The page once each of the GPUs has had its rarest readings.
fn whole_page(daemon: &Daemon, gpus: usize) -> Page {
    page_where(daemon, "the limits are read", |page| {
        page.find("gpu_sm_clock_max_hertz", &[]).len() == gpus
    })
}

#[test]
fn each_reading_is_the_drivers_in_its_base_unit() {
    let host = Nvml::new(1);
    let engines = ["gpu", "memory", "encoder", "decoder", "jpeg", "ofa"];
    for (position, engine) in engines.iter().enumerate() {
        host.set(
            0,
            &format!("utilization/{engine}_util"),
            format!("{} %", 91 - 7 * position),
        );
    }
    for (position, limit) in ["max", "slow", "max_gpu", "max_mem"].iter().enumerate() {
        host.set(
            0,
            &format!("temperature/gpu_temp_{limit}_threshold"),
            format!("{} C", 96 - position),
        );
    }
    for (path, value) in [
        ("fan_speed", "104 %"),
        ("second_fan_speed", "30 %"),
        ("clocks/sm_clock", "980 MHz"),
        ("clocks/mem_clock", "2400 MHz"),
        ("module_power_readings/average_power_draw", "812.34 W"),
        (
            "clocks_event_reasons/clocks_event_reason_hw_thermal_slowdown",
            "Active",
        ),
        ("remapped_rows/remapped_row_pending", "Yes"),
        ("licensed", "Yes"),
    ] {
        host.set(0, path, value);
    }
    let daemon = watch(&host, &[]);
    let page = whole_page(&daemon, 1);
    assert_eq!(compare(&page, &host.values(), "0"), Ok(71));
    assert_eq!(
        page.value("gpu_energy_joules_total", &[]),
        Some(123_456.789)
    );
    assert_eq!(
        page.value("gpu_fan_speed_ratio", &[("fan", "1")]),
        Some(0.3)
    );
    assert_eq!(page.value("gpu_vgpu_licensed", &[]), Some(1.0));

    // A GPU before Ampere retires pages instead.
    host.change(|values| {
        values.retain(|path, _| !path.contains("remapped_rows"));
        let pages = [
            ("multiple_single_bit_retirement/retired_count", "5"),
            ("double_bit_retirement/retired_count", "3"),
            ("pending_retirement", "Yes"),
        ];
        values.extend(pages.map(|(path, value)| (format!("0/retired_pages/{path}"), value.into())));
    });
    let page = daemon.await_value("gpu_page_retirement_pending", &[], Some(1.0));
    assert_eq!(compare(&page, &host.values(), "0"), Ok(70));
}

#[test]
#[ignore = "needs the public corpus"]
fn every_corpus_capture_gives_its_values_and_no_series_for_what_it_lacks() {
    let files: Vec<_> = fs::read_dir(corpus("nvidia-smi-xml")).unwrap().collect();
    assert!(files.len() >= 8);
    for file in files {
        let file = file.unwrap().path();
        let text = fs::read_to_string(&file).unwrap();
        let (host, xml) = (Nvml::from_xml(&text), flatten(&text));
        let gpus: usize = xml["attached_gpus"].parse().unwrap();
        let page = whole_page(&watch(&host, &[]), gpus);
        for gpu in (0..gpus).map(|gpu| gpu.to_string()) {
            let found =
                compare(&page, &xml, &gpu).unwrap_or_else(|error| panic!("{file:?}: {error}"));
            assert!(found >= 30, "{file:?}");
            let [uuid, name] = ["uuid", "product_name"].map(|path| &*xml[&format!("{gpu}/{path}")]);
            assert_eq!(
                page.value("gpu_info", &[("gpu", &gpu), ("uuid", uuid), ("name", name)]),
                Some(1.0)
            );
        }
        for (path, instance) in xml.iter().filter(|(path, _)| path.contains("mig_devices")) {
            if let Some(device) = path.strip_suffix("gpu_instance_id") {
                let used = page.value("gpu_mig_memory_used_bytes", &[("gpu_instance", instance)]);
                assert_eq!(used, number(&xml[&format!("{device}fb_memory_usage/used")]));
            }
        }
        assert!(
            page.find("gpu_read_failures_total", &[]).is_empty(),
            "{file:?}"
        );
    }
}

#[test]
fn impossible_values_are_left_out_and_counted_and_a_missing_sensor_is_no_zero() {
    let host = Nvml::new(1);
    let daemon = watch(&host, &[]);
    whole_page(&daemon, 1);
    let garbage = [
        (
            "utilization/gpu_util",
            "4294967295 %",
            "gpu_utilization_ratio",
            "utilization",
        ),
        (
            "temperature/gpu_temp",
            "345 C",
            "gpu_temperature_celsius",
            "temperature",
        ),
        (
            "fb_memory_usage/used",
            "90000 MiB",
            "gpu_memory_used_bytes",
            "memory",
        ),
        (
            "energy",
            "9223372036854775794",
            "gpu_energy_joules_total",
            "energy",
        ),
        (
            "pci/replay_counter",
            "4294967295",
            "gpu_pcie_replays_total",
            "pcie",
        ),
    ];
    host.set(0, "temperature/memory_temp", "0 C");
    garbage
        .iter()
        .for_each(|(path, value, ..)| host.set(0, path, value));
    let page = page_where(&daemon, "all are counted", |page| {
        let gone = |&(_, _, name, group): &_| {
            failures(page, group, "implausible").is_some() && page.value(name, &[]).is_none()
        };
        garbage.iter().all(gone)
    });
    assert_eq!(page.value("gpu_memory_temperature_celsius", &[]), None);
    assert_eq!(page.value("gpu_temperature_peak_celsius", &[]), Some(35.0));
    assert_eq!(page.value("gpu_power_watts", &[]), Some(71.25));
}

#[test]
fn throttled_time_has_the_field_ids_of_each_driver() {
    let hosts = [
        ("570.148.08", None),
        ("575.51.03", Some(2.0)),
        ("580.65.06", Some(2.0)),
        ("580.82.07", Some(2.0)),
    ];
    for (version, seconds) in hosts {
        let host = Nvml::new(1);
        host.set_driver("driver_version", version);
        host.set(0, "field/75/0", 6_000_000_000u64);
        let page = whole_page(&watch(&host, &[]), 1);
        let time = |reason| page.value("gpu_throttled_seconds_total", &[("reason", reason)]);
        assert_eq!(
            (time("sw_thermal"), time("sw_power_cap")),
            (seconds, Some(90.5)),
            "{version}"
        );
        assert_eq!(
            time("thermal"),
            seconds.is_none().then_some(6.0),
            "{version}"
        );
    }
}

#[test]
fn an_old_driver_loses_only_the_readings_that_it_has_no_call_for() {
    let host = Nvml::new(1);
    host.install_library(&["-DOLD_DRIVER"]);
    let daemon = watch(&host, &[]);
    whole_page(&daemon, 1);
    let page = let_run(&daemon, 0.5);
    assert_eq!(page.value("gpu_memory_used_bytes", &[]), Some(516.0 * MIB));
    assert_eq!(page.value("gpu_power_watts", &[]), Some(71.25));
    for name in [
        "gpu_memory_reserved_bytes",
        "gpu_remapped_rows_total",
        "gpu_read_failures_total",
        "gpu_xid_errors_total",
    ] {
        assert!(page.find(name, &[]).is_empty(), "{name}");
    }
    assert_eq!(page.value("gpuvitals_probe_crashes_total", &[]), Some(0.0));
}

#[test]
fn a_driver_that_has_dropped_the_deprecated_calls_is_read_through_their_successors() {
    let host = Nvml::new(1);
    host.set(0, "temperature/gpu_temp", "error 26");
    host.set(0, "new_temperature", "-5 C");
    host.set(0, "deprecated", "error 13");
    let page = watch(&host, &[]).await_value("gpu_temperature_celsius", &[], Some(-5.0));
    assert_eq!(
        page.value("gpu_throttled", &[("reason", "idle")]),
        Some(1.0)
    );
}

#[test]
fn a_gpu_with_unified_memory_is_marked_and_has_no_memory_series() {
    let host = Nvml::new(2);
    host.set(1, "fb_memory_usage/total", "N/A");
    let page = whole_page(&watch(&host, &[]), 2);
    assert_eq!(page.value("gpu_memory_unified", GPU_0), Some(0.0));
    assert_eq!(page.value("gpu_memory_unified", GPU_1), Some(1.0));
    assert_eq!(page.value("gpu_memory_total_bytes", GPU_1), None);
    assert_eq!(page.value("gpu_memory_used_bytes", GPU_1), None);
}

#[test]
fn each_nvlink_has_its_own_counters_on_either_generation() {
    let host = Nvml::new(2);
    // Field ids with the first link's value: the state, bytes each way, and three kinds of error.
    let hopper = [
        (165, 0),
        (138, 10),
        (139, 20),
        (161, 30),
        (162, 40),
        (163, 50),
    ];
    let blackwell = [(202, 10), (204, 20), (215, 40), (208, 60), (221, 70)];
    for (gpu, fields) in [(0, &hopper[..]), (1, &blackwell)] {
        host.set(gpu, "field/91/0", 3);
        for link in 0..3 {
            fields
                .iter()
                .for_each(|(id, first)| host.set(gpu, &format!("field/{id}/{link}"), first + link));
            host.set(gpu, &format!("nvlink_state/{link}"), link % 2);
        }
    }
    let daemon = watch(&host, &[]);
    let page = whole_page(&daemon, 2);
    let by_link = |name, labels: &[_]| {
        page.find(name, labels)
            .iter()
            .map(|series| series.value)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        by_link("gpu_nvlink_up", &[]),
        [0.0, 1.0, 1.0, 0.0, 1.0, 0.0]
    );
    assert_eq!(
        by_link("gpu_nvlink_transmit_bytes_total", &[]),
        [10240.0, 11264.0, 12288.0, 10.0, 11.0, 12.0]
    );
    assert_eq!(
        by_link("gpu_nvlink_receive_bytes_total", &[("link", "2")]),
        [22528.0, 22.0]
    );
    let errors = [
        ("replay", &[31.0][..]),
        ("recovery", &[41.0, 41.0]),
        ("crc", &[51.0]),
        ("receive", &[61.0]),
        ("symbol", &[71.0]),
    ];
    for (kind, counts) in errors {
        assert_eq!(
            by_link("gpu_nvlink_errors_total", &[("link", "1"), ("type", kind)]),
            counts
        );
    }

    daemon.await_value("gpu_nvlink_throughput_bytes_per_second", GPU_0, Some(0.0));
    let mut kibibytes = 100u64;
    eventually("the traffic shows as a rate", || {
        kibibytes += 1000;
        host.set(0, "field/138/1", kibibytes);
        daemon
            .scrape()
            .value("gpu_nvlink_throughput_bytes_per_second", GPU_0)
            .filter(|&rate| rate > 0.0)
    });
}

#[test]
fn gpm_activity_comes_at_the_shortest_interval_and_only_where_it_is_offered() {
    let host = Nvml::new(2);
    host.add_gpm(0);
    let shares = [
        (1, "engine_activity"),
        (2, "sm_activity"),
        (3, "sm_occupancy"),
        (5, "tensor_activity"),
        (10, "dram_activity"),
        (11, "fp64_activity"),
        (12, "fp32_activity"),
        (13, "fp16_activity"),
    ];
    for id in [1, 2, 3, 5, 10, 11, 12, 13, 20, 21] {
        host.set(0, &format!("gpm/{id}"), id);
    }
    let daemon = watch(&host, &["--interval", "100ms"]);
    whole_page(&daemon, 2);
    let page = let_run(&daemon, 1.0);
    for (id, name) in shares {
        assert_eq!(
            page.value(&format!("gpu_{name}_ratio"), &[]),
            Some(f64::from(id) / 100.0),
            "{name}"
        );
    }
    assert_eq!(
        page.value("gpu_pcie_transmit_bytes_per_second", GPU_0),
        Some(20.0 * MIB)
    );
    assert_eq!(
        page.value("gpu_pcie_receive_bytes_per_second", GPU_0),
        Some(21.0 * MIB)
    );
    assert_eq!(
        page.value("gpu_pcie_receive_bytes_per_second", GPU_1),
        Some(512_000.0)
    );
    assert!(page.find("gpu_read_failures_total", &[]).is_empty());
}

#[test]
fn mig_instances_follow_a_repartition_and_board_values_appear_once() {
    let host = Nvml::new(2);
    host.add_gpm(1);
    host.partition(
        1,
        &[
            (1, 0, "1c.3g.40gb", 40192),
            (1, 1, "2c.3g.40gb", 40192),
            (9, 0, "1g.10gb", 9728),
        ],
    );
    host.set(1, "mig_devices/4/gpm/2", 75);
    let daemon = watch(&host, &[]);
    let small = [
        ("gpu", "1"),
        ("gpu_instance", "9"),
        ("profile", "1g.10gb"),
        ("mig_uuid", "MIG-9-0-1g.10gb"),
    ];
    let page = daemon.await_value("gpu_mig_sm_activity_ratio", &small, Some(0.75));
    assert_eq!(page.find("gpu_mig_info", &[]).len(), 3);
    assert_eq!(
        page.value(
            "gpu_mig_info",
            &[
                ("mig_uuid", "MIG-1-1-2c.3g.40gb"),
                ("compute_instance", "1")
            ]
        ),
        Some(1.0)
    );
    assert_eq!(
        page.value("gpu_mig_memory_total_bytes", &[("profile", "3g.40gb")]),
        Some(40192.0 * MIB)
    );
    assert_eq!(
        page.value("gpu_mig_memory_used_bytes", &small),
        Some(16.0 * MIB)
    );
    assert_eq!(page.value("gpu_power_watts", GPU_1), Some(71.25));
    assert_eq!(page.value("gpu_utilization_ratio", GPU_1), None);

    host.partition(1, &[(1, 0, "7g.80gb", 80000)]);
    host.partition(0, &[(2, 0, "2g.20gb", 20000)]);
    let page = page_where(&daemon, "the new instances replace the old", |page| {
        let instances = page.find("gpu_mig_memory_total_bytes", &[]);
        instances
            .iter()
            .map(|series| &series.labels["profile"])
            .eq(["2g.20gb", "7g.80gb"])
    });
    assert!(!page.text.contains("1g.10gb"));
}

#[test]
fn groups_can_be_switched_off_and_costly_ones_are_read_rarely() {
    let host = Nvml::new(1);
    host.set(0, "energy", "crash");
    host.set(0, "pci/tx_util", "crash");
    let daemon = watch(&host, &["--probe.disable", "energy,pcie"]);
    whole_page(&daemon, 1);
    let reads = |page: &Page, group| page.value("gpuvitals_reads_total", &[("group", group)]);
    let page = page_where(&daemon, "the ticks outnumber the limits", |page| {
        reads(page, "power") > reads(page, "limits").map(|limits| limits * 8.0)
    });
    assert_eq!((reads(&page, "energy"), reads(&page, "pcie")), (None, None));
    assert!(page.value("gpuvitals_read_seconds_total", &[("group", "power")]) > Some(0.0));
    assert_eq!(page.value("gpuvitals_probe_crashes_total", &[]), Some(0.0));
}
