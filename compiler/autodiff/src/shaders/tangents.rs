//! Forward mode for a whole shader. The result is a differentiable shader again, so every order follows from this and reversal.

use super::{
    buffer_params, buffer_values, finish, flattened, part_biases, replace, shadow_type, shadowed_arrays,
    source,
};
use crate::{Differentiator, forward};
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{Module, Shader, ShaderParam, ShaderParamKind, Substitution};
use std::sync::Arc;

/// A module whose shader 0 does what the differentiable `shader` does, and carries tangents along.
///
/// That takes one more buffer for each that is `varied`, or two for a packed layer, as a reverse does. Every buffer of
/// floats that the shader writes must be among them.
pub fn forward_shader(module: &Module, shader: usize, varied: &[bool]) -> Result<Module, Diagnostic> {
    let (mut module, shader, source) = source(module, &module.shaders[shader]);
    let mut differentiator = Differentiator::default();
    let mut function = flattened(&mut module, source, &shader, &[], &mut differentiator)?;
    let (originals, buffers) = (function.body.params.len(), buffer_values(&function));
    let (mut params, mut shadowed, mut layers) = (shader.params.clone(), Vec::new(), Substitution::default());
    for (((param, element), buffer), _) in
        buffer_params(&shader).zip(buffers).zip(varied).filter(|(_, varied)| **varied)
    {
        let biases = param.layer.map(|_| part_biases(&mut function, buffer));
        layers.extend(biases.map(|biases| (biases, buffer)));
        let (ty, readonly) = (
            shadow_type(&mut module, element),
            matches!(param.kind, ShaderParamKind::Buffer { readonly: true, .. }),
        );
        let kind = ShaderParamKind::Buffer { element: ty.as_buffer().expect("a buffer"), readonly };
        for part in [buffer].into_iter().chain(biases) {
            shadowed.push((part, ty));
            params.push(ShaderParam {
                name: format!("{}.tangents", param.name),
                span: param.span,
                kind,
                layer: None,
            });
        }
    }
    let arrays = shadowed_arrays(&mut module, &function);
    let plain_twins = differentiator.plain_twins(&mut module, &function);
    forward::derive_shader(&module, &mut function, &shadowed, &arrays, plain_twins)?;
    function.body.params.drain(originals..originals + layers.len());
    replace(&mut function, layers);

    let id = module.functions.alloc(function.clone());
    module.shaders =
        vec![Shader { name: format!("{}.forward", shader.name), function: id, params, ..shader }];
    let undifferentiated = Arc::new(module.clone());
    finish(&mut module, &mut function, &mut differentiator)?;
    (module.functions[id], module.undifferentiated) = (function, Some(undifferentiated));
    Ok(module)
}
