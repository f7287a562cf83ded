//! The length of a vector and its slopes, by way of a copy whose squares are in range.

use dreamc_ir::{Binary, Builder, Compare, Constant, Scalar, Unary, Value};

/// A vector as a multiple of a power of two, which loses no digit.
struct Scaled {
    unit: Value,
    /// The longest is near 1.
    components: Vec<Value>,
    square: Value,
}

impl Scaled {
    fn of(b: &mut Builder, components: &[Value], size: Value) -> Self {
        let (float, bits, exponent_one, coarse_exponent) = match b.ty(components[0]).lane() {
            Some(Scalar::F64) => (Scalar::F64, Scalar::U64, 1 << 52, 0x7fc << 52),
            _ => (Scalar::F32, Scalar::U32, 1 << 23, 0xfc << 23),
        };
        // An exponent that ends in 01 is that of a normal number, and with its other bits flipped, of the reciprocal.
        let [mask, low, flipped] = [coarse_exponent, exponent_one, coarse_exponent | exponent_one]
            .map(|pattern| b.constant_like(size, Constant::integer(bits, pattern)));
        let pattern = b.bitcast(size, bits);
        let exponent = b.binary(Binary::And, pattern, mask);
        let [unit, reciprocal] = [low, flipped].map(|pattern| {
            let power = b.binary(Binary::Xor, exponent, pattern);
            b.bitcast(power, float)
        });
        let components: Vec<Value> =
            components.iter().map(|&x| b.binary(Binary::Multiply, x, reciprocal)).collect();
        Self { unit, square: squared_length(b, &components), components }
    }
}

fn rough_length(b: &mut Builder, components: &[Value]) -> Value {
    let sizes: Vec<Value> = components.iter().map(|&x| b.unary(Unary::Abs, x)).collect();
    sum(b, &sizes)
}

fn squared_length(b: &mut Builder, components: &[Value]) -> Value {
    let squares: Vec<Value> = components.iter().map(|&x| b.binary(Binary::Multiply, x, x)).collect();
    sum(b, &squares)
}

fn sum(b: &mut Builder, terms: &[Value]) -> Value {
    terms[1..].iter().fold(terms[0], |sum, &term| b.binary(Binary::Add, sum, term))
}

pub(crate) fn length(b: &mut Builder, components: &[Value]) -> Value {
    let size = rough_length(b, components);
    let Scaled { unit, square, .. } = Scaled::of(b, components, size);
    let length = b.unary(Unary::Sqrt, square);
    b.binary(Binary::Multiply, length, unit)
}

/// The slope of the length along one component: zero at the zero vector, and 1 or -1 along an infinite one.
pub(crate) fn slope(b: &mut Builder, components: &[Value], position: usize) -> Value {
    let size = rough_length(b, components);
    let size = b.unary(Unary::Detach, size);
    let Scaled { components, square, .. } = Scaled::of(b, components, size);
    let own = components[position];
    let [zero, one, minus_one] = [0.0, 1.0, -1.0].map(|number| b.number_like(own, number));
    // The root never sees zero, where its own slope is infinite.
    let is_zero = b.compare(Compare::Equal, square, zero);
    let square = b.select(is_zero, one, square);
    let reciprocal = b.unary(Unary::Rsqrt, square);
    let reciprocal = b.select(is_zero, zero, reciprocal);
    let cosine = b.binary(Binary::Multiply, own, reciprocal);
    // No finite component is scaled to 8 or more.
    let (rises, falls) =
        (b.compare_with(Compare::Greater, own, 8.0), b.compare_with(Compare::Less, own, -8.0));
    let cosine = b.select(falls, minus_one, cosine);
    b.select(rises, one, cosine)
}
