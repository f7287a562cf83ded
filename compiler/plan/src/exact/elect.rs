//! Chooses which thread of a reverse shader takes a gradient that several try to take.
//!
//! An exchange gives it to whoever comes first. Here it becomes a load and a store, in one elected thread.
//! Across the grid, the greatest number to *claim* a cell wins, and a rehearsal of the shader makes all the
//! claims beforehand. With barriers a cell may be taken many times, by other threads each time. Then
//! it is workgroups that claim, and at each exchange a workgroup elects the first of its threads that is there.

use super::{Sweep, address_of_word};
use crate::cooperative::converge;
use crate::emit::{Address, Emit, any_inst, one, rewrite_all};
use crate::pass_builder::{Context, PassBuilder, launched_group};
use crate::{Input, Pass};
use dreamc_diagnostics::Span;
use dreamc_ir::{AtomicOp, Barrier, Builder, Builtin, Function, Inst, Op, Scalar, Type, Value, walk};
use dreamc_passes::written_buffers;
use rustc_hash::{FxHashMap, FxHashSet};

/// The scratch that holds a claim for each word of a buffer.
#[derive(Clone, Copy)]
pub(crate) struct Claims {
    scratch: usize,
}

/// Only a reverse shader gets so far with one, and it exchanges only floats.
fn is_exchange(inst: &Inst) -> bool {
    matches!(inst.op, Op::Atomic { op: AtomicOp::Exchange, .. })
}

/// For a shader whose threads are still the program's, in workgroups of this `size`.
pub(crate) fn elect_takers(kernel: &mut PassBuilder, context: &mut Context, size: [u32; 3]) -> Vec<Claims> {
    let mut taken = FxHashSet::default();
    walk(kernel.b.insts(), &mut |inst| taken.extend(is_exchange(inst).then(|| inst.args[0])));
    if taken.is_empty() {
        return Vec::new();
    }
    let (mut all, mut claims_of) = (Vec::new(), FxHashMap::default());
    for usage in &context.contract.buffers {
        let buffer = kernel.b.body.params[usage.parameter];
        if taken.contains(&buffer) {
            let bytes = context.shapes.shape(usage.element).packing().stride();
            let (scratch, claims) = super::zeroed_scratch(kernel, context, "claims", usage.parameter, bytes);
            claims_of.insert(buffer, claims);
            all.push(Claims { scratch });
        }
    }

    let threads: u32 = size.iter().product();
    let (group, lane) = kernel.prepend(|b| (launched_group(b), b.builtin(Builtin::LocalIndex)));
    let shares_memory =
        any_inst(kernel.b.insts(), |inst| matches!(inst.op, Op::Barrier(_) | Op::WorkgroupArray { .. }));
    let poll = shares_memory.then(|| {
        let ty = context.buffer_of(Scalar::I32);
        let answers = kernel.prepend(|b| b.value(Op::WorkgroupArray { len: threads }, &[], ty));
        kernel.trusted.insert(answers);
        Poll { answers, lane }
    });
    if let Some(poll) = poll {
        kernel.withdraw_proofs();
        converge(&mut kernel.b, size, is_exchange, &|b, condition| {
            let (answer, yes, everyone) =
                (b.convert(condition, Scalar::I32), b.i32(1), b.i32(threads as i32));
            poll.answer(b, answer);
            poll.has(b, yes, everyone)
        });
    }

    rewrite_all(&mut kernel.b, |b, inst| {
        let at = Address::of(inst).filter(|_| is_exchange(inst))?;
        let (mut is_candidate, word) = address_of_word(b, context, at);
        let claimant = match poll {
            Some(poll) => {
                let answer = b.keep_if(is_candidate, word, -1);
                poll.answer(b, answer);
                let is_late = poll.has(b, answer, lane);
                let is_first = b.invert(is_late);
                is_candidate = b.and(is_candidate, is_first);
                group
            }
            None => {
                let first = b.mul(group, threads);
                b.add(first, lane)
            }
        };
        let wins = claims_of.get(&at.buffer).map_or(is_candidate, |&claims| {
            b.if_else(is_candidate, |b| vec![claim(b, claims, word, claimant)], |b| vec![b.bool(false)])[0]
        });
        let float = b.scalar_of(inst.results[0]);
        let take = |b: &mut Builder| {
            let value = b.read(at, float);
            b.write(at, inst.args[3]);
            vec![value]
        };
        one(b.if_else(wins, take, |b| vec![b.zero(float)])[0])
    });
    all
}

/// Whether `claimant` already had the word.
fn claim(b: &mut Builder, claims: Value, word: Value, claimant: Value) -> Value {
    let (at, claimant) = (b.word(claims, word), b.bitcast(claimant, Scalar::U32));
    let op = Op::Atomic { op: AtomicOp::Max, leaf: 0, in_range: false };
    let holder = b.value(op, &[claims, at.element, at.cell, claimant], Scalar::U32);
    b.equal(holder, claimant)
}

/// An I32 from each thread of a workgroup, which all can see.
#[derive(Clone, Copy)]
struct Poll {
    answers: Value,
    lane: Value,
}

impl Poll {
    fn answer(self, b: &mut Builder, answer: Value) {
        // This also lets the next taker see what the last one cleared.
        b.emit(Op::Barrier(Barrier::Storage), &[], &[]);
        let at = b.word(self.answers, self.lane);
        b.write(at, answer);
        b.barrier();
    }

    /// Whether any of the first `count` threads gave this answer.
    fn has(self, b: &mut Builder, answer: Value, count: Value) -> Value {
        let none = b.bool(false);
        b.repeat(count, &[none], |b, thread, found| {
            let at = b.word(self.answers, thread);
            let given = b.read(at, Scalar::I32);
            let is_same = b.equal(given, answer);
            vec![b.or(found[0], is_same)]
        })[0]
    }
}

/// The shader again, with its claims but with no change to the program's buffers or to their sums. It comes to the
/// same exchanges, since only what a reverse shader never writes decides which those are.
pub(crate) fn rehearsal(kernel: &mut PassBuilder, sums: &[super::Redirected]) -> PassBuilder {
    let mut function = Function::clone(&kernel.b);
    function.body.insts = kernel.b.insts().clone();
    let is_kept = |input: Input| match input {
        Input::Scratch(scratch) => sums.iter().all(|sums| sums.scratch != scratch),
        _ => false,
    };
    let inputs = function.body.params.iter().zip(&kernel.inputs);
    let spared: FxHashSet<Value> = inputs.filter(|(_, input)| !is_kept(**input)).map(|(it, _)| *it).collect();
    let mut b = Builder::new(function);
    rewrite_all(&mut b, |b, inst| {
        let changes = written_buffers(b, inst).any(|buffer| spared.contains(&buffer));
        let types: Vec<Type> = changes.then(|| b.types(&inst.results))?;
        Some(types.into_iter().map(|ty| b.zero_of(ty)).collect())
    });
    PassBuilder::with(b, kernel.inputs.clone())
}

/// Leaves the claims zero for the next dispatch.
pub(crate) fn releasing_pass(context: &mut Context, name: String, span: Span, claims: Claims) -> Pass {
    let sweep = Sweep::new(context, &name, span, claims.scratch);
    let words = sweep.words;
    sweep.finish(context, name, 1, |b, position| {
        let (at, zero) = (b.word(words, position), b.u32(0));
        b.write(at, zero);
    })
}
