//! Turns a checked program into IR. Internal to dreamc, with no stable API.

/// Cannot fail: every mistake has been found by then.
pub fn lower(_program: &dreamc_sema::Program) -> dreamc_ir::Module {
    dreamc_ir::Module::default()
}
