//! If-conversion: computes both sides of a short branch, which data would often make the processor mispredict.

use dreamc_ir::{Binary, Function, Inst, Op, Region, Scalar, Unary, Value};

/// The most instructions and results of a branch whose sides are both computed.
const MOST_WORK: usize = 6;

pub(crate) fn convert_branches(function: &mut Function) {
    let mut body = std::mem::take(&mut function.body);
    convert(function, &mut body, false);
    function.body = body;
}

/// Whether `first` is an `If` that only computes the condition of the `If` after it, as `&&` does.
pub(crate) fn decides(first: &Inst, second: &Inst) -> bool {
    first.op == Op::If && second.op == Op::If && first.results == second.args
}

/// Whether `last`, the end of the body of a `Loop`, is the branch that decides whether it goes `again`.
pub(crate) fn ends_loop(last: &Inst, again: Value) -> bool {
    last.op == Op::If && (last.results.contains(&again) || last.args[0] == again)
}

/// A branch stays if it can jump straight to where another leads, or to the next step of a loop.
fn convert(function: &Function, region: &mut Region, is_loop: bool) {
    let mut converted: Vec<Inst> = Vec::with_capacity(region.insts.len());
    for mut inst in std::mem::take(&mut region.insts).into_iter().rev() {
        let jumps_on = match converted.last() {
            Some(next) => decides(&inst, next),
            None => is_loop && ends_loop(&inst, region.yields[0]),
        };
        if jumps_on || !is_cheap(function, &inst) {
            inst.regions.iter_mut().for_each(|inner| convert(function, inner, inst.op == Op::Loop));
            converted.push(inst);
            continue;
        }
        for (position, &result) in inst.results.iter().enumerate().rev() {
            let [yes, no] = [0, 1].map(|side| inst.regions[side].yields[position]);
            let (args, results) = ([inst.args[0], yes, no][..].into(), [result][..].into());
            converted.push(Inst { op: Op::Select, args, results, regions: Vec::new(), span: inst.span });
        }
        converted.extend(inst.regions.into_iter().flat_map(|side| side.insts).rev());
    }
    converted.reverse();
    region.insts = converted;
}

/// Whether `inst` is a branch whose sides are harmless, and together cost less than a wrong guess.
fn is_cheap(function: &Function, inst: &Inst) -> bool {
    let insts = || inst.regions.iter().flat_map(|side| &side.insts);
    let is_short = |inst: &Inst| {
        use Binary::*;
        matches!(
            inst.op,
            Op::Unary(Unary::Negate | Unary::Abs | Unary::Not | Unary::Detach)
                | Op::Binary(Add | Subtract | Multiply | Min | Max | And | Or | Xor | ShiftLeft | ShiftRight)
                | Op::Compare(_)
                | Op::Select
        ) && function.ty(inst.results[0]) != Scalar::F16.into()
    };
    inst.op == Op::If
        && inst.results.iter().all(|&result| function.ty(result).as_scalar().is_some())
        && insts().count() + inst.results.len() <= MOST_WORK
        && insts().all(is_short)
}
