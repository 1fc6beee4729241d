//! `gpuvitals sql`, the views, and the example queries.

use std::fs;

use gpuvitals::history::{Error, Sql, SqlValue};
use gpuvitals::model::Event;
use gpuvitals::model::catalogue::readings::{POWER, TEMPERATURE, UTILIZATION};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::support::repository;

/// Three hours around midnight, a sample a minute. The last hour is half sealed, half head.
fn three_hours() -> Rig {
    let mut rig = Rig::new();
    for minute in -59..=120 {
        let time = T0 + minute * 60_000;
        let heat = if (1..=60).contains(&minute) {
            70 + minute % 2
        } else {
            40
        };
        let values = [
            (&POWER, 500.0),
            (&UTILIZATION, 0.75),
            (&TEMPERATURE, heat as f64),
        ];
        rig.writer.record(&frame(0, time, &values));
        rig.writer
            .record(&frame(1, time + 7, &[(&TEMPERATURE, 30.0)]));
        if minute == 90 {
            rig = rig.restart(time);
        }
    }
    rig.writer.record(&Record::Event(Event {
        time: Timestamp(T0 + 90_000),
        gpu: Some(gpu(0).uuid),
        kind: "xid".into(),
        code: Some(79),
        message: String::new(),
    }));
    rig.writer.flush().unwrap();
    rig
}

#[test]
fn the_examples_give_the_worked_answers_before_and_after_sealing() {
    let answers = [
        (
            "energy-by-day",
            "2027-01-01,0,GPU-0a,0.5\n2027-01-02,0,GPU-0a,1",
        ),
        ("idle-gpu-hours", "0,GPU-0a,0.75,3"),
        (
            "hottest-hour",
            "0,GPU-0a,2027-01-02 00:00:00,70.5,71\n1,GPU-1a,",
        ),
        ("minute-before-each-xid", "2027-01-02 00:01:30,0,79,71"),
    ];
    let folder = repository().join("sql/examples");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), answers.len());
    let rig = three_hours();
    for _ in ["running", "stopped"] {
        for (name, expected) in answers {
            let text = fs::read_to_string(folder.join(format!("{name}.sql"))).unwrap();
            let answer = sql(rig.path(), &text);
            assert!(answer.starts_with(expected), "{name}: {answer}");
            assert_eq!(answer.lines().count(), expected.lines().count(), "{name}");
        }
        rig.writer.close().unwrap();
    }
    let by_any_client = "SELECT sum(count) FROM hourly WHERE metric = 'gpu_power_watts'";
    assert_eq!(select(rig.path(), by_any_client), 180.0);
}

#[test]
fn filters_that_are_pushed_down_change_no_answer() {
    let rig = three_hours();
    let rows = |text: String| {
        let mut rows: Vec<Vec<SqlValue>> = Vec::new();
        let each = |row| {
            rows.push(row);
            Ok::<_, Error>(())
        };
        Sql::open(rig.path(), &text).unwrap().rows(each).unwrap();
        rows
    };
    let (mut random, mut found) = (StdRng::seed_from_u64(1), 0);
    for _ in 0..120 {
        let [a, b, c, d] = [0; 4].map(|_| {
            let time = T0 + random.random_range(-70..130) * 60_000 + random.random_range(0..2) * 7;
            let time = time as f64 / 1e3;
            let terms = [
                format!("time > {time}"),
                format!("time >= {time}"),
                format!("time < {time}"),
                format!("time <= '{time}'"),
                format!("time = {time}"),
                "gpu = '1'".into(),
                "gpu IN (0, 4)".into(),
                "gpu IN (1, 0)".into(),
                "uuid = 'GPU-1a'".into(),
                "metric = 'gpu_temperature_celsius'".into(),
                "metric = 'GPU_POWER_WATTS' COLLATE NOCASE".into(),
            ];
            terms[random.random_range(0..terms.len())].clone()
        });
        let filter = format!("WHERE ({a} AND {b}) OR ({c} AND {d}) ORDER BY metric, gpu, time");
        let pushed = rows(format!("SELECT * FROM samples {filter}"));
        let naive = "WITH every AS MATERIALIZED (SELECT * FROM samples) SELECT * FROM every";
        assert_eq!(pushed, rows(format!("{naive} {filter}")), "{filter}");
        found += pushed.len();
        let keys = [
            "gpu",
            "metric",
            "uuid, metric",
            "labels, metric, gpu",
            "gpu, time",
        ];
        let keys = keys[random.random_range(0..keys.len())];
        let grouped = format!("WHERE {a} GROUP BY {keys} ORDER BY {keys}");
        let select = format!("SELECT {keys}, count(*), max(value) FROM");
        let naive = naive.replace("SELECT * FROM every", &format!("{select} every"));
        let pushed = rows(format!("{select} samples {grouped}"));
        assert_eq!(pushed, rows(format!("{naive} {grouped}")), "{grouped}");
    }
    assert!(found > 10_000, "{found}");
}

#[test]
fn filters_keep_a_query_away_from_other_chunks() {
    let rig = three_hours();
    rig.writer.close().unwrap();
    let db = rusqlite::Connection::open(rig.path().join("history.db")).unwrap();
    let spoil = "UPDATE summaries SET checksum = 1 WHERE hour != ? OR series_id !=
        (SELECT min(id) FROM series WHERE metric = 'gpu_temperature_celsius')";
    db.execute(spoil, [T0 / HOUR]).unwrap();
    let narrow = "SELECT count(*) FROM samples WHERE metric = 'gpu_temperature_celsius'
        AND gpu = 0 AND time BETWEEN 1798848060 AND 1798848600";
    assert_eq!(sql(rig.path(), narrow), "10");
    refused(
        rig.path(),
        &["sql", "SELECT count(*) FROM samples"],
        "damaged",
    );
}

#[test]
fn nothing_but_reading_is_allowed() {
    let rig = three_hours();
    let other = rig.path().join("other.db");
    for text in [
        "DELETE FROM summaries",
        "DROP VIEW hourly",
        "CREATE TEMP TABLE t (x)",
        "PRAGMA journal_mode = delete",
        "SELECT 1; DELETE FROM head",
        "WITH x AS (SELECT 1) DELETE FROM head RETURNING id",
        &format!("VACUUM INTO '{}'", other.display()),
        &format!("ATTACH '{}' AS other", other.display()),
    ] {
        refused(rig.path(), &["sql", text], "give one SELECT");
    }
    assert!(!other.exists());
    refused(
        rig.path(),
        &["sql", "SELECT load_extension('x')"],
        "not authorized",
    );
    refused(
        rig.path(),
        &["sql", "SELECT * FROM sample"],
        "there are samples",
    );
    refused(rig.path(), &["sql", "SELEKT\n1"], "syntax error");
}

#[test]
fn results_keep_their_types_and_text_stays_text() {
    let rig = Rig::new();
    let text = "SELECT 9007199254740993 AS n, -0.5 AS x, '=1,\"' AS t, NULL AS z";
    assert_eq!(sql(rig.path(), text), r#"9007199254740993,-0.5,"'=1,""","#);
    assert_eq!(
        cli(rig.path(), &["sql", text, "--format=json"]).unwrap(),
        "[{\"n\":9007199254740993,\"x\":-0.5,\"t\":\"=1,\\\"\",\"z\":null}]\n"
    );
    let endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT i FROM n";
    refused(rig.path(), &["sql", endless], "add a LIMIT");
}
