//! The reverse of a differentiable shader, for a host that has no tape to say which one it wants.

use crate::reflect::joined;
use crate::{Built, Devices, build_for};
use dreamc_autodiff::{Gradients, Reverse, Wanted, reverse_shader};
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{
    Builtin, Differentiability, LayerShape, Module, Op, Role, Shader, ShaderParam, ShaderParamKind, walk,
};
use dreamc_plan::Contract;
use serde_json::{Value, json};

/// The reverse of `module.shaders[position]`, and then the shader that fills its log, if it has one.
pub(crate) fn build(
    module: &Module,
    position: usize,
    devices: &Devices,
    exact: bool,
) -> Result<Vec<Built>, Diagnostic> {
    let original = &module.shaders[position];
    let wanted = wanted(module, original)?;
    let mut reverse = reverse_shader(module, position, &wanted)?;
    let added = added_parameters(original, &reverse);
    // The shader that logs has only the last of them.
    for shader in &mut reverse.module.shaders {
        let own = shader.params[original.params.len()..].iter_mut().rev();
        own.zip(added.iter().rev()).for_each(|(param, (name, _))| param.name.clone_from(name));
    }
    let built =
        reverse.module.shaders.iter().map(|shader| build_for(&reverse.module, shader, devices, exact));
    let mut built = built.collect::<Result<Vec<_>, _>>()?;

    let logged_by = built.get(1).map(|logging| logging.name.clone());
    for (shader, field) in built.iter_mut().zip(["reverse_of", "logging_of"]) {
        let reflection = &mut shader.reflection;
        reflection[field] = original.name.as_str().into();
        reflection["axes"] = json!(wanted.axes);
        let parameters = reflection["parameters"].as_array_mut().expect("a list");
        for (parameter, (_, role)) in
            parameters[original.params.len()..].iter_mut().rev().zip(added.iter().rev())
        {
            *parameter = joined(parameter.take(), role.clone());
        }
    }
    let reflection = &mut built[0].reflection;
    reflection["logging"] = json!(logged_by);
    for ((position, _), &saved) in buffers(original).zip(&reverse.saved) {
        let parameter = &mut reflection["parameters"][position];
        *parameter = joined(parameter.take(), json!({ "role": "primal", "saved": saved }));
    }
    let pairs = added.iter().filter(|(_, role)| role["role"] == "gradients" && role["length"].is_null());
    let pairs = pairs.map(|(name, role)| json!([role["of"], name]));
    reflection["equal_lengths"].as_array_mut().expect("a list").extend(pairs);
    Ok(built)
}

/// With their positions among all its parameters.
fn buffers(shader: &Shader) -> impl Iterator<Item = (usize, &ShaderParam)> {
    shader.params.iter().enumerate().filter(|(_, param)| matches!(param.kind, ShaderParamKind::Buffer { .. }))
}

/// Gradients for every buffer that can have them, on a grid along each axis that the shader can tell apart.
fn wanted(module: &Module, shader: &Shader) -> Result<Wanted, Diagnostic> {
    let mut wanted = Wanted::everything(module, shader);
    walk(&module.functions[shader.function].body.insts, &mut |inst| {
        if let Op::Builtin(Builtin::GlobalId(axis) | Builtin::WorkgroupId(axis)) = inst.op {
            wanted.axes[axis as usize] = true;
        }
    });
    let source = &module.undifferentiated.as_deref().unwrap_or(module).functions[shader.function];
    if let Differentiability::Marked(derivatives) = &source.differentiability {
        let roles = source.param_types().zip(&derivatives.roles).filter(|(ty, _)| ty.as_buffer().is_some());
        let usages = Contract::of(module, shader)?.buffers;
        for ((gradients, (_, &role)), usage) in wanted.gradients.iter_mut().zip(roles).zip(usages) {
            if role == Role::Constant && !usage.access.writes() {
                *gradients = Gradients::None;
            }
        }
    }
    Ok(wanted)
}

/// The name of each parameter that the reverse has beyond the original's, and what reflection says of its role.
fn added_parameters(original: &Shader, reverse: &Reverse) -> Vec<(String, Value)> {
    let (buffers, mut added) = (Vec::from_iter(buffers(original)), Vec::new());
    for parts in reverse.gradients.chunk_by(|a, b| a == b) {
        let ShaderParam { name, layer, .. } = buffers[parts[0]].1;
        let role = json!({ "role": "gradients", "of": name });
        match *layer {
            Some(LayerShape { inputs, outputs, .. }) => {
                added.extend([("weights", inputs * outputs), ("biases", outputs)].map(|(part, length)| {
                    let role = joined(role.clone(), json!({ "part": part, "length": length }));
                    (format!("{name}.gradients.{part}"), role)
                }));
            }
            None => added.push((format!("{name}.gradients"), role)),
        }
    }
    if let Some(log) = reverse.log {
        let mut name = String::from("log");
        while original.params.iter().any(|param| param.name.split(['.', '[']).next() == Some(&name)) {
            name.push('_');
        }
        added.push((name, json!({ "role": "log", "words_per_thread": log.words })));
    }
    added
}
