//! `gpuvitals import` of nvidia-smi logs.

use std::fs;

use gpuvitals::model::catalogue::readings::{
    MEMORY_USED, POWER, SM_CLOCK, TEMPERATURE, UTILIZATION,
};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::*;
use crate::support::{corpus, eventually};

const HEADER: &str = "timestamp, index, name, utilization.gpu [%], memory.used [MiB], clocks.current.sm [MHz], power.draw [W]\n";
const ROWS: &str = "\
2027/01/02 00:00:01.000, 0, NVIDIA H100, 57 %, 1024 MiB, 1980 MHz, 412.75 W
2027/01/02 00:00:01.004, 1, NVIDIA H100, 0 %, 0 MiB, [N/A], 71.20 W
2027/01/02 00:00:02.000, 0, NVIDIA H100, 100 %, 81000 MiB, 1755 MHz, 698.01 W
2027/01/02 00:00:02.004, 1, NVIDIA H100, [Unknown Error], 0 MiB, [N/A], 71.30 W
";

/// Writes a log beside the history, and gives its path.
fn save(dir: &Path, name: &str, text: impl AsRef<[u8]>) -> String {
    let path = dir.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, text).unwrap();
    path.to_str().unwrap().into()
}

/// Imports one log, and gives its report.
fn import(dir: &Path, name: &str, text: impl AsRef<[u8]>, flags: &[&str]) -> Value {
    let file = save(dir, name, text);
    let printed = cli(dir, &[&["import", &file, "--format=json"], flags].concat());
    printed.unwrap().parse::<Value>().unwrap()["logs"][0].take()
}

fn dump(dir: &Path) -> String {
    cli(dir, &["export"]).unwrap()
}

fn power_log(rows: impl IntoIterator<Item = (i64, f64)>) -> String {
    let line = |(time, watts)| {
        let time = jiff::Timestamp::from_millisecond(time).unwrap();
        format!("{}, {watts:.2} W\n", time.strftime("%Y/%m/%d %H:%M:%S%.3f"))
    };
    let lines: String = rows.into_iter().map(line).collect();
    format!("timestamp, power.draw [W]\n{lines}")
}

#[test]
fn a_log_is_stored_in_base_units_without_its_error_cells() {
    let dir = TempDir::new().unwrap();
    let report = import(
        dir.path(),
        "node7.csv",
        [HEADER, ROWS].concat(),
        &["--timezone=-01:00"],
    );
    assert_eq!(
        (&report["added"], &report["unused_columns"]),
        (&json!(13), &json!(["name"]))
    );
    let start = T0 + HOUR;
    let utilization = [
        (start + 1000, 0.57),
        (start + 2000, 1.0),
        (start + 1004, 0.0),
    ];
    assert_eq!(samples(dir.path(), &UTILIZATION), utilization);
    assert_eq!(samples(dir.path(), &MEMORY_USED)[0].1, f64::from(1 << 30));
    assert_eq!(
        samples(dir.path(), &SM_CLOCK),
        [(start + 1000, 1.98e9), (start + 2000, 1.755e9)]
    );
    let labels = "SELECT DISTINCT gpu, uuid, labels ->> 'source' FROM";
    for table in ["samples", "hourly"] {
        assert_eq!(
            sql(dir.path(), &format!("{labels} {table} ORDER BY 1")),
            "0,,node7\n1,,node7"
        );
    }
}

