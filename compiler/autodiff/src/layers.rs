//! The rules of a layer. They are again operations on layers, which keeps every order of derivative on tensor hardware.

use crate::linear::widen;
use dreamc_ir::{Builder, Inst, LayerOp, LayerShape, Op, Value, Vector};

/// An `Apply` or `Transposed`, with the shadows of those of its two buffers that are active.
pub(crate) struct Layer<'a> {
    pub inst: &'a Inst,
    pub op: LayerOp,
    pub shape: LayerShape,
    pub shadows: [Option<Value>; 2],
}

impl Layer<'_> {
    /// The tangent of the result, given that of the vector unless it is zero.
    pub(crate) fn forward(&self, b: &mut Builder, tangent: Option<Value>) -> Option<Value> {
        let along_vector = tangent.map(|tangent| self.without_biases(b, self.op, tangent));
        let along_layer = self.shadow_buffers(b).map(|buffers| {
            let vector = widen(b, self.inst.args[2]);
            product(b, self.op, self.shape.unpacked(), buffers, vector)
        });
        along_vector.into_iter().chain(along_layer).reduce(|sum, term| b.add_floats(sum, term))
    }

    /// Adds to the layer's gradients, if it has any.
    pub(crate) fn accumulate(&self, b: &mut Builder, adjoint: Value) {
        if let Some([weights, biases]) = self.shadow_buffers(b) {
            let (vector, counts) = (self.inst.args[2], b.bool(true));
            let [y, x] = if self.op == LayerOp::Apply { [adjoint, vector] } else { [vector, adjoint] };
            b.emit(
                Op::Layer(LayerOp::Accumulate, self.shape.unpacked()),
                &[weights, biases, y, x, counts],
                &[],
            );
        }
    }

    /// The adjoint of the vector.
    pub(crate) fn backward(&self, b: &mut Builder, adjoint: Value) -> Value {
        let op = if self.op == LayerOp::Apply { LayerOp::Transposed } else { LayerOp::Apply };
        self.without_biases(b, op, adjoint)
    }

    fn without_biases(&self, b: &mut Builder, op: LayerOp, vector: Value) -> Value {
        let empty = b.zero(b.ty(self.inst.args[1]).item());
        product(b, op, self.shape, [self.inst.args[0], empty], vector)
    }

    fn shadow_buffers(&self, b: &mut Builder) -> Option<[Value; 2]> {
        let empty = b.zero(b.ty(self.shadows[0].or(self.shadows[1])?).item());
        Some(self.shadows.map(|shadow| shadow.unwrap_or(empty)))
    }
}

fn product(
    b: &mut Builder,
    op: LayerOp,
    shape: LayerShape,
    [weights, biases]: [Value; 2],
    vector: Value,
) -> Value {
    let result = Vector { len: op.lengths(shape)[1], ..b.vector_type(vector) };
    b.value(Op::Layer(op, shape), &[weights, biases, vector], result)
}
