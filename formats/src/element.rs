//! The types of numbers in files, and the conversions between them.

use dreamc_ir::Scalar;
use half::{bf16, f16};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    Bool,
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F16,
    Bf16,
    F32,
    F64,
}

impl From<Scalar> for Element {
    fn from(scalar: Scalar) -> Self {
        match scalar {
            Scalar::Bool => Self::Bool,
            Scalar::I8 => Self::I8,
            Scalar::U8 => Self::U8,
            Scalar::U16 => Self::U16,
            Scalar::I32 => Self::I32,
            Scalar::U32 => Self::U32,
            Scalar::I64 => Self::I64,
            Scalar::U64 => Self::U64,
            Scalar::F16 => Self::F16,
            Scalar::F32 => Self::F32,
            Scalar::F64 => Self::F64,
        }
    }
}

/// A value of any [`Element`], without loss.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Number {
    Whole(i128),
    Real(f64),
}

impl Element {
    pub fn bytes(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// As Dream spells it, where Dream has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::I8 => "sbyte",
            Self::U8 => "byte",
            Self::I16 => "int16",
            Self::U16 => "uint16",
            Self::I32 => "int",
            Self::U32 => "uint",
            Self::I64 => "long",
            Self::U64 => "ulong",
            Self::F16 => "float16",
            Self::Bf16 => "bfloat16",
            Self::F32 => "float",
            Self::F64 => "double",
        }
    }

    pub fn is_signed_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// The value of a little-endian `cell`.
    pub(crate) fn load(self, cell: &[u8]) -> Number {
        let mut bytes = [0; 8];
        bytes[..cell.len()].copy_from_slice(cell);
        let (bits, unused) = (u64::from_le_bytes(bytes), 64 - 8 * cell.len());
        match self {
            Self::Bool => Number::Whole((bits != 0).into()),
            Self::F16 => Number::Real(f16::from_bits(bits as u16).to_f64()),
            Self::Bf16 => Number::Real(bf16::from_bits(bits as u16).to_f64()),
            Self::F32 => Number::Real(f32::from_bits(bits as u32).into()),
            Self::F64 => Number::Real(f64::from_bits(bits)),
            _ if self.is_signed_integer() => Number::Whole(((bits << unused) as i64 >> unused).into()),
            _ => Number::Whole(bits.into()),
        }
    }

    /// The shortest text that reads back as the value of `cell`.
    pub(crate) fn text(self, cell: &[u8]) -> String {
        match self.load(cell) {
            Number::Real(real) if self != Self::F64 => format!("{:?}", real as f32),
            number => number.to_string(),
        }
    }

    /// Writes `number` to a little-endian `cell`. Floats round, and any other change is refused.
    pub(crate) fn store(self, number: Number, cell: &mut [u8]) -> crate::Result<()> {
        let bits = match self {
            Self::F16 | Self::Bf16 | Self::F32 | Self::F64 => self.float_bits(number.real()),
            _ => number.whole().and_then(|whole| self.integer_bits(whole)),
        };
        let bits = bits.ok_or_else(|| format!("is {number}, which `{}` cannot hold", self.name()))?;
        cell.copy_from_slice(&bits.to_le_bytes()[..cell.len()]);
        Ok(())
    }

    fn float_bits(self, real: f64) -> Option<u64> {
        let (bits, is_finite) = match self {
            Self::F16 => {
                let half = f16::from_f32(round_to_odd(real));
                (half.to_bits().into(), half.is_finite())
            }
            Self::Bf16 => {
                let half = bf16::from_f32(round_to_odd(real));
                (half.to_bits().into(), half.is_finite())
            }
            Self::F32 => ((real as f32).to_bits().into(), (real as f32).is_finite()),
            _ => (real.to_bits(), real.is_finite()),
        };
        (is_finite == real.is_finite()).then_some(bits)
    }

    fn integer_bits(self, whole: i128) -> Option<u64> {
        let count = if self == Self::Bool { 2 } else { 1_i128 << (8 * self.bytes()) };
        let least = if self.is_signed_integer() { -count / 2 } else { 0 };
        (least..least + count).contains(&whole).then_some(whole as u64)
    }
}

/// The `f32` from which a second rounding, to 16 bits, gives what one rounding would.
fn round_to_odd(real: f64) -> f32 {
    let nearest = real as f32;
    if !nearest.is_finite() || f64::from(nearest) == real {
        return nearest;
    }
    let toward_zero = nearest.to_bits() - u32::from(f64::from(nearest).abs() > real.abs());
    f32::from_bits(toward_zero | 1)
}

impl Number {
    /// As programs print it.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        // C may print a NaN with its payload, as in `-nan(ind)`.
        let is_nan = |head: &str| head.parse().is_ok_and(f64::is_nan);
        let is_payload = |rest: &str| {
            rest.strip_suffix(')').is_some_and(|rest| rest.bytes().all(|byte| byte.is_ascii_alphanumeric()))
        };
        let text = text
            .split_once('(')
            .filter(|(head, rest)| is_nan(head) && is_payload(rest))
            .map_or(text, |(head, _)| head);
        text.parse().map(Self::Whole).ok().or_else(|| text.parse().map(Self::Real).ok())
    }

    pub(crate) fn real(self) -> f64 {
        match self {
            Self::Whole(whole) => whole as f64,
            Self::Real(real) => real,
        }
    }

    fn whole(self) -> Option<i128> {
        match self {
            Self::Whole(whole) => Some(whole),
            Self::Real(real) => (real.fract() == 0.0).then_some(real as i128),
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Whole(whole) => write!(formatter, "{whole}"),
            Self::Real(real) => write!(formatter, "{real:?}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn through(element: Element, number: Number) -> Option<Number> {
        let mut cell = vec![0; element.bytes()];
        element.store(number, &mut cell).ok().map(|()| element.load(&cell))
    }

    #[test]
    fn integers_hold_their_range_and_no_more() {
        let ranges: [(_, i128, i128); 5] = [
            (Element::Bool, 0, 1),
            (Element::I8, -128, 127),
            (Element::U16, 0, 65535),
            (Element::I64, i64::MIN.into(), i64::MAX.into()),
            (Element::U64, 0, u64::MAX.into()),
        ];
        for (element, least, most) in ranges {
            let kept = [least - 1, least, most, most + 1].map(|whole| through(element, Number::Whole(whole)));
            assert_eq!(kept, [None, Some(Number::Whole(least)), Some(Number::Whole(most)), None]);
            for real in [0.5, f64::NAN, f64::INFINITY, 1e300] {
                assert_eq!(through(element, Number::Real(real)), None);
            }
        }
    }

    #[test]
    fn a_half_is_rounded_once() {
        let half = |real| through(Element::F16, Number::Real(real)).map(Number::real);
        assert_eq!(half(2049.0), Some(2048.0));
        assert_eq!(half(2049.0 + 1e-9), Some(2050.0));
        assert_eq!(half(-2051.0 + 1e-9), Some(-2050.0));
        assert_eq!((half(65_519.999_999), half(65520.0), half(1e-300)), (Some(65504.0), None, Some(0.0)));
        assert_eq!(half(f64::NEG_INFINITY), Some(f64::NEG_INFINITY));
    }
}
