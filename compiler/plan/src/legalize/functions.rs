//! The elementary functions on F32 and F64. Drivers' own versions of most are undefined for some
//! arguments, or good to only four digits.

use super::{activations, double};
use crate::emit::Emit;
use dreamc_ir::{Binary, Builder, Scalar, Unary, Value};
use std::f64::consts::{FRAC_2_SQRT_PI, FRAC_PI_2, FRAC_PI_4, LN_2, LOG2_E, LOG10_2, PI, SQRT_2};

const INFINITY: f64 = f64::INFINITY;

pub(super) fn unary(b: &mut Builder, op: Unary, x: Value) -> Value {
    let wide = is_wide(b, x);
    match op {
        Unary::Exp | Unary::Exp2 if wide => double::exp(b, x, op == Unary::Exp2),
        Unary::Log | Unary::Log2 if wide => double::log(b, x, op == Unary::Log2),
        Unary::Sin | Unary::Cos if wide => double::sin(b, x, op == Unary::Cos),
        Unary::Rsqrt if wide => {
            let root = b.unary(Unary::Sqrt, x);
            quotient(b, 1.0, root)
        }
        Unary::Log10 => {
            let log = unary(b, Unary::Log2, x);
            b.mul(log, LOG10_2)
        }
        Unary::Tan => {
            let (sin, cos) = (unary(b, Unary::Sin, x), unary(b, Unary::Cos, x));
            b.div(sin, cos)
        }
        Unary::Asin | Unary::Acos => {
            let one = b.number_like(x, 1.0);
            let (below, above) = (b.sub(one, x), b.add(one, x));
            let square = b.mul(below, above);
            let side = b.unary(Unary::Sqrt, square);
            let angle = if op == Unary::Asin { atan2(b, x, side) } else { atan2(b, side, x) };
            let outside = b.less(square, 0);
            b.replace_if(outside, f64::NAN, angle)
        }
        Unary::Atan => {
            let one = b.number_like(x, 1.0);
            atan2(b, x, one)
        }
        Unary::Sigmoid => activations::sigmoid(b, x),
        Unary::TanhSlope => activations::tanh_slope(b, x),
        Unary::Softplus => activations::softplus(b, x, 8, 0.125),
        Unary::Sinh => odd(b, x, sinh),
        Unary::Cosh => {
            let size = b.unary(Unary::Abs, x);
            let (rising, falling) = half_exponentials(b, size);
            b.add(rising, falling)
        }
        Unary::Tanh | Unary::Erf => {
            // A driver may turn their saturation into a minimum, which loses NaN.
            let (result, unknown) = (odd(b, x, if op == Unary::Tanh { tanh } else { erf }), is_nan(b, x));
            b.select(unknown, x, result)
        }
        _ => b.unary(op, x),
    }
}

pub(super) fn binary(b: &mut Builder, op: Binary, x: Value, y: Value) -> Value {
    match op {
        Binary::Pow => pow(b, x, y),
        Binary::Atan2 => atan2(b, x, y),
        Binary::Remainder => odd(b, x, |b, size| remainder(b, size, y)),
        _ => b.binary(op, x, y),
    }
}

fn is_wide(b: &mut Builder, x: Value) -> bool {
    b.scalar_of(x) == Scalar::F64
}

/// By its bits, since a driver may assume that `x != x` is false.
pub(super) fn is_nan(b: &mut Builder, x: Value) -> Value {
    let narrow = b.convert(x, Scalar::F32);
    let bits = b.bitcast(narrow, Scalar::U32);
    let magnitude = b.and(bits, 0x7fff_ffff);
    b.greater(magnitude, 0x7f80_0000)
}

/// True of -0 too.
fn has_sign(b: &mut Builder, x: Value) -> Value {
    let narrow = b.convert(x, Scalar::F32);
    let bits = b.bitcast(narrow, Scalar::I32);
    b.less(bits, 0)
}

fn quotient(b: &mut Builder, numerator: f64, x: Value) -> Value {
    let numerator = b.number_like(x, numerator);
    b.div(numerator, x)
}

pub(super) fn negated_if(b: &mut Builder, condition: Value, x: Value) -> Value {
    let negated = b.unary(Unary::Negate, x);
    b.select(condition, negated, x)
}

/// `whole - x` if the condition holds, else `x`.
fn mirrored_if(b: &mut Builder, condition: Value, whole: f64, x: Value) -> Value {
    let mirrored = b.fma(x, -1, whole);
    b.select(condition, mirrored, x)
}

/// An odd function, from its values on the positive side.
fn odd(b: &mut Builder, x: Value, positive: impl FnOnce(&mut Builder, Value) -> Value) -> Value {
    let size = b.unary(Unary::Abs, x);
    let (result, sign) = (positive(b, size), has_sign(b, x));
    negated_if(b, sign, result)
}

pub(super) fn factorial(n: i32) -> f64 {
    (1..=n).map(f64::from).product()
}

