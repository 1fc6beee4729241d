//! Stored samples: as a disk damages them, and with their checksums made right again, so that the
//! damage reaches the decoders.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use gpuvitals::history::{Average, Column, Error, Query, Reader, Retention, Writer};
use gpuvitals::model::catalogue::readings::*;
use gpuvitals::model::{Frame, Metric, Moment, Record, Sample, Source, SystemClock, Timestamp};
use rusqlite::Connection;
use tempfile::TempDir;

use super::fuzz;

/// The start of an hour.
const START_MS: i64 = 1_699_999_200_000;
static METRICS: [&Metric; 7] = [
    &POWER,
    &GRAPHICS_CLOCK,
    &SM_CLOCK,
    &TEMPERATURE,
    &UTILIZATION,
    &MEMORY_TOTAL,
    &ENERGY,
];

fn writer(dir: &Path) -> Result<Writer, Error> {
    Writer::open(
        dir,
        Retention::default(),
        Arc::new(SystemClock),
        Arc::new(drop),
    )
}

/// One chunk, whose columns call for different codecs. One has times of its own, and one follows another.
fn chunk(ticks: i64) -> (TempDir, Connection) {
    let dir = TempDir::new().unwrap();
    let writer = writer(dir.path()).unwrap();
    for tick in 1..=ticks {
        let noise = (tick * tick * tick % 1_000_003 * 7919 % 70_001) as f64;
        let clock = 15e6 * (noise % 90.0);
        let values = [
            noise / 100.0,
            clock,
            clock,
            (tick % 7 * 9) as f64,
            noise / 70_001.0,
            8e10,
            (tick << 33) as f64 + noise,
        ];
        let samples = METRICS
            .iter()
            .zip(values)
            .map(|(metric, value)| Sample::new(metric, value));
        writer.record(&Record::Frame(Frame {
            source: Source::Readings,
            gpu: Some("GPU-1".into()),
            at: Moment {
                wall: Timestamp(START_MS + tick * 1000 + tick % 3),
                monotonic: Duration::ZERO,
            },
            samples: samples
                .filter(|each| tick != 5 || *each.metric != TEMPERATURE)
                .collect(),
        }));
    }
    writer.close().unwrap();
    let db = Connection::open(dir.path().join("history.db")).unwrap();
    db.pragma_update(None, "synchronous", "off").unwrap();
    (dir, db)
}

fn blob(db: &Connection, column: &str) -> Vec<u8> {
    let sql = format!("SELECT {column} FROM chunk_blocks");
    db.query_row(&sql, [], |row| row.get(0)).unwrap()
}

fn without_checksum(bytes: &[u8]) -> Vec<u8> {
    bytes[..bytes.len() - 4].into()
}

fn with_checksum(bytes: &[u8]) -> Vec<u8> {
    [bytes, &crc32fast::hash(bytes).to_le_bytes()].concat()
}

/// All samples, and averages by each path. `None` if the history says that it is damaged.
fn read(dir: &Path) -> Option<(Vec<Column>, Vec<Average>)> {
    let (reader, mut columns) = (Reader::open(dir).unwrap(), Vec::new());
    let exported = reader.export(&Query::default(), |_, column| {
        assert_eq!(column.times.len(), column.values.len());
        columns.push(column.clone());
        Ok::<_, Error>(())
    });
    let average = |(metric, step): (&'static Metric, &str)| {
        reader.average(&Query {
            metric: Some(metric),
            step: gpuvitals::model::parse_duration(step).ok(),
            ..Query::default()
        })
    };
    let averages = [(&POWER, "7s"), (&POWER, "2m"), (&ENERGY, "1m")].map(average);
    match exported.and(averages.into_iter().collect()) {
        Ok(averages) => Some((columns, averages)),
        Err(Error::Damaged(_)) => None,
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn a_damaged_chunk_gives_an_error_or_the_right_answer() {
    let (dir, db) = chunk(600);
    let right = read(dir.path()).unwrap();
    for column in ["block", "minutes"] {
        let (sound, update) = (
            blob(&db, column),
            format!("UPDATE chunk_blocks SET {column} = ?"),
        );
        fuzz(200, &[&sound], |bytes| {
            db.execute(&update, [bytes]).unwrap();
            read(dir.path()).is_some_and(|answer| {
                assert!(answer == right, "a wrong answer");
                true
            })
        });
        db.execute(&update, [sound]).unwrap();
    }
}

#[test]
fn any_block_is_read_and_sealed_or_called_damaged() {
    let blocks = [8, 70, 300].map(|ticks| without_checksum(&blob(&chunk(ticks).1, "block")));
    let ((dir, db), mut turn) = (chunk(8), 0_u32);
    let hour = format!("{START_MS} + 1, {START_MS} + 3600000");
    fuzz(1000, &blocks, |block| {
        db.execute_batch("DELETE FROM summaries; DELETE FROM chunks; DELETE FROM head")
            .unwrap();
        let insert = format!("INSERT INTO head SELECT NULL, max(gpu_id), 0, {hour}, ? FROM series");
        db.execute(&insert, [with_checksum(block)]).unwrap();
        let answer = read(dir.path());
        turn += 1;
        // Sealing waits for the disk.
        if turn.is_multiple_of(20)
            && let Err(error) = writer(dir.path()).and_then(|writer| writer.close())
        {
            // The schema turns away times that lie outside their hour.
            let error = error.to_string();
            assert!(
                error.contains("is damaged") || error.contains("CHECK constraint"),
                "{error}"
            );
        }
        answer.is_some()
    });
}

#[test]
fn any_sums_of_minutes_are_read_or_called_damaged() {
    let (dir, db) = chunk(600);
    let first =
        "SELECT minutes_length FROM summaries WHERE minutes_position = 0 AND minutes_length > 0";
    let length: u32 = db.query_row(first, [], |row| row.get(0)).unwrap();
    let sums = without_checksum(&blob(&db, "minutes")[..length as usize]);
    fuzz(300, &[sums], |sums| {
        db.execute("UPDATE chunk_blocks SET minutes = ?", [with_checksum(sums)])
            .unwrap();
        let place = "UPDATE summaries SET minutes_position = 0, minutes_length = ?";
        db.execute(place, [sums.len() as u32 + 4]).unwrap();
        read(dir.path()).is_some()
    });
}
