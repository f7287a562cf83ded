//! Describes a plan as JSON, for a host that runs it without our runtime.

use crate::{ArgumentSpace, Contract, Input, Pass, Plan, Profile};
use dreamc_ir::{Module, Scalar, Shader, ShaderParamKind, Shape};
use serde_json::{Value, json};

/// Rises when a host that reads the old form would go wrong.
const VERSION: u32 = 1;

/// The name of every pass's entry point.
pub const ENTRY_POINT: &str = "main";

/// `files` names the code of each pass.
pub fn reflection(
    module: &Module,
    shader: &Shader,
    contract: &Contract,
    profile: &Profile,
    plan: &Plan,
    files: &[String],
) -> String {
    let buffer_name = |buffer: usize| &contract.names[contract.buffers[buffer].parameter];
    let mut buffers = contract.buffers.iter();
    let parameters = shader.params.iter().map(|param| match param.kind {
        ShaderParamKind::Buffer { element, readonly } => json!({
            "name": param.name,
            "kind": "buffer",
            "readonly": readonly,
            "atomic": buffers.next().is_some_and(|buffer| buffer.atomic),
            "stride": module.shape(element).packing().stride(),
            "element": layout(module.shape(element)),
        }),
        ShaderParamKind::Value(shape) => {
            json!({ "name": param.name, "kind": "value", "type": layout(module.shape(shape)) })
        }
    });
    let scratch = plan.scratch.iter();
    let description = json!({
        "version": VERSION,
        "shader": shader.name,
        "profile": profile.name,
        "workgroup_size": shader.workgroup_size,
        "parameters": parameters.collect::<Value>(),
        "equal_lengths": contract.pairs.iter().map(|&(a, b)| json!([buffer_name(a), buffer_name(b)])).collect::<Value>(),
        "features": plan.features,
        "limits": plan.limits,
        "scratch": scratch.map(|buffer| json!({ "name": buffer.name, "bytes_per_group": buffer.bytes_per_group })).collect::<Value>(),
        "passes": plan.passes.iter().zip(files).map(|(pass, file)| describe(contract, pass, file)).collect::<Value>(),
    });
    format!("{description:#}\n")
}

fn describe(contract: &Contract, pass: &Pass, file: &str) -> Value {
    let source = |input: usize| match pass.inputs[input] {
        Input::Parameter(parameter) => json!({ "parameter": contract.names[parameter] }),
        Input::Length(parameter) => json!({ "length": contract.names[parameter] }),
        Input::Groups(axis) => json!({ "groups": axis as usize }),
        Input::Arranged(parameter, arrangement) => json!({
            "arranged_layer": contract.names[parameter],
            "transposed": arrangement.transposed,
            "matrix_offset": arrangement.matrix_offset(),
        }),
        Input::Spare(parameter) => json!({ "spare": contract.names[parameter] }),
        Input::Scratch(scratch) => json!({ "scratch": scratch }),
    };
    let bindings = pass.bindings.iter().enumerate().map(|(number, binding)| {
        json!({ "binding": number, "readonly": binding.readonly, "source": source(binding.input) })
    });
    let block = &pass.arguments;
    let fields = block.fields.iter().map(|field| {
        json!({
            "offset": field.offset,
            "type": scalar_name(field.stored),
            "count": field.cells.unwrap_or(1),
            "source": source(field.input),
        })
    });
    json!({
        "file": file,
        "entry_point": ENTRY_POINT,
        "workgroup_size": pass.workgroup_size,
        "grid": {
            "merged_along_x": pass.grid.merged_along_x,
            "most_per_axis": pass.grid.most_per_axis,
            "most_in_all": (pass.grid.most_in_all != u64::MAX).then_some(pass.grid.most_in_all),
        },
        "bindings": bindings.collect::<Value>(),
        "arguments": {
            "space": block.space,
            "binding": (block.space != ArgumentSpace::Immediate).then_some(pass.bindings.len()),
            "size": block.size,
            "fields": fields.collect::<Value>(),
        },
    })
}

fn scalar_name(scalar: Scalar) -> String {
    format!("{scalar:?}").to_lowercase()
}

fn layout(shape: &Shape) -> Value {
    let size = shape.packing().size;
    match shape {
        Shape::Scalar(scalar) => json!({ "kind": "scalar", "size": size, "type": scalar_name(*scalar) }),
        Shape::Vector(scalar, count) => {
            json!({ "kind": "vector", "size": size, "type": scalar_name(*scalar), "count": count })
        }
        Shape::Array(element, count) => {
            let stride = element.packing().stride();
            json!({ "kind": "array", "size": size, "count": count, "stride": stride, "element": layout(element) })
        }
        Shape::Struct { name, fields } => {
            let placed = fields.iter().zip(Shape::pack_fields(fields).0);
            let fields = placed.map(
                |((name, field), offset)| json!({ "name": name, "offset": offset, "type": layout(field) }),
            );
            json!({ "kind": "struct", "size": size, "name": name, "fields": fields.collect::<Value>() })
        }
    }
}
