//! What GPUs lack or get wrong for doubles: exponentials, logarithms, sines and two roundings.

use super::functions::{alternating, factorial, is_nan, log_near_one, negated_if, odd_series};
use crate::emit::Emit;
use dreamc_ir::{Builder, Scalar, Unary, Value};
use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, LN_2, LOG2_E, SQRT_2};

/// What the nearest doubles to ln 2 and to pi / 2 leave out.
const LN_2_REST: f64 = 2.319_046_813_846_299_6e-17;
const FRAC_PI_2_REST: f64 = 6.123_233_995_736_766e-17;
/// Past this, an angle cannot be reduced to one turn accurately, and its sine is given as NaN.
const LARGEST_ANGLE: f64 = 1e12;

/// `x - n * (constant + rest)`. The constant is cut into pieces of 13 bits, so that each product with
/// an `n` below 2^40 is exact whether or not the device fuses it.
fn reduced(b: &mut Builder, mut x: Value, n: Value, mut constant: f64, rest: f64) -> Value {
    while constant != 0.0 {
        let piece = f64::from_bits(constant.to_bits() & (u64::MAX << 40));
        x = b.fma(n, -piece, x);
        constant -= piece;
    }
    b.fma(n, -rest, x)
}

/// Some drivers break a double's ties the wrong way.
pub(super) fn round(b: &mut Builder, x: Value) -> Value {
    let below = b.unary(Unary::Floor, x);
    let (middle, above, half) = (b.add(below, 0.5), b.add(below, 1), b.mul(below, 0.5));
    let whole_half = b.unary(Unary::Floor, half);
    let (is_odd, passes, reaches) =
        (b.greater(half, whole_half), b.greater(x, middle), b.at_least(x, middle));
    let (rises, has_fraction) = (b.select(is_odd, reaches, passes), b.greater(x, below));
    let rises = b.and(rises, has_fraction);
    b.select(rises, above, below)
}

/// Drivers go by way of F32, and so round twice. Rounding the first step to an odd number keeps it from
/// landing on a tie of the second.
pub(super) fn to_half(b: &mut Builder, x: Value) -> Value {
    let near = b.convert(x, Scalar::F32);
    let [size, near_size] = [x, b.convert(near, Scalar::F64)].map(|it| b.unary(Unary::Abs, it));
    let (overshoots, falls_short) = (b.greater(near_size, size), b.less(near_size, size));
    let [excess, is_inexact] =
        [overshoots, b.or(overshoots, falls_short)].map(|it| b.convert(it, Scalar::U32));
    let bits = b.bitcast(near, Scalar::U32);
    let truncated = b.sub(bits, excess);
    let odd = b.or(truncated, is_inexact);
    let odd = b.bitcast(odd, Scalar::F32);
    b.convert(odd, Scalar::F16)
}

fn power_of_two(b: &mut Builder, exponent: Value) -> Value {
    let biased = b.add(exponent, 1023);
    let biased = b.convert(biased, Scalar::I64);
    let bits = b.shl(biased, 52);
    b.bitcast(bits, Scalar::F64)
}

pub(super) fn exp(b: &mut Builder, x: Value, base_two: bool) -> Value {
    let limit = if base_two { 1100.0 } else { 760.0 };
    let bounded = b.greatest(x, -limit);
    let bounded = b.least(bounded, limit);
    let scaled = b.mul(bounded, if base_two { 1.0 } else { LOG2_E });
    let n = b.unary(Unary::Round, scaled);
    let rest = if base_two {
        let fraction = b.sub(bounded, n);
        b.mul(fraction, LN_2)
    } else {
        reduced(b, bounded, n, LN_2, LN_2_REST)
    };
    let near = b.polynomial(rest, &(0..14).map(|n| 1.0 / factorial(n)).collect::<Vec<_>>());
    // Two factors, since 2^n itself may be out of range when the result is not.
    let n = b.convert(n, Scalar::I32);
    let half = b.shr(n, 1);
    let result = [half, b.sub(n, half)].into_iter().fold(near, |product, exponent| {
        let factor = power_of_two(b, exponent);
        b.mul(product, factor)
    });
    let unknown = is_nan(b, x);
    b.select(unknown, x, result)
}

pub(super) fn log(b: &mut Builder, x: Value, base_two: bool) -> Value {
    let (subnormal, raised) = (b.less(x, f64::MIN_POSITIVE), b.mul(x, 2f64.powi(54)));
    let normal = b.select(subnormal, raised, x);
    // Counted from the bits of sqrt(1/2), the exponent leaves a fraction between that and sqrt(2).
    let bits = b.bitcast(normal, Scalar::I64);
    let start = b.integer_like(bits, (SQRT_2 / 2.0).to_bits().into());
    let distance = b.sub(bits, start);
    let exponent = b.shr(distance, 52);
    let exponent_bits = b.shl(exponent, 52);
    let fraction = b.sub(bits, exponent_bits);
    let fraction = b.bitcast(fraction, Scalar::F64);
    let exponent = b.convert(exponent, Scalar::F64);
    let lowered = b.sub(exponent, 54);
    let exponent = b.select(subnormal, lowered, exponent);

    let near = log_near_one(b, fraction);
    let result = if base_two { b.fma(near, LOG2_E, exponent) } else { b.fma(exponent, LN_2, near) };

    let (finite, negative, zero) = (b.less(x, f64::INFINITY), b.less(x, 0), b.equal(x, 0));
    let result = b.select(finite, result, x);
    let result = b.replace_if(negative, f64::NAN, result);
    b.replace_if(zero, f64::NEG_INFINITY, result)
}

pub(super) fn sin(b: &mut Builder, x: Value, cosine: bool) -> Value {
    let size = b.unary(Unary::Abs, x);
    let reducible = b.less(size, LARGEST_ANGLE);
    let x = b.keep_if(reducible, x, 0);
    let quarters = b.mul(x, FRAC_2_PI);
    let n = b.unary(Unary::Round, quarters);
    let angle = reduced(b, x, n, FRAC_PI_2, FRAC_PI_2_REST);

    let sine = odd_series(b, angle, [9; 2], |n| alternating(n) / factorial(2 * n + 1));
    let square = b.mul(angle, angle);
    let other = b.polynomial(square, &(0..10).map(|n| alternating(n) / factorial(2 * n)).collect::<Vec<_>>());

    let n = b.convert(n, Scalar::I64);
    let quadrant = b.add(n, i32::from(cosine));
    let [swaps, flips] = [1, 2].map(|bit| {
        let masked = b.and(quadrant, bit);
        b.unequal(masked, 0)
    });
    let result = b.select(swaps, other, sine);
    let result = negated_if(b, flips, result);
    b.keep_if(reducible, result, f64::NAN)
}
