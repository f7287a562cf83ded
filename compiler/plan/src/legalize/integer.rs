//! Integer arithmetic, and conversions.

use super::functions::is_nan;
use crate::emit::{Emit, halves};
use dreamc_ir::{Binary, Builder, Scalar, Unary, Value};

pub(super) fn unary(b: &mut Builder, op: Unary, x: Value) -> Option<Value> {
    let scalar = b.scalar_of(x);
    match op {
        Unary::Negate if !scalar.is_signed_integer() => {
            let zero = b.zero(scalar);
            Some(b.sub(zero, x))
        }
        Unary::Abs if !scalar.is_signed_integer() => Some(x),
        Unary::CountOnes if scalar.bits() == 64 => {
            let [low, high] = halves(b, x).map(|half| b.unary(Unary::CountOnes, half));
            let count = b.add(low, high);
            let count = b.convert(count, Scalar::U64);
            Some(b.bitcast(count, scalar))
        }
        _ => None,
    }
}

pub(super) fn binary(b: &mut Builder, op: Binary, x: Value, y: Value) -> Option<Value> {
    let scalar = b.scalar_of(x);
    match op {
        Binary::ShiftLeft | Binary::ShiftRight => {
            let count = b.and(y, scalar.bits() - 1);
            Some(b.binary(op, x, count))
        }
        Binary::Divide | Binary::Remainder => {
            let divisor = safe_divisor(b, x, y);
            if op == Binary::Divide || !scalar.is_signed_integer() {
                return Some(b.binary(op, x, divisor));
            }
            // Vulkan leaves the remainder of a negative operand undefined.
            let quotient = b.div(x, divisor);
            let whole = b.mul(quotient, divisor);
            Some(b.sub(x, whole))
        }
        _ => None,
    }
}

/// Dividing by 1 gives the defined results of `x / 0` and of `MIN / -1`.
fn safe_divisor(b: &mut Builder, x: Value, y: Value) -> Value {
    if b.integer(y).is_some_and(|y| y != 0 && y != -1) {
        return y;
    }
    let scalar = b.scalar_of(x);
    let mut faults = b.equal(y, 0);
    if scalar.is_signed_integer() {
        let lowest = b.integer_like(x, -1 << (scalar.bits() - 1));
        let (is_lowest, negates) = (b.equal(x, lowest), b.equal(y, -1));
        let overflows = b.and(is_lowest, negates);
        faults = b.or(faults, overflows);
    }
    b.replace_if(faults, 1, y)
}

pub(super) fn convert(b: &mut Builder, x: Value, to: Scalar) -> Option<Value> {
    let from = b.scalar_of(x);
    if from.is_float() && to.is_integer() {
        let x = if from == Scalar::F16 { b.convert(x, Scalar::F32) } else { x };
        return Some(saturated(b, x, to));
    }
    if from.is_integer() && to == Scalar::F16 {
        let wide = b.convert(x, Scalar::F32);
        return Some(b.convert(wide, to));
    }
    if !from.is_integer() || !to.is_integer() {
        return None;
    }
    let resized = match (to.bits(), from.is_signed_integer()) {
        (64, true) => Scalar::I64,
        (64, false) => Scalar::U64,
        (_, true) => Scalar::I32,
        (_, false) => Scalar::U32,
    };
    let x = b.convert(x, resized);
    Some(b.bitcast(x, to))
}

fn saturated(b: &mut Builder, x: Value, to: Scalar) -> Value {
    let magnitude = 1i128 << (to.bits() - u32::from(to.is_signed_integer()));
    let lowest = if to.is_signed_integer() { -magnitude } else { 0 };
    let (too_large, is_nan) = (b.at_least(x, magnitude as f64), is_nan(b, x));
    let unfit = b.or(too_large, is_nan);
    let fitting = b.replace_if(unfit, 0, x);
    let fitting = b.greatest(fitting, lowest as f64);
    let converted = b.convert(fitting, to);
    let highest = b.integer_like(converted, magnitude - 1);
    b.select(too_large, highest, converted)
}
