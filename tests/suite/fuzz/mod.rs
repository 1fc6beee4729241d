//! Damaged input for every parser of ours. Each must refuse it or give something sound.
//!
//! `FUZZ_SCALE=100` tries a hundred times as many inputs, and `FUZZ_SEED=2` other ones.

mod driver;
mod files;
mod flags;
mod history;
mod logs;
pub mod requests;

use std::env;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

/// What parsers trip over.
#[rustfmt::skip]
const WORDS: &[&str] = &[
    "", " ", "\t", "\n", "\r", "\0", ",", ";", ":", ".", "/", "-", "+", "=", "\"", "\\", "(", ")", "[", "]", "{", "}",
    "%", "é", "\u{feff}", "\u{2003}", "\u{663}", "\u{1f4a5}", "\x1b[0m", "null", "NaN", "inf",
];
#[rustfmt::skip]
const NUMBERS: &[&str] = &[
    "0", "1", "-1", "-0", "60", "255", "9999", "0.001", "1e-320", "1e308", "4294967295", "4294967296",
    "99999999999", "9223372036854775807", "9223372036854775808", "18446744073709551615",
];

fn setting(name: &str) -> u64 {
    env::var(name).map_or(1, |number| number.parse().expect(name))
}

/// One of the samples, with a few faults in it.
fn damage(samples: &[&[u8]], random: &mut StdRng) -> Vec<u8> {
    let mut bytes = samples.choose(random).unwrap().to_vec();
    for _ in 0..*[1, 1, 1, 2, 3, 8].choose(random).unwrap() {
        let mut segment = |length: usize| {
            let start = random.random_range(0..=length);
            let most = *[0, 1, 4, 100].choose(random).unwrap();
            start..length.min(start + random.random_range(0..=most))
        };
        let (mut place, other) = (segment(bytes.len()), samples[bytes.len() % samples.len()]);
        let borrowed = &other[segment(other.len())];
        let new = match random.random_range(0..16) {
            0..3 => WORDS.choose(random).unwrap().as_bytes().to_vec(),
            3..7 => {
                let digits = |from: usize, wanted| {
                    let rest = bytes[from..].iter();
                    from + rest.take_while(|b| b.is_ascii_digit() == wanted).count()
                };
                place.start = digits(place.start, false);
                place.end = digits(place.start, true);
                NUMBERS.choose(random).unwrap().as_bytes().to_vec()
            }
            7..9 => borrowed.to_vec(),
            9 => Vec::new(),
            10 => bytes[place.clone()].repeat(random.random_range(2..40)),
            11 => {
                place.end = bytes.len();
                Vec::new()
            }
            12 => place.clone().map(|_| random.random()).collect(),
            _ => {
                place.end = bytes.len().min(place.start + 1);
                let flip = |byte: &u8| byte ^ (1 << random.random_range(0..8));
                bytes[place.clone()].iter().map(flip).collect()
            }
        };
        bytes.splice(place, new);
    }
    bytes
}

fn damaged(cases: u64, samples: &[&[u8]]) -> impl Iterator<Item = Vec<u8>> {
    let mut random = StdRng::seed_from_u64(setting("FUZZ_SEED"));
    (0..cases * setting("FUZZ_SCALE")).map(move |_| damage(samples, &mut random))
}

/// Gives `is_taken` the samples, which it must take, and then `cases` damaged ones. Unless it
/// takes some of those and refuses some, they do not reach far enough to show anything.
fn fuzz(cases: u64, samples: &[impl AsRef<[u8]>], mut is_taken: impl FnMut(&[u8]) -> bool) {
    let samples: Vec<&[u8]> = samples.iter().map(AsRef::as_ref).collect();
    let mut attempt = |input: &[u8]| {
        let outcome = catch_unwind(AssertUnwindSafe(|| is_taken(input)));
        outcome.unwrap_or_else(|_| panic!("the input was b\"{}\"", input.escape_ascii()))
    };
    for sample in &samples {
        assert!(attempt(sample), "refused: {}", sample.escape_ascii());
    }
    let taken = damaged(cases, &samples).filter(|input| attempt(input));
    let (taken, cases) = (taken.count() as u64, cases * setting("FUZZ_SCALE"));
    let name = std::thread::current().name().unwrap().to_owned();
    eprintln!("{name}: {taken} of {cases} inputs were taken");
    assert!((1..cases).contains(&taken));
}

fn fuzz_text(cases: u64, samples: &[&str], mut is_taken: impl FnMut(&str) -> bool) {
    fuzz(cases, samples, |bytes| {
        is_taken(&String::from_utf8_lossy(bytes))
    });
}

#[test]
#[should_panic = "the input was"]
fn a_parser_that_cuts_a_character_in_two_is_caught() {
    fuzz_text(1000, &["GPU-1"], |text| {
        text.len() > 4 && &text[..4] == "GPU-"
    });
}
