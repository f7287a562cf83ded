//! The rules of layers. Each operation is linear in each of its operands, so its forward rule is the
//! operation itself, and only the transposes need stating.

use crate::linear::widen;
use dreamc_ir::{Builder, Inst, LayerOp, LayerShape, Op, Value};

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
