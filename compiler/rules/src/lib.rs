//! What shaders and host code may do.

use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{Module, Shader};

pub fn check_module(_module: &Module, _checked: bool) -> Vec<Diagnostic> {
    Vec::new()
}

pub fn check_shader(_module: &Module, _shader: &Shader) -> Vec<Diagnostic> {
    Vec::new()
}
