//! Turns each atomic addition of a float into additions to its wide integer.

use super::{FORMATS, Format, NEGATIVE_INFINITY, POSITIVE_INFINITY, Redirected};
use crate::emit::{Address, Emit, one, rewrite_all};
use crate::pass_builder::{Context, PassBuilder};
use crate::sums::agree_in_subgroup;
use crate::{Input, Scratch};
use dreamc_ir::{AtomicOp, Builder, Builtin, Inst, Op, Scalar, SubgroupOp, Type, Unary, Value, walk};

/// A subgroup sums its terms in digits this wide, so that 128 of them fit an I32.
const DIGIT_BITS: u32 = 16;
/// A term holds this much of a mantissa: all of a float's, and a part of a double's.
const TERM_BITS: u32 = 24;

/// Sends the additions of floats to scratch.
pub(crate) fn redirect_additions(kernel: &mut PassBuilder, context: &mut Context) -> Vec<Redirected> {
    let body = kernel.b.insts().clone();
    let mut summed = Vec::new();
    walk(&body, &mut |inst| {
        summed.extend(float_addition(&kernel.b, inst).map(|(at, float)| (at.buffer, float)))
    });
    let (mut targets, mut redirected) = (Vec::new(), Vec::new());
    for usage in &context.contract.buffers {
        let (parameter, buffer) = (usage.parameter, kernel.b.body.params[usage.parameter]);
        for format in FORMATS.into_iter().filter(|format| summed.contains(&(buffer, format.float))) {
            let floats =
                context.shapes.shape(usage.element).packing().stride() / u64::from(format.float.bytes());
            let per_element = vec![(parameter, floats * u64::from(4 * format.stride()))];
            let name = "exact_sums".into();
            context.scratch.push(Scratch {
                name,
                bytes: 0,
                bytes_per_group: 0,
                per_element,
                alignment: 4,
                zeroed: true,
            });
            let scratch = context.scratch.len() - 1;
            let sums = kernel.input(Input::Scratch(scratch), context.buffer_of(Scalar::U32));
            kernel.trusted.insert(sums);
            targets.push((buffer, format, sums));
            redirected.push(Redirected { parameter, scratch, format });
        }
    }
    rewrite_all(&mut kernel.b, |b, inst| {
        let (at, float) = float_addition(b, inst)?;
        let &(_, format, sums) =
            targets.iter().find(|(buffer, format, _)| (*buffer, format.float) == (at.buffer, float))?;
        let length = b.value(Op::BufferLength, &[at.buffer], Type::I32);
        let (has_element, has_cell) = (b.below(at.element, length), b.at_least(at.cell, 0));
        let inside = b.and(has_element, has_cell);
        b.when(inside, |b| {
            let sum = Sum { sums, first: first_word(b, context, at, format), format };
            for term in sum.take_apart(b, inst.args[3]) {
                if context.profile.subgroup_sums {
                    let agreed = agree_in_subgroup(b, at);
                    b.if_else(agreed, |b| sum.add_together(b, term), |b| sum.add(b, term));
                } else {
                    sum.add(b, term);
                }
            }
        });
        // Nothing looks at the result, but a branch that masks the addition may still yield it.
        one(b.zero(float))
    });
    redirected
}

fn float_addition(b: &Builder, inst: &Inst) -> Option<(Address, Scalar)> {
    let at = Address::of(inst).filter(|_| matches!(inst.op, Op::Atomic { .. }))?;
    Some((at, b.ty(inst.results[0]).as_scalar().filter(|scalar| scalar.is_float())?))
}

/// Sums lie in the order of the buffer's own words.
fn first_word(b: &mut Builder, context: &Context, at: Address, format: Format) -> Value {
    let shape = context.element(b, at.buffer);
    let leaf = &shape.leaves()[at.leaf as usize];
    let start = b.mul(at.element, (shape.packing().stride() / 4) as u32);
    let offset = b.word_in_element(leaf, at.cell);
    let word = b.add(start, offset);
    let position = b.shr(word, (format.float.bytes() / 4).ilog2());
    b.mul(position, format.stride())
}

/// `magnitude << position`, of U32s, with a sign. `magnitude` is below 2^31.
#[derive(Clone, Copy)]
struct Term {
    is_negative: Value,
    magnitude: Value,
    position: Value,
}

#[derive(Clone, Copy)]
struct Sum {
    sums: Value,
    first: Value,
    format: Format,
}

fn negated_if(b: &mut Builder, condition: Value, x: Value) -> Value {
    let negated = b.unary(Unary::Negate, x);
    b.select(condition, negated, x)
}

impl Sum {
    fn update(self, b: &mut Builder, op: AtomicOp, word: Value, operand: Value) -> Value {
        let word = b.bitcast(word, Scalar::I32);
        let word = b.add(self.first, word);
        let at = b.word(self.sums, word);
        b.value(
            Op::Atomic { op, leaf: 0, in_range: false },
            &[at.buffer, at.element, at.cell, operand],
            Scalar::U32,
        )
    }

