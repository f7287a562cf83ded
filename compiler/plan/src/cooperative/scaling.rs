//! Brings floats into the range of F16s, in which small derivatives would vanish.

use crate::emit::Emit;
use dreamc_ir::{Builder, Scalar, Unary, Value};

/// A power of two, which loses no digit.
#[derive(Clone, Copy)]
pub(super) struct Scaling {
    pub factor: Value,
    pub inverse: Value,
}

impl Scaling {
    /// The larger of `so_far` and the magnitude of `value`, if that is finite. An infinity would scale all else to zero.
    pub fn widest(b: &mut Builder, so_far: Value, value: Value) -> Value {
        let magnitude = b.unary(Unary::Abs, value);
        let bits = Self::peak(b, magnitude);
        let is_finite = b.less(bits, f32::INFINITY.to_bits());
        let magnitude = b.keep_if(is_finite, magnitude, 0);
        b.greatest(so_far, magnitude)
    }

    /// The bits of an F32 `magnitude`, which order as magnitudes do.
    pub fn peak(b: &mut Builder, magnitude: Value) -> Value {
        b.bitcast(magnitude, Scalar::U32)
    }

    /// Takes `peak` to between 2^14 and 2^15. Both factors stay normal floats.
    pub fn of(b: &mut Builder, peak: Value) -> Self {
        let exponent = b.shr(peak, 23);
        let exponent = b.greatest(exponent, 15);
        let exponent = b.least(exponent, 254);
        let mirror = b.u32(2 * 127 + 14);
        let [factor, inverse] = [b.sub(mirror, exponent), b.sub(exponent, 14)].map(|field| {
            let bits = b.shl(field, 23);
            b.bitcast(bits, Scalar::F32)
        });
        Self { factor, inverse }
    }

    /// What undoes the scalings of a product's factors. They stay apart, since their own product may underflow.
    pub fn inverses(scalings: [Option<Self>; 2]) -> Vec<Value> {
        scalings.into_iter().flatten().map(|scaling| scaling.inverse).collect()
    }
}
