//! The rules of tiles. Each operation is linear in each of its operands, so its forward rule is the operation
//! itself, and only the transposes need stating.

use crate::linear::{derivative_type, widen};
use dreamc_ir::{Builder, Inst, Op, Scalar, Tile, TileOp, Value, Values};

fn tile_of(builder: &Builder, value: Value) -> Tile {
    builder.ty(value).as_tile().expect("a tile")
}

/// A product in the derivative of the product `of`. It may round as `of` does.
fn product(builder: &mut Builder, of: &Inst, [left, right]: [Value; 2]) -> Value {
    let ty = Tile { scalar: Scalar::F32, columns: tile_of(builder, right).columns, ..tile_of(builder, left) };
    if of.op == Op::Tile(TileOp::ScaledProduct) || tile_of(builder, of.args[0]).scalar == Scalar::F16 {
        return builder.value(Op::Tile(TileOp::ScaledProduct), &[left, right], ty);
    }
    let zero = builder.zero(ty);
    builder.value(Op::Tile(TileOp::MultiplyAdd), &[left, right, zero], ty)
}

fn transposed(builder: &mut Builder, tile: Value) -> Value {
    builder.value(Op::Tile(TileOp::Transpose), &[tile], tile_of(builder, tile).transposed())
}

/// The change in the result of tile arithmetic, from a change in one operand.
pub(crate) fn tile_forward(
    builder: &mut Builder,
    op: TileOp,
    inst: &Inst,
    position: usize,
    change: Value,
) -> Value {
    match (op, position) {
        (TileOp::MultiplyAdd | TileOp::ScaledProduct, 0) => product(builder, inst, [change, inst.args[1]]),
        (TileOp::MultiplyAdd | TileOp::ScaledProduct, 1) => product(builder, inst, [inst.args[0], change]),
        (TileOp::MultiplyAdd | TileOp::Add | TileOp::Convert, _) => change,
        _ => {
            let mut args: Values = inst.args.iter().map(|&arg| widen(builder, arg)).collect();
            args[position] = change;
            builder.value(Op::Tile(op), &args, derivative_type(builder, inst.results[0]))
        }
    }
}

/// The transpose of [`tile_forward`].
pub(crate) fn tile_backward(
    builder: &mut Builder,
    op: TileOp,
    inst: &Inst,
    position: usize,
    adjoint: Value,
) -> Value {
    let ty = derivative_type(builder, inst.args[position]);
    let other = |builder: &mut Builder| widen(builder, inst.args[1 - position]);
    match (op, position) {
        (TileOp::MultiplyAdd | TileOp::ScaledProduct, 0 | 1) => {
            let other = transposed(builder, inst.args[1 - position]);
            product(builder, inst, if position == 0 { [adjoint, other] } else { [other, adjoint] })
        }
        (TileOp::Transpose, _) => transposed(builder, adjoint),
        (TileOp::Scale, 0) => {
            let factor = other(builder);
            builder.value(Op::Tile(TileOp::Scale), &[adjoint, factor], ty)
        }
        (TileOp::Scale | TileOp::Dot, _) => {
            let op = if op == TileOp::Scale { TileOp::Dot } else { TileOp::Scale };
            let tile = other(builder);
            builder.value(Op::Tile(op), &[tile, adjoint], ty)
        }
        _ => adjoint,
    }
}
