//! Reads a log's times, which nvidia-smi writes in the host's zone without saying so.

use jiff::civil::DateTime;
use jiff::fmt::strtime;
use jiff::tz::{AmbiguousOffset, TimeZone};

use super::cells::digits;
use super::{Fault, quoted};

/// The text `2027/01/02 15:04:` has this length.
const MINUTE: usize = 17;

pub struct Times {
    zone: TimeZone,
    format: Option<String>,
    /// The text and the time of the last row's minute are kept, as most rows share them.
    minute: Option<([u8; MINUTE], i64)>,
    last_ms: Option<i64>,
}

impl Times {
    pub fn new(zone: TimeZone, format: Option<String>) -> Self {
        Self {
            zone,
            format,
            minute: None,
            last_ms: None,
        }
    }

    /// Parses a time into Unix milliseconds.
    pub fn parse(&mut self, cell: &[u8]) -> Result<i64, Fault> {
        let in_minute = cell
            .split_first_chunk()
            .and_then(|(minute, seconds)| Some((*minute, milliseconds(seconds)?)));
        let time = match (in_minute, self.minute) {
            (Some((minute, offset)), Some((known, start))) if minute == known => start + offset,
            _ => {
                let time = self.parse_slowly(cell)?;
                let usual = in_minute.filter(|(minute, _)| minute[MINUTE - 1] == b':');
                self.minute = usual.map(|(minute, offset)| (minute, time - offset));
                time
            }
        };
        self.last_ms = Some(time);
        Ok(time)
    }

    fn parse_slowly(&self, cell: &[u8]) -> Result<i64, Fault> {
        let unreadable = || {
            Fault::Torn(format!(
                "the time {} is not like 2027/01/02 15:04:05.678; if it has its date and its seconds, describe it with --time-format",
                quoted(cell)
            ))
        };
        let text = std::str::from_utf8(cell).map_err(|_| unreadable())?;
        if let Some(format) = &self.format {
            let fields = strtime::parse(format, text).map_err(|_| unreadable())?;
            return match fields.to_timestamp() {
                Ok(time) => Ok(time.as_millisecond()),
                Err(_) => self.resolve(fields.to_datetime().map_err(|_| unreadable())?),
            };
        }
        let iso = text.replace('/', "-");
        if let Ok(time) = iso.parse::<jiff::Timestamp>() {
            return Ok(time.as_millisecond());
        }
        // A time without seconds is torn, or has been through a spreadsheet's display format.
        let whole = iso.parse().ok().filter(|_| text.len() >= MINUTE + 2);
        self.resolve(whole.ok_or_else(unreadable)?)
    }

    fn resolve(&self, local: DateTime) -> Result<i64, Fault> {
        let candidates = self.zone.to_ambiguous_timestamp(local);
        if matches!(candidates.offset(), AmbiguousOffset::Gap { .. }) {
            return Err(Fault::Fatal(format!(
                "the clocks skipped {local} in this time zone; pass the --timezone of the host that wrote the log"
            )));
        }
        let both = candidates.earlier().ok().zip(candidates.later().ok());
        let (earlier, later) =
            both.ok_or_else(|| Fault::Torn(format!("{local} is out of range")))?;
        let (earlier, later) = (earlier.as_millisecond(), later.as_millisecond());
        // When summer time ends an hour comes twice, and the log runs on through both.
        let passed = self
            .last_ms
            .is_some_and(|last| last - earlier > (later - earlier) / 6);
        Ok(if passed { later } else { earlier })
    }
}

/// Tells whether a cell has exactly the form of `2027/01/02 15:04:05.678`.
pub fn is_nvidia_smis(cell: &[u8]) -> bool {
    let form = |&byte: &u8| if byte.is_ascii_digit() { b'0' } else { byte };
    cell.iter().map(form).eq(*b"0000/00/00 00:00:00.000")
}

/// Parses seconds that are written as `05` or `05.678`.
fn milliseconds(seconds: &[u8]) -> Option<i64> {
    let mut number = 0;
    let (whole, fraction) = seconds.split_at_checked(2)?;
    let valid = digits(whole, &mut number) == 2 && number < 60;
    match fraction {
        [] => valid.then_some(number * 1000),
        [b'.', rest @ ..] if rest.len() == 3 => {
            (valid && digits(rest, &mut number) == 3).then_some(number)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn berlin() -> Times {
        Times::new(TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap(), None)
    }

    #[test]
    fn a_log_runs_on_through_the_hour_that_comes_twice() {
        let mut times = berlin();
        let cells = [
            "02:00:00.000",
            "02:59:59.250",
            "02:59:59.750",
            "02:00:00",
            "02:45:00.5",
            "03:00:00.000",
        ];
        let read = cells.map(|time| {
            times
                .parse(format!("2026/10/25 {time}").as_bytes())
                .unwrap()
        });
        assert_eq!(read[0], 1_792_886_400_000);
        let offsets = [0, 3_599_250, 3_599_750, 3_600_000, 6_300_500, 7_200_000];
        assert_eq!(read.map(|time| time - read[0]), offsets);
    }

    #[test]
    fn what_is_not_a_whole_time_is_not_guessed() {
        for cell in [
            "29:57.0",
            "01/02/2027 15:04:05",
            "2027/01/02 15:04",
            "2027/13/02 15:04:05",
        ] {
            assert!(
                matches!(berlin().parse(cell.as_bytes()), Err(Fault::Torn(_))),
                "{cell}"
            );
        }
        assert!(matches!(
            berlin().parse(b"2027/03/28 02:30:00"),
            Err(Fault::Fatal(_))
        ));
    }
}
