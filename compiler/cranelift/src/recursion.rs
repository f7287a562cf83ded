//! Inlines a small function into itself, so that one call does the work of several.

use dreamc_ir::{
    Builder, Function, FunctionId, Inst, Op, Substitution, any_inst, count_insts, substitute, walk,
};
use std::borrow::Cow;

const MOST_INSTS: usize = 300;
const MOST_LEVELS: usize = 4;

pub(crate) fn unrolled(id: FunctionId, function: &Function) -> Cow<'_, Function> {
    let mut unrolled = Cow::Borrowed(function);
    // Each copy of a local would make the frame larger, and a loop outweighs the call.
    if any_inst(&function.body.insts, |inst| inst.op == Op::Local || inst.is_loop()) {
        return unrolled;
    }
    let size = count_insts(&function.body.insts);
    for _ in 0..MOST_LEVELS {
        let mut calls = 0;
        walk(&unrolled.body.insts, &mut |inst| calls += usize::from(inst.op == Op::Call(id)));
        if calls == 0 || count_insts(&unrolled.body.insts) + calls * size > MOST_INSTS {
            break;
        }
        Builder::rewrite(unrolled.to_mut(), |builder, insts, mut yields| {
            let mut results = Substitution::default();
            inline(builder, (id, function), insts, &mut results);
            substitute(&mut yields, &results);
            yields
        });
    }
    unrolled
}

fn inline(
    builder: &mut Builder,
    callee: (FunctionId, &Function),
    insts: Vec<Inst>,
    results: &mut Substitution,
) {
    for mut inst in insts {
        substitute(&mut inst.args, results);
        if inst.op == Op::Call(callee.0) {
            let values = builder.splice(Some(callee.1), &callee.1.body, &inst.args);
            results.extend(inst.results.into_iter().zip(values));
            continue;
        }
        for region in &mut inst.regions {
            builder.open();
            inline(builder, callee, std::mem::take(&mut region.insts), results);
            substitute(&mut region.yields, results);
            region.insts = builder.close(Vec::new(), Vec::new()).insts;
        }
        builder.push(inst);
    }
}
