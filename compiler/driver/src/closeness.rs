//! The test of `Assert.approx` in a shader, with the verdict that F64 gives on the host.
//!
//! A device may lack F64, and F32 would round an `int` or a constant. So the subtraction is done in integers.

use dreamc_ir::Binary::{Add, And, Or, ShiftLeft, ShiftRight, Subtract, Xor};
use dreamc_ir::Compare::{Equal, Less, LessEqual, NotEqual};
use dreamc_ir::{Binary, Builder, Scalar, Unary, Value};

/// The exponents of an infinity and, negated, of zero: far beyond any other.
const BEYOND: i32 = 10_000;

const STEPS: [u32; 6] = [32, 16, 8, 4, 2, 1];

/// The high and the low U32 of 64 bits.
type Words = [Value; 2];

/// `significand * 2^exponent`. The top bit of the significand is set, unless it is zero.
#[derive(Clone, Copy)]
struct Magnitude {
    exponent: Value,
    significand: Words,
}

struct Unpacked {
    is_nan: Value,
    is_negative: Value,
    magnitude: Magnitude,
}

/// `left == right || abs(left - right) <= tolerance`, once each operand is converted to F64.
pub(crate) fn is_within(b: &mut Builder, operands: [Value; 3]) -> Value {
    if operands.iter().any(|&value| b.constant(value).is_none() && b.ty(value).item().bytes() == 8) {
        let [left, right, tolerance] = operands.map(|operand| b.convert(operand, Scalar::F64));
        let gap = b.binary(Subtract, left, right);
        let distance = b.unary(Unary::Abs, gap);
        let (is_equal, is_near) = (b.compare(Equal, left, right), b.compare(LessEqual, distance, tolerance));
        return b.binary(Or, is_equal, is_near);
    }
    let [left, right, tolerance] = operands.map(|operand| unpack(b, operand));
    let distance = distance(b, &left, &right);

    // The greatest distance that rounds to the tolerance, whose last bit is bit 11. A tie goes to the even one.
    let Magnitude { exponent, significand: [high, low] } = tolerance.magnitude;
    let last = b.binary_with(ShiftRight, low, 11.0);
    let odd = b.binary_with(And, last, 1.0);
    let halfway = b.binary_with(Or, low, 1024.0);
    let limit = Magnitude { exponent, significand: [high, b.binary(Subtract, halfway, odd)] };
    let is_beyond = is_less(b, limit, distance);
    let is_bounded = b.compare_with(Less, exponent, (BEYOND / 2).into());
    let is_far = b.binary(And, is_beyond, is_bounded);

    let is_refused = any(b, &[is_far, tolerance.is_nan, tolerance.is_negative]);
    let differs = b.compare_with(NotEqual, distance.significand[0], 0.0);
    let is_apart = b.binary(And, differs, is_refused);
    let fails = any(b, &[is_apart, left.is_nan, right.is_nan]);
    b.unary(Unary::Not, fails)
}

fn any(b: &mut Builder, conditions: &[Value]) -> Value {
    conditions[1..].iter().fold(conditions[0], |either, &condition| b.binary(Or, either, condition))
}

fn unpack(b: &mut Builder, value: Value) -> Unpacked {
    let scalar = b.ty(value).as_scalar().expect("a number");
    let zero = b.u32(0);
    if let Some(constant) = b.constant(value) {
        let number =
            constant.as_float().or(constant.as_integer().map(|whole| whole as f64)).expect("a number");
        let (biased, fraction) =
            ((number.to_bits() >> 52) as i32 & 0x7ff, number.to_bits() & ((1 << 52) - 1));
        let whole = fraction | u64::from(biased > 0) << 52;
        let exponent = b.i32(if number.is_finite() { biased.max(1) - 1075 } else { BEYOND });
        let significand = [b.u32((whole >> 32) as u32), b.u32(whole as u32)];
        let magnitude = normalize(b, exponent, significand);
        return Unpacked { is_nan: b.bool(number.is_nan()), is_negative: b.bool(number < 0.0), magnitude };
    }
    if !scalar.is_float() {
        let (bits, is_negative) = (b.convert(value, Scalar::U32), b.compare_with(Less, value, 0.0));
        let negated = b.binary(Subtract, zero, bits);
        let (whole, exponent) = (b.select(is_negative, negated, bits), b.i32(0));
        return Unpacked {
            is_nan: b.bool(false),
            is_negative,
            magnitude: normalize(b, exponent, [zero, whole]),
        };
    }
    let single = b.convert(value, Scalar::F32);
    let bits = b.bitcast(single, Scalar::I32);
    let unsigned = b.binary_with(And, bits, i32::MAX.into());
    let biased = b.binary_with(ShiftRight, unsigned, 23.0);
    // Taking all but 1 from the exponent's field leaves the leading bit, which a subnormal lacks.
    let least = b.binary_with(Binary::Max, biased, 1.0);
    let surplus = b.binary_with(Subtract, least, 1.0);
    let field = b.binary_with(ShiftLeft, surplus, 23.0);
    let whole = b.binary(Subtract, unsigned, field);
    let whole = b.convert(whole, Scalar::U32);
    let (is_finite, exponent) = (b.compare_with(Less, biased, 255.0), b.binary_with(Subtract, least, 150.0));
    // An infinity gets the same magnitude as one that is a constant.
    let (beyond, infinity) = (b.i32(BEYOND + 52 - 23), b.i32(f32::INFINITY.to_bits() as i32));
    let exponent = b.select(is_finite, exponent, beyond);
    Unpacked {
        is_nan: b.compare(Less, infinity, unsigned),
        is_negative: b.compare_with(Less, bits, 0.0),
        magnitude: normalize(b, exponent, [zero, whole]),
    }
}

