//! Second derivatives at the zero of a length or an absolute value.
//!
//! A length has slope zero there, so the chain rule gives no curvature even to its square. But a second
//! derivative is always wanted along some direction, and to either side in that direction the length is
//! linear in its vector. So a derivative that has met such a zero keeps its results, and hands the next
//! derivative over to the mean of its two one-sided versions.
//!
//! [`sides`] makes the one-sided function, and [`handover`] the code that turns to it.

mod handover;
pub(crate) mod sides;

pub(crate) use handover::hand_over;

use crate::activity::{Flow, ValueSet};
use crate::codes;
use crate::opaque::has_custom_derivative;
use dreamc_diagnostics::{Diagnostic, Span};
use dreamc_ir::{
    Binary, Builder, Compare, Function, FunctionId, Inst, Module, Op, Role, Scalar, Unary, Value, any_inst,
    walk,
};
use dreamc_passes::Places;

fn is_length(function: &Function, inst: &Inst) -> bool {
    matches!(inst.op, Op::Norm | Op::Unary(Unary::Abs)) && function.ty(inst.results[0]).is_float()
}

/// The lengths and absolute values through which a derivative of `function` passes.
pub(crate) fn lengths(module: &Module, function: &Function, roles: &[Role]) -> ValueSet {
    active_results(module, function, roles, |inst| is_length(function, inst))
}

/// Refuses the lengths that a recursive function computes, which no direction reaches.
pub(crate) fn check_recursion(
    module: &Module,
    function: &Function,
    roles: &[Role],
) -> Result<(), Diagnostic> {
    let has_length = |id: FunctionId| {
        any_inst(&module.functions[id].body.insts, |inst| is_length(&module.functions[id], inst))
    };
    let hidden = active_results(module, function, roles, |inst| {
        matches!(inst.op, Op::Call(callee) if !has_custom_derivative(&module.functions[callee])
            && module.reachable([callee]).into_iter().any(has_length))
    });
    if hidden.is_empty() {
        return Ok(());
    }
    let message = "a recursive function that computes a length or an `abs` has first derivatives only";
    Err(Diagnostic::error(codes::ENDLESS_ORDER, message)
        .label(span_of_any(function, &hidden), "a second derivative passes through this")
        .help("write it as a loop"))
}

fn span_of_any(function: &Function, values: &ValueSet) -> Span {
    let mut span = function.span;
    walk(&function.body.insts, &mut |inst| {
        if inst.results.iter().any(|result| values.contains(result)) {
            span = inst.span;
        }
    });
    span
}

fn active_results(
    module: &Module,
    function: &Function,
    roles: &[Role],
    is_wanted: impl Fn(&Inst) -> bool,
) -> ValueSet {
    let mut found = ValueSet::default();
    walk(&function.body.insts, &mut |inst| {
        if is_wanted(inst) {
            found.extend(&inst.results);
        }
    });
    if found.is_empty() {
        return found;
    }
    let flow = Flow::of(module, function, &Places::of(function, &function.body.insts));
    let varied = flow.varied(with_role(&function.body.params, roles, Role::Input));
    let outputs = with_role(&function.body.params, roles, Role::Output);
    let useful = flow.useful(function.body.yields.iter().copied().chain(outputs));
    found.retain(|value| varied.contains(value) && useful.contains(value));
    found
}

/// Gives `function` one more result: whether any of `lengths` was zero.
pub(crate) fn watch_for_zeros(function: &mut Function, lengths: &ValueSet) {
    fn watch(b: &mut Builder, insts: Vec<Inst>, lengths: &ValueSet, met: Value) {
        for mut inst in insts {
            for region in &mut inst.regions {
                b.open();
                watch(b, std::mem::take(&mut region.insts), lengths, met);
                region.insts = b.close(Vec::new(), Vec::new()).insts;
            }
            let length = inst.results.first().copied().filter(|result| lengths.contains(result));
            b.push(inst);
            if let Some(length) = length {
                let (before, mut is_zero) = (b.get(met), b.compare_with(Compare::Equal, length, 0.0));
                if b.holds_vectors(is_zero) {
                    let ones = b.convert(is_zero, Scalar::F32);
                    let count = b.sum_lanes(ones);
                    is_zero = b.compare_with(Compare::Greater, count, 0.0);
                }
                let after = b.binary(Binary::Or, before, is_zero);
                b.set(met, after);
            }
        }
    }
    Builder::rewrite(function, |b, insts, mut yields| {
        let no = b.bool(false);
        let met = b.variable(no);
        watch(b, insts, lengths, met);
        yields.push(b.get(met));
        yields
    });
}

fn with_role(values: &[Value], roles: &[Role], wanted: Role) -> Vec<Value> {
    values.iter().zip(roles).filter(|(_, role)| **role == wanted).map(|(&value, _)| value).collect()
}
