use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::apps::GpuField::*;

const LOG: &str = include_str!("sample.log");

fn blocks(log: &str) -> Vec<Push> {
    read(log.as_bytes()).unwrap()
}

fn each_line(change: impl Fn(usize, &str) -> String) -> String {
    let lines = LOG.lines().enumerate();
    lines.map(|(n, line)| change(n, line) + "\n").collect()
}

/// Gives the sample log with other separators in its times.
fn in_locale(thousands: &str, decimal: &str) -> String {
    let is_digit = |at: usize| LOG.as_bytes()[at].is_ascii_digit();
    let characters = LOG.char_indices().map(|(at, c)| match c {
        ',' if is_digit(at + 1) => thousands.into(),
        '.' if is_digit(at + 1) => decimal.into(),
        _ => c.to_string(),
    });
    characters.collect()
}

#[test]
fn a_block_gives_what_it_prints_and_nothing_else() {
    let [block] = &blocks(LOG)[..] else {
        panic!("not one block")
    };
    let fields = [
        InitTime,
        MemSet0Time,
        AllocReuseCount,
        FromShadowToHostCount,
        EvictMemcpyTime,
    ];
    let values = fields.map(|field| block.gpu_statistics.get(field));
    assert_eq!(
        values,
        [Some(1e6), Some(1234008e6), Some(12.0), Some(29.0), None]
    );
    assert_eq!(block.gpu_statistics.in_base_units().count(), 38);
    let rows = block.instructions.iter();
    let rows: Vec<_> = rows
        .map(|row| (row.name.as_str(), row.seconds.0, row.count.0))
        .collect();
    let expected = [
        ("gpu_ba+*", 1234.567, 4000.0),
        (
            "gpu_a_name_that_is_far_too_long_for_the_column_and_then_goes_on",
            12.5,
            20.0,
        ),
        ("gpu_r' [cnn.dml 61:6-61:6]", 0.25, 100.0),
        ("gpu_a_name_of_thirty_character", 0.001, 12.0),
    ];
    assert_eq!(rows, expected);
}

#[test]
fn loggers_locales_and_pasting_change_nothing() {
    let forms = [
        each_line(|n, line| format!("[{}ms] INFO #{n} - {line}", n * n * n)),
        each_line(|_, line| format!("[1,0]<stdout>:{line}")),
        each_line(|_, line| format!("\x1b[32m{line}\x1b[0m")),
        each_line(|_, line| line.split_whitespace().collect::<Vec<_>>().join(" ")),
        each_line(|_, line| line.trim().into()),
        LOG.replace('\t', "    "),
        LOG.replace(' ', "\u{a0}"),
        LOG.replace('\n', "\r\n"),
        LOG.replace('\n', "\r"),
        LOG.replace('\n', "\n\n"),
        LOG.replace("  3  gpu", "WARN 3 tasks were slow\n  3  gpu"),
        LOG.replace("12\n\n", "12\nDone\n"),
        in_locale(".", ","),
        in_locale("\u{202f}", ","),
        in_locale("\u{2019}", "."),
        in_locale("\u{66c}", "\u{66b}").replace('5', "\u{665}"),
    ];
    for form in forms {
        assert_eq!(blocks(&form), blocks(LOG), "{form}");
    }
}

#[test]
fn each_script_has_its_own_values_and_table() {
    let without_gpu = each_line(|n, line| if (4..12).contains(&n) { "" } else { line }.into());
    let only_gpu = each_line(|n, line| if (4..12).contains(&n) { line } else { "" }.into());
    let log = [
        LOG,
        &only_gpu,
        &only_gpu.replace("\t3.", "\t4."),
        &without_gpu,
        LOG,
    ]
    .concat();
    let sizes = |block: &Push| {
        (
            block.gpu_statistics.get(ExecutedInstructions),
            block.instructions.len(),
        )
    };
    let found: Vec<_> = blocks(&log).iter().map(sizes).collect();
    assert_eq!(
        found,
        [
            (Some(3.0), 4),
            (Some(3.0), 0),
            (Some(4.0), 0),
            (Some(3.0), 4)
        ]
    );
}

#[test]
fn what_would_be_misread_is_refused_with_its_cause() {
    let old = "GPU mem tx count (alloc/dealloc/toDev/fromDev/evict):\t1/2/3/4/5/6.";
    let cases = [
        (format!("start\n{old}"), "line 2: this is an older layout"),
        ("SystemML Statistics:\n".into(), "-gpu and -stats"),
        (LOG.replace("37 / 38.", "37 / 3"), "line 12"),
        (LOG.replace("37 / 38.", "37."), "line 12"),
        (LOG.replace("37 / 38.", "37 / 1.038."), "line 12"),
        (LOG.replace("\t3.", "\t-3."), "line 6"),
        (LOG.replace("0.035", "0.35"), "line 11"),
        (LOG.replace("  1  gpu", "gpu"), "no row"),
    ];
    for (log, cause) in cases {
        let refusal = read(log.as_bytes()).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_log_that_is_cut_anywhere_gives_no_wrong_number() {
    let whole = blocks(LOG).remove(0);
    let right: Vec<_> = whole
        .gpu_statistics
        .in_base_units()
        .map(|(field, value)| (field.name, value))
        .collect();
    for end in 0..LOG.len() {
        for block in read(&LOG.as_bytes()[..end]).unwrap_or_default() {
            let mut values = block.gpu_statistics.in_base_units();
            assert!(
                values.all(|(field, value)| right.contains(&(field.name, value))),
                "{end}"
            );
            for (row, whole) in block.instructions.iter().zip(&whole.instructions) {
                assert_eq!(
                    (row.count, row.seconds),
                    (whole.count, whole.seconds),
                    "{end}"
                );
            }
        }
    }
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default()
    })]

    #[test]
    fn a_damaged_log_is_refused_or_gives_valid_values(
        at in 0..LOG.len(), text in "\\PC{0,8}|[0-9 ,.]{0,30}"
    ) {
        let log = [&LOG[..at], &text, &LOG[at..]].concat();
        for block in read(log.as_bytes()).unwrap_or_default() {
            prop_assert_eq!(Push::from_json(&serde_json::to_vec(&block).unwrap()), Ok(block));
        }
    }
}
