//! Gets a shader ready to be differentiated, and finishes what comes of that.

use super::{accesses, buffer_values};
use crate::activity::Flow;
use crate::opaque::{has_custom_derivative, is_repeatable};
use crate::{Differentiator, codes, lower_remnants};
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{
    Builder, Differentiability, Differentiation, Function, Inst, Item, Mode, Module, Op, Role, Scalar,
    Shader, ShaderParamKind, Shape, Substitution, rewrite, settle, walk,
};
use dreamc_passes::{Places, inline_calls, optimize};

/// For a differentiable shader with custom derivatives in it: for each buffer, those from which a derivative reaches it.
/// It recurses over the shader's nesting.
pub fn custom_flows(module: &Module, shader: &Shader) -> Option<Vec<Vec<usize>>> {
    let whole = module.undifferentiated.as_deref().filter(|_| shader.is_differentiable)?;
    whole.reachable([shader.function]).into_iter().find(|&id| has_custom_derivative(&whole.functions[id]))?;
    let (mut module, shader, source) = source(module, shader);
    let buffers = buffer_values(&source).len();
    // Everything is taken to flow in a shader that cannot be reversed, so that a tape tries, and learns why not.
    let Ok(function) = flattened(&mut module, source, &shader, &[], &mut Differentiator::default()) else {
        return Some(vec![(0..buffers).collect(); buffers]);
    };
    let (flow, buffers) = (
        Flow::of(&module, &function, &Places::of(&function, &function.body.insts)),
        buffer_values(&function),
    );
    let sources = |(number, &buffer)| {
        let useful = flow.useful([buffer]);
        (0..buffers.len())
            .filter(|&other| other != number && useful.contains(&buffers[other]))
            .chain(flow.returns_to(buffer).then_some(number))
            .collect()
    };
    Some(buffers.iter().enumerate().map(sources).collect())
}

/// A module to work in, the shader in it, and the function to reverse.
pub(super) fn source(module: &Module, shader: &Shader) -> (Module, Shader, Function) {
    let mut shader = shader.clone();
    let Some(source) = module.undifferentiated.as_deref().filter(|_| shader.is_differentiable) else {
        let mut own = module.shapes_only();
        own.is_checked = module.is_checked;
        return (own, shader.clone(), accesses::writing_constants(&module.functions[shader.function]));
    };
    let (mut source, mut function) = (source.clone(), source.functions[shader.function].clone());
    if module.has_report(&shader) {
        let element = source.intern_shape(Shape::Scalar(Scalar::I32));
        let report = function.new_value(Item::Buffer(element));
        function.body.params.push(report);
        shader.params.last_mut().expect("it has a report").kind =
            ShaderParamKind::Buffer { element, readonly: false };
    }
    (source, shader, function)
}

/// The shader with no calls but those that have custom derivatives, and with each write made to a buffer itself.
pub(super) fn flattened(
    module: &mut Module,
    mut function: Function,
    shader: &Shader,
    aliases: &[(usize, usize)],
    differentiator: &mut Differentiator,
) -> Result<Function, Diagnostic> {
    function.differentiability = Differentiability::Inferred;
    dreamc_passes::scalarize_parameters(&mut function);
    let buffers = buffer_values(&function);
    replace(&mut function, aliases.iter().map(|&(first, again)| (buffers[again], buffers[first])).collect());
    inline_calls(module, &mut function, |callee| !has_custom_derivative(&module.functions[callee]))?;
    dreamc_passes::clear_workgroup_arrays(module, &mut function, shader.workgroup_size.iter().product())?;
    settle_for_shader(&mut function);

    let (roles, span) = (vec![Role::Constant; function.body.params.len()], function.span);
    let whole = Differentiation { function: module.functions.alloc(function), mode: Mode::Backward, roles };
    let site = Inst {
        op: Op::Call(whole.function),
        args: [][..].into(),
        results: [][..].into(),
        regions: Vec::new(),
        span,
    };
    let mut function = differentiator.prepared(module, &whole, &site, &[])?;
    settle_for_shader(&mut function);
    accesses::write_to_roots(&mut function);
    optimize(module, &mut function);
    dreamc_passes::resolve_buffer_choices(module, &mut function, dreamc_passes::Settings::SHADER);

    let mut acting = None;
    walk(&function.body.insts, &mut |inst| {
        acting = acting
            .or(matches!(inst.op, Op::Call(callee) if !is_repeatable(module, callee)).then_some(inst.span));
    });
    acting.map_or(Ok(function), |span| Err(custom_with_effects(span)))
}

pub(super) fn custom_with_effects(span: dreamc_diagnostics::Span) -> Diagnostic {
    Diagnostic::error(codes::IRREVERSIBLE, "a shader cannot be reversed through this custom derivative")
        .label(span, "this writes to memory, or works with other threads")
        .help(
            "do that outside the function; its `@custom_derivative` may add to the derivatives of its pairs",
        )
}

fn settle_for_shader(function: &mut Function) {
    settle(function, Op::OnHost, false);
    settle(function, Op::Debugging, false);
}

pub(super) fn replace(function: &mut Function, mut map: Substitution) {
    Builder::rewrite(function, |b, insts, yields| {
        rewrite(b, insts, &mut map, &mut |_, _| None);
        yields
    });
}

/// Leaves what the compiler leaves of any shader.
pub(super) fn finish(
    module: &mut Module,
    function: &mut Function,
    differentiator: &mut Differentiator,
) -> Result<(), Diagnostic> {
    loop {
        inline_calls(module, function, |_| true)?;
        settle_for_shader(function);
        optimize(module, function);
        if !differentiator.expand(module, function)? {
            break;
        }
    }
    lower_remnants(function);
    dreamc_passes::hoist_workgroup_arrays(function);
    optimize(module, function);
    dreamc_passes::resolve_buffer_choices(module, function, dreamc_passes::Settings::SHADER);
    Ok(())
}
