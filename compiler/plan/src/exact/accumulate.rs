//! Turns each atomic addition of a float into additions to its wide integer.

use super::{FORMATS, Format, NEGATIVE_INFINITY, POSITIVE_INFINITY, Redirected, Sum};
use super::{address_of_word, zeroed_scratch};
use crate::emit::{Address, Emit, one, removed, rewrite_all};
use crate::pass_builder::{Context, PassBuilder, launched_group};
use crate::sums::agree_in_subgroup;
use dreamc_ir::{AtomicOp, Barrier, Builder, Builtin, Inst, Op, Scalar, SubgroupOp, Unary, Value, walk};
use rustc_hash::{FxHashMap, FxHashSet};

/// A subgroup sums its terms in digits this wide, so that 128 of them fit an I32.
const DIGIT_BITS: u32 = 16;
/// A term holds this much of a mantissa: all of a float's, and a part of a double's.
const TERM_BITS: u32 = 24;

/// Where the sums of a buffer's floats lie, in the order of its own words.
#[derive(Clone, Copy)]
struct Home {
    /// That of the first float.
    start: Sum,
    /// Whether loads and stores must take account of the sums.
    is_visible: bool,
}

/// By a buffer and a type of float.
type Homes = FxHashMap<(Value, Scalar), Home>;

/// Each buffer and workgroup array that floats are added to, with their type.
fn summed(b: &Builder, body: &[Inst]) -> FxHashSet<(Value, Scalar)> {
    let mut summed = FxHashSet::default();
    walk(body, &mut |inst| {
        summed
            .extend(float_access(b, inst).filter(|_| is_addition(inst)).map(|(at, float)| (at.buffer, float)))
    });
    summed
}

/// The program's workgroup arrays that floats are added to, with their lengths.
fn summed_arrays(kernel: &PassBuilder, body: &[Inst]) -> Vec<(Value, u32, Format)> {
    let (summed, mut arrays) = (summed(&kernel.b, body), Vec::new());
    walk(body, &mut |inst| {
        let Op::WorkgroupArray { len } = inst.op else { return };
        let array = inst.results[0];
        let is_summed =
            |format: &Format| summed.contains(&(array, format.float)) && !kernel.trusted.contains(&array);
        arrays.extend(FORMATS.into_iter().filter(is_summed).map(|format| (array, len, format)));
    });
    arrays
}

/// Whether each launched workgroup will need scratch.
pub(crate) fn has_workgroup_sums(kernel: &PassBuilder, body: &[Inst]) -> bool {
    !summed_arrays(kernel, body).is_empty()
}

/// The bytes of sums for each element of a buffer.
fn bytes_per_element(context: &Context, b: &Builder, buffer: Value, format: Format) -> u64 {
    let floats = context.element(b, buffer).packing().stride() / u64::from(format.float.bytes());
    floats * u64::from(4 * format.stride())
}

/// The stores that clear an array at the start of a workgroup will clear these too.
fn house_arrays(kernel: &mut PassBuilder, context: &mut Context, body: &[Inst], homes: &mut Homes) {
    let (mut words, mut placed) = (0, Vec::new());
    for (array, len, format) in summed_arrays(kernel, body) {
        placed.push((array, format, words as u32));
        words += u64::from(len) * bytes_per_element(context, &kernel.b, array, format) / 4;
    }
    if words == 0 {
        return;
    }
    let sums = kernel.scratch(context, "exact_workgroup_sums", Scalar::U32, words);
    kernel.prepend(|b| {
        let group = launched_group(b);
        let own = b.mul(group, words as u32);
        for (array, format, offset) in placed {
            let start = Sum { sums, first: b.add(own, offset), format };
            homes.insert((array, format.float), Home { start, is_visible: true });
        }
    });
}

/// Sends the additions of floats to scratch. Only a reverse shader may look at a buffer that it adds to.
pub(crate) fn redirect_additions(
    kernel: &mut PassBuilder,
    context: &mut Context,
    is_reverse: bool,
) -> Vec<Redirected> {
    let body = kernel.b.insts().clone();
    let (summed, mut homes, mut redirected) = (summed(&kernel.b, &body), Homes::default(), Vec::new());
    for usage in &context.contract.buffers {
        let buffer = kernel.b.body.params[usage.parameter];
        for format in FORMATS.into_iter().filter(|format| summed.contains(&(buffer, format.float))) {
            let bytes = bytes_per_element(context, &kernel.b, buffer, format);
            let (scratch, sums) = zeroed_scratch(kernel, context, "exact_sums", usage.parameter, bytes);
            let start = Sum { sums, first: kernel.b.i32(0), format };
            homes
                .insert((buffer, format.float), Home { start, is_visible: is_reverse && !usage.only_summed });
            redirected.push(Redirected { scratch, format });
        }
    }
    house_arrays(kernel, context, &body, &mut homes);

    let are_sums_seen = homes.values().any(|home| home.is_visible);
    rewrite_all(&mut kernel.b, |b, inst| {
        if are_sums_seen && matches!(inst.op, Op::Barrier(Barrier::Workgroup | Barrier::Vote)) {
            b.emit(Op::Barrier(Barrier::Storage), &[], &[]);
            return if inst.results.is_empty() { removed() } else { None };
        }
        let (at, float) = float_access(b, inst)?;
        let Home { start, .. } =
            *homes.get(&(at.buffer, float)).filter(|home| home.is_visible || is_addition(inst))?;
        let (inside, word) = address_of_word(b, context, at);
        let position = b.shr(word, (float.bytes() / 4).ilog2());
        let offset = b.mul(position, start.format.stride());
        let sum = Sum { first: b.add(start.first, offset), ..start };
        match inst.op {
            Op::BufferLoad { .. } => {
                let stored = b.read(at, float);
                one(b.if_else(inside, |b| vec![sum.added_to(b, stored)], |_| vec![stored])[0])
            }
            Op::BufferStore { .. } => {
                b.write(at, inst.args[3]);
                b.when(inside, |b| sum.clear(b));
                removed()
            }
            _ => {
                b.when(inside, |b| sum.add_float(b, context, at, inst.args[3]));
                // Nothing looks at the result, but a branch that masks the addition may still yield it.
                one(b.zero(float))
            }
        }
    });
    redirected
}

fn is_addition(inst: &Inst) -> bool {
    matches!(inst.op, Op::Atomic { op: AtomicOp::Add, .. })
}

/// What a load, store or atomic operation touches, if that is a float.
fn float_access(b: &Builder, inst: &Inst) -> Option<(Address, Scalar)> {
    let (at, value) = (Address::of(inst)?, inst.results.first().or(inst.args.last())?);
    Some((at, b.ty(*value).as_scalar().filter(|scalar| scalar.is_float())?))
}

/// `magnitude << position`, of U32s, with a sign. `magnitude` is below 2^31.
#[derive(Clone, Copy)]
struct Term {
    is_negative: Value,
    magnitude: Value,
    position: Value,
}

fn negated_if(b: &mut Builder, condition: Value, x: Value) -> Value {
    let negated = b.unary(Unary::Negate, x);
    b.select(condition, negated, x)
}

impl Sum {
    /// `at` is the cell that this is the sum of.
    fn add_float(self, b: &mut Builder, context: &Context, at: Address, float: Value) {
        for term in self.take_apart(b, float) {
            if context.profile.subgroup_sums {
                let agreed = agree_in_subgroup(b, at);
                b.if_else(agreed, |b| self.add_together(b, term), |b| self.add(b, term));
            } else {
                self.add(b, term);
            }
        }
    }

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
