//! Makes the lanes of a subgroup leave a loop together, if it has subgroup operations in it.
//!
//! A lane reverses a loop from its own last step. Lanes with different counts would then meet at different steps.
//! Here all take as many steps as the slowest, and sit out those that are not theirs.

use dreamc_ir::{
    Builder, Compare, Function, Inst, Op, SubgroupOp, Type, Value, any_inst, rewrite_function, walk,
};
use dreamc_passes::{Scope, Uniformity};
use rustc_hash::FxHashSet;

pub(super) fn align_loops(function: &mut Function, workgroup_size: [u32; 3]) {
    let scopes = [Scope::Workgroup(workgroup_size), Scope::Subgroup];
    let uniformities = scopes.map(|scope| Uniformity::within(scope, function, &function.body.insts));
    // A loop is known by its first parameter, which no rewriting of an inner one changes.
    let mut parting = FxHashSet::default();
    walk(&function.body.insts, &mut |inst| {
        if inst.is_loop()
            && any_inst(&inst.regions[0].insts, |inner| matches!(inner.op, Op::Subgroup(_)))
            && !uniformities.iter().any(|it| it.is_uniform(inst.decider()))
        {
            parting.insert(name_of(inst));
        }
    });
    rewrite_function(function, |b, inst| {
        (inst.is_loop() && parting.contains(&name_of(inst))).then(|| aligned(b, inst).into())
    });
}

fn name_of(looping: &Inst) -> Value {
    looping.regions[0].params.first().copied().unwrap_or_else(|| looping.decider())
}

fn aligned(b: &mut Builder, inst: &Inst) -> Vec<Value> {
    let body = &inst.regions[0];
    if inst.op == Op::Repeat {
        let most = b.value(Op::Subgroup(SubgroupOp::Max), &inst.args[..1], Type::I32);
        let results = b.repeat(most, &inst.args[1..], |b, step, carried| {
            let is_own = b.compare(Compare::Less, step, inst.args[0]);
            b.if_else(is_own, |b| b.splice(None, body, &[&[step], carried].concat()), |_| carried.to_vec())
                .to_vec()
        });
        return results.to_vec();
    }
    let initial = [&[b.bool(true)], &inst.args[..]].concat();
    let results = b.do_while(&initial, |b, carried| {
        let next = b.if_else(carried[0], |b| b.splice(None, body, &carried[1..]), |_| carried.to_vec());
        (b.value(Op::Subgroup(SubgroupOp::Any), &next[..1], Type::BOOL), next.to_vec())
    });
    results[1..].to_vec()
}
