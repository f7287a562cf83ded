//! The pass that rounds each wide integer to a float, adds that to its buffer, and zeroes it again.

use super::{Format, NEGATIVE_INFINITY, POSITIVE_INFINITY, Redirected};
use crate::emit::{Emit, joined};
use crate::pass_builder::{Context, PassBuilder};
use crate::{GridRule, Input, Pass, interface};
use dreamc_diagnostics::{Origin, Span};
use dreamc_ir::{Axis, Builder, Builtin, Function, Scalar, Type, Unary, Value};

const THREADS: u32 = 64;
const MOST_GROUPS: u32 = 16384;

/// For the buffer passed as `parameter`, which it sees as plain floats, and its sums in `scratch`.
pub(crate) fn rounding_pass(
    context: &mut Context,
    name: String,
    span: Span,
    Redirected { parameter, scratch, format }: Redirected,
) -> Pass {
    let b = Builder::new(Function::new(&name, span, Origin::Library));
    let mut kernel = PassBuilder::with(b, Vec::new());
    let floats = kernel.input(Input::Parameter(parameter), context.buffer_of(format.float));
    let sums = kernel.input(Input::Scratch(scratch), context.buffer_of(Scalar::U32));
    let length = kernel.input(Input::Length(parameter), Type::I32);
    let (_, bytes) = context.scratch[scratch].per_element[0];

    let b = &mut kernel.b;
    let end = b.mul(length, (bytes / u64::from(4 * format.stride())) as u32);
    let (first, groups) =
        (b.builtin(Builtin::GlobalId(Axis::X)), b.builtin(Builtin::WorkgroupCount(Axis::X)));
    let step = b.mul(groups, THREADS);
    b.do_while(&[first], |b, at| {
        let exists = b.less(at[0], end);
        b.when(exists, |b| settle(b, format, floats, sums, at[0]));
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

fn settle(b: &mut Builder, format: Format, floats: Value, sums: Value, position: Value) {
    let (first, zero) = (b.mul(position, format.stride()), b.u32(0));
    let addresses: Vec<_> = (0..format.stride())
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
        let limbs: Vec<Value> = match format.bits {
            Scalar::U32 => words.to_vec(),
            wide => words.as_chunks().0.iter().map(|&halves| joined(b, halves, wide)).collect(),
        };
        let (sign, magnitude) = sign_and_magnitude(b, format, &limbs);
        let size = nearest_float(b, format, &magnitude);
        let specials = [
            (POSITIVE_INFINITY, format.infinity()),
            (NEGATIVE_INFINITY, format.infinity() | format.sign_bit()),
            (POSITIVE_INFINITY | NEGATIVE_INFINITY, format.infinity() | (1 << (format.fraction_bits - 1))),
        ];
        let bits = specials.into_iter().fold(b.or(size, sign), |bits, (flagged, special)| {
            let applies = b.equal(flags, flagged);
            b.replace_if(applies, special, bits)
        });
        let (at, total) = (b.word(floats, position), b.bitcast(bits, format.float));
        let old = b.read(at, format.float);
        let new = b.add(old, total);
        b.write(at, new);
        addresses.iter().for_each(|&at| b.write(at, zero));
    });
}

/// The sign is a float's sign bit. Here and below, a word is as wide as the float.
fn sign_and_magnitude(b: &mut Builder, format: Format, words: &[Value]) -> (Value, Vec<Value>) {
    let sign = b.and(words[words.len() - 1], format.sign_bit());
    let is_negative = b.unequal(sign, 0);
    let mut carries = b.bool(true);
    let magnitude = words.iter().map(|&word| {
        let (inverted, carry) = (b.unary(Unary::Not, word), b.convert(carries, format.bits));
        let (negated, is_zero) = (b.add(inverted, carry), b.equal(word, 0));
        carries = b.and(carries, is_zero);
        b.select(is_negative, negated, word)
    });
    (sign, magnitude.collect())
}

/// The bits of the float nearest to an unsigned sum, with ties to even.
fn nearest_float(b: &mut Builder, format: Format, words: &[Value]) -> Value {
    // The highest word that is not zero, the one below, all that is below that, and the top bit's number.
    let (zero, width) = (b.zero(format.bits), format.bits.bits());
    let top_of = |b: &mut Builder, word: u32| b.integer_like(zero, (width * word + width - 1).into());
    let (mut leading, mut lower) = ([words[0], zero, zero, top_of(b, 0)], zero);
    for (k, pair) in (1..).zip(words.windows(2)) {
        let (is_set, candidate) = (b.unequal(pair[1], 0), [pair[1], pair[0], lower, top_of(b, k)]);
        leading = std::array::from_fn(|part| b.select(is_set, candidate[part], leading[part]));
        lower = b.or(lower, pair[0]);
    }
    let [mut high, mut low, lower, mut top] = leading;
    for shift in (0..width.ilog2()).rev().map(|level| 1u32 << level) {
        let has_room = b.less(high, 1i128 << (width - shift));
        let (raised, incoming) = (b.shl(high, shift), b.shr(low, width - shift));
        let shifted = [b.or(raised, incoming), b.shl(low, shift), b.sub(top, shift)];
        [high, low, top] = [(shifted[0], high), (shifted[1], low), (shifted[2], top)]
            .map(|(new, old)| b.select(has_room, new, old));
    }

    let spare = width - 1 - format.fraction_bits;
    let (mantissa, dropped, below) = (b.shr(high, spare), b.and(high, (1u32 << spare) - 1), b.or(low, lower));
    let (sticky, odd) = (b.least(below, 1), b.and(mantissa, 1));
    let breaks_tie = b.or(sticky, odd);
    let excess = b.add(dropped, breaks_tie);
    let rounds_up = b.greater(excess, 1u32 << (spare - 1));
    let increment = b.convert(rounds_up, format.bits);
    // The mantissa's hidden bit adds one to the exponent, and so does rounding up past it.
    let exponent = b.sub(top, format.fraction_bits);
    let exponent = b.least(exponent, (1u32 << spare) - 2);
    let scale = b.shl(exponent, format.fraction_bits);
    let bits = [mantissa, increment].into_iter().fold(scale, |bits, part| b.add(bits, part));
    let (bits, is_tiny) = (b.least(bits, format.infinity()), b.less(top, format.fraction_bits));
    b.select(is_tiny, words[0], bits)
}
