//! What `gpuvitals import` reads.

use gpuvitals::history::{Error, Query, Reader, Staging};
use gpuvitals::internal::apps::Push;
use gpuvitals::internal::import::{self, Contents, LogGpu, Options, Row, identify};
use jiff::tz::TimeZone;

use super::{fuzz, fuzz_text};

const LOGS: [&str; 4] = [
    "timestamp, index, name, utilization.gpu [%], memory.used [MiB], pstate, power.draw [W]
2026/10/25 02:59:59.000, 0, NVIDIA H100, 57 %, 1024 MiB, P0, 412.75 W
2026/10/25 02:59:59.004, 1, NVIDIA H100, 0 %, 0 MiB, [N/A], 71.20 W
2026/10/25 02:00:00.000, 0, NVIDIA H100, 100 %, 81000 MiB, P8, 698.01 W
",
    "\u{feff}Run 7\r\nhost;uuid;timestamp;temperature.gpu;fan.speed\r\n\"a\";GPU-1a;2027-01-02T00:00:01Z;-3;30,5\r\nb;GPU-2b;2027-01-02T00:00:02+01:00;70;0",
    "serial\ttimestamp\tclocks.sm\r7\t2027/01/02 00:00:01\t1980 MHz\r8\t2027/01/02 00:00:01\t345 MHz\r",
    "timestamp, power.draw\n2027/01/02 00:00:01.000, 1\n2027/01/02 00:00:02.000, 2\n2027/01/02 00:00:03.000, 3\n",
];

fn options() -> Options {
    Options {
        zone: TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap(),
        columns: None,
        time_format: None,
        cards: None,
    }
}

/// The rows of an nvidia-smi log with their cards, which must be sound, as must any run.
fn read(log: &[u8], options: &Options) -> Option<Vec<(Row, LogGpu)>> {
    let read = || {
        let mut rows = Vec::new();
        match identify(log, options)? {
            Contents::Samples(mut log) => {
                while let Some((row, cards)) = log.next_row()? {
                    let mut samples = row.samples.iter();
                    assert!(samples.all(|sample| sample.metric.is_plausible(sample.value)));
                    rows.push((row.clone(), cards[row.gpu].clone()));
                }
                assert_eq!(log.finish()?.rows, rows.len() as u64);
            }
            Contents::Runs(runs) => {
                for run in runs {
                    assert_eq!(Push::from_json(&serde_json::to_vec(&run).unwrap()), Ok(run));
                }
            }
        }
        Ok(rows)
    };
    let is_one_line = |error: &import::Error| assert_eq!(error.to_string().lines().count(), 1);
    read().inspect_err(is_one_line).ok()
}

#[test]
fn an_nvidia_smi_log_gives_plausible_values() {
    fuzz(5000, &LOGS, |log| read(log, &options()).is_some());
}

#[test]
fn rows_in_bursts_go_to_as_many_cards_as_were_given() {
    let row = |n| format!("2027/01/02 00:00:0{}.00{}, {n}\n", n / 2, n % 2);
    let log = format!(
        "timestamp, power.draw\n{}",
        String::from_iter((0..12).map(row))
    );
    let options = Options {
        cards: Some(2),
        ..options()
    };
    fuzz(1000, &[log], |log| {
        let rows = read(log, &options);
        assert!(rows.iter().flatten().all(|(_, card)| card.index < 2));
        rows.is_some()
    });
}

#[test]
fn any_columns_and_time_format_give_plausible_values() {
    let sample =
        "timestamp,power.draw,index|%d.%m.%Y %H:%M:%S%.f|02.01.2027 00:00:01.5, 70.25, 1\n";
    fuzz_text(2000, &[sample], |text| {
        let mut parts = text.splitn(3, '|').map(String::from);
        let options = Options {
            columns: parts.next(),
            time_format: parts.next(),
            ..options()
        };
        read(parts.next().unwrap_or_default().as_bytes(), &options).is_some()
    });
}

#[test]
fn a_systemds_log_gives_runs_that_can_be_stored() {
    let log = include_str!("../../../src/import/systemds/sample.log");
    let table = &log[log.find("GPU conversion count").unwrap()..];
    let pasted = table.lines().map(|line| {
        let words = Vec::from_iter(line.split_whitespace());
        format!(
            "12:00 INFO {}\n",
            words.join(" ").replace("1,234.", "1\u{202f}234,")
        )
    });
    fuzz(2000, &[log, table, &String::from_iter(pasted)], |log| {
        read(log, &options()).is_some()
    });
}

#[test]
fn the_history_stores_or_accounts_for_every_sample_of_a_log() {
    fuzz(60, &LOGS, |log| {
        let Some(rows) = read(log, &options()) else {
            return false;
        };
        let dir = tempfile::tempdir().unwrap();
        let (mut staging, mut cards) = (
            Staging::new(dir.path()).unwrap(),
            std::collections::HashMap::new(),
        );
        let (log, mut given, mut stored) = (staging.add_log("log"), 0, 0);
        for (row, LogGpu { uuid, host, index }) in rows {
            let card = cards.entry(row.gpu);
            let card = *card.or_insert_with(|| staging.add_gpu(log, uuid, host, index));
            staging.add(card, row.time_ms, &row.samples).unwrap();
            given += row.samples.len() as u64;
        }
        let outcome = match staging.import() {
            Ok(mut outcomes) => outcomes.remove(0),
            Err(Error::Query(_)) => return false,
            Err(error) => panic!("{error}"),
        };
        let exported = Reader::open(dir.path())
            .unwrap()
            .export(&Query::default(), |_, column| {
                stored += column.times.len() as u64;
                Ok::<_, Error>(())
            });
        exported.unwrap();
        assert_eq!(stored, outcome.added);
        assert_eq!(given, stored + outcome.repeated + outcome.already_stored);
        true
    });
}
