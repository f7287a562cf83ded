//! The stages between lowering and the back ends.

use dreamc_diagnostics::Diagnostic;
use dreamc_ir::Module;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Shaders keep their printing, and no operation that can fault is dropped.
    pub checked: bool,
}

pub fn finish(_module: &mut Module, _options: &Options) -> Vec<Diagnostic> {
    Vec::new()
}
