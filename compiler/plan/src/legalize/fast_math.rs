//! Comparisons that stay right under a compiler which takes every float to be finite, as Metal's and
//! Direct3D's do unless told otherwise.
//!
//! Such a compiler may treat `x != y` as false for NaN, drop a test for infinity, and turn
//! `x == 0 ? 0 : x * y` into `x * y`. It leaves integers alone.

use super::functions::is_nan;
use crate::emit::{Emit, one, rewrite_all};
use dreamc_ir::{Builder, Compare, Op, Scalar, Value};

pub(super) fn compare_by_bits(b: &mut Builder) {
    rewrite_all(b, |b, inst| {
        let (&Op::Compare(op), &[x, y]) = (&inst.op, &inst.args[..]) else { return None };
        b.ty(x).as_scalar().filter(|scalar| matches!(scalar, Scalar::F16 | Scalar::F32))?;
        let number = |value| b.constant(value).and_then(|constant| constant.as_float());
        let known = number(y).map(|number| (x, number, false)).or(number(x).map(|number| (y, number, true)));
        one(match (op, known.filter(|(_, number, _)| !number.is_nan())) {
            (Compare::Equal | Compare::NotEqual, known) => {
                let equal = match known {
                    Some((unknown, number, _)) => is_exactly(b, unknown, number),
                    None => are_equal(b, x, y),
                };
                if op == Compare::Equal { equal } else { b.invert(equal) }
            }
            (_, Some((unknown, infinity, is_left))) if infinity.is_infinite() => {
                let asks_less = matches!(op, Compare::Less | Compare::LessEqual) != is_left;
                let if_equal = b.bool(matches!(op, Compare::LessEqual | Compare::GreaterEqual));
                let (if_finite, unordered) = (b.bool(asks_less == (infinity > 0.0)), is_nan(b, unknown));
                let (ordered, equal) = (b.invert(unordered), is_exactly(b, unknown, infinity));
                let otherwise = b.and(if_finite, ordered);
                b.select(equal, if_equal, otherwise)
            }
            _ => return None,
        })
    });
}

fn is_exactly(b: &mut Builder, x: Value, number: f64) -> Value {
    let float = b.convert(x, Scalar::F32);
    let bits = b.bitcast(float, Scalar::U32);
    if number != 0.0 {
        return b.equal(bits, (number as f32).to_bits());
    }
    let magnitude = b.and(bits, 0x7fff_ffff);
    b.equal(magnitude, 0)
}

fn are_equal(b: &mut Builder, x: Value, y: Value) -> Value {
    let [first, second] = [x, y].map(|value| is_nan(b, value));
    let (unordered, equal) = (b.or(first, second), b.equal(x, y));
    let ordered = b.invert(unordered);
    b.and(equal, ordered)
}
