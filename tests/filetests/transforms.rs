//! The passes, profiles and stages that a file can name.

use super::words;
use dreamc_autodiff::Differentiator;
use dreamc_diagnostics::{Diagnostic, Span};
use dreamc_ir::{
    Builder, Differentiation, Function, FunctionId, Mode, Module, Op, Role, Shader, ShaderParam,
    ShaderParamKind, Shape, Stage, Type,
};
use dreamc_passes::{self as passes, Settings};
use dreamc_plan::{Contract, GridKind, Profile, Variant};
use dreamc_targets::Format;

/// Of a shader that the file does not declare.
const THREADS: u32 = 64;

pub fn apply(pass: &str, module: &mut Module, id: FunctionId) -> Result<(), Diagnostic> {
    let (pass, settings) = match pass.strip_suffix("_on_host") {
        Some(pass) => (pass, Settings::HOST),
        None => (pass, Settings::SHADER),
    };
    let mut changed = module.functions[id].clone();
    let function = &mut changed;
    match pass {
        "structurize" => passes::structurize(function),
        "promote" => passes::promote(function),
        "simplify" => passes::simplify(function, settings),
        "dead_code" => passes::remove_dead_code(function, settings),
        "hoist" => passes::hoist_invariants(function, settings),
        "count_loops" => _ = passes::count_loops(function),
        "unroll" => _ = passes::unroll_loops(function, settings, &mut { usize::MAX }),
        "propagate_copies" => Builder::rewrite(function, |b, insts, mut yields| {
            *b.insts() = insts;
            passes::propagate_copies(b, &mut yields);
            yields
        }),
        "vectorize" => _ = passes::vectorize_loops(function, true),
        "vectorize_checked" => _ = passes::vectorize_loops(function, false),
        "scalarize" => passes::scalarize(function, 0),
        "scalarize_written_out" => passes::scalarize(function, u32::MAX),
        "split_accesses" => passes::split_accesses(function),
        "optimize" => passes::optimize_with(module, function, settings),
        "inline" => passes::inline_calls(module, function, |_| true)?,
        "buffer_arrays" => passes::resolve_buffer_arrays(module, function, settings),
        "buffer_choices" => passes::resolve_buffer_choices(module, function, settings),
        "hoist_workgroup_arrays" => passes::hoist_workgroup_arrays(function),
        "clear_workgroup_arrays" => passes::clear_workgroup_arrays(module, function, THREADS)?,
        "seal" => dreamc_autodiff::seal(function),
        "differentiate" => differentiate(module, function)?,
        "lower_remnants" => dreamc_autodiff::lower_remnants(function),
        _ => panic!("there is no pass `{pass}`"),
    }
    module.functions[id] = changed;
    Ok(())
}

fn differentiate(module: &mut Module, function: &mut Function) -> Result<(), Diagnostic> {
    let mut differentiator = Differentiator::default();
    while differentiator.expand(module, function)? {
        passes::inline_calls(module, function, |_| true)?;
    }
    Ok(())
}

/// A new function with the operands and results that `mode` states, for all float parameters of `id`.
pub fn derivative(module: &mut Module, id: FunctionId, mode: Mode) -> Result<FunctionId, Diagnostic> {
    let function = &module.functions[id];
    let roles = function.param_types().map(|ty| if ty.is_float() { Role::Input } else { Role::Constant });
    let request = Differentiation { function: id, mode, roles: roles.collect() };
    let inputs: Vec<Type> = function.param_types().filter(|ty| ty.is_float()).collect();
    let outputs: Vec<Type> = function.result_types().collect();
    let (takes, gives) = if mode == Mode::Forward { (&inputs, &outputs) } else { (&outputs, &inputs) };
    let mut b = Builder::new(Function::new("derivative", function.span, function.origin));
    let args: Vec<_> = function.param_types().chain(takes.iter().copied()).map(|ty| b.param(ty)).collect();
    let results = b.emit(Op::Differentiate(request.into()), &args, &[&outputs[..], gives].concat());
    let mut derivative = b.finish(results.to_vec());
    differentiate(module, &mut derivative)?;
    Ok(module.functions.alloc(derivative))
}

pub fn stage(name: &str) -> Stage {
    use Stage::*;
    let mut stages = [Lowered, Structured, Differentiated, Planned, Legalized, Counted].into_iter();
    stages.find(|stage| format!("{stage:?}").to_lowercase() == name).expect("a stage")
}

fn profile(source: &str) -> Profile {
    match words(source, "profile:")[..] {
        [] | ["spirv"] => Format::SpirV.profile(),
        ["wgsl"] => Format::Wgsl.profile(),
        ["msl"] => Format::Msl.profile(),
        ["cuda"] => Format::Cuda.profile(),
        ["hopper"] => dreamc_cuda::device_profile(90, 227 << 10),
        ["cpu"] => Profile::cpu(false),
        ref other => panic!("there is no profile {other:?}"),
    }
}

fn variant(source: &str) -> Variant {
    let positions = |mark| words(source, mark).into_iter().map(|word| word.parse().expect("a position"));
    let mut variant = Variant { in_range: positions("in_range:").collect(), ..Variant::default() };
    variant.uncrowded = positions("uncrowded:").collect();
    variant.aliases =
        positions("aliases:").step_by(2).zip(positions("aliases:").skip(1).step_by(2)).collect();
    for word in words(source, "variant:") {
        match word {
            "exact" => variant.exact = true,
            "flat" => variant.grid = GridKind::Flat { is_large: false },
            _ => panic!("there is no variant `{word}`"),
        }
    }
    variant
}

/// The function's own shader, or else one that may write to all of its buffers.
fn shader(module: &mut Module, id: FunctionId) -> Shader {
    if let Some(declared) = module.shaders.iter().find(|shader| shader.function == id) {
        return declared.clone();
    }
    let function = module.functions[id].clone();
    let params = function.body.params.iter().map(|&param| {
        let ty = function.ty(param);
        let kind = match ty.as_buffer() {
            Some(element) => ShaderParamKind::Buffer { element, readonly: false },
            None => {
                ShaderParamKind::Value(module.intern_shape(Shape::Scalar(ty.as_scalar().expect("a scalar"))))
            }
        };
        let name = function.value_name(param).expect("a parameter has a name").to_string();
        ShaderParam { name, span: Span::default(), kind, layer: None }
    });
    Shader::new(&function.name, id, [THREADS, 1, 1], params.collect())
}

/// `module` with each function taken through the file's `plan:`.
pub fn planned(module: &Module, source: &str) -> Result<Module, Diagnostic> {
    let (steps, profile, variant) = (words(source, "plan:"), profile(source), variant(source));
    let mut outcome = module.clone();
    for (id, _) in module.functions.iter() {
        let shader = shader(&mut outcome, id);
        let contract = Contract::of(&outcome, &shader)?;
        let (shapes, function) = if steps == ["all"] {
            let mut plan = dreamc_plan::plan(&outcome, &shader, &contract, &profile, &variant)?;
            (plan.shapes, plan.passes.remove(0).function)
        } else {
            dreamc_plan::run_steps(&outcome, &shader, &contract, &profile, &variant, &steps)
                .unwrap_or_else(|step| panic!("a plan has no step `{step}`"))
        };
        let earlier = std::mem::replace(&mut outcome, shapes);
        (outcome.functions, outcome.shaders) = (earlier.functions, earlier.shaders);
        outcome.functions[id] = function;
    }
    Ok(outcome)
}
