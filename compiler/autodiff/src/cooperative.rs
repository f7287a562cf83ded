//! The rules of layers and tiles. Each operation is linear in each of its operands, so its forward
//! rule is the operation itself, and only the transposes need stating.

use crate::linear::{derivative_type, widen};
use dreamc_ir::{Builder, Inst, LayerOp, LayerShape, Op, Tile, TileOp, Value, Values};

fn tile_of(builder: &Builder, value: Value) -> Tile {
    builder.ty(value).as_tile().expect("a tile")
}

fn product(builder: &mut Builder, left: Value, right: Value) -> Value {
    let ty = Tile { columns: tile_of(builder, right).columns, ..tile_of(builder, left) };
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
    let mut args: Values = inst.args.iter().map(|&arg| widen(builder, arg)).collect();
    args[position] = change;
    match (op, position) {
        (TileOp::MultiplyAdd, 0 | 1) => product(builder, args[0], args[1]),
        (TileOp::MultiplyAdd | TileOp::Add | TileOp::Convert, _) => change,
        _ => builder.value(Op::Tile(op), &args, derivative_type(builder, inst.results[0])),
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
        (TileOp::MultiplyAdd, 0 | 1) => {
            let other = other(builder);
            let other = transposed(builder, other);
            if position == 0 { product(builder, adjoint, other) } else { product(builder, other, adjoint) }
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

/// An `Apply` or `Transposed`, with the shadows of those of its two buffers that are active.
pub(crate) struct Layer<'a> {
    pub inst: &'a Inst,
    pub op: LayerOp,
    pub shape: LayerShape,
    pub shadows: [Option<Value>; 2],
}

impl Layer<'_> {
    /// The tangent of the result, given that of the vector unless it is zero.
    pub(crate) fn forward(&self, builder: &mut Builder, tangent: Option<Vec<Value>>) -> Option<Vec<Value>> {
        let along_vector = tangent.map(|tangent| self.without_biases(builder, self.op, &tangent));
        let along_layer = self.shadow_buffers(builder).map(|buffers| {
            let vector: Vec<Value> =
                self.inst.layer_vectors().iter().map(|&value| widen(builder, value)).collect();
            emit(builder, self.op, self.shape.unpacked(), buffers, &vector)
        });
        let terms = along_vector.into_iter().chain(along_layer);
        terms.reduce(|sum, term| sum.into_iter().zip(term).map(|(x, y)| builder.add_floats(x, y)).collect())
    }

    /// Adds to the layer's gradients, if it has any.
    pub(crate) fn accumulate(&self, builder: &mut Builder, adjoint: &[Value]) {
        if let Some(buffers) = self.shadow_buffers(builder) {
            let vector = self.inst.layer_vectors();
            let vectors = if self.op == LayerOp::Apply { [adjoint, vector] } else { [vector, adjoint] };
            emit(builder, LayerOp::Accumulate, self.shape.unpacked(), buffers, &vectors.concat());
        }
    }

    /// The adjoint of the vector.
    pub(crate) fn backward(&self, builder: &mut Builder, adjoint: &[Value]) -> Vec<Value> {
        let op = if self.op == LayerOp::Apply { LayerOp::Transposed } else { LayerOp::Apply };
        self.without_biases(builder, op, adjoint)
    }

    fn without_biases(&self, builder: &mut Builder, op: LayerOp, vector: &[Value]) -> Vec<Value> {
        let empty = builder.zero(builder.ty(self.inst.args[1]).item());
        emit(builder, op, self.shape, [self.inst.args[0], empty], vector)
    }

    fn shadow_buffers(&self, builder: &mut Builder) -> Option<[Value; 2]> {
        let empty = builder.zero(builder.ty(self.shadows[0].or(self.shadows[1])?).item());
        Some(self.shadows.map(|shadow| shadow.unwrap_or(empty)))
    }
}

fn emit(
    builder: &mut Builder,
    op: LayerOp,
    shape: LayerShape,
    buffers: [Value; 2],
    vectors: &[Value],
) -> Vec<Value> {
    let results = match op {
        LayerOp::Apply => shape.outputs,
        LayerOp::Transposed => shape.inputs,
        LayerOp::Accumulate => 0,
    };
    let types = vec![builder.ty(vectors[0]); results as usize];
    builder.emit(Op::Layer(op, shape), &[&buffers, vectors].concat(), &types).to_vec()
}
