//! Keeps the threads of a subgroup on the same index in a loop that counts down.
//!
//! Backward mode visits `count - 1 - step`. Threads with different counts would name different
//! addresses at every step, and no subgroup sum would apply. Starting the shorter loops late makes all
//! of them end together.

use crate::emit::{Emit, aside};
use dreamc_ir::{Binary, Builder, Inst, Op, Region, SubgroupOp, Substitution};
use dreamc_passes::{Scope, Uniformity};

/// `body` must have no barriers or subgroup operations of the program's own, which could tell.
pub(super) fn reversed_loops(b: &mut Builder, body: Vec<Inst>) -> Vec<Inst> {
    // Threads of several of the program's workgroups may share a subgroup.
    let uniformity = Uniformity::within(Scope::Dispatch, b, &body);
    let (body, ()) = aside(b, |b| {
        crate::emit::rewrite(b, body, &mut Substitution::default(), &mut |b, inst| {
            let wanted = inst.op == Op::Repeat && !uniformity.is_uniform(inst.args[0]) && counts_down(inst);
            wanted.then(|| end_together(b, inst))
        });
    });
    body
}

/// Whether the loop subtracts its step from something, and gathers sums in a subgroup.
fn counts_down(inst: &Inst) -> bool {
    let region = &inst.regions[0];
    let subtracts = |inst: &Inst| inst.op == Op::Binary(Binary::Subtract) && inst.args[1] == region.params[0];
    region.insts.iter().any(subtracts)
        && crate::emit::any_inst(&region.insts, |inst| matches!(inst.op, Op::Subgroup(_)))
}

fn end_together(b: &mut Builder, inst: &Inst) -> dreamc_ir::Values {
    let count = b.greatest(inst.args[0], 0);
    let longest = b.subgroup(SubgroupOp::Max, count);
    let delay = b.sub(longest, count);
    let body: &Region = &inst.regions[0];
    b.repeat(longest, &inst.args[1..], |b, turn, carried| {
        let step = b.sub(turn, delay);
        let started = b.at_least(step, 0);
        b.if_else(started, |b| b.splice(None, body, &[&[step], carried].concat()), |_| carried.to_vec())
            .into_vec()
    })
}
