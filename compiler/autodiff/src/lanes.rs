//! The rules for what moves numbers between the lanes of vectors. Each is linear, and so is its own forward rule.

use crate::linear::{derivative_type, zero_derivative};
use dreamc_ir::{Builder, Inst, LaneOp, Substitution, Value, Values};

/// The tangent of the result, unless no operand is among `tangents`.
pub(crate) fn forward(b: &mut Builder, inst: &Inst, tangents: &Substitution) -> Option<Value> {
    inst.args.iter().find(|arg| tangents.contains_key(arg))?;
    let tangent = |&arg: &Value| match b.ty(arg).is_float() {
        true => tangents.get(&arg).copied().unwrap_or_else(|| zero_derivative(b, arg)),
        false => arg,
    };
    let args: Values = inst.args.iter().map(tangent).collect();
    Some(b.value(inst.op.clone(), &args, derivative_type(b, inst.results[0])))
}

/// The adjoint of the operand at `position`.
pub(crate) fn backward(b: &mut Builder, op: LaneOp, inst: &Inst, position: usize, adjoint: Value) -> Value {
    let zeros = [inst.args[0], inst.args[inst.args.len() - 1]].map(|arg| zero_derivative(b, arg));
    match (op, position) {
        (LaneOp::Splat | LaneOp::Iota, _) => b.sum_lanes(adjoint),
        (LaneOp::Sum, _) => b.splat_like(adjoint, b.ty(zeros[0])),
        (LaneOp::Extract, _) => b.insert(zeros[0], inst.args[1], adjoint),
        (LaneOp::Insert, 0) => b.insert(adjoint, inst.args[1], zeros[1]),
        (LaneOp::Insert, _) => b.extract(adjoint, inst.args[1]),
        (LaneOp::ExtractSlice { start }, _) => b.insert_slice(zeros[0], start, adjoint),
        (LaneOp::InsertSlice { start }, 0) => b.insert_slice(adjoint, start, zeros[1]),
        (LaneOp::InsertSlice { start }, _) => b.extract_slice(adjoint, start, b.vector_type(zeros[1]).len),
    }
}
