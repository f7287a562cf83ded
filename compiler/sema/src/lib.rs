//! Names and types. Internal to dreamc, with no stable API.

use dreamc_diagnostics::{Diagnostic, FileId, Origin};
use dreamc_syntax::ast;

/// One parsed file, with its imports resolved.
#[derive(Clone, Debug)]
pub struct Unit<'a> {
    pub file: FileId,
    pub origin: Origin,
    pub ast: &'a ast::File,
    /// For each of `ast.imports`, the user's file that it names: `x/y.dream` for `import x.y;` and
    /// for `import x.y.item as alias;`. `None` for the library, and for an aliased item of a module
    /// that is known only by its `module` line.
    pub imports: Vec<Option<FileId>>,
}

/// A checked program.
#[derive(Debug, Default)]
pub struct Program {}

/// Checks `units`, of which `root` holds `main` or the tests. There is a program if and only if no
/// diagnostic is an error.
pub fn check(_units: &[Unit<'_>], _root: FileId) -> (Option<Program>, Vec<Diagnostic>) {
    (Some(Program::default()), Vec::new())
}
