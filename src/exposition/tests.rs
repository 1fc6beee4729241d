use std::time::Duration;

use super::*;
use crate::model::catalogue::readings::*;
use crate::model::{Frame, Moment, Record, Sample, Source};
use crate::monitor::LoadMonitor;

fn sample(metric: &'static Metric, labels: &[&'static str], value: f64) -> Sample {
    Sample::labelled(
        metric,
        labels.iter().map(|&each| each.into()).collect(),
        value,
    )
}

/// The lines of the series, for one GPU with these readings.
fn lines(names: &[Names], samples: Vec<Sample>) -> Vec<String> {
    let gpu = Gpu {
        index: 3,
        uuid: "GPU-a".into(),
        name: "Model \"X\"".into(),
        driver_version: "580.1".into(),
        pci_bus_id: Some("00000000:41:00.0".into()),
        minor: Some(6),
    };
    let mut monitor = LoadMonitor::new(Duration::from_secs(1));
    monitor.observe(Record::Inventory(vec![gpu.clone()]));
    monitor.observe(Record::Frame(Frame {
        source: Source::Readings,
        gpu: Some(gpu.uuid),
        at: Moment::default(),
        samples,
    }));
    let mut exposition = Exposition::new(names.into(), "node".into());
    let mut render = || {
        exposition
            .render(&monitor.snapshot(Moment::default()))
            .unwrap()
    };
    let page = render();
    assert_eq!(render(), page, "reused labels must leave no trace");
    let series = page.lines().filter(|line| !line.starts_with('#'));
    series.map(Into::into).collect()
}

const GPU: &str = r#"gpu="3",UUID="GPU-a",pci_bus_id="00000000:41:00.0",device="nvidia3",modelName="Model \"X\"""#;
const OLD: &str = r#"Hostname="node",DCGM_FI_DRIVER_VERSION="580.1""#;
const NEW: &str = r#"hostname="node",DCGM_FI_SYSTEM_DRIVER_VERSION="580.1""#;

#[test]
fn old_names_have_whole_numbers_in_their_own_units() {
    let cases = [
        (&SM_CLOCK, 1.755e9, "DEV_SM_CLOCK", "1755"),
        (&UTILIZATION, 0.07, "DEV_GPU_UTIL", "7"),
        (&ENERGY, 1.001, "DEV_TOTAL_ENERGY_CONSUMPTION", "1001"),
        (&MEMORY_USED, 3_145_727.0, "DEV_FB_USED", "2"),
        (
            &NVLINK_THROUGHPUT,
            5e9,
            "DEV_NVLINK_BANDWIDTH_TOTAL",
            "4882",
        ),
        (&TENSOR_ACTIVITY, 0.25, "PROF_PIPE_TENSOR_ACTIVE", "0.25"),
    ];
    for (metric, value, name, expected) in cases {
        assert_eq!(
            lines(&[Names::Dcgm48], vec![Sample::new(metric, value)]),
            [format!("DCGM_FI_{name}{{{GPU},{OLD}}} {expected}")]
        );
    }
}

#[test]
fn a_name_of_both_releases_has_one_series() {
    let samples = vec![Sample::new(&POWER, 70.5), Sample::new(&PCIE_RECEIVE, 9.0)];
    assert_eq!(
        lines(&[Names::Dcgm49, Names::Dcgm48], samples),
        [
            format!("DCGM_FI_DEV_POWER_USAGE{{{GPU},{OLD}}} 70.5"),
            format!("DCGM_FI_DEV_BOARD_POWER_WATTS{{{GPU},{NEW}}} 70.5"),
            format!("DCGM_FI_PROF_PCIE_RX_BYTES{{{GPU},{OLD},{NEW}}} 9"),
        ]
    );
}

#[test]
fn mig_instances_replace_the_boards_memory_and_do_not_repeat_its_power() {
    let samples = vec![
        Sample::new(&POWER, 70.0),
        Sample::new(&MEMORY_USED, 30.0),
        sample(&MIG_MEMORY_USED, &["1", "3g.40gb", "MIG-b"], 10.0),
        sample(&MIG_MEMORY_USED, &["9", "1g.10gb", "MIG-c"], 20.0),
    ];
    let used = "DCGM_FI_DEV_FB_USED_BYTES";
    assert_eq!(
        lines(&[Names::Dcgm49], samples),
        [
            format!("DCGM_FI_DEV_BOARD_POWER_WATTS{{{GPU},{NEW}}} 70"),
            format!(r#"{used}{{{GPU},GPU_I_PROFILE="3g.40gb",GPU_I_ID="1",{NEW}}} 10"#),
            format!(r#"{used}{{{GPU},GPU_I_PROFILE="1g.10gb",GPU_I_ID="9",{NEW}}} 20"#),
        ]
    );
}

#[test]
fn the_last_xid_has_its_code_and_meaning_as_labels() {
    for (code, meaning, message) in [(0, "none", "No Error"), (79, "Off the bus", "Off the bus")] {
        let labels = format!(r#"{GPU},{OLD},err_code="{code}",err_msg="{message}""#);
        assert_eq!(
            lines(
                &[Names::Dcgm48],
                vec![sample(&XID_LAST, &[meaning], code.into())]
            ),
            [format!("DCGM_FI_DEV_XID_ERRORS{{{labels}}} {code}")]
        );
    }
}

#[test]
fn remapped_rows_are_told_apart() {
    let samples = vec![
        sample(&REMAPPED_ROWS, &["correctable"], 2.0),
        sample(&REMAPPED_ROWS, &["uncorrectable"], 1.0),
    ];
    assert_eq!(
        lines(&[Names::Dcgm49], samples),
        [
            format!("DCGM_FI_DEV_ROW_REMAP_UNCORRECTABLE_TOTAL{{{GPU},{NEW}}} 1"),
            format!("DCGM_FI_DEV_ROW_REMAP_CORRECTABLE_TOTAL{{{GPU},{NEW}}} 2"),
        ]
    );
}

#[test]
fn the_guide_has_every_row_of_the_table() {
    let guide = include_str!("../../docs/guide/migrating-from-dcgm-exporter.md");
    let row = |row: &dcgm::Row| {
        let unit = row.old_unit.name().map(|unit| format!(" ({unit})"));
        let old = row
            .old
            .map(|name| format!("`{name}`{}", unit.unwrap_or_default()));
        let only = row
            .only
            .map(|value| format!("{{{}=\"{value}\"}}", row.source.labels[0]));
        let (old, only) = (old.unwrap_or_default(), only.unwrap_or_default());
        format!("| {old} | `{}` | `{}{only}` |\n", row.new, row.source.name)
    };
    let table: String = dcgm::ROWS.iter().map(row).collect();
    assert!(
        guide.contains(&table),
        "the guide's table must read:\n{table}"
    );
}