#[test]
fn a_log_as_people_save_it_gives_the_same_samples() {
    let clean = [HEADER, ROWS].concat();
    let bare = [" %", " MiB", " MHz", " W"]
        .iter()
        .fold(ROWS.to_owned(), |t, u| t.replace(u, ""));
    let names = "timestamp,index,name,utilization.gpu,memory.used,clocks.sm,power.draw";
    let lines: Vec<&str> = ROWS.split_inclusive('\n').collect();
    let german = bare
        .replace(", ", ";")
        .replace("2027/01/02", "02.01.2027")
        .replace("2.75", "2,75");
    let utf16 = format!("\u{feff}{clean}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let quoted = |line: &str| format!("\"{}\",,\n", line.replace(", ", "\",\""));
    let forms: [(Vec<u8>, &[&str]); 11] = [
        (format!("{names}\n{bare}").into(), &[]),
        (ROWS.into(), &["--columns", names]),
        (
            format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(),
            &[],
        ),
        (clean.replace('\n', "\r").into(), &[]),
        (utf16, &[]),
        (clean.trim_end().into(), &[]),
        (
            [HEADER, lines[2], lines[1], HEADER, "\n", lines[0], lines[3]]
                .concat()
                .into(),
            &[],
        ),
        (
            format!("Run 7\n,,,\n{}", clean.replace(", ", "\t")).into(),
            &[],
        ),
        (clean.lines().map(quoted).collect::<String>().into(), &[]),
        (clean.replace("2027/01/02 ", "2027-01-02T").into(), &[]),
        (
            format!("{}\n{german}", names.replace(',', ";")).into(),
            &["--time-format=%d.%m.%Y %H:%M:%S%.f"],
        ),
    ];
    let reference = TempDir::new().unwrap();
    import(reference.path(), "log.csv", &clean, &[]);
    for (text, flags) in forms {
        let (dir, shown) = (TempDir::new().unwrap(), String::from_utf8_lossy(&text));
        let report = import(dir.path(), "log.csv", &text, flags);
        assert_eq!(dump(dir.path()), dump(reference.path()), "{shown}");
        assert_eq!(report["torn_lines"]["count"], 0, "{shown}");
    }
}

#[test]
fn a_log_cut_anywhere_never_gives_a_wrong_value() {
    use gpuvitals::internal::import::{Log, Options};
    let options = Options {
        zone: jiff::tz::TimeZone::UTC,
        columns: None,
        time_format: None,
        cards: None,
    };
    for (name, first, last) in [
        ("power.draw", "99.25", "137.12"),
        ("utilization.gpu", "9", "100"),
        ("memory.used", "5 MiB", "512 MiB"),
    ] {
        let text = format!(
            "timestamp, {name}\n2027/01/02 00:00:01.000, {first}\n2027/01/02 00:00:02.000, {last}\n"
        );
        let read = |length: usize| {
            let (mut log, mut values) = (
                Log::new(&text.as_bytes()[..length], &options).unwrap(),
                vec![],
            );
            while let Some((row, _)) = log.next_row().unwrap() {
                values.push(row.samples[0].value);
            }
            (values, log.finish().unwrap().torn_lines.first_line)
        };
        let whole = read(text.len()).0;
        assert_eq!(read(text.len() - 1), (whole.clone(), None));
        for length in text.rfind("2027").unwrap() + 1..text.len() - 1 {
            assert_eq!(
                read(length),
                (vec![whole[0]], Some(3)),
                "{:?}",
                &text[..length]
            );
        }
    }
}

#[test]
fn torn_lines_are_counted_and_the_first_is_named() {
    let dir = TempDir::new().unwrap();
    let torn = "2027/01/02 00:00:00.000, 0, \"NVIDIA H100, 57 %, 10";
    let text = [HEADER, torn, ROWS, "No devices were found\n"]
        .concat()
        .replace("698.01", "4294967.29");
    let report = import(dir.path(), "log.csv", text, &[]);
    let counts = |name: &str| {
        (
            report[name]["count"].clone(),
            report[name]["first_line"].clone(),
        )
    };
    assert_eq!(counts("torn_lines"), (json!(2), json!(2)));
    assert_eq!(counts("implausible_values"), (json!(1), json!(4)));
    assert_eq!(
        samples(dir.path(), &POWER),
        [(T0 + 1004, 71.2), (T0 + 2004, 71.3)]
    );
}

