//! `gpuvitals tune --replay` and the files that it reads.

use gpuvitals::tune::recording::Recording;
use rand::prelude::*;
use serde_json::{Value, json};

use super::STRATEGIES;
use crate::support::{corpus, gpuvitals};

const SPACE: &str = "\
block,layout,scale,time_ms
32,rows,0.5,3.5
32,tiles,0.5,
64,rows,0.5,2
64,\"tiles, padded\",1.5,0.55
128,rows,1.5,1e1
";

/// The exit code, stdout and stderr.
fn tune(file: impl AsRef<[u8]>, arguments: &str) -> (i32, String, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("space.csv"), file).unwrap();
    let output = gpuvitals()
        .current_dir(&folder)
        .args(["tune", "--replay", "space.csv"])
        .args(arguments.split(' '))
        .output()
        .unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, err)
}

fn answer(file: &str, strategy: &str) -> Value {
    let arguments = format!("--strategy {strategy} --budget 9 --seed 1 --format json");
    let (code, out, err) = tune(file, &arguments);
    assert_eq!(code, 0, "{err}");
    serde_json::from_str(&out).unwrap()
}

#[test]
fn every_strategy_prints_the_best_row_and_its_trace() {
    let config = json!({"block": 64, "layout": "tiles, padded", "scale": 1.5});
    for strategy in STRATEGIES {
        let answer = answer(SPACE, strategy);
        let best = json!({"row": 3, "time_ms": 0.55, "config": config});
        assert_eq!(answer["best"], best, "{strategy}");
        let mut trace: Vec<usize> = serde_json::from_value(answer["trace"].clone()).unwrap();
        trace.sort();
        assert_eq!(trace, [0, 1, 2, 3, 4], "{strategy}");
    }
}

#[test]
fn table_and_csv_show_the_best_within_the_budget() {
    let print = |format| tune(SPACE, &format!("--strategy exhaustive --budget 3{format}")).1;
    let config = "block=64,layout=rows,scale=0.5";
    let csv = format!("row,time_ms,evaluations,config\n2,2,3,\"{config}\"\n");
    assert_eq!(print(" --format csv"), csv);
    let table = print("");
    let cells: Vec<&str> = table.split_whitespace().skip(4).collect();
    assert_eq!(cells, ["2", "2", "3", config]);
}

#[test]
fn a_space_where_all_fail_has_no_best() {
    let (code, out, err) = tune("x,time_ms\n1,\n", "--budget 5 --format json");
    assert_eq!((code, &*out), (0, "{\"best\":null,\"trace\":[0]}\n"));
    assert!(err.contains("every evaluated row failed"), "{err}");
}

