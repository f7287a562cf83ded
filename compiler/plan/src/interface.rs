//! Works out what a finished pass takes from the host, and what it needs of a device.

use crate::pass_builder::Context;
use crate::{
    ArgumentBlock, ArgumentField, ArgumentSpace, Binding, Feature, Features, GridRule, Input, Limits, Pass,
};
use dreamc_ir::{AtomicOp, Function, Item, Op, Scalar, Type, Value, used_values, walk};
use rustc_hash::FxHashSet;

/// On a GPU, the parameters that `function` does not use are dropped.
pub(crate) fn pass(
    context: &Context,
    name: String,
    (mut function, mut inputs): (Function, Vec<Input>),
    workgroup_size: [u32; 3],
    grid: GridRule,
) -> Pass {
    if !context.profile.is_cpu() {
        let used = used_values(&function.body.insts);
        let kept = function.body.params.iter().zip(inputs).filter(|(param, _)| used.contains(*param));
        (function.body.params, inputs) = kept.map(|(&param, input)| (param, input)).unzip();
    }
    let (mut bindings, mut fields, mut size) = (Vec::new(), Vec::new(), 0u64);
    for (position, (ty, &input)) in function.param_types().zip(&inputs).enumerate() {
        let name = input_name(context, input);
        match ty.item() {
            Item::Buffer(element) => {
                let contract = context.contract;
                let readonly = match input {
                    Input::Parameter(parameter) => {
                        contract.buffer_at(parameter).is_some_and(|buffer| contract.buffers[buffer].readonly)
                    }
                    other => matches!(other, Input::Grid | Input::Arranged | Input::Tables(_)),
                };
                let contents =
                    if let Input::Tables(scalar) = input { &context.tables[&scalar][..] } else { &[] };
                bindings.push(Binding {
                    name,
                    input: position,
                    element,
                    readonly,
                    contents: contents.into(),
                });
            }
            Item::Scalar(scalar) => {
                let stored = match scalar {
                    Scalar::Bool => Scalar::U32,
                    Scalar::F16 => Scalar::F32,
                    _ => scalar,
                };
                let cells = ty.as_place().map(|place| place.len);
                // An array travels as vectors of four, the only arrays that a uniform block packs tightly.
                let unit = u64::from(stored.bytes()) * if cells.is_some() { 4 } else { 1 };
                let offset = size.next_multiple_of(unit);
                size = offset + unit * u64::from(cells.map_or(1, |cells| cells.div_ceil(4).max(1)));
                fields.push(ArgumentField { name, input: position, stored, cells, offset });
            }
            Item::Object | Item::Vector(_) | Item::Tile(_) => {}
        }
    }
    let alignment =
        |field: &ArgumentField| u64::from(field.stored.bytes()) * if field.cells.is_some() { 4 } else { 1 };
    let size = size.next_multiple_of(fields.iter().map(alignment).max().unwrap_or(1));
    let limits = &context.profile.limits;
    let is_indexed = fields.iter().any(|field| field.cells.is_some());
    let space = match is_indexed && !context.profile.dialect().indexes_immediates {
        false if size <= limits.immediate_bytes => ArgumentSpace::Immediate,
        _ if size <= limits.uniform_bytes => ArgumentSpace::Uniform,
        _ => ArgumentSpace::Storage,
    };
    Pass {
        name,
        images: crate::images::used_by(&function, context.contract),
        function,
        inputs,
        workgroup_size,
        grid,
        per_element_of: None,
        bindings,
        arguments: ArgumentBlock { space, size, fields },
    }
}

fn input_name(context: &Context, input: Input) -> String {
    match input {
        Input::Parameter(parameter) => context.contract.names[parameter].clone(),
        Input::Length(parameter) => format!("{}.length", context.contract.names[parameter]),
        Input::Groups(axis) => format!("groups.{}", ["x", "y", "z"][axis as usize]),
        Input::Grid => "grid".into(),
        Input::Tables(scalar) => format!("tables.{scalar}"),
        Input::Arranged => "arranged_layers".into(),
        Input::Scratch(scratch) => context.scratch[scratch].name.clone(),
    }
}