#[test]
fn pieces_in_any_order_and_any_number_of_times_equal_the_whole() {
    let mut random = StdRng::seed_from_u64(3);
    let row = |n: i64| {
        (
            T0 + n * 30_000 + random.random_range(0..9),
            f64::from(random.random_range(0..70_000)) / 100.0,
        )
    };
    let rows: Vec<(i64, f64)> = (0..500).map(row).collect();
    let (whole, pieced) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    import(
        whole.path(),
        "log.csv",
        power_log(rows.clone()),
        &["--source=a"],
    );
    let mut added = 0;
    for range in [360..500, 100..130, 0..240, 0..240, 200..360] {
        let mut piece = rows[range].to_vec();
        piece.shuffle(&mut random);
        added += import(pieced.path(), "log.csv", power_log(piece), &["--source=a"])["added"]
            .as_u64()
            .unwrap();
    }
    assert_eq!((added, samples(pieced.path(), &POWER)), (500, rows));
    for text in ["SELECT * FROM hourly", "SELECT count(*) FROM chunk_blocks"] {
        assert_eq!(sql(pieced.path(), text), sql(whole.path(), text));
    }
}

#[test]
fn a_log_is_known_by_its_content_and_hosts_never_merge() {
    let dir = TempDir::new().unwrap();
    let log = |rows: i64, watts: f64| power_log((1..=rows).map(|n| (T0 + n * 1000, watts)));
    let outcome = |name, text| {
        let report = import(dir.path(), name, text, &[]);
        (
            report["sources"][0].clone(),
            report["added"].as_u64().unwrap(),
        )
    };
    assert_eq!(outcome("a/gpu.csv", log(5, 100.0)), (json!("gpu"), 5));
    assert_eq!(outcome("b/gpu.csv", log(5, 200.0)), (json!("gpu-2"), 5));
    assert_eq!(outcome("renamed.csv", log(8, 100.0)), (json!("gpu"), 3));
    assert_eq!(outcome("b/gpu.csv", log(5, 200.0)), (json!("gpu-2"), 0));
}

#[test]
fn a_failed_import_leaves_the_history_as_it_was() {
    let dir = TempDir::new().unwrap();
    import(
        dir.path(),
        "first.csv",
        power_log([(T0 + 9 * HOUR, 1.0)]),
        &["--source=a"],
    );
    let state = || {
        let counts = "SELECT (SELECT count(*) FROM chunk_blocks), (SELECT count(*) FROM gpus), count(*) FROM series";
        (dump(dir.path()), sql(dir.path(), counts))
    };
    let before = state();
    let good = save(dir.path(), "good.csv", [HEADER, ROWS].concat());
    for (text, expected) in [
        (
            power_log([(T0, 2.0), (T0 + 9 * HOUR, 2.0)]),
            "a --source of its own",
        ),
        (String::new(), "it is empty"),
        (ROWS.into(), "pass that list as --columns"),
        (HEADER.into(), "it has no readings"),
        ("timestamp, name\n".into(), "no column holds a reading"),
        (
            "timestamp, memory.used [GiB]\n".into(),
            "not in nvidia-smi's unit",
        ),
        (
            "timestamp, power.draw\n1/2/2027 0:00:01, 5\n".into(),
            "--time-format",
        ),
        (
            "timestamp; memory.used\n2027/01/02 00:00:01; 20.146\n".into(),
            "line 2: \"20.146\" may have a thousands",
        ),
    ] {
        let bad = save(dir.path(), "bad.csv", text);
        refused(dir.path(), &["import", "--source=a", &good, &bad], expected);
        assert_eq!(state(), before);
    }
    refused(
        dir.path(),
        &["import", "nowhere.csv"],
        "nowhere.csv: No such file",
    );
}

#[test]
fn a_killed_import_shows_nothing_and_the_daemon_removes_its_remains() {
    let rig = Rig::new();
    let log = power_log((0..50_000).map(|hour| (T0 - hour * HOUR, 1.0)));
    let mut command = gpuvitals();
    command.args([
        "import",
        "--timezone=UTC",
        &save(rig.path(), "log.csv", log),
    ]);
    let mut process = command.arg("--data-dir").arg(rig.path()).spawn().unwrap();
    let chunks = || select(rig.path(), "SELECT count(*) FROM chunk_blocks");
    eventually("the import has written chunks", || {
        (chunks() > 10.0).then_some(())
    });
    rig.writer.record(&frame(0, T0, &[(&POWER, 2.0)]));
    rig.writer.flush().unwrap();
    process.kill().unwrap();
    assert!(!process.wait().unwrap().success());
    assert_eq!(samples(rig.path(), &POWER), [(T0, 2.0)]);
    eventually("they are gone", || {
        rig.writer.flush().unwrap();
        (chunks() == 0.0).then_some(())
    });
}

