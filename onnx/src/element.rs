//! ONNX's types of numbers, and how a device holds them.

use dreamc_formats::Element;
use dreamc_ir::Scalar;
use dreamc_plan::Feature;

/// By ONNX's number for each, from 1 on. The names are NumPy's.
const TYPES: [(&str, Option<Element>); 26] = [
    ("float32", Some(Element::F32)),
    ("uint8", Some(Element::U8)),
    ("int8", Some(Element::I8)),
    ("uint16", Some(Element::U16)),
    ("int16", Some(Element::I16)),
    ("int32", Some(Element::I32)),
    ("int64", Some(Element::I64)),
    ("string", None),
    ("bool", Some(Element::Bool)),
    ("float16", Some(Element::F16)),
    ("float64", Some(Element::F64)),
    ("uint32", Some(Element::U32)),
    ("uint64", Some(Element::U64)),
    ("complex64", None),
    ("complex128", None),
    ("bfloat16", None),
    ("float8e4m3fn", None),
    ("float8e4m3fnuz", None),
    ("float8e5m2", None),
    ("float8e5m2fnuz", None),
    ("uint4", None),
    ("int4", None),
    ("float4e2m1", None),
    ("float8e8m0", None),
    ("uint2", None),
    ("int2", None),
];

/// The error is the name of a type that is not supported.
pub(crate) fn numbered(number: i64) -> Result<Element, String> {
    let known = usize::try_from(number.saturating_sub(1)).ok().and_then(|position| TYPES.get(position));
    known.map_or(Err(format!("number {number}")), |&(name, element)| element.ok_or(name.into()))
}

pub trait OnnxElement: Copy {
    /// As NumPy spells it.
    fn dtype(self) -> &'static str;

    /// What a buffer holds for each. Shaders have no integers of 8 or 16 bits.
    fn scalar(self) -> Scalar;

    fn is_float(self) -> bool {
        self.scalar().is_float()
    }

    fn is_integer(self) -> bool {
        self.scalar().is_integer()
    }

    /// The least and the greatest of an integer type.
    fn range(self) -> (i128, i128);

    /// Whether it is held as a wider integer.
    fn is_narrow(self) -> bool;

    /// What a device needs for its shaders to use it.
    fn feature(self) -> Option<Feature> {
        match self.scalar() {
            Scalar::F16 => Some(Feature::Float16),
            Scalar::F64 => Some(Feature::Float64),
            Scalar::I64 | Scalar::U64 => Some(Feature::Int64),
            _ => None,
        }
    }

    /// As Dream spells [`Self::scalar`].
    fn in_dream(self) -> &'static str {
        Element::from(self.scalar()).name()
    }
}

impl OnnxElement for Element {
    fn dtype(self) -> &'static str {
        TYPES.iter().find(|known| known.1 == Some(self)).map_or(self.name(), |known| known.0)
    }

    fn scalar(self) -> Scalar {
        match self {
            Self::Bool => Scalar::Bool,
            Self::I8 | Self::U8 | Self::I16 | Self::U16 | Self::I32 => Scalar::I32,
            Self::U32 => Scalar::U32,
            Self::I64 => Scalar::I64,
            Self::U64 => Scalar::U64,
            Self::F16 => Scalar::F16,
            Self::Bf16 | Self::F32 => Scalar::F32,
            Self::F64 => Scalar::F64,
        }
    }

    fn range(self) -> (i128, i128) {
        let count = if self == Self::Bool { 2 } else { 1 << (8 * self.bytes()) };
        if self.is_signed_integer() { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
    }

    fn is_narrow(self) -> bool {
        self.is_integer() && self.bytes() < 4
    }
}
