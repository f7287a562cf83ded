//! [Keeps loops](crate::Plan::keeps_loops) from a graphics driver. WGSL has no way to ask for that, and NVIDIA's
//! driver passes over SPIR-V's where a loop indexes an array. So each count gets a term of zero that it cannot know.

use crate::emit::Emit;
use dreamc_ir::{Builder, Function, Op, Scalar, Value, rewrite_function};

/// Zero, from a count of the program's workgroups, which the host passes.
pub(crate) fn unknown_zero(b: &mut Builder, groups: Value) -> Value {
    let groups = b.bitcast(groups, Scalar::U32);
    b.shr(groups, 31)
}

pub(crate) fn hide_counts(function: &mut Function, groups: Value) {
    rewrite_function(function, |b, inst| {
        b.constant(*inst.args.first().filter(|_| inst.op == Op::Repeat)?)?;
        let (zero, mut hidden) = (unknown_zero(b, groups), inst.clone());
        let zero = b.bitcast(zero, Scalar::I32);
        hidden.args[0] = b.add(zero, inst.args[0]);
        b.push(hidden);
        Some(inst.results.clone())
    });
}