#[test]
fn times_of_rows_that_were_not_evaluated_change_nothing() {
    let recording = |time: &dyn Fn(usize) -> usize| {
        let rows = (0..200).map(|row| format!("{},{},{}\n", row / 10, row % 10, time(row)));
        Recording::parse(&format!("a,b,time_ms\n{}", String::from_iter(rows))).unwrap()
    };
    let time = |row| 10 + row * 37 % 101;
    for strategy in STRATEGIES.map(|name| name.parse().unwrap()) {
        let first = recording(&time).replay(&strategy, 30, 4);
        let hidden = recording(&|row| {
            if first.trace.contains(&row) {
                time(row)
            } else {
                1
            }
        });
        assert_eq!(hidden.replay(&strategy, 30, 4), first, "{strategy}");
        assert_eq!(hidden.score(&first), 1.0 / first.best.unwrap().cost);
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = answer(SPACE, "bayesian");
    for file in [
        format!("\u{feff}{}", SPACE.replace('\n', "\r\n")),
        format!("\n{}, ,,\n", SPACE.replace('\n', "\n\n")),
        SPACE.replace('\n', ",\n"),
        SPACE.replace("rows", " rows ").replace("32", "32.0"),
        SPACE.replace("time_ms", "\"Time_ms\""),
        SPACE.trim_end().into(),
    ] {
        assert_eq!(answer(&file, "bayesian"), clean, "{file:?}");
    }
}

#[test]
fn long_numbers_keep_their_digits() {
    let file = "time_ms,id\n2,9007199254740992\n1,9007199254740993\n";
    let config = &answer(file, "random")["best"]["config"];
    assert_eq!(config["id"], "9007199254740993");
}

#[test]
fn a_bad_file_is_refused_in_one_line_that_names_the_cause() {
    let wide = format!("{}time_ms\n", "p,".repeat(65));
    for (file, cause) in [
        (&b""[..], "the file is empty"),
        (b"x,time_ms\n", "nothing follows the header"),
        (b"x,seconds\n1,2\n", "no column time_ms"),
        (b"x;time_ms\n1;2,5\n", "not separated by commas"),
        (b"time_ms\n1\n", "the only column"),
        (b"x,time_ms,time_ms\n1,2,3\n", "two columns are named"),
        (b"x,x,time_ms\n1,2,3\n", "two parameters are named \"x\""),
        (b",x,time_ms\n0,1,2\n", "line 2: column 1 has a value"),
        (b"x,time_ms\n1,2\n3\n", "line 3: the header has 2 cells"),
        (
            b"x,time_ms\r\n\r\n1,fast\r\n",
            "line 3: time_ms is \"fast\"",
        ),
        (b"x,time_ms\n1,0\n", "time_ms is \"0\""),
        (b"x,time_ms\n1,NaN\n", "time_ms is \"NaN\""),
        (b"x,time_ms\n0,2\n\n-0.0,3\n", "lines 2 and 4 are the same"),
        (b"\xff\xfex\0,\0", "not UTF-8"),
        (wide.as_bytes(), "over 64 parameters"),
    ] {
        let (code, out, err) = tune(file, "--budget 5");
        assert_eq!((code, &*out, err.lines().count()), (1, "", 1), "{err}");
        assert!(err.contains("space.csv") && err.contains(cause), "{err}");
    }
}

#[test]
fn bad_flags_are_refused_by_name() {
    for (arguments, name) in [
        ("--seed 1", "--budget"),
        ("--budget 0", "--budget"),
        ("--budget -5", "--budget"),
        ("--budget 5 --seed -1", "--seed"),
        ("--budget 5 --strategy genetic:population=0", "population"),
    ] {
        let (code, _, err) = tune(SPACE, arguments);
        assert!(code == 2 && err.contains(name), "{arguments}: {err}");
    }
}

#[test]
fn a_damaged_file_is_refused_or_searched_in_full() {
    let pieces = [
        ",", "\n", "\r", "\"", "é", "\u{feff}", "-", "1e999", " ", "",
    ];
    let mut rng = StdRng::seed_from_u64(0);
    let mut read = 0;
    for _ in 0..2000 {
        let mut text: Vec<String> = SPACE.chars().map(String::from).collect();
        for _ in 0..rng.random_range(1..4) {
            *text.choose_mut(&mut rng).unwrap() = pieces.choose(&mut rng).unwrap().to_string();
        }
        if let Ok(recording) = Recording::parse(&text.concat()) {
            let outcome = recording.replay(&"annealing".parse().unwrap(), 9, 0);
            assert_eq!(recording.score(&outcome), 1.0, "{:?}", text.concat());
            read += 1;
        }
    }
    assert!((100..1900).contains(&read), "{read}");
}

/// The benchmark has the other budgets of the Bayesian search, which need an optimised build.
#[test]
#[ignore = "needs the public corpus"]
fn corpus_scores_reach_their_targets() {
    let files = std::fs::read_dir(corpus("search-spaces")).unwrap();
    let spaces: Vec<Recording> = files
        .map(|file| Recording::open(&file.unwrap().path()).unwrap())
        .collect();
    assert_eq!(spaces.len(), 13);
    for (strategy, targets) in [
        ("bayesian", &[0.936][..]),
        ("genetic", &[0.86, 0.93, 0.975]),
        ("annealing", &[0.87, 0.93, 0.97]),
    ] {
        let strategy = strategy.parse().unwrap();
        for (budget, &target) in [50, 100, 200].into_iter().zip(targets) {
            let runs = (0..30).flat_map(|seed| spaces.iter().map(move |space| (space, seed)));
            let scores = runs.map(|(one, seed)| one.score(&one.replay(&strategy, budget, seed)));
            let score = scores.sum::<f64>() / (30.0 * 13.0);
            assert!(score >= target, "{strategy} at {budget}: {score}");
        }
    }
}
