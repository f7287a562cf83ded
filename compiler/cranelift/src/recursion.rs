//! Inlines a small function into itself, so that one call does the work of several.

use dreamc_ir::{Function, FunctionId, Op, any_inst, count_insts, rewrite_function, walk};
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
        rewrite_function(unrolled.to_mut(), |builder, inst| {
            (inst.op == Op::Call(id))
                .then(|| builder.splice(Some(function), &function.body, &inst.args).into())
        });
    }
    unrolled
}
