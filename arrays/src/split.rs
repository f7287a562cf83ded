//! Gives each field of a buffer's elements its own array, with no padding, as the caller holds them.

use crate::Operation;
use crate::kernel::Argument;
use crate::ports::Field;
use dreamc_ir::{
    Binary, Compare, Item, Module, Op, ShaderParam, ShaderParamKind, Shape, Value, rewrite_function,
};
use rustc_hash::FxHashMap;

/// Whether one array holds these elements just as a device does.
pub(crate) fn is_whole(element: &Shape, fields: &[Field]) -> bool {
    let (leaves, [field]) = (element.leaves(), fields) else { return false };
    let size = Shape::Scalar(leaves[0].scalar).packing().size;
    let is_in_order = field.offsets.iter().copied().eq(0..leaves.len() as u32);
    is_in_order
        && element.packing().stride() == leaves.iter().map(|leaf| u64::from(leaf.cells()) * size).sum::<u64>()
}

/// Rewrites a finished shader, and its `arguments`. Each buffer then has one field.
pub(crate) fn split_buffers(
    module: &mut Module,
    shader: usize,
    operation: &Operation,
    arguments: Vec<Argument>,
) -> Vec<Argument> {
    let old = module.shaders[shader].clone();
    let mut function = module.functions[old.function].clone();
    let (values, mut params, mut split) = (std::mem::take(&mut function.body.params), Vec::new(), Vec::new());
    let mut parts: FxHashMap<Value, Vec<(Field, Value)>> = FxHashMap::default();
    // Every parameter of such a shader is one leaf.
    for ((param, value), argument) in old.params.into_iter().zip(values).zip(arguments) {
        match (argument, param.kind) {
            (Argument::Elements(element, fields), ShaderParamKind::Buffer { readonly, .. })
                if !is_whole(&element, &fields) =>
            {
                for field in fields {
                    let port = operation.port(field.port);
                    let element = module.intern_shape(port.element());
                    let buffer = function.new_value(Item::Buffer(element));
                    function.body.params.push(buffer);
                    params.push(ShaderParam {
                        name: port.name.clone(),
                        kind: ShaderParamKind::Buffer { element, readonly },
                        ..param.clone()
                    });
                    split.push(Argument::Elements(port.element(), vec![field.clone()]));
                    parts.entry(value).or_default().push((field, buffer));
                }
            }
            (argument, _) => {
                function.body.params.push(value);
                params.push(param);
                split.push(argument);
            }
        }
    }
    if parts.is_empty() {
        return split;
    }
    rewrite_function(&mut function, |b, inst| {
        if inst.op == Op::PairBuffers {
            return Some([][..].into());
        }
        let (parts, mut op, mut args) = (parts.get(inst.args.first()?)?, inst.op.clone(), inst.args.clone());
        args[0] = parts[0].1;
        if let Op::BufferLoad { leaf, .. } | Op::BufferStore { leaf, .. } | Op::Atomic { leaf, .. } = &mut op
        {
            let (field, buffer) = parts
                .iter()
                .rfind(|(field, _)| field.first_leaf <= *leaf as usize)
                .expect("each leaf has a field");
            let offset = field.offsets[*leaf as usize - field.first_leaf];
            let first = b.binary_with(Binary::Multiply, args[2], field.offsets.len() as f64);
            let (cell, exists) = (
                b.binary_with(Binary::Add, first, offset.into()),
                b.compare_with(Compare::GreaterEqual, args[2], 0.0),
            );
            (*leaf, args[0], args[2]) = (0, *buffer, b.select(exists, cell, args[2]));
        }
        Some(b.emit(op, &args, &b.types(&inst.results)))
    });
    dreamc_passes::optimize(module, &mut function);
    (module.functions[old.function], module.shaders[shader].params) = (function, params);
    split
}
