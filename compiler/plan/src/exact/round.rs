//! The pass that rounds each wide integer to a float, adds that to its buffer, and zeroes it again.

use super::{FRACTION_BITS, INFINITY_BITS, NEGATIVE_INFINITY, POSITIVE_INFINITY, SIGN_BIT, STRIDE};
use crate::emit::Emit;
use crate::kernel::{Context, Kernel};
use crate::{GridRule, Input, Pass, interface};
use dreamc_diagnostics::{Origin, Span};
use dreamc_ir::{Axis, Builder, Builtin, Function, Scalar, Type, Unary, Value};

const THREADS: u32 = 64;
const MOST_GROUPS: u32 = 16384;
const QUIET_NAN_BITS: u32 = 0x7fc0_0000;

/// For the buffer passed as `parameter`, which it sees as plain floats, and its sums in `scratch`.
pub(crate) fn rounding_pass(
    context: &mut Context,
    name: String,
    span: Span,
    (parameter, scratch): (usize, usize),
) -> Pass {
    let b = Builder::new(Function::new(&name, span, Origin::Library));
    let mut kernel = Kernel::with(b, Vec::new());
    let floats = kernel.input(Input::Parameter(parameter), context.buffer_of(Scalar::F32));
    let sums = kernel.input(Input::Scratch(scratch), context.buffer_of(Scalar::U32));
    let length = kernel.input(Input::Length(parameter), Type::I32);
    let (_, bytes) = context.scratch[scratch].per_element.expect("the scratch holds sums");

    let b = &mut kernel.b;
    let end = b.mul(length, (bytes / u64::from(4 * STRIDE)) as u32);
    let (first, groups) =
        (b.builtin(Builtin::GlobalId(Axis::X)), b.builtin(Builtin::WorkgroupCount(Axis::X)));
    let step = b.mul(groups, THREADS);
    b.do_while(&[first], |b, at| {
        let exists = b.less(at[0], end);
        b.when(exists, |b| settle(b, floats, sums, at[0]));
        let next = b.add(at[0], step);
        (b.less(next, end), vec![next])
    });
    let grid = GridRule {
        merged_along_x: THREADS,
        most_per_axis: MOST_GROUPS,
        most_in_all: MOST_GROUPS.into(),
        ..GridRule::UNCHANGED
    };
    let pass =
        interface::pass(context, name, (kernel.b.finish(Vec::new()), kernel.inputs), [THREADS, 1, 1], grid);
    Pass { per_element_of: Some(parameter), ..pass }
}

fn settle(b: &mut Builder, floats: Value, sums: Value, position: Value) {
    let (first, zero) = (b.mul(position, STRIDE), b.u32(0));
    let addresses: Vec<_> = (0..STRIDE)
        .map(|k| {
            let word = b.add(first, k);
            b.word(sums, word)
        })
        .collect();
    let words: Vec<Value> = addresses.iter().map(|&at| b.read(at, Scalar::U32)).collect();
    let any_bits = words.iter().fold(zero, |bits, &word| b.or(bits, word));
    // Words of other types, and padding, never have a sum.
    let was_added_to = b.unequal(any_bits, 0);
    b.when(was_added_to, |b| {
        let (&flags, words) = words.split_last().expect("a sum has its flags");
        let (sign, magnitude) = sign_and_magnitude(b, words);
        let size = nearest_float(b, &magnitude);
        let specials = [
            (POSITIVE_INFINITY, INFINITY_BITS),
            (NEGATIVE_INFINITY, INFINITY_BITS | SIGN_BIT),
            (POSITIVE_INFINITY | NEGATIVE_INFINITY, QUIET_NAN_BITS),
        ];
        let bits = specials.into_iter().fold(b.or(size, sign), |bits, (flagged, special)| {
            let applies = b.equal(flags, flagged);
            b.replace_if(applies, special, bits)
        });
        let (at, total) = (b.word(floats, position), b.bitcast(bits, Scalar::F32));
        let old = b.read(at, Scalar::F32);
        let new = b.add(old, total);
        b.write(at, new);
        addresses.iter().for_each(|&at| b.write(at, zero));
    });
}

/// The sign is a float's sign bit.
fn sign_and_magnitude(b: &mut Builder, words: &[Value]) -> (Value, Vec<Value>) {
    let sign = b.and(words[words.len() - 1], SIGN_BIT);
    let is_negative = b.unequal(sign, 0);
    let mut carries = b.bool(true);
    let magnitude = words.iter().map(|&word| {
        let (inverted, carry) = (b.unary(Unary::Not, word), b.convert(carries, Scalar::U32));
        let (negated, is_zero) = (b.add(inverted, carry), b.equal(word, 0));
        carries = b.and(carries, is_zero);
        b.select(is_negative, negated, word)
    });
    (sign, magnitude.collect())
}

/// The bits of the float nearest to an unsigned sum, with ties to even.
fn nearest_float(b: &mut Builder, words: &[Value]) -> Value {
    // The highest word that is not zero, the one below, all that is below that, and the top bit's number.
    let zero = b.u32(0);
    let (mut leading, mut lower) = ([words[0], zero, zero, b.u32(31)], zero);
    for (k, pair) in (1..).zip(words.windows(2)) {
        let (is_set, candidate) = (b.unequal(pair[1], 0), [pair[1], pair[0], lower, b.u32(32 * k + 31)]);
        leading = std::array::from_fn(|part| b.select(is_set, candidate[part], leading[part]));
        lower = b.or(lower, pair[0]);
    }
    let [mut high, mut low, lower, mut top] = leading;
    for shift in [16u32, 8, 4, 2, 1] {
        let has_room = b.less(high, 1u32 << (32 - shift));
        let (raised, incoming) = (b.shl(high, shift), b.shr(low, 32 - shift));
        let shifted = [b.or(raised, incoming), b.shl(low, shift), b.sub(top, shift)];
        [high, low, top] = [(shifted[0], high), (shifted[1], low), (shifted[2], top)]
            .map(|(new, old)| b.select(has_room, new, old));
    }

    let (mantissa, dropped, below) = (b.shr(high, 8), b.and(high, 0xff), b.or(low, lower));
    let (sticky, odd) = (b.least(below, 1), b.and(mantissa, 1));
    let breaks_tie = b.or(sticky, odd);
    let excess = b.add(dropped, breaks_tie);
    let rounds_up = b.greater(excess, 0x80);
    let increment = b.convert(rounds_up, Scalar::U32);
    // The mantissa's hidden bit adds one to the exponent, and so does rounding up past it.
    let exponent = b.sub(top, FRACTION_BITS);
    let exponent = b.least(exponent, 254);
    let scale = b.shl(exponent, FRACTION_BITS);
    let bits = [mantissa, increment].into_iter().fold(scale, |bits, part| b.add(bits, part));
    let (bits, is_tiny) = (b.least(bits, INFINITY_BITS), b.less(top, FRACTION_BITS));
    b.select(is_tiny, words[0], bits)
}
