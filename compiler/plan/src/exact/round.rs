//! Rounds wide integers to floats: for a load, and in the pass that adds each to its buffer and zeroes it again.

use super::{Format, NEGATIVE_INFINITY, POSITIVE_INFINITY, Redirected, Sum, Sweep};
use crate::emit::{Emit, joined};
use crate::pass_builder::Context;
use crate::{Input, Pass};
use dreamc_diagnostics::Span;
use dreamc_ir::{Builder, Scalar, Unary, Value};

/// It sees the buffer as plain floats.
pub(crate) fn rounding_pass(
    context: &mut Context,
    name: String,
    span: Span,
    Redirected { scratch, format }: Redirected,
) -> Pass {
    let mut sweep = Sweep::new(context, &name, span, scratch);
    let floats = sweep.kernel.input(Input::Parameter(sweep.parameter), context.buffer_of(format.float));
    let sums = sweep.words;
    sweep.finish(context, name, format.stride(), |b, position| {
        let sum = Sum { sums, first: b.mul(position, format.stride()), format };
        let (words, was_added_to) = sum.read(b);
        // Words of other types, and padding, never have a sum.
        b.when(was_added_to, |b| {
            let (at, total) = (b.word(floats, position), rounded(b, format, &words));
            let old = b.read(at, format.float);
            let new = b.add(old, total);
            b.write(at, new);
            sum.clear(b);
        });
    })
}

impl Sum {
    /// Its words and flags, and whether any is not zero.
    fn read(self, b: &mut Builder) -> (Vec<Value>, Value) {
        let read = |k: u32| {
            let word = b.add(self.first, k);
            let at = b.word(self.sums, word);
            b.read(at, Scalar::U32)
        };
        let words: Vec<Value> = (0..self.format.stride()).map(read).collect();
        let any_bits = words.iter().fold(b.u32(0), |bits, &word| b.or(bits, word));
        (words, b.unequal(any_bits, 0))
    }

    pub(super) fn clear(self, b: &mut Builder) {
        for k in 0..self.format.stride() {
            let (word, zero) = (b.add(self.first, k), b.u32(0));
            let at = b.word(self.sums, word);
            b.write(at, zero);
        }
    }

    pub(super) fn added_to(self, b: &mut Builder, float: Value) -> Value {
        let (words, was_added_to) = self.read(b);
        let add = |b: &mut Builder| {
            let total = rounded(b, self.format, &words);
            vec![b.add(float, total)]
        };
        b.if_else(was_added_to, add, |_| vec![float])[0]
    }
}

fn rounded(b: &mut Builder, format: Format, words: &[Value]) -> Value {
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
    b.bitcast(bits, format.float)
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
