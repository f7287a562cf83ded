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
    /// The larger of `so_far` and the magnitude of `value`.
    pub fn widest(b: &mut Builder, so_far: Value, value: Value) -> Value {
        let magnitude = b.unary(Unary::Abs, value);
        b.greatest(so_far, magnitude)
    }

    /// The bits of an F32 `magnitude`, which order as magnitudes do. They are zero unless it is finite.
    pub fn peak(b: &mut Builder, magnitude: Value) -> Value {
        let bits = b.bitcast(magnitude, Scalar::U32);
        // An infinity would scale all that is finite to zero.
        let is_finite = b.less(bits, f32::INFINITY.to_bits());
        b.keep_if(is_finite, bits, 0)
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

    /// What undoes the scalings of both factors of a product.
    pub fn undoing(b: &mut Builder, scalings: [Option<Self>; 2]) -> Value {
        let one = b.intern(dreamc_ir::Constant::float(Scalar::F32, 1.0));
        scalings.into_iter().flatten().fold(one, |inverse, scaling| b.mul(inverse, scaling.inverse))
    }
}
