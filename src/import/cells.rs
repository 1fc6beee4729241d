//! Cuts a line into cells, and reads the numbers in them.

use super::{Fault, quoted};

/// Gives the cells of a line, trimmed. A quote never reaches past its line, which may be torn.
pub fn split(line: &[u8], delimiter: u8) -> impl Iterator<Item = &[u8]> {
    let mut in_quotes = false;
    let cells = line.split(move |&byte| {
        in_quotes ^= byte == b'"';
        byte == delimiter && !in_quotes
    });
    cells.map(|cell| match cell.trim_ascii() {
        [b'"', inner @ .., b'"'] => inner.trim_ascii(),
        bare => bare,
    })
}

/// A reading's kind says how nvidia-smi writes its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    Plain,
    Percent,
    Mebibytes,
    Celsius,
    Watts,
    Megahertz,
    PState,
}

impl Reading {
    pub fn has_unit(self, unit: &[u8]) -> bool {
        match (self, unit) {
            (_, b"")
            | (Self::Percent, b"%")
            // Old drivers wrote MB for the same number.
            | (Self::Mebibytes, b"MiB" | b"MB" | b"mib" | b"MIB")
            | (Self::Celsius, b"C")
            | (Self::Watts, b"W" | b"w")
            | (Self::Megahertz, b"MHz" | b"mhz" | b"MHZ") => true,
            _ => false,
        }
    }

    /// Gives the value in its base unit, or `None` for `[N/A]`, `[Unknown Error]` and the like.
    pub fn parse(self, cell: &[u8]) -> Result<Option<f64>, Fault> {
        let (sign, text) = match cell {
            [b'-', rest @ ..] => (-1.0, rest),
            [b'P' | b'p', rest @ ..] if self == Self::PState => (1.0, rest),
            _ => (1.0, cell),
        };
        let mut number = 0;
        let whole = digits(text, &mut number);
        let (separator, decimals) = match text.get(whole) {
            Some(&separator @ (b'.' | b',')) => {
                (Some(separator), digits(&text[whole + 1..], &mut number))
            }
            _ => (None, 0),
        };
        let unit = text[whole + usize::from(separator.is_some()) + decimals..].trim_ascii_start();
        if whole + decimals == 0 || whole + decimals > 18 || !self.has_unit(unit) {
            return match cell.starts_with(b"[") || !cell.iter().any(u8::is_ascii_digit) {
                true => Ok(None),
                false => Err(Fault::Torn(format!(
                    "{} is no value of its column",
                    quoted(cell)
                ))),
            };
        }
        let is_whole = matches!(self, Self::Mebibytes | Self::Megahertz);
        if decimals == 3 && whole <= 3 && (is_whole || separator == Some(b',')) {
            return Err(Fault::Fatal(format!(
                "{} may have a thousands separator; save the log without them",
                quoted(cell)
            )));
        }
        // There is only one division, so that the result is the nearest float to the decimal.
        let (factor, divisor) = match self {
            Self::Percent => (1.0, 100.0),
            Self::Mebibytes => (1_048_576.0, 1.0),
            Self::Megahertz => (1e6, 1.0),
            _ => (1.0, 1.0),
        };
        let divisor = divisor * 10_i64.pow(decimals as u32) as f64;
        // Adding zero turns -0 into 0.
        Ok(Some(sign * number as f64 * factor / divisor + 0.0))
    }
}

/// Appends the leading digits of `text` to `number`, and counts them.
pub fn digits(text: &[u8], number: &mut i64) -> usize {
    let leading = text.iter().take_while(|byte| byte.is_ascii_digit());
    leading.fold(0, |count, digit| {
        *number = number
            .wrapping_mul(10)
            .wrapping_add(i64::from(digit - b'0'));
        count + 1
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn cells_are_read_in_base_units() {
        for (reading, cell, value) in [
            (Reading::Percent, "57 %", Some(0.57)),
            (Reading::Percent, "57%", Some(0.57)),
            (Reading::Mebibytes, "2 MiB", Some(2_097_152.0)),
            (Reading::Megahertz, "1980", Some(1.98e9)),
            (Reading::Watts, "46,19 W", Some(46.19)),
            (Reading::Celsius, "-3", Some(-3.0)),
            (Reading::PState, "P8", Some(8.0)),
            (Reading::Watts, "[N/A]", None),
            (Reading::Watts, "ERR!", None),
            (Reading::Watts, "", None),
        ] {
            assert_eq!(reading.parse(cell.as_bytes()), Ok(value), "{cell}");
        }
        assert!(matches!(
            Reading::Watts.parse(b"2 MiB"),
            Err(Fault::Torn(_))
        ));
        assert!(matches!(
            Reading::Mebibytes.parse(b"20.146"),
            Err(Fault::Fatal(_))
        ));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn a_number_is_what_the_standard_library_reads(text in "[0-9]{1,7}(\\.[0-9]{0,7})?") {
            prop_assert_eq!(Reading::Watts.parse(text.as_bytes()), Ok(text.parse().ok()));
        }

        #[test]
        fn any_cell_is_finite_absent_or_a_fault(text in "[-0-9.,P% W\\[\"]{0,24}") {
            for cell in split(text.as_bytes(), b',') {
                if let Ok(Some(value)) = Reading::Percent.parse(cell) {
                    prop_assert!(value.is_finite());
                }
            }
        }
    }
}
