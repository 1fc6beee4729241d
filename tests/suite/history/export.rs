//! `gpuvitals export`.

use std::process::Command;

use gpuvitals::model::catalogue::apps::TRANSFERS;
use gpuvitals::model::catalogue::readings::POWER;

use super::*;

/// A clock that is set back, and a label that needs escaping.
fn awkward() -> Rig {
    let rig = Rig::new();
    for (time, watts) in [
        (1000, 70.125),
        (3000, 0.1 + 0.2),
        (2500, 71.0),
        (3000, 72.0),
    ] {
        rig.writer.record(&frame(0, T0 + time, &[(&POWER, watts)]));
    }
    let Record::Frame(mut pushed) = frame(0, T0 + 1000, &[]) else {
        unreachable!()
    };
    let labels = vec!["a\"b,\\\n".into(), "to_device".into()];
    (pushed.gpu, pushed.samples) = (None, vec![Sample::labelled(&TRANSFERS, labels, 3.0)]);
    rig.writer.record(&Record::Frame(pushed));
    rig.writer.flush().unwrap();
    rig
}

#[test]
fn csv_has_every_sample_exactly() {
    let rig = awkward();
    insta::assert_snapshot!(cli(rig.path(), &["export", "--format=csv"]).unwrap(), @r#"
    metric,gpu,uuid,labels,time,value
    gpu_app_transfers_total,,,"{""app"":""a\""b,\\\n"",""direction"":""to_device""}",1798848001,3
    gpu_power_watts,0,GPU-0a,{},1798848001,70.125
    gpu_power_watts,0,GPU-0a,{},1798848002.5,71
    gpu_power_watts,0,GPU-0a,{},1798848003,0.30000000000000004
    gpu_power_watts,0,GPU-0a,{},1798848003,72
    "#);
    let narrow = [
        "export",
        "--gpu=0",
        "--start=1798848001",
        "--end=1798848002.5",
    ];
    let printed = cli(rig.path(), &narrow).unwrap();
    assert!(printed.ends_with("value\ngpu_power_watts,0,GPU-0a,{},1798848002.5,71\n"));
    let labelled = cli(
        rig.path(),
        &["export", "--format=openmetrics", "--label=job=a=b"],
    );
    assert!(
        labelled
            .unwrap()
            .contains(r#"{gpu="0",job="a=b",uuid="GPU-0a"} 71 "#)
    );
    refused(
        rig.path(),
        &["export", "--label=gpu=1"],
        "uses that name itself",
    );
    refused(rig.path(), &["export", "gpu_power"], "did you mean");
}

#[test]
fn openmetrics_has_rising_times_and_an_end() {
    let printed = cli(awkward().path(), &["export", "--format=openmetrics"]).unwrap();
    let lines: Vec<&str> = printed
        .lines()
        .filter(|l| !l.starts_with("# HELP"))
        .collect();
    insta::assert_snapshot!(lines.join("\n"), @r#"
    # TYPE gpu_app_transfers counter
    gpu_app_transfers_total{app="a\"b,\\\n",direction="to_device"} 3 1798848001
    # TYPE gpu_power_watts gauge
    gpu_power_watts{gpu="0",uuid="GPU-0a"} 70.125 1798848001
    gpu_power_watts{gpu="0",uuid="GPU-0a"} 71 1798848002.5
    gpu_power_watts{gpu="0",uuid="GPU-0a"} 0.30000000000000004 1798848003
    # EOF
    "#);
}

#[test]
#[ignore = "needs Prometheus"]
fn promtool_makes_blocks_of_the_export() {
    let rig = awkward();
    let (file, blocks) = (rig.path().join("export"), rig.path().join("blocks"));
    let exported = cli(rig.path(), &["export", "--format=openmetrics"]).unwrap();
    std::fs::write(&file, exported).unwrap();
    let mut promtool = Command::new("promtool");
    promtool.args(["tsdb", "create-blocks-from", "openmetrics"]);
    let made = promtool.args([&file, &blocks]).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    std::fs::create_dir(blocks.join("wal")).unwrap();
    let dump = Command::new("promtool")
        .args(["tsdb", "dump"])
        .arg(&blocks)
        .output();
    let dump = String::from_utf8(dump.unwrap().stdout).unwrap();
    assert_eq!(dump.lines().count(), 4, "{dump}");
    assert!(dump.contains("} 71 1798848002500\n"), "{dump}");
}
