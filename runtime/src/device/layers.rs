//! Refreshes a packed layer from float buffers, with a shader of the runtime's own.

use super::built_in::{BuiltIn, Writer};
use super::{Buffer, Device, GpuError, Operands, Work};
use dreamc_ir::{Axis, Binary, Builtin, Compare, LayerShape, Op, Scalar, Shape};

const NAME: &str = "update_mlp";

impl Device {
    /// The work that fills `layer` from row-major `weights` and `biases`, both of floats.
    pub fn update_layer(
        &self,
        layer: &Buffer,
        shape: LayerShape,
        weights: &Buffer,
        biases: &Buffer,
    ) -> Result<Work, GpuError> {
        let LayerShape { inputs, outputs, .. } = shape;
        let &Shape::Scalar(scalar) = layer.element() else { unreachable!("a layer holds scalars") };
        let wanted = (inputs as usize * outputs as usize, outputs as usize);
        if (weights.len(), biases.len()) != wanted {
            return Err(GpuError::InvalidResource(format!(
                "an MLP layer from {inputs} to {outputs} values takes {} weights and {outputs} biases, not {} and {}",
                wanted.0,
                weights.len(),
                biases.len()
            )));
        }
        let (threads, buffers) = (wanted.0 + wanted.1, vec![layer.clone(), weights.clone(), biases.clone()]);
        let call = BuiltIn { name: NAME, layer: Some(shape), threads, buffers };
        let packing = Work::Launch(self.built_in(call, |shader| pack(shader, scalar, shape))?);

        let mut operands = Operands::default();
        let [of_weights, of_biases] = layer_gradients(&operands.output(layer), shape)?;
        let reverse = [(weights, of_weights), (biases, of_biases)]
            .map(|(values, terms)| self.addition(&operands.input(values), &terms));
        Ok(operands.operation(NAME, vec![packing], reverse.into_iter().collect()))
    }
}

/// The weights' part and the biases' of the gradients that a tape keeps for a packed layer, which are not packed.
pub(crate) fn layer_gradients(gradients: &Buffer, shape: LayerShape) -> Result<[Buffer; 2], GpuError> {
    let (weights, biases) = (i64::from(shape.inputs * shape.outputs), shape.outputs.into());
    Ok([gradients.slice(0, weights)?, gradients.slice(weights, biases)?])
}

/// It has a thread for each weight and bias.
fn pack(shader: &mut Writer, scalar: Scalar, shape: LayerShape) {
    let layer = shader.output("layer", &Shape::Scalar(scalar));
    let [weights, biases] = ["weights", "biases"].map(|name| shader.input(name, &Shape::Scalar(Scalar::F32)));
    let b = &mut shader.builder;
    let (thread, first_cell) = (b.builtin(Builtin::GlobalId(Axis::X)), b.i32(0));
    let [row, column] =
        [Binary::Divide, Binary::Remainder].map(|op| b.binary_with(op, thread, (shape.inputs + 1).into()));
    let [weight, packed] = [shape.unpacked(), shape].map(|shape| b.layer_index(shape, row, column));
    let [weight, bias] = [(weights, weight), (biases, row)].map(|(buffer, element)| {
        b.value(Op::BufferLoad { leaf: 0, in_range: false }, &[buffer, element, first_cell], Scalar::F32)
    });
    let is_weight = b.compare_with(Compare::Less, column, shape.inputs.into());
    let value = b.select(is_weight, weight, bias);
    let value = b.convert(value, scalar);
    let has_row = b.compare_with(Compare::Less, row, shape.outputs.into());
    b.when(has_row, |b| {
        _ = b.emit(Op::BufferStore { leaf: 0, in_range: false }, &[layer, packed, first_cell, value], &[])
    });
}
