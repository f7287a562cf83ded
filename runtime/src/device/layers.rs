//! Refreshes a packed layer from float buffers, with a shader of the runtime's own.

use super::{Buffer, Device, GpuError, Grid, Launch, Operands, Work, lock};
use dreamc_diagnostics::{Origin, Span};
use dreamc_ir::{
    Axis, Binary, Builder, Builtin, Compare, Function, Item, LayerShape, Module, Op, Scalar, Shader,
    ShaderParam, ShaderParamKind, Shape,
};
use std::sync::Arc;

const NAME: &str = "update_mlp";
const THREADS: u32 = 64;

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
        let module = lock(&self.0.packers)
            .entry((scalar, shape))
            .or_insert_with(|| Arc::new(packer(scalar, shape)))
            .clone();
        let values = vec![0; self.contract(&module, 0)?.layout.stride as usize];
        let grid = Grid::Groups([(outputs * (inputs + 1)).div_ceil(THREADS), 1, 1]);
        let buffers = vec![layer.clone(), weights.clone(), biases.clone()];
        let packing = Work::Launch(Launch { module, shader: 0, grid, buffers, values });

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

/// A module whose one shader has a thread for each weight and bias.
fn packer(scalar: Scalar, shape: LayerShape) -> Module {
    let (mut module, span) = (Module::default(), Span::default());
    let mut b = Builder::new(Function::new(NAME, span, Origin::Library));
    let mut params = Vec::new();
    let [layer, weights, biases] = [("layer", scalar), ("weights", Scalar::F32), ("biases", Scalar::F32)]
        .map(|(name, scalar)| {
            let element = module.intern_shape(Shape::Scalar(scalar));
            let kind = ShaderParamKind::Buffer { element, readonly: !params.is_empty() };
            params.push(ShaderParam { name: name.into(), span, kind, layer: None });
            b.param(Item::Buffer(element))
        });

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

    let function = module.functions.alloc(b.finish(Vec::new()));
    module.shaders.push(Shader {
        name: NAME.into(),
        function,
        workgroup_size: [THREADS, 1, 1],
        params,
        bundles: Vec::new(),
        targets: None,
        is_differentiable: false,
        is_reverse: false,
    });
    module
}