pub(crate) fn features(context: &Context, passes: &[Pass]) -> Features {
    let mut features = Features::new();
    for Pass { function, .. } in passes {
        let mut types: FxHashSet<Type> = function.param_types().collect();
        let is_param = |value: &Value| function.body.params.contains(value);
        walk(&function.body.insts, &mut |inst| {
            types.extend(inst.args.iter().chain(&inst.results).map(|&value| function.ty(value)));
            features.extend(match inst.op {
                Op::Subgroup(_) => Some(Feature::Subgroups),
                Op::Builtin(builtin) if builtin.scalar() == Scalar::U32 => Some(Feature::Subgroups),
                Op::Atomic { .. } if function.ty(inst.results[0]) == Scalar::F64.into() => {
                    let exchanges =
                        context.profile.has(Feature::Float64) && !context.profile.dialect().double_atomics;
                    types.extend(exchanges.then_some(Type::from(Scalar::U64)));
                    exchanges.then_some(Feature::Atomics64)
                }
                Op::Atomic { .. } if function.ty(inst.results[0]).item().bytes() == 8 => {
                    Some(Feature::Atomics64)
                }
                Op::Atomic { op: AtomicOp::Add, .. } => Some(Feature::FloatAtomics).filter(|&native| {
                    context.profile.has(native)
                        && function.ty(inst.results[0]).is_float()
                        && is_param(&inst.args[0])
                }),
                _ => None,
            });
        });
        let scalars = types.into_iter().flat_map(|ty| match ty.item() {
            Item::Scalar(scalar) => vec![scalar],
            Item::Buffer(shape) => {
                context.shapes.shape(shape).leaves().iter().map(|leaf| leaf.scalar).collect()
            }
            Item::Vector(vector) => vec![vector.scalar],
            Item::Tile(tile) => vec![tile.scalar],
            Item::Object => Vec::new(),
        });
        features.extend(scalars.filter_map(|scalar| match scalar {
            Scalar::F16 => Some(Feature::Float16),
            Scalar::F64 => Some(Feature::Float64),
            Scalar::I64 | Scalar::U64 => Some(Feature::Int64),
            _ => None,
        }));
    }
    features
}

pub(crate) fn storage_buffers(pass: &Pass) -> u32 {
    pass.bindings.len() as u32 + u32::from(pass.arguments.space == ArgumentSpace::Storage)
}

pub(crate) fn limits(context: &Context, passes: &[Pass]) -> Limits {
    let most = |need: &dyn Fn(&Pass) -> u64| passes.iter().map(need).max().unwrap_or(0);
    let bytes_in = |space| most(&|pass| if pass.arguments.space == space { pass.arguments.size } else { 0 });
    let scratch = context.scratch.iter().map(|scratch| (scratch.bytes, scratch.bytes_per_group));
    let most_groups =
        passes.iter().find(|pass| pass.follows_groups()).map_or(0, |pass| pass.grid.most_in_all);
    Limits {
        workgroup_threads: most(&|pass| pass.workgroup_size.iter().map(|&len| u64::from(len)).product())
            as u32,
        workgroup_bytes: most(&|pass| context.workgroup_bytes(&pass.function, &pass.function.body.insts)),
        groups_per_axis: most(&|pass| pass.grid.most_in_all.min(pass.grid.most_per_axis.into())) as u32,
        storage_buffers: most(&|pass| storage_buffers(pass).into()) as u32,
        binding_bytes: scratch
            .map(|(bytes, each)| each.saturating_mul(most_groups).saturating_add(bytes))
            .fold(bytes_in(ArgumentSpace::Storage), u64::max),
        uniform_bytes: bytes_in(ArgumentSpace::Uniform),
        immediate_bytes: bytes_in(ArgumentSpace::Immediate),
    }
}
