//! The functions that networks apply to every lane, in as few instructions as their result's width allows.

use super::functions::{self, alternating, odd_series};
use crate::emit::Emit;
use dreamc_ir::{Builder, Scalar, Unary, Value};
use std::f64::consts::{LN_2, LOG2_E};

/// `op` on an F32 whose result will be rounded to F16, if that saves anything.
pub(super) fn for_half(b: &mut Builder, op: Unary, x: Value) -> Option<Value> {
    Some(match op {
        Unary::Sigmoid => {
            let power = exp(b, x, -1.0);
            over_one_plus(b, power)
        }
        Unary::Tanh => {
            let power = exp(b, x, 2.0);
            let (gap, size) = (over_one_plus(b, power), b.unary(Unary::Abs, x));
            let (far, is_near) = (b.fma(gap, -2, 1), b.less(size, 1.0 / 64.0));
            b.select(is_near, x, far)
        }
        Unary::Softplus => softplus(b, x, 2, 1.0 / 64.0),
        _ => return None,
    })
}

pub(super) fn sigmoid(b: &mut Builder, x: Value) -> Value {
    let (small, is_negative) = (decay(b, x, 1.0), b.less(x, 0));
    let large = over_one_plus(b, small);
    let lower = b.mul(large, small);
    b.select(is_negative, lower, large)
}

pub(super) fn tanh_slope(b: &mut Builder, x: Value) -> Value {
    let small = decay(b, x, 2.0);
    let (share, scaled) = (over_one_plus(b, small), b.mul(small, 4));
    let squared = b.mul(share, share);
    b.mul(squared, scaled)
}

/// Adding 1 would round a small exponential away, so below `limit` its logarithm is a series of `terms`.
pub(super) fn softplus(b: &mut Builder, x: Value, terms: i32, limit: f64) -> Value {
    let (small, is_positive) = (decay(b, x, 1.0), b.greater(x, 0));
    let excess = if b.scalar_of(x) == Scalar::F64 {
        let sum = b.add(small, 2);
        let ratio = b.div(small, sum);
        odd_series(b, ratio, [17; 2], |n| 2.0 / f64::from(2 * n + 1))
    } else {
        let coefficients: Vec<f64> = (0..terms).map(|n| alternating(n) / f64::from(n + 1)).collect();
        let (series, sum) = (b.polynomial(small, &coefficients), b.add(small, 1));
        let (log, is_near) = (b.unary(Unary::FastLog2, sum), b.less(small, limit));
        let (near, far) = (b.mul(series, small), b.mul(log, LN_2));
        b.select(is_near, near, far)
    };
    let ramp = b.keep_if(is_positive, x, 0);
    b.add(ramp, excess)
}

/// `e^(rate x)`.
pub(super) fn exp(b: &mut Builder, x: Value, rate: f64) -> Value {
    if b.scalar_of(x) == Scalar::F64 {
        let exponent = b.mul(x, rate);
        return functions::unary(b, Unary::Exp, exponent);
    }
    let exponent = b.mul(x, rate * LOG2_E);
    b.unary(Unary::FastExp2, exponent)
}

/// `e^(-rate |x|)`, which cannot overflow.
fn decay(b: &mut Builder, x: Value, rate: f64) -> Value {
    let size = b.unary(Unary::Abs, x);
    exp(b, size, -rate)
}

/// `1 / (1 + x)`.
pub(super) fn over_one_plus(b: &mut Builder, x: Value) -> Value {
    let (sum, one) = (b.add(x, 1), b.number_like(x, 1.0));
    if b.scalar_of(x) == Scalar::F64 { b.div(one, sum) } else { b.unary(Unary::FastReciprocal, sum) }
}
