//! A workgroup's vote, for languages that have none: counters in workgroup memory, and one barrier.
//!
//! Votes take three counters in turn. While threads add to one, slow threads may still be reading the one before, and
//! the third is cleared for the next vote.

use crate::emit::{Emit, any_inst, one, rewrite_all};
use crate::pass_builder::{Context, PassBuilder};
use dreamc_ir::{Barrier, Builtin, Inst, Op, Scalar};

const COUNTERS: u32 = 3;

fn is_vote(inst: &Inst) -> bool {
    inst.op == Op::Barrier(Barrier::Vote)
}

/// The workgroup memory that [`count_in_memory`] will take for `body`.
pub(crate) fn workgroup_bytes(context: &Context, body: &[Inst]) -> u64 {
    let is_needed = !context.profile.dialect().votes && any_inst(body, is_vote);
    if is_needed { u64::from(4 * COUNTERS).next_multiple_of(16) } else { 0 }
}

pub(crate) fn count_in_memory(kernel: &mut PassBuilder, context: &mut Context) {
    if workgroup_bytes(context, kernel.b.insts()) == 0 {
        return;
    }
    let (counters, turn, is_first) = kernel.prepend(|b| {
        let counters = b.value(Op::WorkgroupArray { len: COUNTERS }, &[], context.buffer_of(Scalar::I32));
        b.suggest_name(counters, "votes");
        let (lane, zero) = (b.builtin(Builtin::LocalIndex), b.i32(0));
        let (is_first, first) = (b.equal(lane, 0), b.word(counters, zero));
        b.when(is_first, |b| b.write(first, zero));
        b.barrier();
        (counters, b.variable(zero), is_first)
    });
    kernel.trusted.insert(counters);
    rewrite_all(&mut kernel.b, |b, inst| {
        let &holds = inst.args.first().filter(|_| is_vote(inst))?;
        let (own, zero, vote) = (b.get(turn), b.i32(0), b.i32(1));
        let (is_last, following) = (b.equal(own, COUNTERS - 1), b.add(own, 1));
        let next = b.select(is_last, zero, following);
        b.set(turn, next);
        let [own, next] = [own, next].map(|counter| b.word(counters, counter));
        b.when(holds, |b| b.atomic_add(own, vote));
        b.when(is_first, |b| b.write(next, zero));
        b.barrier();
        one(b.read(own, Scalar::I32))
    });
}