/// Not yet rounded. Its lowest bits show whether any were shifted out.
fn distance(b: &mut Builder, left: &Unpacked, right: &Unpacked) -> Magnitude {
    let swaps = is_less(b, left.magnitude, right.magnitude);
    let [large, small] = [[right, left], [left, right]].map(|[yes, no]| Magnitude {
        exponent: b.select(swaps, yes.magnitude.exponent, no.magnitude.exponent),
        significand: select(b, swaps, yes.magnitude.significand, no.magnitude.significand),
    });
    // One more place leaves room for a carry.
    let exponent = b.binary_with(Add, large.exponent, 1.0);
    let places = b.binary(Subtract, exponent, small.exponent);
    let places = b.binary_with(Binary::Min, places, 63.0);
    let aligned = STEPS.into_iter().fold(small.significand, |words, step| {
        let bit = b.binary_with(And, places, step.into());
        let (shifts, shifted) = (b.compare_with(NotEqual, bit, 0.0), shift_right(b, words, step));
        select(b, shifts, shifted, words)
    });
    let [high, low] = shift_right(b, large.significand, 1);
    let [sum, difference] = [Add, Subtract].map(|op| {
        let (upper, lower) = (b.binary(op, high, aligned[0]), b.binary(op, low, aligned[1]));
        let wraps = if op == Add { b.compare(Less, lower, low) } else { b.compare(Less, low, lower) };
        let carried = b.binary_with(op, upper, 1.0);
        [b.select(wraps, carried, upper), lower]
    });
    let are_opposite = b.binary(Xor, left.is_negative, right.is_negative);
    let significand = select(b, are_opposite, sum, difference);
    normalize(b, exponent, significand)
}

fn normalize(b: &mut Builder, mut exponent: Value, mut significand: Words) -> Magnitude {
    for step in STEPS {
        let has_room = b.compare_with(Less, significand[0], (1_u32 << (32 - step)).into());
        let (shifted, lowered) =
            (shift_left(b, significand, step), b.binary_with(Subtract, exponent, step.into()));
        significand = select(b, has_room, shifted, significand);
        exponent = b.select(has_room, lowered, exponent);
    }
    let (is_zero, least) = (b.compare_with(Equal, significand[0], 0.0), b.i32(-BEYOND));
    Magnitude { exponent: b.select(is_zero, least, exponent), significand }
}

fn is_less(b: &mut Builder, x: Magnitude, y: Magnitude) -> Value {
    let last = b.compare(Less, x.significand[1], y.significand[1]);
    [(x.significand[0], y.significand[0]), (x.exponent, y.exponent)].into_iter().fold(
        last,
        |later, (x, y)| {
            let (is_tie, is_less) = (b.compare(Equal, x, y), b.compare(Less, x, y));
            b.select(is_tie, later, is_less)
        },
    )
}

fn select(b: &mut Builder, condition: Value, yes: Words, no: Words) -> Words {
    [0, 1].map(|k| b.select(condition, yes[k], no[k]))
}

fn shift_left(b: &mut Builder, [high, low]: Words, places: u32) -> Words {
    if places == 32 {
        return [low, b.u32(0)];
    }
    let [high, shifted] = [high, low].map(|word| b.binary_with(ShiftLeft, word, places.into()));
    let moved = b.binary_with(ShiftRight, low, (32 - places).into());
    [b.binary(Or, high, moved), shifted]
}

/// Sets the lowest bit if any that is lost was set.
fn shift_right(b: &mut Builder, [high, low]: Words, places: u32) -> Words {
    let [moved, lost] = [high, low].map(|word| b.binary_with(ShiftLeft, word, (32 - places).into()));
    let [high, low] = [high, low].map(|word| match places {
        32 => b.u32(0),
        _ => b.binary_with(ShiftRight, word, places.into()),
    });
    let (low, sticky) = (b.binary(Or, low, moved), b.binary_with(Binary::Min, lost, 1.0));
    [high, b.binary(Or, low, sticky)]
}
