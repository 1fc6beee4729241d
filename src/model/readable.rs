//! Writes values as people read them.

use super::Unit;

/// Writes a value to about four digits, in the multiple of its unit that people use.
pub fn readable(value: f64, unit: Unit) -> String {
    const DECIMAL: &[&str] = &["", "k", "M", "G", "T", "P"];
    let (mut value, step, prefixes, symbol): (f64, f64, &[&str], &str) = match unit {
        Unit::None if value.fract() == 0.0 => return value.to_string(),
        Unit::None => return format!("{value:.3}"),
        Unit::Ratio => return format!("{:.1} %", value * 100.0),
        Unit::Celsius => return format!("{value:.1} °C"),
        Unit::Seconds if value == 0.0 => return "0 s".into(),
        Unit::Seconds => (value * 1e6, 1e3, &["µ", "m", ""], "s"),
        Unit::Bytes if value == 0.0 => return "0 B".into(),
        Unit::Bytes => (value, 1024.0, &["", "Ki", "Mi", "Gi", "Ti", "Pi"], "B"),
        Unit::Watts => (value, 1e3, DECIMAL, "W"),
        Unit::Joules => (value, 1e3, DECIMAL, "J"),
        Unit::Hertz => (value, 1e3, DECIMAL, "Hz"),
        Unit::BytesPerSecond => (value, 1e3, DECIMAL, "B/s"),
        Unit::FlopsPerSecond => (value, 1e3, DECIMAL, "FLOP/s"),
    };
    let mut multiple = 0;
    while value.abs() >= step && multiple + 1 < prefixes.len() {
        value /= step;
        multiple += 1;
    }
    let decimals = [1000.0, 100.0, 10.0]
        .iter()
        .filter(|&&limit| value.abs() < limit)
        .count();
    format!("{value:.decimals$} {}{symbol}", prefixes[multiple])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_shown_in_familiar_multiples() {
        assert_eq!(readable(3.0412e12, Unit::BytesPerSecond), "3.041 TB/s");
        assert_eq!(readable(81559.0 * 1048576.0, Unit::Bytes), "79.65 GiB");
        assert_eq!(readable(2.5e-6, Unit::Seconds), "2.500 µs");
        assert_eq!(readable(3600.0, Unit::Seconds), "3600 s");
        assert_eq!(readable(412.7, Unit::Watts), "412.7 W");
    }
}