#[test]
fn bursts_without_an_index_are_refused_until_the_cards_are_counted() {
    let dir = TempDir::new().unwrap();
    let rows = (0..3000)
        .filter(|&n| n != 1500)
        .map(|n| (T0 + n / 3 * 1000 + n % 3 * 4, (n % 3) as f64));
    let text = power_log(rows);
    let file = save(dir.path(), "log.csv", &text);
    refused(dir.path(), &["import", &file], "pass --cards 3");
    refused(
        dir.path(),
        &["import", &file, "--cards=2"],
        "pass --cards 3",
    );
    let report = import(dir.path(), "log.csv", text, &["--cards=3"]);
    assert_eq!(report["torn_lines"]["first_line"], 1502);
    let by_card = "SELECT gpu, count(*), min(value), max(value) FROM samples GROUP BY gpu";
    assert_eq!(sql(dir.path(), by_card), "0,999,0,0\n1,999,1,1\n2,999,2,2");
}

#[test]
fn a_log_with_uuids_fills_the_daemons_gaps_and_counts_no_time_twice() {
    let mut rig = Rig::new();
    for second in (11..=20).chain(31..=40) {
        rig.writer
            .record(&frame(1, T0 + second * 1000, &[(&POWER, 100.0)]));
        if second == 20 {
            rig = rig.restart(T0);
        }
    }
    rig.writer.flush().unwrap();
    let log = power_log((1..=40).map(|second| (T0 + second * 1000, 300.0)));
    let text = log
        .replace("]\n", "], uuid\n")
        .replace("W\n", "W, GPU-1a\n");
    assert_eq!(
        import(rig.path(), "log.csv", text, &[])["already_stored"],
        20
    );
    let series = rig.average(&query(&POWER)).series;
    assert_eq!((series.len(), &*series[0].labels["gpu"]), (1, "1"));
    assert_eq!(
        (series[0].windows[0].count, series[0].windows[0].mean),
        (40, Some(200.0))
    );
}

#[test]
#[ignore = "needs the public corpus"]
fn corpus_logs_give_the_values_in_their_cells() {
    let names = "--columns=timestamp,utilization.gpu,utilization.memory,memory.used,memory.free,temperature.gpu,power.draw";
    for (name, flag, power, temperature) in [
        ("rtx3090_6ms.csv", "--timezone=UTC", 5, 3),
        ("mlperf_55ms.csv", "--timezone=UTC", 1, 2),
        ("noheader_5s.csv", names, 6, 5),
    ] {
        let dir = TempDir::new().unwrap();
        let text = fs::read_to_string(corpus("nvidia-smi-logs").join(name)).unwrap();
        assert_eq!(
            import(dir.path(), name, &text, &[flag])["torn_lines"]["count"],
            0
        );
        for (metric, place) in [(&POWER, power), (&TEMPERATURE, temperature)] {
            let cells = text
                .lines()
                .map(|line| line.split(", ").nth(place).unwrap());
            let expected = cells.filter_map(|cell| cell.trim_end_matches(" W").parse::<f64>().ok());
            assert!(
                samples(dir.path(), metric)
                    .iter()
                    .map(|sample| sample.1)
                    .eq(expected),
                "{name}"
            );
        }
    }
    let (dir, other) = (
        TempDir::new().unwrap(),
        corpus("nvidia-smi-logs/gb10_10s.csv"),
    );
    refused(
        dir.path(),
        &["import", other.to_str().unwrap()],
        "no header with a timestamp",
    );
}