pub(super) fn alternating(n: i32) -> f64 {
    if n % 2 == 0 { 1.0 } else { -1.0 }
}

/// `c(0) x + c(1) x^3 + ...`, with as many terms as F32 or F64 needs.
pub(super) fn odd_series(
    b: &mut Builder,
    x: Value,
    terms: [i32; 2],
    coefficient: impl Fn(i32) -> f64,
) -> Value {
    let coefficients: Vec<f64> = (0..terms[usize::from(is_wide(b, x))]).map(coefficient).collect();
    let square = b.mul(x, x);
    let sum = b.polynomial(square, &coefficients);
    b.mul(sum, x)
}

/// `e^x / 2` and `e^-x / 2`, of which the first overflows no sooner than their sum.
fn half_exponentials(b: &mut Builder, x: Value) -> (Value, Value) {
    let halved = b.sub(x, LN_2);
    let rising = unary(b, Unary::Exp, halved);
    (rising, quotient(b, 0.25, rising))
}

fn sinh(b: &mut Builder, x: Value) -> Value {
    let near = odd_series(b, x, [6, 10], |n| 1.0 / factorial(2 * n + 1));
    let (rising, falling) = half_exponentials(b, x);
    let (far, is_near) = (b.sub(rising, falling), b.less(x, 1));
    b.select(is_near, near, far)
}

fn tanh(b: &mut Builder, x: Value) -> Value {
    // The Taylor coefficients, from tanh' = 1 - tanh^2.
    let mut taylor = vec![1.0];
    for n in 1..12 {
        let square: f64 = (0..n).map(|k| taylor[k] * taylor[n - 1 - k]).sum();
        taylor.push(-square / (2 * n + 1) as f64);
    }
    let near = odd_series(b, x, [5, 12], |n| taylor[n as usize]);
    let saturated = b.greater(x, 20);
    let bounded = b.replace_if(saturated, 20, x);
    let power = activations::exp(b, bounded, 2.0);
    let gap = activations::over_one_plus(b, power);
    let (far, is_near) = (b.fma(gap, -2, 1), b.less(x, 0.3));
    b.select(is_near, near, far)
}

fn erf(b: &mut Builder, x: Value) -> Value {
    let saturated = b.greater(x, 6);
    let x = b.replace_if(saturated, 6, x);
    let square = b.mul(x, x);
    let exponent = b.unary(Unary::Negate, square);
    let bell = unary(b, Unary::Exp, exponent);
    if is_wide(b, x) {
        // The series of 2^n x^(2n+1) / (2n+1)!!, whose terms are all positive.
        let terms = b.i32(120);
        let sum = b.repeat(terms, &[x, x], |b, n, carried| {
            let n = b.convert(n, Scalar::F64);
            let divisor = b.add(n, 1.5);
            let ratio = b.div(square, divisor);
            let term = b.mul(carried[1], ratio);
            vec![b.add(carried[0], term), term]
        })[0];
        let scale = b.mul(bell, FRAC_2_SQRT_PI);
        let result = b.mul(sum, scale);
        let overshot = b.greater(result, 1);
        let is_one = b.or(saturated, overshot);
        return b.replace_if(is_one, 1, result);
    }
    let near =
        odd_series(b, x, [9; 2], |n| FRAC_2_SQRT_PI * alternating(n) / (factorial(n) * f64::from(2 * n + 1)));
    // Abramowitz and Stegun's formula 7.1.26, good to 1.5e-7.
    let denominator = b.fma(x, 0.3275911, 1);
    let t = quotient(b, 1.0, denominator);
    let tail = b.polynomial(t, &[0.0, -0.254829592, 0.284496736, -1.421413741, 1.453152027, -1.061405429]);
    let (far, is_near) = (b.fma(tail, bell, 1), b.less(x, 0.9));
    b.select(is_near, near, far)
}

fn atan2(b: &mut Builder, y: Value, x: Value) -> Value {
    let angle = odd(b, y, |b, height| {
        let width = b.unary(Unary::Abs, x);
        let steep = b.greater(height, width);
        let (short, long) = (b.select(steep, width, height), b.select(steep, height, width));
        // Division by a number near the top of F32's range is undefined.
        let (huge, one) = (b.greater(long, 1e30), b.number_like(x, 1.0));
        let scale = b.replace_if(huge, 1.0 / 1024.0, one);
        let (short, long) = (b.mul(short, scale), b.mul(long, scale));
        let slope = b.div(short, long);
        let (diagonal, flat) = (b.equal(height, width), b.equal(short, 0));
        let slope = b.replace_if(diagonal, 1, slope);
        let slope = b.replace_if(flat, 0, slope);

        let (below, above) = (b.sub(slope, 1), b.add(slope, 1));
        let (turned, turns) = (b.div(below, above), b.greater(slope, SQRT_2 - 1.0));
        let small = b.select(turns, turned, slope);
        let angle = odd_series(b, small, [9, 21], |n| alternating(n) / f64::from(2 * n + 1));
        let further = b.add(angle, FRAC_PI_4);
        let angle = b.select(turns, further, angle);
        let (angle, leftward) = (mirrored_if(b, steep, FRAC_PI_2, angle), has_sign(b, x));
        mirrored_if(b, leftward, PI, angle)
    });
    let undefined = either_is_nan(b, x, y);
    b.replace_if(undefined, f64::NAN, angle)
}

