//! Additions of floats to a workgroup array, which GPUs make by retrying. The reverse of a shader in which all threads
//! read one cell has them all add to it, so a subgroup that agrees on the address adds its total instead.

use super::runs::Run;
use super::{add_unless_zero, subgroup};
use crate::emit::{Address, aside, removed, rewrite};
use dreamc_ir::{AtomicOp, Builder, Inst, Op, Substitution, Type, used_values};

/// Threads exchange within groups of `width`.
pub(super) fn combine(b: &mut Builder, body: Vec<Inst>, width: u32) -> Vec<Inst> {
    let used = used_values(&body);
    let (body, ()) = aside(b, |b| {
        rewrite(b, body, &mut Substitution::default(), &mut |b, inst| {
            let base =
                Address::of(inst).filter(|_| matches!(inst.op, Op::Atomic { op: AtomicOp::Add, .. }))?;
            let is_array = !b.body.params.contains(&base.buffer) && b.constant(base.buffer).is_none();
            if !is_array || b.ty(inst.results[0]) != Type::F32 || used.contains(&inst.results[0]) {
                return None;
            }
            let (run, may_pay) = (Run { base, terms: vec![(0, inst.args[3])], is_live: None }, b.bool(true));
            subgroup::add_run(b, &run, (width, may_pay), &add_unless_zero);
            removed()
        });
    });
    body
}
