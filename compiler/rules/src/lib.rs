//! What shaders and host code may do. Internal to dreamc, with no stable API.
//!
//! The rules are checked on the IR, where generics, operators and methods are already plain calls.
//! They change nothing, and their errors point at the user's code.

mod barriers;
pub mod codes;
mod exports;
mod host_only;
mod memory;
mod placement;
mod printing;

pub use printing::{Debugging, check_assertions};

use dreamc_diagnostics::{Diagnostic, has_errors};
use dreamc_ir::{Export, Module, Shader};

/// Checks what each shader and the host code reach. The module must still have its calls, and its
/// branches on `Debugging` and `OnHost`.
pub fn check_module(module: &Module, kept: Debugging) -> Vec<Diagnostic> {
    let (mut diagnostics, in_shaders) = placement::check(module);
    diagnostics.extend(printing::check(module, &in_shaders, kept));
    diagnostics.extend(in_shaders.iter().filter_map(|&id| memory::check_arrays(&module.functions[id])));
    if !has_errors(&diagnostics) {
        let helpers = module.readonly.chunk_by(|first, second| first.function == second.function);
        let reached = helpers.filter(|params| in_shaders.contains(&params[0].function));
        diagnostics.extend(reached.flat_map(|params| memory::check_readonly_helper(module, params)));
    }
    diagnostics
}

/// Checks a shader whose calls have all been inlined.
pub fn check_shader(module: &Module, shader: &Shader) -> Vec<Diagnostic> {
    let function = &module.functions[shader.function];
    let mut diagnostics = memory::check_readonly(module, shader);
    diagnostics.extend(memory::check_buffer_arrays(function));
    diagnostics.extend(memory::check_workgroup(module, shader));
    diagnostics.extend(barriers::check_barriers(function, shader.workgroup_size));
    diagnostics
}

/// The same for an exported function.
pub fn check_export(module: &Module, export: &Export) -> Vec<Diagnostic> {
    let function = &module.functions[export.shader.function];
    exports::check_stage(function).into_iter().chain(memory::check_buffer_arrays(function)).collect()
}