fn either_is_nan(b: &mut Builder, x: Value, y: Value) -> Value {
    let (first, second) = (is_nan(b, x), is_nan(b, y));
    b.or(first, second)
}

/// Near 1, F32's own logarithm has an absolute error, which a large power would multiply.
fn relative_log2(b: &mut Builder, x: Value) -> Value {
    let far = unary(b, Unary::Log2, x);
    if is_wide(b, x) {
        return far;
    }
    let (near, size) = (log_near_one(b, x), b.unary(Unary::Abs, far));
    let (near, is_near) = (b.mul(near, LOG2_E), b.less(size, 0.5));
    b.select(is_near, near, far)
}

/// For `x` from sqrt(1/2) to sqrt(2).
pub(super) fn log_near_one(b: &mut Builder, x: Value) -> Value {
    let (below, above) = (b.sub(x, 1), b.add(x, 1));
    let ratio = b.div(below, above);
    odd_series(b, ratio, [5, 11], |n| 2.0 / f64::from(2 * n + 1))
}

fn pow(b: &mut Builder, x: Value, y: Value) -> Value {
    let exponent = b.constant(y).and_then(|y| y.as_float());
    if let Some(count) = exponent.filter(|y| y.fract() == 0.0 && (1.0..=8.0).contains(y)) {
        return (1..count as u32).fold(x, |product, _| b.mul(product, x));
    }
    let size = b.unary(Unary::Abs, x);
    let log = relative_log2(b, size);
    let scaled = b.mul(log, y);
    let mut result = unary(b, Unary::Exp2, scaled);

    let (rises, infinity, zero) = (b.greater(y, 0), b.number_like(x, INFINITY), b.number_like(x, 0.0));
    for (base, if_rising, if_falling) in [(zero, zero, infinity), (infinity, infinity, zero)] {
        let (is_base, limit) = (b.equal(size, base), b.select(rises, if_rising, if_falling));
        result = b.select(is_base, limit, result);
    }
    let is_unit = b.equal(size, 1);
    result = b.replace_if(is_unit, 1, result);

    let half = b.mul(y, 0.5);
    let [is_whole, is_even] = [y, half].map(|number| {
        let whole = b.unary(Unary::Trunc, number);
        b.equal(whole, number)
    });
    let (is_odd, sign) = (b.unequal(is_whole, is_even), has_sign(b, x));
    let flips = b.and(is_odd, sign);
    result = negated_if(b, flips, result);

    let (negative, finite, fractional) = (b.less(x, 0), b.less(size, infinity), b.invert(is_whole));
    let complex = [finite, fractional].into_iter().fold(negative, |all, next| b.and(all, next));
    let unknown = either_is_nan(b, x, y);
    let undefined = b.or(complex, unknown);
    result = b.replace_if(undefined, f64::NAN, result);
    let (no_power, of_one) = (b.equal(y, 0), b.equal(x, 1));
    let is_one = b.or(no_power, of_one);
    b.replace_if(is_one, 1, result)
}

/// By long division, in which every step is exact. `x - y * trunc(x / y)` can be off by a whole `y`.
fn remainder(b: &mut Builder, x: Value, y: Value) -> Value {
    let unit = b.unary(Unary::Abs, y);
    let smallest = if is_wide(b, x) { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
    let (finite, divides) = (b.less(x, INFINITY), b.at_least(unit, smallest));
    let (defined, reduces) = (b.and(finite, divides), b.at_least(x, unit));
    let runs = b.and(defined, reduces);
    let divide = |b: &mut Builder| {
        let (half, none) = (b.mul(x, 0.5), b.i32(0));
        let top = b.do_while(&[unit, none], |b, carried| {
            let (fits, doubled) = (b.at_least(half, carried[0]), b.mul(carried[0], 2));
            // The count ends the loop even on a driver that mishandles NaN.
            let bounded = b.less(carried[1], 2100);
            (b.and(fits, bounded), vec![b.select(fits, doubled, carried[0]), b.add(carried[1], 1)])
        });
        let rest = b.repeat(top[1], &[x, top[0]], |b, _, carried| {
            let (fits, reduced) = (b.at_least(carried[0], carried[1]), b.sub(carried[0], carried[1]));
            vec![b.select(fits, reduced, carried[0]), b.mul(carried[1], 0.5)]
        });
        vec![rest[0]]
    };
    let rest = b.if_else(runs, divide, |_| vec![x])[0];
    b.keep_if(defined, rest, f64::NAN)
}
