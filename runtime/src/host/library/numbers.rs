//! Numbers as text, and floats from text.

use crate::host::{Host, Registry};
use dreamc_ir::{Constant, Scalar};
use half::f16;

/// Beyond this, every decimal of a double is zero.
const MOST_DECIMALS: usize = 1074;

pub(super) fn register(registry: &mut Registry) {
    registry.add("long_text", |_: &Host, value: i64| value.to_string());
    registry.add("ulong_text", |_: &Host, value: u64| value.to_string());
    registry.add("float16_text", |_: &Host, value: f16| float_text(value.into(), Scalar::F16));
    registry.add("float_text", |_: &Host, value: f32| float_text(value.into(), Scalar::F32));
    registry.add("double_text", |_: &Host, value: f64| float_text(value, Scalar::F64));
    registry
        .add("fixed_decimals", |_: &Host, value: f64, decimals: i32| fixed(value, decimals.max(0) as usize));
    registry.add("scientific_text", |_: &Host, value: f64, decimals: i32, is_upper: bool| {
        scientific(value, decimals as usize, if is_upper { 'E' } else { 'e' })
    });
    registry.add("bits_text", |_: &Host, value: u64, size: i32, base: i32, is_upper: bool| {
        let bits = value & (u64::MAX >> (64 - size));
        match base {
            2 => format!("{bits:b}"),
            8 => format!("{bits:o}"),
            _ if is_upper => format!("{bits:X}"),
            _ => format!("{bits:x}"),
        }
    });
    registry.add("parse_float", |_: &Host, text: String| {
        text.parse().map_or((false, 0f32), |value| (true, value))
    });
    registry.add("parse_double", |_: &Host, text: String| {
        text.parse().map_or((false, 0f64), |value| (true, value))
    });
}

fn fixed(value: f64, decimals: usize) -> String {
    if !value.is_finite() {
        return float_text(value, Scalar::F64);
    }
    let exact = decimals.min(MOST_DECIMALS);
    // Adding zero drops the sign of a negative zero.
    format!("{:.exact$}{}", value + 0.0, "0".repeat(decimals - exact))
}

/// The exponent has a sign and at least two digits, so that columns line up.
fn scientific(value: f64, decimals: usize, letter: char) -> String {
    if !value.is_finite() {
        return float_text(value, Scalar::F64);
    }
    let text = format!("{:.decimals$e}", value + 0.0);
    format!("{}{letter}{:+03}", text.split('e').next().unwrap_or_default(), split(&text).1)
}

/// The shortest text that reads back as `value` at the width of `scalar`.
pub(in crate::host) fn float_text(value: f64, scalar: Scalar) -> String {
    let magnitude = value.abs();
    let scientific = match scalar {
        _ if value.is_nan() => return "nan".into(),
        _ if value == 0.0 => return "0".into(),
        _ if value.is_infinite() => return if value > 0.0 { "inf" } else { "-inf" }.into(),
        Scalar::F16 => format!("{:e}", shortest_half(magnitude)),
        Scalar::F32 => format!("{:e}", magnitude as f32),
        _ => format!("{magnitude:e}"),
    };
    let (digits, exponent) = split(&scientific);
    let sign = if value < 0.0 { "-" } else { "" };
    let whole_digits = (exponent + 1).unsigned_abs() as usize;
    match exponent {
        0..21 if digits.len() <= whole_digits => format!("{sign}{digits:0<whole_digits$}"),
        0..21 => format!("{sign}{}.{}", &digits[..whole_digits], &digits[whole_digits..]),
        -7..0 => format!("{sign}0.{}{digits}", "0".repeat(whole_digits)),
        _ if digits.len() == 1 => format!("{sign}{digits}e{exponent:+}"),
        _ => format!("{sign}{}.{}e{exponent:+}", &digits[..1], &digits[1..]),
    }
}

/// The digits and exponent of a number as `{:e}` writes it.
fn split(scientific: &str) -> (String, i32) {
    let (mantissa, exponent) = scientific.split_once('e').expect("it has an exponent");
    (mantissa.replace('.', ""), exponent.parse().expect("the exponent is a number"))
}

/// The number with the fewest digits that rounds to the positive F16 `half`.
fn shortest_half(half: f64) -> f64 {
    let candidates = (0..5).flat_map(|decimals| {
        let (digits, exponent) = split(&format!("{half:.decimals$e}"));
        let nearest: u32 = digits.parse().expect("at most five digits");
        // Above a power of two the gap is wider, so the next decimal may do where the nearest fails.
        [nearest, nearest + 1].map(|digits| format!("{digits}e{}", exponent - decimals as i32))
    });
    let mut numbers = candidates.filter_map(|text| text.parse().ok());
    numbers.find(|&number| Constant::float(Scalar::F16, number).as_float() == Some(half)).unwrap_or(half)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notation_changes_at_the_stated_magnitudes() {
        let cases = [
            (3.0, "3"),
            (-0.0, "0"),
            (-12.5, "-12.5"),
            (0.1 + 0.2, "0.30000000000000004"),
            (1e-7, "0.0000001"),
            (1.5e-8, "1.5e-8"),
            (1.25e20, "125000000000000000000"),
            (1e21, "1e+21"),
            (-f64::MAX, "-1.7976931348623157e+308"),
            (f64::NEG_INFINITY, "-inf"),
            (f64::NAN, "nan"),
        ];
        for (value, text) in cases {
            assert_eq!(float_text(value, Scalar::F64), text);
        }
        assert_eq!(float_text(0.1f32.into(), Scalar::F32), "0.1");
        assert_eq!(float_text(65504.0, Scalar::F16), "65500");
        assert_eq!(float_text(0.015625, Scalar::F16), "0.01563");
    }

    #[test]
    fn every_half_reads_back() {
        for half in (1..0x7c00).map(f16::from_bits) {
            let read: f32 = float_text(half.into(), Scalar::F16).parse().unwrap();
            assert_eq!(f16::from_f32(read), half);
        }
    }

    #[test]
    fn fixed_decimals_round_the_exact_value() {
        assert_eq!(
            [fixed(2.675, 2), fixed(-0.0, 1), fixed(1.5, 0), fixed(f64::NAN, 3)],
            ["2.67", "0.0", "2", "nan"]
        );
        assert_eq!(fixed(0.5, 70_000).len(), 70_002);
    }
}