    /// An infinity or a NaN sets its flags here, and counts as zero.
    fn take_apart(self, b: &mut Builder, float: Value) -> Vec<Term> {
        let format = self.format;
        let bits = b.bitcast(float, format.bits);
        let (is_negative, size) = (b.at_least(bits, format.sign_bit()), b.and(bits, format.sign_bit() - 1));
        let is_special = b.at_least(size, format.infinity());
        b.when(is_special, |b| {
            let (negative, is_nan) = (b.u32(NEGATIVE_INFINITY), b.greater(size, format.infinity()));
            let flags = b.keep_if(is_negative, negative, POSITIVE_INFINITY);
            let (flags, word) =
                (b.replace_if(is_nan, POSITIVE_INFINITY | NEGATIVE_INFINITY, flags), b.u32(format.words));
            self.update(b, AtomicOp::Or, word, flags);
        });
        let size = b.replace_if(is_special, 0, size);
        // Taking one less than the exponent away leaves the hidden bit, which a subnormal lacks.
        let exponent = b.shr(size, format.fraction_bits);
        let exponent = b.greatest(exponent, 1);
        let position = b.sub(exponent, 1);
        let scale = b.shl(position, format.fraction_bits);
        let (mantissa, position) = (b.sub(size, scale), b.convert(position, Scalar::U32));
        let term = |lowest: u32| {
            let part = b.shr(mantissa, lowest);
            let part = b.convert(part, Scalar::U32);
            Term {
                is_negative,
                magnitude: b.and(part, (1u32 << TERM_BITS) - 1),
                position: b.add(position, lowest),
            }
        };
        (0..=format.fraction_bits).step_by(TERM_BITS as usize).map(term).collect()
    }

    /// Whoever wraps a word carries to the next, so the words are right once all threads have finished.
    fn add(self, b: &mut Builder, term: Term) -> Vec<Value> {
        let (word, shift) = (b.shr(term.position, 5), b.and(term.position, 31));
        let (low, halved, width) = (b.shl(term.magnitude, shift), b.shr(term.magnitude, 1), b.u32(31));
        let rest = b.sub(width, shift);
        let (high, zero) = (b.shr(halved, rest), b.u32(0));
        b.do_while(&[word, low, high], |b, carried| {
            let (word, amount, above) = (carried[0], carried[1], carried[2]);
            let (matters, change) = (b.unequal(amount, 0), negated_if(b, term.is_negative, amount));
            let old =
                b.if_else(matters, |b| vec![self.update(b, AtomicOp::Add, word, change)], |_| vec![zero])[0];
            let new = b.add(old, change);
            let (lower, higher) =
                (b.select(term.is_negative, old, new), b.select(term.is_negative, new, old));
            let wrapped = b.less(lower, higher);
            let carry = b.convert(wrapped, Scalar::U32);
            let (word, amount) = (b.add(word, 1), b.add(above, carry));
            let (has_word, has_amount) = (b.less(word, self.format.words), b.unequal(amount, 0));
            (b.and(has_word, has_amount), vec![word, amount, zero])
        });
        Vec::new()
    }

    /// Adds the terms of a subgroup's active threads. They are summed as integers, so it does not
    /// matter which threads happen to be together.
    fn add_together(self, b: &mut Builder, term: Term) -> Vec<Value> {
        let (digit, shift) = (b.div(term.position, DIGIT_BITS), b.rem(term.position, DIGIT_BITS));
        let (is_zero, top) = (b.equal(term.magnitude, 0), b.add(term.position, TERM_BITS - 1 + DIGIT_BITS));
        let end = b.div(top, DIGIT_BITS);
        let (start, end) =
            (b.replace_if(is_zero, 2 * self.format.words, digit), b.replace_if(is_zero, 0, end));
        let (start, end) = (b.subgroup(SubgroupOp::Min, start), b.subgroup(SubgroupOp::Max, end));
        let count = b.sub(end, start);
        let count = b.bitcast(count, Scalar::I32);

        let (shifted, width) = (b.shl(term.magnitude, shift), b.u32(DIGIT_BITS));
        let rest = b.sub(width, shift);
        let upper = b.shr(term.magnitude, rest);
        let digits = [b.and(shifted, 0xffff), b.and(upper, 0xffff), b.shr(upper, DIGIT_BITS)];
        let lane = b.builtin(Builtin::SubgroupInvocationId);
        let first_lane = b.subgroup(SubgroupOp::BroadcastFirst, lane);
        let leads = b.equal(lane, first_lane);
        b.repeat(count, &[], |b, step, _| {
            let step = b.bitcast(step, Scalar::U32);
            let current = b.add(start, step);
            let which = b.sub(current, digit);
            let own = (0u32..).zip(digits).fold(b.u32(0), |own, (k, candidate)| {
                let is_this = b.equal(which, k);
                b.select(is_this, candidate, own)
            });
            let own = b.bitcast(own, Scalar::I32);
            let own = negated_if(b, term.is_negative, own);
            let total = b.subgroup(SubgroupOp::Add, own);
            b.when(leads, |b| {
                let (is_negative, size) = (b.less(total, 0), b.unary(Unary::Abs, total));
                let (magnitude, position) = (b.bitcast(size, Scalar::U32), b.mul(current, DIGIT_BITS));
                self.add(b, Term { is_negative, magnitude, position });
            });
            Vec::new()
        });
        Vec::new()
    }
}
